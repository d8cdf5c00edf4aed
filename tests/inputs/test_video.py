"""Choosing and extracting the frames of a video."""

import cv2
import numpy as np
import pytest
from PIL import Image
from support import frames_in, render, score, write_video

from recon import pipelines
from recon.core import InputError


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return render(tmp_path_factory.mktemp("clip"), views=72, width=384, overlap=0.985)


def test_sharp_frames_are_chosen_from_a_phone_clip(clip, tmp_path):
    frames = [cv2.blur(frame, (9, 1)) if index % 3 else frame for index, frame in enumerate(frames_in(clip))]
    times = np.cumsum(np.resize([20, 90, 35], 72)).tolist()
    write_video(tmp_path / "clip.MOV", [np.rot90(frame) for frame in frames], times, rotation=-90)
    scene = pipelines.run("gluemap-fast", tmp_path)
    indices = [int(name[:6]) for name in scene.views.name]
    assert 6 < len(indices) < 30
    assert np.mean([index % 3 == 0 for index in indices]) > 0.8
    assert np.diff(scene.views.time) == pytest.approx(np.diff(np.take(times, indices)) / 1000, abs=1e-3)
    written = np.asarray(Image.open(tmp_path / "recon/images" / scene.views.name[2]), float)
    assert np.abs(written - frames[indices[2]]).mean() < 5
    assert score(scene, clip) > 93


def test_a_file_that_is_no_video_is_refused(tmp_path):
    (tmp_path / "a.mp4").write_text("nothing")
    with pytest.raises(InputError, match="as a video"):
        pipelines.run("gluemap-fast", tmp_path / "a.mp4")
