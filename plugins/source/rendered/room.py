"""The layout of the rendered room: a corridor bent into a ring, with boxes in front of its outer wall.

The ring is centred on the origin, z is up, and lengths are in metres. It is built of segments, each of which is laid
out on the x axis and then rotated into place.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from recon.core import Array
from recon.geometry.arrays import Table
from recon.geometry.poses import exp_rotation, pose_at

WALL_DISTANCE_M = 3.0
"""The distance from the camera's path to either wall."""
_HEIGHT_M = 3.2
_SEGMENT_WIDTH_M = 1.2  # roughly, along the outer wall
_MIN_RADIUS_M = 5.0  # of the outer wall
_MIN_INNER_RADIUS_M = 1  # a tighter ring has no inner wall
_SLAB_OFFSET_M = 0.002  # in height between neighbouring slabs of floor or ceiling, which overlap toward the centre
_REPEAT_PERIOD_M = _SEGMENT_WIDTH_M / 3  # of the pattern on tiled surfaces
_TWIN_CLEARANCE_M = 1.3  # along the wall: a segment that is closer to a twin box has no box of its own

# The amplitudes with which the camera sways.
_RADIAL_SWAY_M = 0.2
_VERTICAL_SWAY_M = 0.15
_ROTATION_SWAY_RAD = (0.06, 0.09, 0.05)  # about its x, y and z axes

_FACING_OUTWARD = ((0, -1, 0), (0, 0, -1), (1, 0, 0))  # the rotation of a level camera that looks along the x axis

_Rectangle = tuple[Any, Any, Any]  # a corner and two edges, each a 3-vector


@dataclass(frozen=True, eq=False)
class Quads(Table):
    """Rectangles with procedural textures."""

    corner: Array
    """(n, 3) one corner, in metres."""
    edges: Array
    """(n, 2, 3) the two edges from that corner."""
    colour: Array
    """(n, 3) the mean RGB colour, from 0 to 1."""
    seed: Array
    """(n,) integers. Equal seeds give equal textures."""
    textured: Array
    """(n,) bool: false for a plain colour."""
    period: Array
    """(n,) the length in metres after which the texture repeats, or 0 if it never does."""


def build_camera_path(
    count: int, step: float, loop: bool, heading: float, rng: np.random.Generator
) -> tuple[Array, float]:
    """Lay out a swaying walk along the corridor, with views `step` metres of wall apart.

    A loop goes once round the ring, and any other walk at most half way. `heading` is in degrees from facing the wall.
    Returns (count, 3, 4) `cam_from_world`, and the radius of the outer wall in metres.
    """
    length = count * step
    circumference = length if loop else 2 * length
    radius = max(circumference / (2 * math.pi), _MIN_RADIUS_M)
    angles = np.arange(count) * (2 * math.pi / count if loop else step / radius)

    # Slow waves in the distance walked, so that close frames are a smooth video and distant ones are varied photos.
    frequencies = rng.uniform(0.5, 2, (6, 2))
    phases = rng.uniform(0, 7, (6, 2))
    sway = np.sin(angles[:, None, None] * radius * frequencies + phases).sum(2)

    path_radius = radius - WALL_DISTANCE_M + _RADIAL_SWAY_M * sway[:, 0]
    height = _HEIGHT_M / 2 + _VERTICAL_SWAY_M * sway[:, 1]
    centres = np.column_stack([path_radius * np.cos(angles), path_radius * np.sin(angles), height])
    yaw = exp_rotation(np.outer(-angles - math.radians(heading), [0, 0, 1]))
    rotations = exp_rotation(sway[:, 2:5] * _ROTATION_SWAY_RAD) @ _FACING_OUTWARD @ yaw
    return pose_at(rotations, centres), radius


