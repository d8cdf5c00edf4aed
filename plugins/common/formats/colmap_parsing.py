"""Parse the three files of a COLMAP model, binary or text, into plain records.

A malformed file raises ValueError with the cause. Nothing is allocated on the word of a count in the file, so memory
stays in proportion to the file's length.
"""

import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from recon.core import Array

Parsed = TypeVar("Parsed")

PARAMETER_COUNTS = {
    "SIMPLE_PINHOLE": 3, "PINHOLE": 4, "SIMPLE_RADIAL": 4, "RADIAL": 5, "OPENCV": 8, "OPENCV_FISHEYE": 8,
    "FULL_OPENCV": 12, "FOV": 5, "SIMPLE_RADIAL_FISHEYE": 4, "RADIAL_FISHEYE": 5, "THIN_PRISM_FISHEYE": 12,
    "RAD_TAN_THIN_PRISM_FISHEYE": 16, "SIMPLE_DIVISION": 4, "DIVISION": 5, "SIMPLE_FISHEYE": 3, "FISHEYE": 4,
    "EUCM": 6, "EQUIRECTANGULAR": 2,
}  # fmt: skip
"""The number of parameters of each of COLMAP's camera models, in the order of their ids."""
CAMERA_MODELS = list(PARAMETER_COUNTS)
"""The name of each camera model, by its id in cameras.bin."""
OBSERVATION = np.dtype([("pixel", "<f8", 2), ("point", "<i8")])
"""A keypoint in images.bin: its x and y in pixels, and the id of its 3D point or -1."""
TRACK_ELEMENT_BYTES = 8
"""The size of an element of a track in points3D.bin: an image's id and a keypoint's index."""

_POINT = np.dtype([("id", "<i8"), ("xyz", "<f8", 3)])
_TRUNCATED = "it is cut short, or a count in it is wrong"


class CameraRecord(NamedTuple):
    """An entry of cameras.bin or cameras.txt."""

    id: int
    model: str
    """COLMAP's name for the camera model."""
    size: tuple[int, int]
    """Width and height in pixels."""
    params: Array
    """The model's parameters, in COLMAP's order."""


class ImageRecord(NamedTuple):
    """An entry of images.bin or images.txt."""

    id: int
    pose: Array
    """(7,) QW QX QY QZ TX TY TZ of `cam_from_world`."""
    camera_id: int
    name: str
    observations: Array
    """(n,) `OBSERVATION`: the keypoints that have a 3D point."""


def parse_cameras(path: Path) -> list[CameraRecord]:
    """Parse cameras.bin or cameras.txt, keeping the file's order."""
    if path.suffix == ".bin":
        return _parse_binary(path, _parse_binary_camera)
    return _parse_text(path, _parse_text_camera, "CAMERA_ID MODEL WIDTH HEIGHT PARAMS")


def parse_images(path: Path) -> list[ImageRecord]:
    """Parse images.bin or images.txt, keeping the file's order. In text, a line of keypoints may be blank or absent."""
    if path.suffix == ".bin":
        return _parse_binary(path, _parse_binary_image)
    layout = "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME, or below that X Y POINT3D_ID for each keypoint"
    images: list[ImageRecord] = []
    for entry in _parse_text(path, _parse_text_image_or_keypoints, layout):
        if isinstance(entry, ImageRecord):
            images.append(entry)
        elif images and not len(images[-1].observations):
            images[-1] = images[-1]._replace(observations=entry)
        else:
            raise ValueError("it has a line of keypoints that follows no image")
    return images


def parse_points(path: Path) -> Array:
    """Parse points3D.bin or points3D.txt into (n,) records with the fields `id` and `xyz`.

    The points' tracks repeat what the images say, and are not read.
    """
    if path.suffix == ".bin":
        records = _parse_binary(path, _parse_binary_point)
        return np.frombuffer(b"".join(records), _POINT)
    points = _parse_text(path, _parse_text_point, "POINT3D_ID X Y Z R G B ERROR TRACK")
    return np.array(points, _POINT)


