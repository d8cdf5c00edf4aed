"""COLMAP models as people and other programs write them, and as disks damage them."""

import os
import shutil
import struct
import tracemalloc

import numpy as np
import pycolmap
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import report, score, synthetic_bundle

from recon import pipelines
from recon.core import InputError
from recon.pipelines.contracts import are_rigid
from recon.plugins.common.formats.colmap_reading import from_reconstruction, read_model
from recon.plugins.common.formats.colmap_writing import write_model

NAMES = ["a.jpg", "my photo 2.jpg", "día/3.jpg", "4"]
MAX_BYTES = 2 << 20  # the files hold a few kilobytes


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """One model in bin/ and, as COLMAP writes it, in txt/."""
    folder = tmp_path_factory.mktemp("model")
    write_model(folder / "bin", synthetic_bundle(0, 4, 12, (500, 500, 320, 240, 0.1)), np.array(NAMES))
    (folder / "txt").mkdir()
    pycolmap.Reconstruction(folder / "bin").write_text(folder / "txt")
    for name in ("rigs.txt", "frames.txt"):
        (folder / "txt" / name).unlink()
    return folder


def image_lines(model):
    """Return the lines of images.txt that have the poses, without those of keypoints."""
    return [line for line in (model / "txt/images.txt").read_text().splitlines() if not line.startswith("#")][::2]


def round_quaternion(line):
    """Round the quaternion in a line of images.txt to two decimals."""
    words = line.split(" ")
    return " ".join([words[0], *(f"{float(word):.2f}" for word in words[1:5]), *words[5:]])


@pytest.mark.parametrize("form", ["bin", "txt"])
def test_a_model_is_read_as_colmap_reads_it(model, form):
    ours = read_model(model / form)
    theirs = from_reconstruction(pycolmap.Reconstruction(model / "bin"))
    assert ours.views.name.tolist() == NAMES
    assert np.allclose(ours.poses.cam_from_world, theirs.poses.cam_from_world, atol=1e-12)
    assert np.array_equal(ours.cameras.params, theirs.cameras.params)
    assert all(np.array_equal(column, theirs.tracks.fields()[name]) for name, column in ours.tracks.fields().items())


@pytest.mark.parametrize(
    ("write", "tolerance"),
    [
        (lambda lines: "\n".join(lines) + "\n", 1e-12),
        (lambda lines: "\n\n".join(lines), 1e-12),
        (lambda lines: "\ufeff" + "\r\n\r\n".join(lines) + "\r\n\r\n", 1e-12),
        (lambda lines: "".join(f"  {line.replace(' ', chr(9), 9)} \n\n\n# next\n" for line in lines), 1e-12),
        (lambda lines: "".join(f"{round_quaternion(line)}\n\n" for line in lines), 0.02),
    ],
    ids=["no blank lines", "trimmed", "BOM", "tabs", "rounded"],
)
def test_a_hand_written_model_gives_the_clean_ones_poses(model, tmp_path, write, tolerance):
    shutil.copy(model / "txt/cameras.txt", tmp_path)
    (tmp_path / "points3D.txt").touch()
    (tmp_path / "images.txt").write_bytes(write(image_lines(model)).encode())
    found = read_model(tmp_path)
    assert found.views.name.tolist() == NAMES and are_rigid(found.poses.cam_from_world)
    assert np.abs(found.poses.cam_from_world - read_model(model / "bin").poses.cam_from_world).max() < tolerance


@pytest.mark.parametrize(
    ("file", "line", "cause"),
    [
        ("images.txt", "1 1 0 0 0 nan 0 0 1 a.jpg", r"pose of a\.jpg in .*images\.txt is not finite"),
        ("images.txt", "1 4 0 3 1 0 0 0 1 a.jpg", "quaternion of a.jpg"),
        ("images.txt", "1 1 0 0 0 0 0 0 7 a.jpg", "no camera 7"),
        ("images.txt", "1 1 0 0 0 0 0 0 a.jpg", r"images\.txt: line 1 is not IMAGE_ID"),
        ("cameras.txt", "1 PINHOLE 640 480 nan nan 320 240", r"camera 1 of .*cameras\.txt: its focal length"),
        ("cameras.txt", "1 PINHOLE 640 480 500 320 240", "4 parameters, not 3"),
    ],
)
def test_a_wrong_value_is_named(model, tmp_path, file, line, cause):
    shutil.copytree(model / "txt", tmp_path, dirs_exist_ok=True)
    (tmp_path / "points3D.txt").write_text("")
    (tmp_path / "images.txt").write_text("1 1 0 0 0 0 0 0 1 a.jpg\n\n")
    (tmp_path / file).write_text(f"{line}\n\n")
    with pytest.raises(InputError, match=cause):
        read_model(tmp_path)


