"""The code that the plugin tutorial shows. tests/framework/test_plugins.py installs, tests and runs its package."""

import dataclasses
import importlib
import re
from pathlib import Path

import pytest

from recon.core.stages import STEP_KINDS, TOOL_KINDS
from recon.pipelines.testing import check_stage

DOCS = Path(__file__).parents[2] / "docs"
EXAMPLE = DOCS / "example"
IN_THE_PACKAGE = {"refine", "matcher"}


def test_the_tutorial_quotes_the_example():
    sources = [path.read_text("utf-8") for pattern in ("*.py", "*.toml") for path in EXAMPLE.rglob(pattern)]
    page = (DOCS / "plugins.md").read_text("utf-8")
    blocks = re.findall(r"^```(?:python|toml)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert blocks
    for block in blocks:
        assert any(block in source for source in sources), block


@pytest.mark.parametrize("kind", [kind for kind in STEP_KINDS + TOOL_KINDS if kind not in IN_THE_PACKAGE])
def test_each_kind_has_an_example_that_keeps_its_contract(kind, small_scene, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    classes = filter(dataclasses.is_dataclass, vars(importlib.import_module("every_kind")).values())
    [example] = [cls for cls in classes if getattr(cls, "kind", None) == kind]
    accurate = kind != "backbone"  # the example's network is a placeholder
    scene = small_scene if kind in STEP_KINDS else None  # the checks of tools need more views
    check_stage(example(), accurate=accurate, scene=scene)
