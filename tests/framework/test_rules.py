"""The rules that keep stages interchangeable, and the log of their decisions."""

from dataclasses import dataclass

import pytest
from support import recon, run_steps

from recon.core import Candidates, PluginError, Refiner
from recon.pipelines.catalogue import installed
from recon.pipelines.runner import prepare
from recon.pipelines.testing import check_stage

TO_POSES = "source.folder retrieve.auto cluster.mst merge.averaging"


@dataclass(frozen=True)
class Forgetful(Refiner):
    needs = ("poses",)

    def run(self, scene, context):
        return scene.replace(candidates=Candidates.untried())


@dataclass(frozen=True)
class Declared(Forgetful):
    changes = ("candidates",)


def test_a_step_may_write_only_what_it_declares(room, tmp_path, monkeypatch):
    monkeypatch.setitem(installed().stages["refine"], "forgetful", Forgetful)
    monkeypatch.setitem(installed().stages["refine"], "declared", Declared)
    with pytest.raises(PluginError, match=r"refine\.forgetful.* wrote candidates"):
        run_steps(f"{TO_POSES} refine.forgetful", room, tmp_path)
    with pytest.raises(AssertionError, match="candidates"):
        check_stage(Forgetful())
    assert not len(run_steps(f"{TO_POSES} refine.declared", room, tmp_path).candidates)


def test_a_file_without_the_newer_steps_gets_its_calibration_and_its_verdict(room, tmp_path):
    scene = run_steps(f"{TO_POSES} tracks.sift refine.schur", room, tmp_path)
    kinds = [step["kind"] for step in scene.extras["run"]["steps"]]
    assert kinds == ["source", "retrieve", "graph", "calibrate", "cluster", "merge", "tracks", "refine", "assess"]
    assert scene.cameras.calibrated.all() and scene.assessment.verdict == "sound"


def test_a_merge_that_is_listed_twice_is_replaced_twice():
    merges = [spec.name for spec, _ in prepare("grf", use={"merge": "averaging"}).steps if spec.kind == "merge"]
    assert merges == ["averaging", "averaging"]


def test_the_log_has_the_decisions_also_when_the_cache_answers(room, tmp_path):
    done = recon("pipeline", "gluemap-fast", room, "--out", tmp_path, "--verbose")
    log = (tmp_path / "recon.log").read_text()
    for words in ("verified", "focal length", "camera 0 gets", "bundle adjustment converged", "the verdict is sound"):
        assert words in log and words in done.stderr
    assert "camera 0 gets" not in recon("pipeline", "gluemap-fast", room, "--out", tmp_path).stderr
    assert (tmp_path / "recon.log").read_text() == log
