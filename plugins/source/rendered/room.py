"""The layout of the rendered room: a corridor bent into a ring, with boxes before its outer wall. z is up."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from recon.core import Array
from recon.geometry.arrays import Table
from recon.geometry.poses import exp_rotation, pose_at

DISTANCE = 3.0
"""From the camera's path to either wall, in metres."""
_HEIGHT = 3.2
_PANEL = 1.2
_MIN_RADIUS = 5.0


@dataclass(frozen=True, eq=False)
class Quads(Table):
    """Rectangles with procedural textures."""

    corner: Array
    edges: Array
    """(n, 2, 3)"""
    colour: Array
    seed: Array
    """Equal seeds give equal textures."""
    contrast: Array
    period: Array
    """The texture repeats after this many metres; 0 for never."""


def walk(count: int, step: float, loop: bool, heading: float, rng: np.random.Generator) -> tuple[Array, float]:
    """`cam_from_world` along a swaying path, `step` metres of wall apart, and the outer wall's radius."""
    length = count * step
    radius = max(length * (1 if loop else 2) / (2 * math.pi), _MIN_RADIUS)
    angles = np.arange(count) * (2 * math.pi / count if loop else step / radius)
    # Slow waves in the distance walked, so that close frames are a smooth video and far ones are varied photos.
    waves = np.sin(angles[:, None, None] * radius * rng.uniform(0.5, 2, (6, 2)) + rng.uniform(0, 7, (6, 2))).sum(2)
    away = radius - DISTANCE + 0.2 * waves[:, 0]
    centres = np.column_stack([away * np.cos(angles), away * np.sin(angles), _HEIGHT / 2 + 0.15 * waves[:, 1]])
    outward = exp_rotation(np.outer(-angles - math.radians(heading), [0, 0, 1]))
    rotations = exp_rotation(waves[:, 2:5] * [0.06, 0.09, 0.05]) @ [[0, -1, 0], [0, 0, -1], [1, 0, 0]] @ outward
    return pose_at(rotations, centres), radius


def furnish(radius: float, blank_from: float, repeat: float, twins: Array, rng: np.random.Generator) -> Quads:
    """The room. It has no texture past the angle `blank_from`, and one large box at each angle in `twins`."""
    count = round(2 * math.pi * radius / _PANEL)
    width, inner = 2 * radius * math.tan(math.pi / count), radius - 2 * DISTANCE
    parts = []
    for index in range(count):
        angle = 2 * math.pi * index / count
        walls: list[Any] = [((radius, -width / 2, 0), (0, width, 0), (0, 0, _HEIGHT))]
        # Slabs of floor and ceiling overlap toward the centre, so neighbours lie a little apart in height.
        levels = np.array([0, _HEIGHT]) + 0.002 * (index % 3)
        walls += [((radius, -width / 2, z), (-min(radius, 2 * DISTANCE), 0, 0), (0, width, 0)) for z in levels]
        walls += [((inner, -width / 2, 0), (0, width, 0), (0, 0, _HEIGHT))] * (inner > 1)
        size = rng.uniform([0.2, 0.25, 0.25], [0.5, 0.6, 0.8])
        low = [radius - rng.uniform(0.6, 1.4), rng.uniform(-0.6, 0.2), rng.uniform(0.5, _HEIGHT - 1.2)]
        clear = (np.abs(np.angle(np.exp(1j * (twins - angle)))) * radius > 1.3).all()
        quads = _placed(walls + _box(np.array(low), size) * int(clear), angle, rng)
        if rng.random() < repeat:
            quads = quads.replace(seed=0 * quads.seed, period=quads.period + _PANEL / 3)
        behind_start = 2 * math.pi - angle < DISTANCE / radius
        parts.append(
            quads.replace(contrast=quads.contrast * ((-DISTANCE / radius if behind_start else angle) < blank_from))
        )
    box = _box(np.array([radius - 1.3, -0.8, 0.7]), np.array([0.6, 1.6, 1.8]))
    return Quads.concatenate(parts + [_placed(box, angle, np.random.default_rng(0)) for angle in twins])


def _box(low: Array, size: Array) -> list[tuple[Array, ...]]:
    sides = np.diag(size)
    return [(low + far * sides[axis], sides[axis - 1], sides[axis - 2]) for axis in range(3) for far in (0, 1)]


def _placed(rectangles: list[Any], angle: float, rng: np.random.Generator) -> Quads:
    count, turned = len(rectangles), np.array(rectangles, float) @ exp_rotation(np.array([0, 0, angle])).T
    colour = rng.uniform(0.3, 0.7, (count, 1)) + rng.uniform(-0.1, 0.1, (count, 3))
    return Quads(turned[:, 0], turned[:, 1:], colour, rng.integers(1, 2**20, count), np.ones(count), np.zeros(count))
