"""Writing COLMAP's binary model, straight from arrays."""

import os
import struct
from pathlib import Path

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


def write_model(folder: Path, bundle: Bundle, names: Array, colours: Array | None = None) -> None:
    """Write a bundle whose views are all posed. Cameras, images and points get the ids of their rows plus one."""
    tracks, cameras = bundle.tracks, bundle.cameras
    camera_rows = []
    for row, (size, params, asked) in enumerate(zip(cameras.size, cameras.params, cameras.model, strict=True)):
        model, values = compact_params(params, str(asked))
        camera_rows.append(struct.pack("<IiQQ", row + 1, _MODEL_IDS[model], *size) + values.astype("<f8").tobytes())

    order, starts = np.argsort(tracks.view, kind="stable"), offsets_of(bundle.support)
    observations = np.empty(len(order), _OBSERVATION)
    observations["pixel"], observations["point"] = tracks.pixels[order], tracks.point[order] + 1
    poses = np.hstack([to_quaternion(bundle.cam_from_world[:, :, :3]), bundle.cam_from_world[:, :, 3]])
    image_rows = [
        struct.pack("<I7dI", row + 1, *poses[row], bundle.camera[row] + 1)
        + os.fsencode(name)
        + struct.pack("<xQ", starts[row + 1] - starts[row])
        + observations[starts[row] : starts[row + 1]].tobytes()
        for row, name in enumerate(names.tolist())
    ]

    points = np.empty(len(tracks), _POINT)
    points["id"], points["xyz"], points["length"] = np.arange(len(tracks)) + 1, tracks.xyz, tracks.lengths
    points["colour"] = 128 if colours is None else colours
    points["error"] = tracks.total(bundle.errors) / np.maximum(tracks.lengths, 1)
    elements = np.empty((len(order), 2), "<u4")
    elements[:, 0], elements[order, 1] = tracks.view + 1, np.arange(len(order)) - starts[tracks.view[order]]
    # Each point's fixed fields are followed by its own track.
    runs = np.column_stack([np.full(len(tracks), _POINT.itemsize), 8 * tracks.lengths]).ravel()
    fixed = np.repeat(np.tile([True, False], len(tracks)), runs)
    point_bytes = np.empty(len(fixed), np.uint8)
    point_bytes[fixed], point_bytes[~fixed] = points.view(np.uint8), elements.view(np.uint8).ravel()

    folder.mkdir(parents=True, exist_ok=True)
    contents = (len(cameras), camera_rows), (len(names), image_rows), (len(tracks), [point_bytes.tobytes()])
    for name, (count, rows) in zip(MODEL_FILES, contents, strict=True):
        (folder / name).write_bytes(b"".join([struct.pack("<Q", count), *rows]))
