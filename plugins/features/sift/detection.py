"""The scale space and its extrema."""

import math

import cv2
import numpy as np

from recon.core import Array, Features
from recon.geometry.arrays import rank_within
from recon.geometry.jit import kernel
from recon.plugins.features.sift.description import describe

_SIGMA = 1.6
_LEVELS = 3  # an octave
_BORDER = 5
_EDGE_RATIO = 10.0
_CELLS = 6  # along each side, for spreading the keypoints


def detect(image: Array, mask: Array | None, count: int, threshold: float) -> Features:
    """About `count` features of an 8-bit image, strong and well spread, the largest first.

    `threshold` is the least difference of Gaussians, as a share of the image's range of brightness.
    """
    octaves = _scale_space(image)
    found = [_extrema(levels, threshold) for levels in octaves]
    octave = np.repeat(np.arange(len(found)), [len(rows) for rows in found])
    x, y, level, response = np.concatenate(found).T
    pixels = np.column_stack([x, y]) * 2.0 ** octave[:, None] + 0.5
    sigma = _SIGMA * 2 ** (level / _LEVELS)

    cell = (pixels / image.shape[::-1] * _CELLS).astype(int) @ [1, _CELLS]
    priority = response * (sigma * 2.0**octave) ** 0.5
    priority = priority / (20 + rank_within(cell, priority)) ** 0.5
    usable = np.arange(len(x)) if mask is None else np.flatnonzero(mask[tuple(pixels.astype(int).T[::-1])])
    chosen = np.sort(usable[np.argsort(-priority[usable])[: int(count * 0.85)]])  # some get a second orientation

    rows, descriptors = [], []
    for index, levels in enumerate(octaves):
        own = chosen[octave[chosen] == index]
        source, described = describe(levels, np.column_stack([x[own], y[own], level[own].round(), sigma[own]]))
        rows.append(own[source])
        descriptors.append(described)
    row = np.concatenate(rows)
    size = sigma[row] * 2.0 ** octave[row]
    features = Features(pixels[row], np.concatenate(descriptors), 2 * size, 0.2 + 0.08 * size, np.arange(len(row)))
    return features.select(np.argsort(-size, kind="stable"))


def _scale_space(image: Array) -> list[Array]:
    """Each octave's blurred levels, with the image's range of brightness scaled to 1."""
    darkest, brightest = np.percentile(image[::8, ::8], [1, 99])
    sigmas = _SIGMA * 2 ** (np.arange(_LEVELS + 3) / _LEVELS)
    steps = np.sqrt(np.diff(sigmas**2, prepend=0.8**2))
    octaves: list[Array] = []
    base = np.multiply(image, 1 / max(brightest - darkest, 32), dtype=np.float32)
    while not octaves or min(base.shape) > 4 * _BORDER:
        levels = np.empty((len(sigmas), *base.shape), np.float32)
        for index, step in enumerate(steps):
            if octaves and not index:
                levels[0] = base
            else:
                width = 2 * math.ceil(2.8 * step) + 1
                cv2.GaussianBlur(levels[index - 1] if index else base, (width, width), step, dst=levels[index])
        octaves.append(levels)
        base = levels[_LEVELS, ::2, ::2]
    return octaves


def _extrema(levels: Array, threshold: float) -> Array:
    """Rows of x, y, level and response."""
    width = levels.shape[2]
    found = np.empty((levels[0].size // 16, 4))
    rows, flags = np.empty((3, width), np.float32), np.zeros(-(-width // 8) * 8, np.bool_)
    return found[: _find_extrema(levels, np.float32(threshold), rows, flags, flags.view(np.uint64), found)]


@kernel
def _find_extrema(levels: Array, threshold: np.float32, rows: Array, flags: Array, eights: Array, found: Array) -> int:
    """`eights` is `flags` read eight at a time, as few are set."""
    count, height, width = 0, levels.shape[1], levels.shape[2]
    for level in range(1, _LEVELS + 1):
        for y in range(_BORDER - 2, height - _BORDER):
            # `rows` holds the last three rows of differences, so that no whole image of them is ever stored.
            above, middle, below = rows[(y + 2) % 3], rows[y % 3], rows[(y + 1) % 3]
            blurred, sharper = levels[level + 1, y + 1], levels[level, y + 1]
            for x in range(width):
                below[x] = blurred[x] - sharper[x]
            if y < _BORDER:
                continue
            first, second, third, fourth = (
                levels[level - 1, y],
                levels[level, y],
                levels[level + 1, y],
                levels[level + 2, y],
            )
            for x in range(width - 2):
                value, finer, coarser = middle[x + 1], second[x + 1] - first[x + 1], fourth[x + 1] - third[x + 1]
                a, b, c, d = above[x], above[x + 1], above[x + 2], middle[x]
                e, f, g, h = middle[x + 2], below[x], below[x + 1], below[x + 2]
                peak = (value > threshold) & (value > a) & (value > b) & (value > c) & (value > d) & (value >= finer)
                peak &= (value >= e) & (value >= f) & (value >= g) & (value >= h) & (value >= coarser)
                pit = (value < -threshold) & (value < a) & (value < b) & (value < c) & (value < d) & (value <= finer)
                pit &= (value <= e) & (value <= f) & (value <= g) & (value <= h) & (value <= coarser)
                flags[x + 1] = peak | pit
            for eight in range(len(eights)):
                if eights[eight]:
                    for x in range(max(8 * eight, _BORDER), min(8 * eight + 8, width - _BORDER)):
                        if flags[x] and count < len(found) and _localize(levels, level, y, x, found, count):
                            count += 1
    return count


@kernel
def _localize(levels: Array, level: int, y: int, x: int, found: Array, row: int) -> bool:
    """If a 2D extremum is one in scale too, and not on an edge, write its interpolated place."""

    def at(dl: int, dy: int, dx: int) -> float:
        return levels[level + dl + 1, y + dy, x + dx] - levels[level + dl, y + dy, x + dx]

    value = at(0, 0, 0)
    for near in range(18):
        if (at(near % 2 * 2 - 1, (near // 6 + 1) % 3 - 1, (near // 2 + 1) % 3 - 1) - value) * value > 0:
            return False
    gx, gy, gs = (at(0, 0, 1) - at(0, 0, -1)) / 2, (at(0, 1, 0) - at(0, -1, 0)) / 2, (at(1, 0, 0) - at(-1, 0, 0)) / 2
    xx, yy = at(0, 0, 1) + at(0, 0, -1) - 2 * value, at(0, 1, 0) + at(0, -1, 0) - 2 * value
    ss = at(1, 0, 0) + at(-1, 0, 0) - 2 * value
    xy = (at(0, 1, 1) - at(0, 1, -1) - at(0, -1, 1) + at(0, -1, -1)) / 4
    determinant = xx * yy - xy * xy
    if not (xx + yy) ** 2 * _EDGE_RATIO < (_EDGE_RATIO + 1) ** 2 * determinant:
        return False
    dx, dy = (xy * gy - yy * gx) / determinant, (xy * gx - xx * gy) / determinant
    if not (abs(dx) < 1 and abs(dy) < 1 and abs(gs) < abs(ss)):
        return False
    found[row, 0], found[row, 1], found[row, 2], found[row, 3] = x + dx, y + dy, level - gs / ss, abs(value)
    return True
