"""Registering views, reconstructing a group, and repairing a bad model."""

import shutil

import cv2
import numpy as np
import pytest
from bundles import calibrated, keep_poses, match, observe
from hypothesis import given, settings
from hypothesis import strategies as st
from support import report, rotation_errors, score, synthetic_bundle, true_poses

from recon import pipelines
from recon.core import Edges, Poses
from recon.geometry.arrays import norm
from recon.geometry.metrics import pair_errors
from recon.geometry.poses import centres_of, exp_rotation, rotation_angle
from recon.pipelines.testing import after, running_on
from recon.plugins.common.mapping.incremental import polish_model, reconstruct_incrementally
from recon.plugins.common.mapping.registration import register_views
from recon.plugins.common.verification.checks import VerifiedLocalModel, select_consistent_models
from recon.plugins.link.global_model import Global
from recon.plugins.link.global_model.consistency import count_broken_links

seeds = st.integers(0, 2**32)
TO_POSES = "source.folder retrieve.auto graph.auto calibrate.auto cluster.mst merge.hierarchical"


@settings(max_examples=10)
@given(seeds)
def test_views_are_registered_despite_false_matches_and_an_unrelated_view_is_not(seed):
    truth = calibrated(observe(synthetic_bundle(seed), seed))
    matches = match(truth, seed, outliers=0.15, lost=[7])
    model = register_views(matches, keep_poses(truth, [0, 1, 2]))
    model = polish_model(matches, model)
    assert model.registered.tolist() == [True] * 7 + [False]
    assert rotation_errors(model.cam_from_world[:7], truth.cam_from_world[:7]).max() < 0.3


@settings(max_examples=10)
@given(seeds)
def test_a_duplicate_view_and_a_pure_rotation_are_registered(seed):
    truth = synthetic_bundle(seed, views=6)
    poses = truth.cam_from_world.copy()
    poses[4] = poses[0]
    poses[5] = exp_rotation(np.array([0.02, 0.15, 0.1])) @ poses[0]
    truth = calibrated(observe(truth.replace(cam_from_world=poses), seed))
    model = reconstruct_incrementally(match(truth), truth.cameras, truth.camera)
    centres = centres_of(model.cam_from_world)
    assert rotation_errors(model.cam_from_world, poses).max() < 0.3
    assert norm(centres[4:] - centres[0]).max() < 0.02 * norm(centres - centres[0]).max()


def test_depth_is_not_reversed_under_a_narrow_field_of_view():
    errors = []
    for seed in range(20):
        truth = synthetic_bundle(seed, views=5, params=(6000, 6000, 320, 240))
        poses = truth.cam_from_world.copy()
        poses[:, 2, 3] = 60
        truth = calibrated(observe(truth.replace(cam_from_world=poses), seed))
        model = reconstruct_incrementally(match(truth), truth.cameras, truth.camera)
        errors.append(rotation_errors(model.cam_from_world, poses).max())
    assert max(errors) < 5  # reversed, the views are tens of degrees off


@pytest.fixture(scope="module")
def merged(room):
    with running_on(room) as context:
        yield after(context, *TO_POSES.split()), context


@pytest.mark.parametrize("views", [[4], [7, 8, 9]], ids=["a view", "a part"])
def test_the_global_model_undoes_a_bad_merge(merged, room, views):
    scene, context = merged
    poses = scene.poses.cam_from_world.copy()
    poses[views, :, :3] = poses[views, :, :3] @ exp_rotation(np.array([0.3, 0.2, 0.1]))
    scene = scene.replace(poses=scene.poses.replace(cam_from_world=poses))
    assert score(scene, room) < 85
    assert score(Global().run(scene, context), room) > 95


def test_the_global_model_takes_in_a_component_that_shares_its_points(merged, room):
    scene, context = merged
    poses = scene.poses.cam_from_world.copy()
    poses[7:, :, 3] *= 3  # in a scale of its own
    scene = Global().run(scene.replace(poses=Poses.of(poses, (np.arange(10) >= 7).astype(int))), context)
    assert not scene.poses.component.any() and score(scene, room) > 95


def test_registering_a_view_against_its_verified_pairs_breaks_a_link():
    truth = calibrated(observe(synthetic_bundle(0), 0))
    matches = match(truth)
    wrong = truth.cam_from_world.copy()
    wrong[7] = exp_rotation(np.array([0.2, 0.1, 0.3])) @ wrong[7]
    assert count_broken_links(truth, matches) == count_broken_links(keep_poses(truth, range(6)), matches) == 0
    assert count_broken_links(truth.replace(cam_from_world=wrong), matches) == 1


def test_a_local_model_that_others_contradict_is_dropped(merged, room):
    scene, context = merged
    model = scene.locals[0]
    poses = model.cam_from_local.copy()
    poses[5:] = exp_rotation(np.array([0, 0, 0.4])) @ poses[5:]
    bad = model.replace(cam_from_local=poses)
    results = [
        VerifiedLocalModel(bad, scene.edges.pairs, scene.edges.weight, 0.01),
        VerifiedLocalModel(model, scene.edges.pairs, scene.edges.weight, 0.001),
    ]
    assert [each.model for each in select_consistent_models(results)] == [model]

    edges = Edges.concatenate([scene.edges, scene.edges.replace(local=scene.edges.local + 1)])
    scene = Global().run(scene.replace(locals=(bad, model), edges=edges), context)
    truth = true_poses(scene.views, room)
    (kept,) = scene.locals
    assert pair_errors(kept.cam_from_local, truth[kept.view]).max() < 3


@pytest.mark.parametrize("name", ["gluemap-fast", "gluemap"])
def test_duplicate_photos_and_rotations_on_a_tripod_are_registered(photos, name):
    shutil.copy(photos / "000004.jpg", photos / "copy.jpg")
    intrinsics = np.array([[432, 0, 239.5], [0, 432, 179.5], [0, 0, 1]])
    image = cv2.imread(str(photos / "000004.jpg"))
    for degrees in (6, 12):
        homography = intrinsics @ exp_rotation(np.radians([0, degrees, 0])) @ np.linalg.inv(intrinsics)
        cv2.imwrite(str(photos / f"rotated{degrees}.jpg"), cv2.warpPerspective(image, homography, (480, 360)))
    scene = pipelines.run(name, photos)
    poses = scene.poses.cam_from_world
    centres = centres_of(poses)
    assert report(photos / "recon")["verdict"] == "sound"
    assert rotation_angle(poses[10:, :, :3], poses[4, :, :3]) == pytest.approx([0, 6, 12], abs=0.1)
    assert norm(centres[10:] - centres[4]).max() < 0.02 * norm(centres[5] - centres[4])
