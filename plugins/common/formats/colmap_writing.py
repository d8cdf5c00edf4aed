"""Writing COLMAP's binary and text models, straight from arrays."""

import os
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array
from recon.geometry.arrays import offsets_of
from recon.geometry.bundle import Bundle
from recon.geometry.cameras import compact_params
from recon.geometry.poses import to_quaternion

MODEL_FILES = ("cameras.bin", "images.bin", "points3D.bin")
_MODEL_IDS = {"SIMPLE_PINHOLE": 0, "PINHOLE": 1, "SIMPLE_RADIAL": 2, "RADIAL": 3, "OPENCV": 4, "OPENCV_FISHEYE": 5}
_OBSERVATION = np.dtype([("pixel", "<f8", 2), ("point", "<i8")])
_POINT = np.dtype([("id", "<u8"), ("xyz", "<f8", 3), ("colour", "u1", 3), ("error", "<f8"), ("length", "<u8")])


@dataclass(frozen=True)
class _Rows:
    """What both formats hold. Cameras, images and points have the ids of their rows plus one."""

    cameras: list[tuple[str, list[int], Array]]
    """Each camera's model, size and parameters."""
    poses: Array
    """(views, 7) the quaternion and the translation."""
    observations: list[Array]
    """Each view's `_OBSERVATION`s."""
    points: Array
    """(points,) `_POINT`s."""
    elements: Array
    """(observations, 2) in the tracks' order: the image's id, and the place among its observations."""


def write_model(folder: Path, bundle: Bundle, names: Array, colours: Array | None = None) -> None:
    """Write a bundle whose views are all posed, in the binary format."""
    rows, lengths = _arrange(bundle, colours), bundle.tracks.lengths
    camera_rows = [
        struct.pack("<IiQQ", row + 1, _MODEL_IDS[model], *size) + values.astype("<f8").tobytes()
        for row, (model, size, values) in enumerate(rows.cameras)
    ]
    image_rows = [
        struct.pack("<I7dI", row + 1, *rows.poses[row], bundle.camera[row] + 1)
        + os.fsencode(name)
        + struct.pack("<xQ", len(rows.observations[row]))
        + rows.observations[row].tobytes()
        for row, name in enumerate(names.tolist())
    ]
    # Each point's fixed fields are followed by its own track.
    runs = np.column_stack([np.full(len(lengths), _POINT.itemsize), 8 * lengths]).ravel()
    fixed = np.repeat(np.tile([True, False], len(lengths)), runs)
    point_bytes = np.empty(len(fixed), np.uint8)
    point_bytes[fixed], point_bytes[~fixed] = rows.points.view(np.uint8), rows.elements.view(np.uint8).ravel()

    folder.mkdir(parents=True, exist_ok=True)
    contents = (len(camera_rows), camera_rows), (len(names), image_rows), (len(lengths), [point_bytes.tobytes()])
    for name, (count, parts) in zip(MODEL_FILES, contents, strict=True):
        (folder / name).write_bytes(b"".join([struct.pack("<Q", count), *parts]))


def write_text_model(folder: Path, bundle: Bundle, names: Array, colours: Array) -> None:
    """As `write_model`, in the text format. pycolmap's writer is not used because it ignores a full disk."""
    rows = _arrange(bundle, colours)
    cameras = ([row + 1, model, *size, *values.tolist()] for row, (model, size, values) in enumerate(rows.cameras))
    images = (
        line
        for row, (name, seen) in enumerate(zip(names.tolist(), rows.observations, strict=True))
        for line in (
            [row + 1, *rows.poses[row].tolist(), bundle.camera[row] + 1, name],
            [f"{x} {y} {point}" for (x, y), point in zip(seen["pixel"].tolist(), seen["point"].tolist(), strict=True)],
        )
    )
    points = (
        [point["id"], *point["xyz"].tolist(), *point["colour"].tolist(), point["error"], *track.ravel().tolist()]
        for point, track in zip(rows.points, np.split(rows.elements, bundle.tracks.offsets[1:])[:-1], strict=True)
    )
    folder.mkdir(parents=True, exist_ok=True)
    _write_lines(folder / "cameras.txt", "CAMERA_ID MODEL WIDTH HEIGHT PARAMS[]", cameras)
    _write_lines(folder / "images.txt", "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME, then (X Y POINT3D_ID)[]", images)
    _write_lines(folder / "points3D.txt", "POINT3D_ID X Y Z R G B ERROR (IMAGE_ID POINT2D_IDX)[]", points)


def _write_lines(path: Path, heading: str, lines: Iterable[list[Any]]) -> None:
    with path.open("wb") as file:
        file.write(f"# {heading}\n".encode())
        file.writelines(os.fsencode(" ".join(map(str, line)) + "\n") for line in lines)


def _arrange(bundle: Bundle, colours: Array | None) -> _Rows:
    tracks, cameras = bundle.tracks, []
    for size, params, asked in zip(bundle.cameras.size, bundle.cameras.params, bundle.cameras.model, strict=True):
        model, values = compact_params(params, str(asked))
        cameras.append((model, size.tolist(), values))
    poses = np.hstack([to_quaternion(bundle.cam_from_world[:, :, :3]), bundle.cam_from_world[:, :, 3]])

    order, starts = np.argsort(tracks.view, kind="stable"), offsets_of(bundle.observation_counts)
    observations = np.empty(len(order), _OBSERVATION)
    observations["pixel"], observations["point"] = tracks.pixels[order], tracks.point[order] + 1

    points = np.empty(len(tracks), _POINT)
    points["id"], points["xyz"], points["length"] = np.arange(len(tracks)) + 1, tracks.xyz, tracks.lengths
    points["colour"] = 128 if colours is None else colours
    points["error"] = tracks.total(bundle.errors) / np.maximum(tracks.lengths, 1)
    elements = np.empty((len(order), 2), "<u4")
    elements[:, 0], elements[order, 1] = tracks.view + 1, np.arange(len(order)) - starts[tracks.view[order]]
    return _Rows(cameras, poses, np.split(observations, starts[1:-1]), points, elements)
