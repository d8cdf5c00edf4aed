"""Stars, virtual tracks and the `auto` backbone. The network here is the simulated one."""

from dataclasses import dataclass

import numpy as np
import pytest
from support import random_poses, render, report, rotation_errors, run_steps, score, shuffled, true_poses

from recon import pipelines
from recon.core import InputError, NothingReconstructed
from recon.geometry.metrics import pair_errors
from recon.geometry.poses import transform
from recon.pipelines.catalogue import installed
from recon.pipelines.testing.simulated import Simulated

pytestmark = pytest.mark.slow

SIMULATED = {"backbone": "simulated"}


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    """Walks along blank walls. Their straight edges give a few false matches, and their texture is nearly flat."""
    options = [
        (20, 640, 0.6, 1),
        (20, 640, 0.6, 2),
        (16, 320, 0.6, 1),
        (20, 480, 0.5, 6),
        (40, 320, 0.6, 14),
        (30, 480, 0.6, 63),
    ]
    return [
        render(tmp_path_factory.mktemp("sparse"), views=views, width=width, overlap=overlap, blank=0.8, seed=seed)
        for views, width, overlap, seed in options
    ]


@pytest.fixture(scope="module")
def half_blank(tmp_path_factory):
    return render(tmp_path_factory.mktemp("half"), views=30, width=320, overlap=0.75, blank=0.4, seed=2)


def test_gluemap_without_weights(room, tmp_path):
    scene = pipelines.run("gluemap", room, tmp_path)
    assert score(scene, room) > 98
    assert sorted(model.view.size > 1 for model in scene.locals) == [True] * 10
    assert report(tmp_path)["points"] == (~scene.tracks.virtual).sum() < len(scene.tracks)


def test_glomap_registers_under_half(sparse):
    def registered_fraction(folder):
        try:
            return (pipelines.run("glomap", folder).poses.component == 0).mean()
        except NothingReconstructed:
            return 0

    assert 0 < max(map(registered_fraction, sparse)) < 0.5


@pytest.mark.parametrize("name", ["gluemap", "gluemap-fast"])
@pytest.mark.parametrize("backbone", ["simulated", "auto"])
def test_a_network_registers_every_view(name, backbone, sparse):
    use = {"backbone": backbone, "export": ""}
    gains = []
    options = {"backbone.auto.network": "simulated"} if backbone == "auto" else {}
    for folder in sparse:
        before = pipelines.run(name, folder, use=use | {"refine": ""}, options=options)
        after = pipelines.run(name, folder, use=use, options=options)
        assert not after.poses.component.any()
        assert rotation_errors(after.poses.cam_from_world, true_poses(after.views, folder)).max() < 5
        assert score(before, folder, 20) > 75
        gains.append(score(after, folder, 20) - score(before, folder, 20))
    assert np.mean(gains) > 0.5 and min(gains) >= 0


@pytest.mark.parametrize("name", ["gluemap", "gluemap-fast"])
def test_a_network_joins_blank_views_in_no_order(name, tmp_path):
    blank = shuffled(render(tmp_path, views=36, width=320, overlap=0.6, blank=0.8, seed=3))
    assert score(pipelines.run(name, blank, options={"backbone.auto.network": "simulated"}), blank, 20) > 85


def test_a_networks_focal_length_is_kept_without_real_tracks(tmp_path):
    blank = render(tmp_path, views=8, width=480, overlap=0.7, blank=1)
    scene = pipelines.run("gluemap-fast", blank, use=SIMULATED)
    assert not scene.poses.component.any()
    assert scene.cameras.focal == pytest.approx(0.9 * 480, rel=0.04)


@dataclass(frozen=True)
class Masked(Simulated):
    """Has no depth in the top rows of each grid."""

    def reconstruct(self, group, context):
        model = super().reconstruct(group, context)
        return model.replace(confidence=model.confidence * (np.arange(model.depth.shape[1]) > 30)[:, None])


def test_depth_that_is_half_masked_still_constrains_blank_views(sparse, tmp_path, monkeypatch):
    monkeypatch.setitem(installed().stages["backbone"], "masked", Masked)
    assert not pipelines.run("gluemap-fast", sparse[2], tmp_path, use={"backbone": "masked"}).poses.component.any()


def test_small_stars_in_front_of_a_wall_are_accurate(tmp_path):
    wall = render(tmp_path, views=20, width=320, overlap=0.7, seed=23)
    scene = run_steps("source.folder retrieve.auto cluster.stars merge.averaging", wall, tmp_path / "out")
    truth = true_poses(scene.views, wall)
    assert max(pair_errors(model.cam_from_local, truth[model.view]).max() for model in scene.locals) < 10


def test_virtual_points_may_be_outside_or_behind(tmp_path):
    ahead = render(tmp_path / "ahead", views=8, width=256, overlap=0.6, heading=70)
    steps = "source.folder retrieve.auto cluster.stars merge.averaging tracks.virtual"
    scene = run_steps(steps, ahead, tmp_path / "out", use=SIMULATED, options={"tracks.virtual.global_share": 0.5})
    tracks = scene.tracks
    exact = scene.bundle.errors < 1e-9
    depth = transform(scene.poses.cam_from_world[tracks.view], tracks.xyz[tracks.point])[:, 2]
    assert (exact & (depth < 0)).any() and (exact & (np.abs(tracks.pixels[:, 0]) > 1)).any()
    assert (tracks.total(~exact) == 0).mean() == pytest.approx(0.5, abs=0.03)


@dataclass(frozen=True)
class Nonsense(Simulated):
    """Predicts random poses."""

    def reconstruct(self, group, context):
        model = super().reconstruct(group, context)
        return model.replace(cam_from_local=random_poses(np.random.default_rng(0), len(model)), backbone="nonsense")


def test_auto_calls_the_network_only_for_weak_groups(room, half_blank, tmp_path, monkeypatch):
    calls = []
    original = Simulated.reconstruct

    def record_call(backbone, group, context):
        calls.append(group)
        return original(backbone, group, context)

    monkeypatch.setattr(Simulated, "reconstruct", record_call)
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
