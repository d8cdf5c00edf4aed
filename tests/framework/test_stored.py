"""The reader of scene.recon: old files open, and damaged ones get a clear error within a cap on memory."""

import json
import math
import shutil
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest

from recon import pipelines
from recon.core import InputError, PairStatus, TrackKind
from recon.pipelines.packing import pack

FORMAT_1 = Path(__file__).with_name("format-1.recon")
HEAD = struct.Struct("<6sHII")
MAX_BYTES = 30_000_000
ODD_VALUES = [
    None, True, -1, 0, 2**31, 10**12, 10**30, 1e308, "", "O", "V0", "<U0", "<U999999999", ">f8", "<c16", "|b1", "<i8",
    "<f8", "Note", "Table", "a\0b", "\ud800", [], [10**6, 10**6], [10**12, 0], [-1], {}, {"tuple": []}, {"dict": {}},
    {"array": ["<f8", [0]]}, {"array": ["<i8", [10**6, 0]]}, {"path": "\0"}, {"items": [[{"list": []}, 1]]},
]  # fmt: skip


def split(data):
    _, version, _, length = HEAD.unpack_from(data)
    return version, data[HEAD.size : HEAD.size + length], data[HEAD.size + length :]


def sealed(version, text, arrays):
    """A file with a right checksum."""
    return HEAD.pack(b"recon\0", version, zlib.crc32(text + arrays), len(text)) + text + arrays


def tree_slots(node):
    """Each container and key in a JSON tree."""
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from tree_slots(node[key])


def flipped(data, rng, count):
    data = bytearray(data)
    for position in rng.integers(len(data), size=count):
        data[position] ^= 1 << rng.integers(8)
    return bytes(data)


def with_changed_tree(data, rng):
    version, text, arrays = split(data)
    tree = json.loads(text)
    found = list(tree_slots(tree))
    node, key = found[rng.integers(len(found))]
    if rng.random() < 0.2:
        del node[key]
    else:
        node[key] = ODD_VALUES[rng.integers(len(ODD_VALUES))]
    return sealed(version, json.dumps(tree).encode(), arrays)


def with_flipped_arrays(data, rng):
    version, text, arrays = split(data)
    ends = flipped(arrays[:4000], rng, 2), flipped(arrays[-8000:], rng, 2)  # between them lie the depth maps
    return sealed(version, text, ends[0] + arrays[4000:-8000] + ends[1])


def with_flipped_text(data, rng):
    version, text, arrays = split(data)
    return sealed(version, flipped(text, rng, 1), arrays)


def resealed_after(change):
    return lambda data, rng: sealed(*split(data)[:2], change(split(data)[2], rng))


def cut(data, rng):
    return data[: rng.integers(len(data))]


def inflated(data, rng):
    return data + rng.bytes(rng.integers(1, 100_000))


@pytest.fixture(scope="module", params=[1, 2])
def valid(request, tmp_path_factory):
    if request.param == 1:
        return FORMAT_1.read_bytes()
    folder = tmp_path_factory.mktemp("stored")
    shutil.copyfile(FORMAT_1, folder / "scene.recon")
    return pack({"scene": pipelines.load(folder), "photos": np.full(4, ""), "out": str(folder)})


def try_to_open(data, out):
    """The error's message, or None if the file opens. It must name the file, and take little memory."""
    (out / "scene.recon").write_bytes(data)
    tracemalloc.start()
    try:
        pipelines.load(out)
    except InputError as error:
        assert "scene.recon" in str(error) and len(str(error)) < 500
        return str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < MAX_BYTES
    return None


@pytest.mark.parametrize(
    "damage", [cut, inflated, lambda data, rng: flipped(data, rng, 1), resealed_after(cut), resealed_after(inflated)]
)
def test_a_cut_flipped_or_inflated_file_is_refused(valid, tmp_path, damage):
    assert try_to_open(valid, tmp_path) is None
    rng = np.random.default_rng(0)
    assert all(try_to_open(damage(valid, rng), tmp_path) for _ in range(20))


@pytest.mark.parametrize("damage", [with_changed_tree, with_flipped_arrays, with_flipped_text])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_wrong_content_under_a_right_checksum_is_refused_or_can_be_exported(valid, tmp_path, damage):
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(60):
        if try_to_open(damage(valid, rng), tmp_path):
            refused += 1
        else:
            pipelines.export("kitti", tmp_path)
            assert len((tmp_path / "kitti/0.txt").read_text().splitlines()) >= 2
    assert refused > 5


