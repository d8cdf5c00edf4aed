"""Combinations of stages on one cache. `tox -e matrix` covers every two choices, and `matrix-full` all."""

import os

import pytest
from support import render, score

from recon import pipelines
from recon.core.stages import STEP_KINDS, TOOL_KINDS
from recon.pipelines.testing.matrix import CROSSED, combinations, covering_pairs, ready, refusal

VALID = [choice for choice in combinations() if not refusal(choice)]
# These need an input of their own, and test_kit.py gives it to them.
OWN_INPUT = {
    "source": ("video", "model", "rendered"),
    "retrieve": ("gps",),
    "backbone": ("saved",),
    "depth": ("files",),
}
USED_BY = {"depth": {"refine": "epo"}, "map": {"cluster": "", "merge": "", "link": "", "tracks": "sift"}}
OTHERS = [
    {kind: name} | USED_BY.get(kind, {})
    for kind in STEP_KINDS + TOOL_KINDS
    for name in ready(kind)
    if kind not in CROSSED and name not in OWN_INPUT.get(kind, ())
]
CHOSEN = (VALID if os.environ.get("RECON_MATRIX") == "full" else covering_pairs(VALID)) + OTHERS


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    return render(tmp_path_factory.mktemp("walk"), views=18, width=384, overlap=0.92)


@pytest.mark.parametrize("use", CHOSEN, ids=lambda use: "-".join(f"{kind}={name}" for kind, name in use.items()))
def test_poses(use, walk):
    sizes = {"mst": {"cluster.mst.local_size": 12}, "chunks": {"cluster.chunks.size": 12, "cluster.chunks.overlap": 4}}
    scene = pipelines.run("gluemap-fast", walk, use=use, options=sizes.get(use.get("cluster", "mst")))
    assert not scene.poses.component.any()
    adjusted = use.get("refine", "schur") in ("schur", "ceres")
    rough = use.get("backbone") == "simulated" and not adjusted  # its errors of 1 to 2 degrees may then remain
    assert score(scene, walk) > (90 if adjusted else 55 if rough else 80)


def test_which_are_refused():
    refused = {(choice["tracks"], choice["refine"]) for choice in combinations() if refusal(choice)}
    assert refused == {(tracks, refine) for tracks in ("rays", "virtual") for refine in ("schur", "ceres", "patches")}
    assert "refine.schur needs tracks" in refusal({"tracks": "virtual", "refine": "schur"})
