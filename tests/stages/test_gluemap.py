"""Stars, virtual tracks and the `auto` backbone. The network here is the simulated one."""

from dataclasses import dataclass

import numpy as np
import pytest
from support import random_poses, render, report, run_steps, score

from recon import pipelines
from recon.core import InputError, NothingReconstructed
from recon.geometry.poses import transform
from recon.pipelines.catalogue import installed
from recon.pipelines.testing.simulated import Simulated

SIMULATED = {"backbone": "simulated"}


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    return render(tmp_path_factory.mktemp("sparse"), views=16, width=320, overlap=0.6, blank=0.8, seed=1)


@pytest.fixture(scope="module")
def half_blank(tmp_path_factory):
    return render(tmp_path_factory.mktemp("half"), views=30, width=320, overlap=0.75, blank=0.4, seed=2)


def test_gluemap_without_weights(room, tmp_path):
    scene = pipelines.run("gluemap", room, tmp_path)
    assert score(scene, room) > 98
    assert sorted(model.view.size > 1 for model in scene.locals) == [True] * 10
    assert report(tmp_path)["points"] == (~scene.tracks.virtual).sum() < len(scene.tracks)


@pytest.mark.parametrize("name", ["gluemap", "gluemap-fast"])
def test_a_network_places_what_glomap_cannot(name, sparse, tmp_path):
    assert (pipelines.run("glomap", sparse, tmp_path).poses.component == 0).mean() < 0.5
    before = pipelines.run(name, sparse, tmp_path, use=SIMULATED | {"refine": ""})
    after = pipelines.run(name, sparse, tmp_path, use=SIMULATED)
    assert not after.poses.component.any()
    assert score(after, sparse, 20) + 1 >= score(before, sparse, 20) > 75


def test_virtual_points_may_be_outside_or_behind(tmp_path):
    ahead = render(tmp_path / "ahead", views=8, width=256, overlap=0.6, heading=70)
    steps = "source.folder retrieve.auto cluster.stars merge.averaging tracks.virtual"
    scene = run_steps(steps, ahead, tmp_path / "out", use=SIMULATED, options={"tracks.virtual.global_share": 0.5})
    tracks, exact = scene.tracks, scene.bundle.errors < 1e-9
    depth = transform(scene.poses.cam_from_world[tracks.view], tracks.xyz[tracks.point])[:, 2]
    assert (exact & (depth < 0)).any() and (exact & (np.abs(tracks.pixels[:, 0]) > 1)).any()
    assert (tracks.total(~exact) == 0).mean() == pytest.approx(0.5, abs=0.03)


@dataclass(frozen=True)
class Nonsense(Simulated):
    def reconstruct(self, group, context):
        model = super().reconstruct(group, context)
        return model.replace(cam_from_local=random_poses(np.random.default_rng(0), len(model)), backbone="nonsense")


def test_auto_calls_the_network_only_for_weak_groups(room, half_blank, tmp_path, monkeypatch):
    calls, original = [], Simulated.reconstruct
    monkeypatch.setattr(Simulated, "reconstruct", lambda *given: calls.append(given[1]) or original(*given))
    options = {"backbone.auto.network": "simulated", "cluster.mst.local_size": 10}
    pipelines.run("gluemap-fast", room, tmp_path / "room", options=options)
    assert not calls
    assert not pipelines.run("gluemap-fast", half_blank, tmp_path, options=options).poses.component.any()
    assert all(max(group.views.name) > "000015" for group in calls)
    assert {group["backbone"] for group in report(tmp_path)["groups"]} == {"geometric", "simulated"}


def test_nonsense_is_caught(half_blank, room, tmp_path, monkeypatch):
    monkeypatch.setitem(installed().stages["backbone"], "nonsense", Nonsense)
    alone = pipelines.run("gluemap-fast", half_blank, tmp_path)
    assert any("recon models install" in line for line in report(tmp_path)["advice"])
    helped = pipelines.run("gluemap-fast", half_blank, tmp_path, options={"backbone.auto.network": "nonsense"})
    assert score(helped, half_blank) == pytest.approx(score(alone, half_blank), abs=1)
    with pytest.raises(NothingReconstructed):
        pipelines.run("gluemap-fast", room, tmp_path, use={"backbone": "nonsense"})


@pytest.mark.parametrize("change", [{"use": {"backbone": "pi3"}}, {"options": {"backbone.auto.network": "pi3"}}])
def test_a_named_model_that_is_missing_is_an_error(change, room, tmp_path):
    with pytest.raises(InputError, match="recon models install pi3"):
        pipelines.run("gluemap", room, tmp_path, **change)
