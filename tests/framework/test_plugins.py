"""Other people's plugins, installed outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import recon, score

from recon import pipelines

DOCS = Path(__file__).parents[2] / "docs"
BROKEN = """
from dataclasses import dataclass
from recon.core import Refiner, hookimpl

@dataclass(frozen=True)
class Wrong(Refiner):
    def run(self, scene, context):
        return scene.replace(poses=scene.poses.select([0]))

@hookimpl
def recon_stages(register):
    register("schur", Wrong)
    register("wrong", Wrong)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The environment of a user who has installed the tutorial's package, and two faulty ones."""
    folder = tmp_path_factory.mktemp("site")
    source = shutil.copytree(DOCS / "example", tmp_path_factory.mktemp("source") / "example")
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", folder, source], check=True)
    (folder / "broken.py").write_text(BROKEN)
    (folder / "faulty-1.dist-info").mkdir()
    (folder / "faulty-1.dist-info/METADATA").write_text("Name: faulty\nVersion: 1")
    (folder / "faulty-1.dist-info/entry_points.txt").write_text("[recon]\nabsent = no_such_module\nclashing = broken")
    return {"env": os.environ | {"PYTHONPATH": str(folder)}, "cwd": folder}


def test_the_examples_pipeline(site, room, tmp_path):
    result = recon("pipeline", "lean", room, "--out", tmp_path, **site)
    assert "'absent' failed to load" in result.stderr and "'clashing' offers the refine stage 'schur'" in result.stderr
    scene = pipelines.load(tmp_path)
    assert score(scene, room) > 95 and scene.tracks.lengths.mean() > 4
    assert "min_views=3  The fewest views" in recon("plugins", "refine", **site).stdout


def test_the_examples_tests(site):
    test = shutil.copy(DOCS / "example/test_example.py", site["cwd"])
    assert "3 passed" in subprocess.check_output([sys.executable, "-m", "pytest", "-q", test], text=True, **site)


def test_a_malformed_scene_names_its_plugin(site, room, tmp_path):
    result = recon("pipeline", "gluemap-fast", room, "--out", tmp_path, "--use", "refine=wrong", **site)
    assert result.returncode == 2 and "refine.wrong, from broken, returned a malformed Scene" in result.stderr


def test_compare(site, room, tmp_path):
    variants = "--use", "refine=drop-short,schur+matcher=best-few", "--use", "refine="
    lines = recon("compare", room, "--out", tmp_path, *variants, **site).stdout.splitlines()
    head, rows = lines[0].split()[1:], [line.split() for line in lines[1:4]]
    plain, lean, rough = (dict(zip(head, map(float, row[-len(head) :]), strict=True)) for row in rows)
    assert lean["points"] < plain["points"] and rough["auc@1"] < plain["auc@1"]
    assert plain["auc@5"] == pipelines.evaluate(tmp_path / "compare/gluemap-fast", room / "truth")["auc@5"]
    assert not list(tmp_path.glob("compare/*/.recon/cache"))


def test_compare_refuses_a_mistake_before_any_work(room, tmp_path):
    assert recon("compare", room, "gluemap-fast", "glomapp", "--out", tmp_path / "out").returncode == 2
    assert not (tmp_path / "out").exists()


def test_the_reference_page_is_current():
    assert (DOCS / "stages.md").read_text() == recon("plugins", "--markdown").stdout
