"""The manual agrees with itself and with the code."""

import re
import runpy
from collections import defaultdict
from pathlib import Path

import pytest
from support import recon

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]


def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def list_anchors(page):
    """The anchor that GitHub gives each heading."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", read_prose(page))
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or list_anchors(target).count(anchor) == 1, link


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert not [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in readme]


def test_the_api_reference_is_current():
    generated = runpy.run_path(str(DOCS / "generate_api.py"))["build_page"]()
    assert (DOCS / "api.md").read_text("utf-8") == generated, "run: python docs/generate_api.py > docs/api.md"


def test_the_stages_and_options_that_pages_name_exist():
    options = defaultdict(list)
    for stage, indented in re.findall(r"^(\S+):.*\n((?: .*\n)*)", recon("plugins").stdout, re.MULTILINE):
        options[stage] += re.findall(r"^ +(\w+)=", indented, re.MULTILINE)
    text = "".join(page.read_text("utf-8") for page in PAGES if page.name != "plugins.md")  # it adds stages of its own
    for kind, names in re.findall(r"--use ([a-z]+)=([a-z][\w,-]*)", text):
        assert {f"{kind}.{name}" for name in names.split(",")} <= options.keys()
    for stage, option in re.findall(r"--set ([a-z]+\.[\w-]+)\.(\w+)=", text):
        assert option in options[stage], f"{stage}.{option}"


def test_the_flags_in_the_table_for_colmap_users_exist():
    flags = re.findall(r"\| `(--[a-z]+) ", (DOCS / "colmap.md").read_text("utf-8"))
    known = re.findall(r"--[a-z]+", recon("pipeline", "--help").stdout)
    assert flags
    assert set(flags) <= set(known)
