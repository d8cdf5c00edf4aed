"""Write a bundle as a binary or text COLMAP model. The id of each camera, image and point is its row plus one."""

import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array
from recon.geometry.arrays import offsets_of
from recon.geometry.bundle import Bundle
from recon.geometry.cameras import Cameras, compact_params
from recon.geometry.poses import to_quaternion
from recon.plugins.common.formats.colmap_parsing import (
    CAMERA_MODELS,
    OBSERVATION,
    TRACK_ELEMENT_BYTES,
    CameraRecord,
    ImageRecord,
)

MODEL_FILES = ("cameras.bin", "images.bin", "points3D.bin")
"""The files that `write_model` writes."""

_POINT = np.dtype([("id", "<u8"), ("xyz", "<f8", 3), ("colour", "u1", 3), ("error", "<f8"), ("length", "<u8")])
_DEFAULT_GREY = 128  # the colour of points that are given none


def write_model(folder: Path, bundle: Bundle, names: Array, colours: Array | None = None) -> None:
    """Write a bundle, all of whose views are registered, to `folder` in the binary format.

    `names` (views,) are the image names. `colours` (points, 3) are uint8 RGB, and grey by default.
    """
    cameras = _camera_records(bundle.cameras)
    images, track_elements = _image_records(bundle, names)
    points = _point_records(bundle, colours)
    cameras_file, images_file, points_file = MODEL_FILES
    folder.mkdir(parents=True, exist_ok=True)
    _write_binary(folder / cameras_file, len(cameras), [_pack_camera(camera) for camera in cameras])
    _write_binary(folder / images_file, len(images), [_pack_image(image) for image in images])
    _write_binary(folder / points_file, len(points), [_pack_points(points, track_elements)])


def write_text_model(folder: Path, bundle: Bundle, names: Array, colours: Array) -> None:
    """As `write_model`, in the text format. pycolmap's writer is not used because it ignores a full disk."""
    cameras = _camera_records(bundle.cameras)
    images, track_elements = _image_records(bundle, names)
    points = _point_records(bundle, colours)
    camera_lines = [[camera.id, camera.model, *camera.size, *camera.params.tolist()] for camera in cameras]
    image_lines = _image_lines(images)
    point_lines = _point_lines(points, track_elements)
    folder.mkdir(parents=True, exist_ok=True)
    _write_text(folder / "cameras.txt", "CAMERA_ID MODEL WIDTH HEIGHT PARAMS[]", camera_lines)
    _write_text(
        folder / "images.txt", "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME, then (X Y POINT3D_ID)[]", image_lines
    )
    _write_text(folder / "points3D.txt", "POINT3D_ID X Y Z R G B ERROR (IMAGE_ID POINT2D_IDX)[]", point_lines)


def _camera_records(cameras: Cameras) -> list[CameraRecord]:
    records = []
    for row, (width, height) in enumerate(cameras.size.tolist()):
        model, params = compact_params(cameras.params[row], str(cameras.model[row]))
        records.append(CameraRecord(row + 1, model, (width, height), params))
    return records


def _image_records(bundle: Bundle, names: Array) -> tuple[list[ImageRecord], Array]:
    """Return the images, and the (observations, 2) image id and keypoint index of each element of the tracks."""
    tracks = bundle.tracks
    by_view = np.argsort(tracks.view, kind="stable")
    starts = offsets_of(bundle.observation_counts)
    observations = np.empty(len(by_view), OBSERVATION)
    observations["pixel"] = tracks.pixels[by_view]
    observations["point"] = tracks.point[by_view] + 1

    track_elements = np.empty((len(by_view), 2), "<u4")
    track_elements[:, 0] = tracks.view + 1
    track_elements[by_view, 1] = np.arange(len(by_view)) - starts[tracks.view[by_view]]

    quaternions = to_quaternion(bundle.cam_from_world[:, :, :3])
    poses = np.hstack([quaternions, bundle.cam_from_world[:, :, 3]])
    images = [
        ImageRecord(row + 1, poses[row], bundle.camera[row] + 1, name, observations[starts[row] : starts[row + 1]])
        for row, name in enumerate(names.tolist())
    ]
    return images, track_elements


def _point_records(bundle: Bundle, colours: Array | None) -> Array:
    """Return (points,) `_POINT`: all that points3D.bin has on each point but its track."""
    tracks = bundle.tracks
    points = np.empty(len(tracks), _POINT)
    points["id"] = np.arange(len(tracks)) + 1
    points["xyz"] = tracks.xyz
    points["colour"] = _DEFAULT_GREY if colours is None else colours
    points["error"] = tracks.total(bundle.errors) / np.maximum(tracks.lengths, 1)
    points["length"] = tracks.lengths
    return points


def _pack_camera(camera: CameraRecord) -> bytes:
    header = struct.pack("<IiQQ", camera.id, CAMERA_MODELS.index(camera.model), *camera.size)
    return header + camera.params.astype("<f8").tobytes()


def _pack_image(image: ImageRecord) -> bytes:
    header = struct.pack("<I7dI", image.id, *image.pose, image.camera_id)
    name = os.fsencode(image.name) + b"\0"
    return header + name + struct.pack("<Q", len(image.observations)) + image.observations.tobytes()


def _pack_points(points: Array, track_elements: Array) -> bytes:
    """Interleave each point's record with its track, without a loop over the points."""
    record_bytes = np.full(len(points), _POINT.itemsize)
    track_bytes = TRACK_ELEMENT_BYTES * points["length"].astype(np.int64)
    run_lengths = np.column_stack([record_bytes, track_bytes]).ravel()
    in_record = np.repeat(np.tile([True, False], len(points)), run_lengths)
    packed = np.empty(len(in_record), np.uint8)
    packed[in_record] = points.view(np.uint8)
    packed[~in_record] = track_elements.view(np.uint8).ravel()
    return packed.tobytes()


def _write_binary(path: Path, count: int, parts: list[bytes]) -> None:
    path.write_bytes(b"".join([struct.pack("<Q", count), *parts]))


def _image_lines(images: list[ImageRecord]) -> Iterator[list[Any]]:
    for image in images:
        yield [image.id, *image.pose.tolist(), image.camera_id, image.name]
        pixels = image.observations["pixel"].tolist()
        point_ids = image.observations["point"].tolist()
        yield [f"{x} {y} {point_id}" for (x, y), point_id in zip(pixels, point_ids, strict=True)]


def _point_lines(points: Array, track_elements: Array) -> Iterator[list[Any]]:
    starts = offsets_of(points["length"])
    for row, point in enumerate(points):
        track = track_elements[starts[row] : starts[row + 1]].ravel().tolist()
        yield [point["id"], *point["xyz"].tolist(), *point["colour"].tolist(), point["error"], *track]


def _write_text(path: Path, heading: str, lines: Iterable[list[Any]]) -> None:
    with path.open("wb") as file:
        file.write(f"# {heading}\n".encode())
        for words in lines:
            line = " ".join(map(str, words))
            file.write(os.fsencode(line + "\n"))