@pytest.mark.parametrize("points", [None, b""], ids=["absent", "empty"])
def test_without_points_a_model_gives_its_poses(model, tmp_path, points):
    for name in ("cameras.bin", "images.bin"):
        shutil.copy(model / "bin" / name, tmp_path)
    if points is not None:
        (tmp_path / "points3D.bin").write_bytes(points)
    found = read_model(tmp_path)
    assert np.array_equal(found.poses.cam_from_world, read_model(model / "bin").poses.cam_from_world)
    assert not len(found.tracks)


def test_a_huge_count_of_points_is_refused(room, tmp_path):
    start = shutil.copytree(room / "truth", tmp_path / "start")
    (start / "points3D.bin").write_bytes(struct.pack("<Q", 1 << 60))
    with pytest.raises(InputError, match=r"points3D\.bin: it is cut short, or a count"):
        pipelines.run("gluemap-fast", room, tmp_path / "out", start=start)


def test_a_name_that_is_not_utf8_starts_a_run(room, photos, tmp_path):
    truth = read_model(room / "truth")
    name = os.fsdecode(b"caf\xe9.jpg")
    (photos / "000009.jpg").rename(photos / name)
    write_model(tmp_path / "start", truth.bundle, np.array([*truth.views.name[:9], name]))
    scene = pipelines.run("gluemap-fast", photos, start=tmp_path / "start")
    assert score(scene.replace(views=scene.views.replace(name=truth.views.name)), room) > 97
    assert [file["role"] for file in report(photos / "recon")["files"]].count("model") == 3


WORDS = [b"nan", b"-1", b"1e308", b"9" * 30, b"inf", b"\n", b" ", b"#"]
NUMBERS = [struct.pack("<Q", count) for count in (0, 1 << 24, 1 << 32, 1 << 61, (1 << 64) - 1)]
NUMBERS += [struct.pack("<d", value) for value in (np.nan, np.inf, 1e308)]


@st.composite
def damaged(draw, data):
    """`data` cut, with a bit flipped, with a value inflated, or with a stretch repeated."""
    at = draw(st.integers(0, len(data) - 1) | st.integers(0, min(len(data) - 1, 90)))
    match draw(st.sampled_from(["cut", "flip", "inflate", "repeat"])):
        case "cut":
            return data[:at]
        case "flip":
            return data[:at] + bytes([data[at] ^ 1 << draw(st.integers(0, 7))]) + data[at + 1 :]
        case "inflate":
            value = draw(st.sampled_from(WORDS if data.startswith(b"#") else NUMBERS))
            return data[:at] + value + data[at + min(len(value), 8) :]
    return data + data[at:]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["bin", "txt"])
@pytest.mark.parametrize("name", ["cameras", "images", "points3D"])
@settings(max_examples=150)
@given(st.data())
def test_a_damaged_model_is_refused_or_valid(model, form, name, data):
    folder = shutil.copytree(model / form, model / "damaged" / form, dirs_exist_ok=True)
    read_model(folder)
    file = folder / f"{name}.{form}"
    file.write_bytes(data.draw(damaged(file.read_bytes())))
    tracemalloc.start()
    try:
        found = read_model(folder)
    except InputError as error:
        assert str(folder) in str(error)
    else:
        tracks, cameras = found.tracks, found.cameras
        assert are_rigid(found.poses.cam_from_world) and len(found.poses) == len(set(found.views.name))
        assert (cameras.size > 0).all() and (cameras.params[:, :2] > 0).all()
        assert all(np.isfinite(values).all() for values in (cameras.params, tracks.xyz, tracks.pixels))
        assert len(tracks.offsets) == len(tracks) + 1 and (tracks.view < len(found.views)).all()
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < MAX_BYTES