class _ByteReader:
    """Reads a binary file's bytes in sequence, and raises ValueError at any attempt to pass their end."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    def read(self, length: int) -> bytes:
        start = self.position
        self.position += length
        if self.position > len(self.data):
            raise ValueError(_TRUNCATED)
        return self.data[start : self.position]

    def unpack(self, layout: str) -> tuple[Any, ...]:
        length = struct.calcsize(layout)
        return struct.unpack(layout, self.read(length))

    def read_name(self) -> str:
        end = self.data.find(b"\0", self.position)
        if end < 0:
            raise ValueError(_TRUNCATED)
        terminated = self.read(end + 1 - self.position)
        return os.fsdecode(terminated[:-1])


def _parse_binary(path: Path, parse_entry: Callable[[_ByteReader], Parsed]) -> list[Parsed]:
    """Parse a count and that many entries. An empty file has no entries."""
    reader = _ByteReader(path.read_bytes())
    count = reader.unpack("<Q")[0] if reader.data else 0
    entries = [parse_entry(reader) for _ in range(count)]
    if reader.position < len(reader.data):
        raise ValueError(f"it goes on after the {count} entries that it announces")
    return entries


def _parse_binary_camera(reader: _ByteReader) -> CameraRecord:
    camera_id, model_id, width, height = reader.unpack("<IIQQ")
    if model_id >= len(CAMERA_MODELS):
        raise ValueError(f"camera {camera_id} has the unknown model {model_id}")
    model = CAMERA_MODELS[model_id]
    params = reader.unpack(f"<{PARAMETER_COUNTS[model]}d")
    return CameraRecord(camera_id, model, (width, height), np.array(params))


def _parse_binary_image(reader: _ByteReader) -> ImageRecord:
    image_id, *pose, camera_id = reader.unpack("<I7dI")
    name = reader.read_name()
    (count,) = reader.unpack("<Q")
    keypoints = np.frombuffer(reader.read(count * OBSERVATION.itemsize), OBSERVATION)
    return ImageRecord(image_id, np.array(pose), camera_id, name, keypoints[keypoints["point"] >= 0])


def _parse_binary_point(reader: _ByteReader) -> bytes:
    """Return the bytes of a point's id and position, and skip its colour, error and track."""
    id_and_position, track_length = reader.unpack("<32s11xQ")
    reader.read(TRACK_ELEMENT_BYTES * track_length)
    return id_and_position


def _content_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each line that is neither blank nor a comment."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(map(str.strip, file), 1):
            if "\0" in line:
                raise ValueError("it is not UTF-8 text")
            if line and not line.startswith("#"):
                yield number, line


def _parse_text(path: Path, parse_line: Callable[[str], Parsed], layout: str) -> list[Parsed]:
    """Parse each line. `layout` says, in an error message, what a line should contain."""
    entries = []
    for number, line in _content_lines(path):
        try:
            entries.append(parse_line(line))
        except (ValueError, OverflowError):
            raise ValueError(f"line {number} is not {layout}") from None
    return entries


def _parse_text_camera(line: str) -> CameraRecord:
    camera_id, model, width, height, *params = line.split()
    return CameraRecord(int(camera_id), model.upper(), (int(width), int(height)), np.array(params, float))


def _parse_text_image_or_keypoints(line: str) -> ImageRecord | Array:
    """Parse a line as keypoints if it has only numbers, in threes, and otherwise as an image."""
    try:
        keypoints = np.array(line.split(), float).reshape(-1, 3)
    except ValueError:
        return _parse_text_image(line)
    point_ids = keypoints[:, 2]
    keypoints = keypoints[(point_ids >= 0) & (point_ids < 2**63)]  # "no point" is written as -1, or as 2**64 - 1
    observations = np.empty(len(keypoints), OBSERVATION)
    observations["pixel"] = keypoints[:, :2]
    observations["point"] = keypoints[:, 2]
    return observations


def _parse_text_image(line: str) -> ImageRecord:
    image_id, *pose_words, camera_id, name = line.split(maxsplit=9)  # the name may contain spaces
    pose = np.array(pose_words, float).reshape(7)
    return ImageRecord(int(image_id), pose, int(camera_id), name, np.empty(0, OBSERVATION))


def _parse_text_point(line: str) -> tuple[np.int64, tuple[float, float, float]]:
    point_id, x, y, z = line.split(maxsplit=4)[:4]
    return np.int64(point_id), (float(x), float(y), float(z))
