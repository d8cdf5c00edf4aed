"""Known poses that are wrong, few, or only positions."""

import shutil

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import render, report, rotation_errors

from recon import pipelines
from recon.geometry.poses import centres_of, invert, pose_at
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.common.formats.colmap_writing import write_model


@pytest.fixture(scope="module")
def truth(room):
    return read_model(room / "truth")


@pytest.fixture
def run_known(room, truth, tmp_path):
    """Runs on the room with the poses of some of its views given, and returns the Scene and the report."""

    def run(poses, rows=slice(None), pipeline="gluemap-fast", folder=room, names=truth.views.name, **options):
        bundle = truth.bundle.replace(cam_from_world=poses[rows], camera=np.zeros(len(poses), int)[rows])
        write_model(tmp_path / "known", bundle, names[rows])
        options = {f"source.auto.{key}": value for key, value in (options | {"known": tmp_path / "known"}).items()}
        return pipelines.run(pipeline, folder, tmp_path / "out", options=options), report(tmp_path / "out")

    return run


def perturb(poses, rows, rotation_deg=(0, 0, 0), shift=(0, 0, 0)):
    """Return the poses with those in `rows` rotated by a rotation vector and shifted."""
    poses = poses.copy()
    rotation = Rotation.from_rotvec(rotation_deg, degrees=True).as_matrix()
    poses[rows] = pose_at(rotation @ poses[rows, :, :3], centres_of(poses[rows]) + shift)
    return poses


def flagged(facts):
    return [view["name"] for view in facts["views"] if view["flag"]]


@pytest.mark.parametrize("pipeline", ["gluemap-fast", "glomap"])
def test_camera_to_world_poses_are_recognised(run_known, truth, pipeline):
    scene, facts = run_known(invert(truth.poses.cam_from_world), pipeline=pipeline)
    assert facts["verdict"] == "unsound" and "inverted" in facts["summary"]
    assert facts["models"][0]["frame"] == "level"
    assert rotation_errors(scene.poses.cam_from_world, truth.poses.cam_from_world).max() < 0.5


@pytest.mark.parametrize(
    ("fault", "treatment"),
    [({"shift": (0, 1, 0)}, "fixed"), ({"rotation_deg": (0, 29, 0)}, "fixed"), ({"shift": (0, 0, 1)}, "prior")],
    ids=["along the walk", "rotated", "a prior"],
)
def test_one_wrong_pose_is_named_and_spoils_nothing(run_known, truth, fault, treatment):
    scene, facts = run_known(perturb(truth.poses.cam_from_world, [4], **fault), trust_poses=treatment)
    assert facts["verdict"] == "partial" and flagged(facts) == ["000004.jpg"]
    assert "000004.jpg" in facts["summary"] and "inverted" not in facts["summary"]
    assert "Shoot more" not in " ".join(facts["advice"])
    assert np.abs(scene.poses.cam_from_world - truth.poses.cam_from_world).max() < 0.01


def test_the_poses_of_a_broken_model_are_not_called_sound(run_known, truth):
    facts = run_known(perturb(truth.poses.cam_from_world, slice(5, None), (0, 8, 0), (0.3, 0, 0)))[1]
    assert facts["verdict"] != "sound" and "known poses of" in " ".join(facts["advice"])


@pytest.mark.parametrize("pipeline", ["gluemap-fast", "glomap"])
def test_true_poses_are_sound(run_known, truth, pipeline):
    scene, facts = run_known(truth.poses.cam_from_world, [0, 4, 9], pipeline)
    assert facts["verdict"] == "sound" and facts["models"][0]["frame"] == "as given"
    assert np.abs(scene.poses.cam_from_world - truth.poses.cam_from_world).max() < 0.02


def test_positions_alone_set_the_frame(run_known, truth):
    metres = 20 * centres_of(truth.poses.cam_from_world) + [500_000, 4_000_000, 100]
    measured = metres + np.random.default_rng(0).normal(size=metres.shape) * 0.3
    poses = pose_at(np.tile(np.eye(3), (len(metres), 1, 1)), measured)
    scene, facts = run_known(poses, trust_poses="prior", position_doubt=0.5, rotation_doubt=180)
    assert np.linalg.norm(centres_of(scene.poses.cam_from_world) - metres, axis=1).max() < 0.5
    assert facts["verdict"] == "sound"


def test_a_single_known_pose_fixes_the_frame(run_known, truth):
    scene, facts = run_known(truth.poses.cam_from_world, [3])
    assert np.allclose(scene.poses.cam_from_world[3], truth.poses.cam_from_world[3])
    assert np.abs(scene.poses.cam_from_world - truth.poses.cam_from_world)[:, :, :3].max() < 0.01
    assert facts["verdict"] == "sound"


def test_one_known_view_does_not_join_a_second_place_to_the_first(run_known, truth, photos, tmp_path):
    other = render(tmp_path / "other", views=5, width=480, seed=7)
    shutil.copytree(other / "images", photos / "other")
    second = read_model(other / "truth").poses.cam_from_world
    poses = np.vstack([truth.poses.cam_from_world, second[:1]])
    names = np.append(truth.views.name, "other/000000.jpg")
    scene, _ = run_known(poses, [0, 4, 9, 10], folder=photos, names=names)
    assert [len(views) for views in scene.poses.models] == [10, 5]
    assert np.abs(scene.poses.cam_from_world[:10] - truth.poses.cam_from_world).max() < 0.02
    assert np.abs(scene.poses.cam_from_world[10:] - second)[:, :, :3].max() < 0.01
