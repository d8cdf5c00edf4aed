"""The pipeline `grf`, on long videos."""

import shutil

import cv2
import numpy as np
import pytest
from evo.tools import file_interface
from PIL import Image
from support import frames_in, render, report, true_poses, write_video

from recon import pipelines
from recon.core import NothingReconstructed
from recon.geometry.metrics import trajectory_error
from recon.geometry.poses import invert
from recon.plugins.common.formats.colmap_reading import read_model

pytestmark = pytest.mark.slow

CHUNKS = {"cluster.chunks.size": 30, "cluster.chunks.overlap": 6}


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    """90 frames over six metres, looking half ahead."""
    return render(tmp_path_factory.mktemp("walk"), views=90, width=320, overlap=0.975, heading=30)


def truth_of(walk):
    return read_model(walk / "truth").poses.cam_from_world


def run_on(frames, folder):
    return pipelines.run("grf", write_video(folder / "clip.mp4", frames), folder / "out", options=CHUNKS)


def test_every_frame_is_registered_and_evo_reads_the_path(walk, tmp_path):
    scene = run_on(frames_in(walk), tmp_path)
    assert not scene.poses.component.any()
    assert trajectory_error(scene.poses.cam_from_world, truth_of(walk)) < 0.01
    tum = file_interface.read_tum_trajectory_file(tmp_path / "out/tum/0.txt")
    for path in (tum, file_interface.read_kitti_poses_file(tmp_path / "out/kitti/0.txt")):
        assert np.allclose(np.array(path.poses_se3)[:, :3], invert(scene.poses.cam_from_world), atol=1e-6)
    assert tum.timestamps[30] == pytest.approx(1)


def test_a_long_stop_does_not_break_the_model(walk, tmp_path):
    order = [*range(40), *[40] * 70, *range(41, 90)]
    frames = frames_in(walk)
    scene = run_on([frames[index] for index in order], tmp_path)
    assert not scene.poses.component.any()
    assert trajectory_error(scene.poses.cam_from_world, truth_of(walk)[order]) < 0.02


def test_a_moving_object_does_not_disturb_the_path(walk, tmp_path):
    frames = [frame.copy() for frame in frames_in(walk)]
    moving_object = frames[0][:100, :130, ::-1][::-1].copy()
    for index in range(20, 65):
        frames[index][120:220, 4 * (index - 20) :][:, :130] = moving_object
    scene = run_on(frames, tmp_path)
    assert not scene.poses.component.any()
    assert trajectory_error(scene.poses.cam_from_world, truth_of(walk)) < 0.02


def test_a_cut_gives_two_models(walk, tmp_path):
    elsewhere = render(tmp_path / "elsewhere", views=40, width=320, overlap=0.975, seed=5)
    scene = run_on(frames_in(walk) + frames_in(elsewhere), tmp_path)
    assert scene.poses.component.tolist() == [0] * 90 + [1] * 40
    assert trajectory_error(scene.poses.cam_from_world[:90], truth_of(walk)) < 0.01


def test_unrelated_photos_are_sent_to_another_pipeline(tmp_path):
    for seed in range(5):
        noise = np.random.default_rng(seed).integers(0, 255, (240, 320), np.uint8)
        Image.fromarray(noise).save(tmp_path / f"{seed}.png")
    with pytest.raises(NothingReconstructed, match="For photos, use the pipeline gluemap-fast"):
        pipelines.run("grf", tmp_path)


@pytest.mark.parametrize("trouble", ["a low frame rate", "a jerk", "blur"])
def test_matching_takes_over_where_tracking_is_lost(walk, tmp_path, trouble):
    order = {"a low frame rate": range(0, 90, 11), "a jerk": [*range(30), *range(48, 80)], "blur": range(70)}[trouble]
    frames = frames_in(walk)
    if trouble == "blur":
        frames[33:38] = [cv2.blur(frame, (15, 3)) for frame in frames[33:38]]
    scene = run_on([frames[index] for index in order], tmp_path)
    assert not scene.poses.component.any()
    assert trajectory_error(scene.poses.cam_from_world, truth_of(walk)[list(order)]) < 0.02


def test_a_loop_is_closed_in_a_folder_of_frames(tmp_path):
    ring = render(tmp_path / "ring", views=260, width=256, overlap=0.965, loop=True, noise=5)
    for index in range(12):
        shutil.copy(ring / f"images/{index:06d}.jpg", ring / f"images/{260 + index:06d}.jpg")
    errors = {}
    for refine in ("", "ray-field"):
        scene = pipelines.run("grf", ring, use={"refine": refine, "tracks": "rays"}, options=CHUNKS)
        errors[refine] = trajectory_error(scene.poses.cam_from_world[:260], true_poses(scene.views, ring)[:260])
    assert report(ring / "recon")["loops"]
    assert errors["ray-field"] < 2 / 3 * errors[""]


def test_a_false_loop_does_not_bend_the_map(tmp_path):
    twins = render(tmp_path / "twins", views=170, width=256, overlap=0.97, twins=True)
    scene = pipelines.run("grf", twins, options=CHUNKS | {"link.loops.min_gap": 60})
    assert not scene.edges.loop.any()
    assert trajectory_error(scene.poses.cam_from_world, true_poses(scene.views, twins)) < 0.05
