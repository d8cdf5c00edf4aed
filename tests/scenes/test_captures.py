"""Whole real captures, and random excerpts of them."""

from itertools import islice

import av
import numpy as np
import pytest
from PIL import Image
from support import report, rotation_errors, score, true_poses, write_video

from recon import pipelines
from recon.geometry.poses import centres_of
from recon.plugins.common.formats.colmap_reading import read_model

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "cameras", "figure", "bounds"),
    [
        ("temple", 1, "auc@5", (90, 100)),
        ("lego", 1, "auc@1", (83, 100)),
        ("tsukuba", 1, "auc@5", (96, 100)),
        ("bonsai", 1, "auc@5", (90, 100)),
        ("stereo", 2, "ate", (0, 0.015)),
    ],
)
def test_a_whole_capture_is_one_sound_model(scenes, tmp_path, name, cameras, figure, bounds):
    scene = pipelines.run("gluemap-fast", scenes / name, tmp_path, use={"export": "colmap"})
    assert not scene.poses.component.any() and scene.assessment.verdict == "sound"
    assert len(scene.cameras) == cameras
    assert bounds[0] <= pipelines.evaluate(tmp_path, scenes / name / "truth")[figure] <= bounds[1]


def test_a_drive(scenes, tmp_path):
    pipelines.run("grf", scenes / "kitti00", tmp_path)
    figures = pipelines.evaluate(tmp_path, scenes / "kitti00/truth")
    assert figures["registered"] == 1700 and figures["ate"] < 1.6 and report(tmp_path)["loops"]
    assert report(tmp_path)["verdict"] == "sound"


def test_every_fifth_frame_of_a_drive_is_one_model(scenes, tmp_path):
    with av.open(scenes / "kitti00/video.mp4") as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in islice(video.decode(video=0), 0, 300, 5)]
    scene = pipelines.run("grf", write_video(tmp_path / "clip.mp4", frames))
    assert scene.poses.component.tolist() == [0] * 60


def test_random_excerpts_are_right_and_never_silently_wrong(scenes, tmp_path):
    scores = []
    for seed, name in enumerate(2 * ["temple", "lego", "bonsai", "tsukuba", "castle", "kitchen"]):
        rng, truth, folder = np.random.default_rng(seed), read_model(scenes / name / "truth"), tmp_path / str(seed)
        centres = centres_of(truth.poses.cam_from_world)
        nearest = np.linalg.norm(centres - rng.choice(centres), axis=1).argsort()[:20]
        folder.mkdir()
        for image in truth.views.name[rng.choice(nearest, 14, replace=False)]:
            picture = Image.open(scenes / name / "images" / image)
            picture.thumbnail((800, 800))
            picture.save(folder / image, quality=95)
        scene = pipelines.run("gluemap-fast", folder, use={"export": ""})
        trusted = (scene.poses.component == 0) & (scene.assessment.flags == "")
        poses = scene.poses.cam_from_world[trusted], true_poses(scene.views, scenes / name)[trusted]
        assert trusted.sum() < 3 or rotation_errors(*poses).max() < 5
        scores.append(score(scene, scenes / name))
    assert np.mean(scores) >= 88