def build_room(radius: float, blank_from: float, repeat: float, twin_angles: Array, rng: np.random.Generator) -> Quads:
    """Build the room, whose outer wall has `radius` metres.

    It has no texture past the angle `blank_from`, and the same large box at each of `twin_angles`, all in radians.
    Each segment is tiled with one repeating pattern with the probability `repeat`.
    """
    count = round(2 * math.pi * radius / _SEGMENT_WIDTH_M)
    width = 2 * radius * math.tan(math.pi / count)
    visible_behind_start = WALL_DISTANCE_M / radius
    parts = []
    for index in range(count):
        angle = 2 * math.pi * index / count
        rectangles = _segment_shell(radius, width, index)
        box = _random_box(radius, rng)  # drawn even if unused, so that twins leave the random sequence in step
        to_twins = np.angle(np.exp(1j * (twin_angles - angle)))
        if (np.abs(to_twins) * radius > _TWIN_CLEARANCE_M).all():
            rectangles += box
        quads = _make_quads(rectangles, angle, rng)
        if rng.random() < repeat:
            quads = quads.replace(seed=np.zeros_like(quads.seed), period=np.full(len(quads), _REPEAT_PERIOD_M))
        is_behind_start = 2 * math.pi - angle < visible_behind_start
        angle_in_walk = -visible_behind_start if is_behind_start else angle
        parts.append(quads.replace(textured=np.full(len(quads), angle_in_walk < blank_from)))

    twin_box = _box_faces(corner=np.array([radius - 1.3, -0.8, 0.7]), size=np.array([0.6, 1.6, 1.8]))
    for angle in twin_angles:
        parts.append(_make_quads(twin_box, angle, np.random.default_rng(0)))
    return Quads.concatenate(parts)


def _segment_shell(radius: float, width: float, index: int) -> list[_Rectangle]:
    """Return a segment's outer wall, floor, ceiling and inner wall."""
    across = (0, width, 0)
    up = (0, 0, _HEIGHT_M)
    inward = (-min(radius, 2 * WALL_DISTANCE_M), 0, 0)
    floor = _SLAB_OFFSET_M * (index % 3)
    rectangles: list[_Rectangle] = [
        ((radius, -width / 2, 0), across, up),
        ((radius, -width / 2, floor), inward, across),
        ((radius, -width / 2, _HEIGHT_M + floor), inward, across),
    ]
    inner_radius = radius - 2 * WALL_DISTANCE_M
    if inner_radius > _MIN_INNER_RADIUS_M:
        rectangles.append(((inner_radius, -width / 2, 0), across, up))
    return rectangles


def _random_box(radius: float, rng: np.random.Generator) -> list[_Rectangle]:
    size = rng.uniform([0.2, 0.25, 0.25], [0.5, 0.6, 0.8])
    x = radius - rng.uniform(0.6, 1.4)
    y = rng.uniform(-0.6, 0.2)
    z = rng.uniform(0.5, _HEIGHT_M - 1.2)
    return _box_faces(np.array([x, y, z]), size)


def _box_faces(corner: Array, size: Array) -> list[_Rectangle]:
    """Return the six faces of an axis-aligned box."""
    edges = np.diag(size)
    faces = []
    for axis in range(3):
        faces.append((corner, edges[axis - 1], edges[axis - 2]))
        faces.append((corner + edges[axis], edges[axis - 1], edges[axis - 2]))
    return faces


def _make_quads(rectangles: list[_Rectangle], angle: float, rng: np.random.Generator) -> Quads:
    """Rotate rectangles about the z axis, and give each a random colour and texture."""
    count = len(rectangles)
    rotation = exp_rotation(np.array([0, 0, angle]))
    rotated = np.array(rectangles, float) @ rotation.T
    brightness = rng.uniform(0.3, 0.7, (count, 1))
    tint = rng.uniform(-0.1, 0.1, (count, 3))
    return Quads(
        corner=rotated[:, 0],
        edges=rotated[:, 1:],
        colour=brightness + tint,
        seed=rng.integers(1, 2**20, count),
        textured=np.ones(count, bool),
        period=np.zeros(count),
    )
