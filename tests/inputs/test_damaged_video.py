"""A damaged video is read as far as it can be, and the verdict says so."""

import os
import re

import av
import numpy as np
import pytest
from PIL import Image
from support import frames_in, recon, render, report, score, write_video

from recon import pipelines
from recon.core import InputError, Scene
from recon.pipelines.testing.scenes import running_on
from recon.plugins.source.auto import Auto

FORMATS = {"mp4": "mp4", "mkv": "matroska", "mts": "mpegts"}


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    return render(tmp_path_factory.mktemp("walk"), views=40, width=256, overlap=0.975)


def encode(path, frames, times=None, audio_seconds=0):
    """Write an H.264 file with B-frames and a keyframe every five frames. `times` are in thirtieths of a second."""
    options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(path, "w", FORMATS[path.suffix[1:]], options) as container:
        stream = container.add_stream("libx264", 30, {"crf": "18", "g": "5"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        audio = container.add_stream("aac", 8000) if audio_seconds else None
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = times[index] if times else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * audio_seconds), np.float32), "fltp", "mono")
            silence.sample_rate = 8000
            silence.pts = 0
            container.mux(audio.encode(silence) + audio.encode())
    return path


def read_all(path, walk):
    """Read every frame into a Scene, and check that each is the frame that its name says."""
    with running_on(path) as context:
        scene = Auto(frames="all").run(Scene.empty(), context)
        frames = frames_in(walk)
        for name, file in zip(scene.views.name, scene.views.path, strict=True):
            assert np.abs(np.asarray(Image.open(file), float) - frames[int(name[:6])]).mean() < 6, name
    return scene


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_clip_that_is_cut_off_is_partial(walk, tmp_path, suffix):
    clip = encode(tmp_path / f"clip.{suffix}", frames_in(walk))
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size * 6 // 10])
    pipelines.run("gluemap-fast", clip, tmp_path / "out")
    facts = report(tmp_path / "out")
    assert facts["verdict"] == "partial"
    read = float(re.search(r"([\d.]+) s", facts["files"][0]["reason"])[1])
    assert read == pytest.approx(0.6 * 40 / 30, abs=0.2)
    assert suffix == "mts" or "of its 1.3 s" in facts["files"][0]["reason"]


@pytest.mark.parametrize("suffix", FORMATS)
def test_decoding_goes_on_after_a_hole(walk, tmp_path, suffix):
    clip = encode(tmp_path / f"clip.{suffix}", frames_in(walk))
    data = bytearray(clip.read_bytes())
    start = len(data) * 4 // 10
    length = len(data) // 10
    data[start : start + length] = bytes(length)
    clip.write_bytes(data)
    scene = read_all(clip, walk)
    assert 25 <= len(scene.views) < 40 and scene.views.name[-1] == "000039.jpg"
    assert scene.inputs.fraction.tolist() == pytest.approx([len(scene.views) / 40], abs=0.01)


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_uneven_rate_and_a_longer_audio_track_are_no_damage(walk, tmp_path, suffix):
    times = np.cumsum(np.resize([1, 1, 9, 2], 40)).tolist()
    scene = read_all(encode(tmp_path / f"clip.{suffix}", frames_in(walk), times, audio_seconds=7), walk)
    assert len(scene.views) == 40 and not scene.notes


def test_a_video_is_not_mistaken_for_its_own_frames(walk, tmp_path):
    encode(tmp_path / "clip.mp4", frames_in(walk))
    first, second = (pipelines.run("gluemap-fast", tmp_path, tmp_path) for _ in range(2))
    assert np.array_equal(first.views.time, second.views.time)
    assert score(second, walk) > 85


def test_videos_that_hold_no_views_are_refused_by_name(tmp_path):
    write_video(tmp_path / "tiny.mp4", np.zeros((5, 2, 2, 3), np.uint8))
    (tmp_path / "empty.mp4").touch()
    for name, cause in {"tiny.mp4": "2 x 2", "empty.mp4": "it is empty"}.items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            pipelines.run("gluemap-fast", tmp_path / name)
    os.mkfifo(tmp_path / "pipe.mp4")
    done = recon("pipeline", "gluemap-fast", tmp_path / "pipe.mp4", "--out", tmp_path / "out", timeout=120)
    assert done.returncode == 2 and "not a regular file" in done.stderr