@pytest.mark.parametrize("text", [b"3", b'{"dict": {"scene": 3, "out": ""}}', b'{"list": [' * 5000 + b"]}" * 5000])
def test_a_file_that_holds_something_else_is_refused(tmp_path, text):
    assert "damaged" in try_to_open(sealed(1, text, b""), tmp_path)


def array_nodes(node):
    """The arrays in a JSON tree, in the order in which their bytes follow it."""
    return [parent for parent, key in tree_slots(node) if key == "array"]


def load_format_1(folder, record, **columns):
    """Load the file of format 1, after overwriting the first rows of some columns of one of its Scene's records."""
    version, text, arrays = split(FORMAT_1.read_bytes())
    tree = json.loads(text)
    fields = tree["dict"]["scene"]["record"][1][record]["record"][1]
    arrays = bytearray(arrays)
    start = 0
    for node in array_nodes(tree):
        dtype, shape = node["array"]
        stored = np.frombuffer(arrays, dtype, math.prod(shape), start).reshape(shape)
        start += stored.nbytes + -stored.nbytes % 16
        for name, values in columns.items():
            if fields[name] is node:
                stored[: len(values)] = values
    (folder / "scene.recon").write_bytes(sealed(version, text, bytes(arrays)))
    return pipelines.load(folder)


def test_format_1_has_no_assessment_or_inventory(tmp_path):
    scene = load_format_1(tmp_path, "views")
    assert scene.assessment is None and not len(scene.inputs)


def test_the_views_of_format_1_are_migrated(tmp_path):
    pose_std = [[0.01, 0.5], [0.02, 0.25], [0, 0], [0.04, 2]]
    views = load_format_1(tmp_path, "views", turn=[1, 2, 3, 4], pose_doubt=pose_std).views
    assert views.exif_orientation.tolist() == [1, 2, 3, 4]
    assert views.upright.tolist() == [1, 1, 1, 1]
    assert views.pose_std.tolist() == pose_std


def test_the_cameras_of_format_1_are_migrated(tmp_path):
    assert load_format_1(tmp_path, "cameras", doubt=[0.125]).cameras.focal_std.tolist() == [0.125]


def test_the_candidates_of_format_1_are_migrated(tmp_path):
    confidence = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
    columns = {"inliers": [-1, 0, 50, 60, 70, 80], "aside": [0, 0, 1, 0, 0, 0], "trust": confidence}
    candidates = load_format_1(tmp_path, "candidates", **columns).candidates
    expected = [PairStatus.UNTRIED, PairStatus.REJECTED, PairStatus.SUSPECTED, *[PairStatus.VERIFIED] * 3]
    assert candidates.status.tolist() == expected
    assert candidates.inliers.tolist() == [0, 0, 50, 60, 70, 80]
    assert candidates.confidence.tolist() == confidence


def test_the_tracks_of_format_1_get_their_kind_from_their_name(tmp_path):
    tracks = load_format_1(tmp_path, "tracks", name=["sift", "virtual", "rays", "geosift"]).tracks
    assert tracks.kind[:4].tolist() == [TrackKind.REAL, TrackKind.VIRTUAL, TrackKind.RAY, TrackKind.REAL]
    assert tracks.kind.shape == (50,) and tracks.kind.dtype == np.int8


@pytest.mark.parametrize(("backbone", "triangulated"), [("geometric", True), ("vggt", False)])
def test_the_local_models_of_format_1_are_migrated(tmp_path, backbone, triangulated):
    version, text, arrays = split(FORMAT_1.read_bytes())
    text = text.replace(b'"backbone": "geometric"', f'"backbone": "{backbone}"'.encode().ljust(23))
    (tmp_path / "scene.recon").write_bytes(sealed(version, text, arrays))
    assert pipelines.load(tmp_path).locals[0].triangulated == triangulated


@pytest.mark.parametrize("kind", [-1, len(TrackKind)])
def test_an_unknown_track_kind_is_refused(tmp_path, kind):
    scene = load_format_1(tmp_path, "tracks")
    scene.tracks.kind[7] = kind
    assert "a track has an unknown kind" in try_to_open(pack({"scene": scene}), tmp_path)
