"""The reader of scene.recon: old files open, and damaged ones get a clear error within a cap on memory."""

import json
import shutil
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest

from recon import pipelines
from recon.core import InputError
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


def places(node):
    """Each container and key in a JSON tree."""
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def flipped(data, rng, count):
    data = bytearray(data)
    for place in rng.integers(len(data), size=count):
        data[place] ^= 1 << rng.integers(8)
    return bytes(data)


def with_changed_tree(data, rng):
    version, text, arrays = split(data)
    tree = json.loads(text)
    found = list(places(tree))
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
    rng, refused = np.random.default_rng(0), 0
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


def test_format_1_is_migrated(tmp_path):
    from recon.core import PairStatus

    version, text, arrays = split(FORMAT_1.read_bytes())
    shutil.copyfile(FORMAT_1, tmp_path / "scene.recon")
    before = pipelines.load(tmp_path)
    assert before.locals[0].triangulated and before.assessment is None and not len(before.inputs)

    # Format 1 gave an untried pair -1 inliers. Its column of suspected pairs comes after `trust`.
    arrays, start = bytearray(arrays), arrays.index(before.candidates.inliers.tobytes())
    arrays[start : start + 48] = np.array([-1, 0, 50, 60, 70, 80]).tobytes()
    arrays[start + 96 : start + 102] = bytes([0, 0, 1, 0, 0, 0])
    text = text.replace(b'"backbone": "geometric"', b'"backbone": "vggt"     ')
    (tmp_path / "scene.recon").write_bytes(sealed(version, text, bytes(arrays)))
    scene = pipelines.load(tmp_path)
    expected = [PairStatus.UNTRIED, PairStatus.REJECTED, PairStatus.SUSPECTED, *[PairStatus.VERIFIED] * 3]
    assert scene.candidates.status.tolist() == expected
    assert scene.candidates.inliers.tolist() == [0, 0, 50, 60, 70, 80]
    assert not scene.locals[0].triangulated
