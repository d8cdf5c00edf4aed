"""Dense depth, starting from a model, and edge alignment."""

import shutil

import numpy as np
import pytest
import scipy
from support import render, report, score, true_poses

from recon import pipelines
from recon.core import Context, InputError
from recon.geometry.poses import align_cameras, exp_rotation, scale_of, transform
from recon.pipelines.testing import running_on
from recon.pipelines.testing.rough import true_depth, write_rough_model
from recon.plugins.common.adjustment.rounds import run_bundle_adjustment
from recon.plugins.common.formats.ply import read_points
from recon.plugins.common.local_models.depth_grids import resample_grids
from recon.plugins.common.local_models.depth_planning import plan_depth_maps
from recon.plugins.depth.files import Files
from recon.plugins.refine.epo.marquardt import EdgeProblem
from recon.plugins.source.rendered import Rendered


def test_stereo(room, finished):
    scene = pipelines.load(finished)
    metres = scale_of(align_cameras(scene.poses.cam_from_world, true_poses(scene.views, room)))
    with running_on(room) as context:
        found = context.depth(*plan_depth_maps(scene, scene.poses.models)[4])
    truth = resample_grids(true_depth(room, "000004.jpg"), found.depth.shape)
    errors = np.abs(found.depth * metres / truth - 1)
    assert np.median(errors) < 0.01
    assert (found.confidence > 0.5).mean() > 0.7 and (errors[found.confidence > 0.5] < 0.03).mean() > 0.95


@pytest.mark.parametrize("name", ["gluemap-fast", "grf"])
def test_the_dense_cloud_lies_on_the_true_surfaces(name, tmp_path):
    walk = render(tmp_path / "walk", views=14, width=320, overlap=0.96)
    scene = pipelines.run(name, walk, export=["dense"])
    truth = true_poses(scene.views, walk)
    camera = Rendered(width=320).camera
    cloud = transform(align_cameras(scene.poses.cam_from_world, truth), read_points(walk / "recon/dense/0.ply"))
    local = transform(truth[7], cloud)
    local = local[camera.contains(0, camera.project(0, local))]
    x, y = camera.project(0, local).astype(int).T
    expected = true_depth(walk, "000007.jpg")[y, x]
    assert len(local) > 30_000 and np.median(np.abs(local[:, 2] / expected - 1)) < 0.02


@pytest.mark.parametrize("blank", [0, 1])
def test_epo_closes_two_thirds_of_the_gap_without_features(blank, tmp_path, monkeypatch):
    monkeypatch.delattr(Context, "features")
    walk = render(tmp_path / "walk", blank=blank)
    rough = write_rough_model(walk, tmp_path / "rough")
    gap = 100 - pipelines.evaluate(rough, walk / "truth")["auc@5"]
    scene = pipelines.run("epo", walk, start=rough, depth=rough / "depth")
    assert 100 - score(scene, walk) < gap / 3 and gap > 20


def test_epo_starts_from_the_backbone(room, tmp_path):
    assert score(pipelines.run("epo", room, tmp_path, use={"backbone": "simulated"}), room) > 90


def test_a_model_with_no_points_is_a_start_too(room, tmp_path):
    rough = write_rough_model(room, tmp_path / "rough")
    assert score(pipelines.run("gluemap-fast", room, tmp_path / "out", start=rough), room) > 98


def perturb(poses):
    noise = np.random.default_rng(0).normal(size=(len(poses), 3)) * 0.03
    return exp_rotation(noise) @ poses


def test_a_harmful_alignment_is_undone(room, finished, tmp_path, monkeypatch):
    def solve_badly(problem, state, _):
        return state.replace(cam_from_world=perturb(state.cam_from_world)) if problem.start else state

    monkeypatch.setattr(EdgeProblem, "solve", solve_badly)
    assert score(pipelines.run("epo", room, tmp_path, start=finished, depth=room / "depth"), room) > 98
    assert "undone" in report(tmp_path)["notes"][0]


def test_a_harmful_adjustment_is_undone(finished):
    scene = pipelines.load(finished)
    result = run_bundle_adjustment(
        scene, lambda bundle, _: bundle.replace(cam_from_world=perturb(bundle.cam_from_world)), 1
    )
    assert np.array_equal(result.poses.cam_from_world, scene.poses.cam_from_world)
    assert "undone" in result.notes[-1].text


def test_depth_files(room, finished, tmp_path):
    view = pipelines.load(finished).views[0]
    depth = true_depth(room, "000000.jpg")
    assert np.allclose(Files(room / "depth").measured(view).depth, depth)
    np.save(tmp_path / "000000.npy", np.where(depth > 3, np.nan, depth)[::2, ::2])
    assert np.array_equal(Files(tmp_path).measured(view).confidence > 0, (depth <= 3)[::2, ::2])
    np.save(tmp_path / "000000.npy", depth.T)
    with pytest.raises(InputError, match="shape"):
        Files(tmp_path).measured(view)
    (tmp_path / "000000.npy").unlink()
    shutil.copy(view.path, tmp_path / "000000.png")
    with pytest.raises(InputError, match="16 bits"):
        Files(tmp_path).measured(view)


@pytest.mark.slow
def test_the_dense_cloud_of_many_views_skips_some_and_still_covers_the_walk(tmp_path, monkeypatch):
    walk = render(tmp_path, views=40, width=240, overlap=0.93)
    pipelines.run("gluemap-fast", walk, export=["dense"])
    whole = read_points(walk / "recon/dense/0.ply")
    monkeypatch.setattr("recon.plugins.export.dense._MAX_UNTHINNED_VIEWS", 10)
    pipelines.export("dense", walk / "recon")
    thinned = read_points(walk / "recon/dense/0.ply")
    gaps, _ = scipy.spatial.KDTree(thinned).query(whole[::50])
    assert len(thinned) < 0.7 * len(whole) and np.quantile(gaps, 0.9) < 0.005 * np.ptp(whole, axis=0).max()
