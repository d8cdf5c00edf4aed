"""The three files of a COLMAP model, binary or text, as plain records.

No count in a file is believed beyond the file's own length, so memory stays in proportion to that.
Each function raises ValueError with the cause.
"""

import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from recon.core import Array

Parsed = TypeVar("Parsed")

_CAMERA_MODELS = {  # in the order of their ids, with the number of parameters
    "SIMPLE_PINHOLE": 3, "PINHOLE": 4, "SIMPLE_RADIAL": 4, "RADIAL": 5, "OPENCV": 8, "OPENCV_FISHEYE": 8,
    "FULL_OPENCV": 12, "FOV": 5, "SIMPLE_RADIAL_FISHEYE": 4, "RADIAL_FISHEYE": 5, "THIN_PRISM_FISHEYE": 12,
    "RAD_TAN_THIN_PRISM_FISHEYE": 16, "SIMPLE_DIVISION": 4, "DIVISION": 5, "SIMPLE_FISHEYE": 3, "FISHEYE": 4,
    "EUCM": 6, "EQUIRECTANGULAR": 2,
}  # fmt: skip
_OBSERVATION = np.dtype([("pixel", "<f8", 2), ("point", "<i8")])
_POINT = np.dtype([("id", "<i8"), ("xyz", "<f8", 3)])
_CUT_SHORT = "it is cut short, or a count in it is wrong"


class CameraRecord(NamedTuple):
    """An entry of cameras.bin or cameras.txt."""

    id: int
    model: str
    size: tuple[int, int]
    params: Array


class ImageRecord(NamedTuple):
    """An entry of images.bin or images.txt."""

    id: int
    pose: Array
    """QW QX QY QZ TX TY TZ of `cam_from_world`."""
    camera_id: int
    name: str
    observations: Array
    """The fields `pixel` and `point`, for the keypoints that have a 3D point."""


def parse_cameras(path: Path) -> list[CameraRecord]:
    """The cameras, in the file's order."""
    if path.suffix == ".bin":
        return _parse_binary(path, _binary_camera)
    return _parse_text(path, _text_camera, "CAMERA_ID MODEL WIDTH HEIGHT PARAMS")


def parse_images(path: Path) -> list[ImageRecord]:
    """The images, in the file's order. In text, an image's line of keypoints may be blank or absent."""
    if path.suffix == ".bin":
        return _parse_binary(path, _binary_image)
    layout = "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME, or below that X Y POINT3D_ID for each keypoint"
    images: list[ImageRecord] = []
    for entry in _parse_text(path, _text_image_or_keypoints, layout):
        if isinstance(entry, ImageRecord):
            images.append(entry)
        elif images and not len(images[-1].observations):
            images[-1] = images[-1]._replace(observations=entry)
        else:
            raise ValueError("it has a line of keypoints that follows no image")
    return images


def parse_points(path: Path) -> Array:
    """The points, with the fields `id` and `xyz`. Their tracks repeat what the images say, and are not read."""
    if path.suffix == ".bin":
        return np.frombuffer(b"".join(_parse_binary(path, _binary_point)), _POINT)
    return np.array(_parse_text(path, _text_point, "POINT3D_ID X Y Z R G B ERROR TRACK"), _POINT)


class _Cursor:
    """A position in a binary file's bytes."""

    def __init__(self, data: bytes) -> None:
        self.data, self.position = data, 0

    def take(self, length: int) -> bytes:
        start, self.position = self.position, self.position + length
        if self.position > len(self.data):
            raise ValueError(_CUT_SHORT)
        return self.data[start : self.position]

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def take_name(self) -> str:
        end = self.data.find(b"\0", self.position)
        if end < 0:
            raise ValueError(_CUT_SHORT)
        return os.fsdecode(self.take(end + 1 - self.position)[:-1])


def _parse_binary(path: Path, parse: Callable[[_Cursor], Parsed]) -> list[Parsed]:
    cursor = _Cursor(path.read_bytes())
    count = cursor.unpack("<Q")[0] if cursor.data else 0
    entries = [parse(cursor) for _ in range(count)]
    if cursor.position < len(cursor.data):
        raise ValueError(f"it goes on after the {count} entries that it announces")
    return entries


def _binary_camera(cursor: _Cursor) -> CameraRecord:
    camera_id, model_id, width, height = cursor.unpack("<IIQQ")
    if model_id >= len(_CAMERA_MODELS):
        raise ValueError(f"camera {camera_id} has the unknown model {model_id}")
    model, count = list(_CAMERA_MODELS.items())[model_id]
    return CameraRecord(camera_id, model, (width, height), np.array(cursor.unpack(f"<{count}d")))


def _binary_image(cursor: _Cursor) -> ImageRecord:
    image_id, *pose, camera_id = cursor.unpack("<I7dI")
    name = cursor.take_name()
    (count,) = cursor.unpack("<Q")
    keypoints = np.frombuffer(cursor.take(count * _OBSERVATION.itemsize), _OBSERVATION)
    return ImageRecord(image_id, np.array(pose), camera_id, name, keypoints[keypoints["point"] >= 0])


def _binary_point(cursor: _Cursor) -> bytes:
    id_and_position, track_length = cursor.unpack("<32s11xQ")
    cursor.take(8 * track_length)
    return id_and_position


def _content_lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(map(str.strip, file), 1):
            if "\0" in line:
                raise ValueError("it is not UTF-8 text")
            if line and not line.startswith("#"):
                yield number, line


def _parse_text(path: Path, parse: Callable[[str], Parsed], layout: str) -> list[Parsed]:
    entries = []
    for number, line in _content_lines(path):
        try:
            entries.append(parse(line))
        except (ValueError, OverflowError):
            raise ValueError(f"line {number} is not {layout}") from None
    return entries


def _text_camera(line: str) -> CameraRecord:
    camera_id, model, width, height, *params = line.split()
    return CameraRecord(int(camera_id), model.upper(), (int(width), int(height)), np.array(params, float))


def _text_image_or_keypoints(line: str) -> ImageRecord | Array:
    """A line that holds only numbers, in threes, is keypoints. An image's name is the rest of its line."""
    words = line.split()
    try:
        table = np.array(words, float).reshape(-1, 3)
    except ValueError:
        image_id, *pose, camera_id, name = line.split(maxsplit=9)
        values = np.array(pose, float).reshape(7)
        return ImageRecord(int(image_id), values, int(camera_id), name, np.empty(0, _OBSERVATION))
    table = table[(table[:, 2] >= 0) & (table[:, 2] < 2**63)]  # no point is written as -1, or as 2**64 - 1
    observations = np.empty(len(table), _OBSERVATION)
    observations["pixel"], observations["point"] = table[:, :2], table[:, 2]
    return observations


def _text_point(line: str) -> tuple[np.int64, tuple[float, float, float]]:
    point_id, x, y, z = line.split(maxsplit=4)[:4]
    return np.int64(point_id), (float(x), float(y), float(z))
