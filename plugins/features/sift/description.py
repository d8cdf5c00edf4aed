"""SIFT orientations and RootSIFT descriptors, from a small resampled patch around each keypoint."""

import math

import numpy as np

from recon.core import Array
from recon.geometry.jit import kernel
from recon.geometry.sampling import SamplingScratch, allocate_sampling, sample_floats
from recon.geometry.simd import FLOAT_LANES, allocate, broadcast, load, maximum, minimum, store, sum_lanes
from recon.plugins.common.descriptors.matching import DESCRIPTOR_NORM
from recon.plugins.features.sift.scale_space import Octave

_GRADIENTS = FLOAT_LANES  # along each side of a descriptor's patch, so that a row of them is one vector
_PATCH_SIDE = _GRADIENTS + 2
_CELL_SIGMAS = 3.0  # the side of each of a descriptor's 4 x 4 cells, in units of the keypoint's scale
_SAMPLE_SPACING_SIGMAS = 0.9
_MAX_BIN = 0.2  # of a descriptor's length, so that no strong edge dominates it

_ORIENTATION_SIDE = 11  # the samples along each side of the patch that gives the orientation
_ORIENTATION_WINDOW_SIGMAS = 1.5
_ORIENTATION_BINS = 36
_MIN_SECOND_PEAK = 0.8  # of the highest peak, for a second orientation


def _pooling_weights() -> Array:
    """(4, gradients) how much each gradient counts in each of the four cells along one axis."""
    position = (np.arange(_GRADIENTS) - (_GRADIENTS - 1) / 2) * _SAMPLE_SPACING_SIGMAS / _CELL_SIGMAS
    tents = np.maximum(1 - np.abs(position - np.arange(-1.5, 2)[:, None]), 0)
    return (tents * np.exp(-(position**2) / 8)).astype(np.float32)


def _orientation_weights() -> Array:
    """How much each gradient counts toward the orientation, row after row. Those that would span two rows do not."""
    position = (np.arange(1, _ORIENTATION_SIDE - 1) - _ORIENTATION_SIDE // 2) * _SAMPLE_SPACING_SIGMAS
    weights = np.exp(-0.5 * (position / _ORIENTATION_WINDOW_SIGMAS) ** 2)
    return np.outer(weights, np.append(weights, [0, 0])).ravel()[:-2].astype(np.float32)


_POOLING = _pooling_weights()
_CELL_WEIGHTS = np.einsum("ab,cx->axbc", np.eye(4, dtype=np.float32), _POOLING).reshape(4, _GRADIENTS, 16).copy()
"""For a row of cells and a column of gradients, the weight in each of the 16 cells."""
_ORIENTATION_WEIGHTS = _orientation_weights()


def describe_keypoints(octave: Octave, keypoints: Array) -> tuple[Array, Array]:
    """Describe (n, 4) keypoints of one octave, given by x, y, level and scale, at one or two orientations each.

    Returns the (m,) row of each descriptor's keypoint, and the (m, 128) int8 descriptors.
    """
    levels, width = octave.levels, octave.width
    samples = np.zeros(_PATCH_SIDE**2, np.float32)
    scratch = allocate_sampling(_PATCH_SIDE**2)
    angles = np.full((len(keypoints), 2), np.nan)
    _find_orientations(levels, width, keypoints, scratch, samples, np.empty((2, _ORIENTATION_BINS)), angles)

    found = np.isfinite(angles)
    source = np.nonzero(found)[0]
    descriptors = np.empty((len(source), 128), np.int8)
    pooled = allocate((4, 8, _GRADIENTS), np.float32)
    histogram = allocate((128,), np.float32)
    _describe(levels, width, keypoints[source], angles[found], scratch, samples, pooled, histogram, descriptors)
    return source, descriptors


@kernel
def _sample_patch(
    levels: Array, width: int, keypoint: Array, angle: float, side: int, scratch: SamplingScratch, samples: Array
) -> None:
    """Write a rotated square of samples around a keypoint, row after row."""
    across = keypoint[3] * _SAMPLE_SPACING_SIGMAS * math.cos(angle)
    down = keypoint[3] * _SAMPLE_SPACING_SIGMAS * math.sin(angle)
    warp = across, -down, keypoint[0], down, across, keypoint[1]
    sample_floats(levels[int(keypoint[2])], width, warp, side, scratch, samples)


@kernel
def _find_orientations(
    levels: Array, width: int, keypoints: Array, scratch: SamplingScratch, samples: Array, votes: Array, angles: Array
) -> None:
    """Write each keypoint's dominant gradient direction in radians, and a second one if that is nearly as strong."""
    single, side, bins = np.float32, _ORIENTATION_SIDE, _ORIENTATION_BINS
    _, directions, magnitudes = scratch  # free once the patch is sampled
    for k in range(len(keypoints)):
        _sample_patch(levels, width, keypoints[k], 0.0, side, scratch, samples)
        for i in range(len(_ORIENTATION_WEIGHTS)):
            gx = samples[i + side + 2] - samples[i + side]
            gy = samples[i + 2 * side + 1] - samples[i + 1]
            # The direction as a fraction of the circle, from a polynomial that is good to a quarter of a degree.
            slope = min(abs(gx), abs(gy)) / (max(abs(gx), abs(gy)) + single(1e-20))
            fraction = slope * (single(0.125) + single(0.0434) * (single(1) - slope))
            fraction = single(0.25) - fraction if abs(gy) > abs(gx) else fraction
            fraction = single(0.5) - fraction if gx < 0 else fraction
            directions[i] = (single(1) - fraction if gy < 0 else fraction) * single(bins)
            magnitudes[i] = np.sqrt(gx * gx + gy * gy) * _ORIENTATION_WEIGHTS[i]

        # Negative indices wrap round the histogram.
        for b in range(bins):
            votes[0, b] = 0
        for i in range(len(_ORIENTATION_WEIGHTS)):
            b = min(int(directions[i]), bins - 1)
            votes[0, b] += magnitudes[i] * (b + 1 - directions[i])
            votes[0, b + 1 - bins] += magnitudes[i] * (directions[i] - b)
        for b in range(bins):
            beside = votes[0, b - 1] + votes[0, b + 1 - bins]
            votes[1, b] = 6 * votes[0, b] + 4 * beside + votes[0, b - 2] + votes[0, b + 2 - bins]

        best = second = 0.0
        for b in range(bins):
            before, here, after = votes[1, b - 1], votes[1, b], votes[1, b + 1 - bins]
            if here > before and here >= after and here > second:
                angle = (b + 0.5 * (before - after) / (before - 2 * here + after)) * 2 * math.pi / bins
                if here > best:
                    second, angles[k, 1] = best, angles[k, 0]
                    best, angles[k, 0] = here, angle
                else:
                    second, angles[k, 1] = here, angle
        if second < _MIN_SECOND_PEAK * best:
            angles[k, 1] = np.nan


@kernel
def _describe(
    levels: Array,
    width: int,
    keypoints: Array,
    angles: Array,
    scratch: SamplingScratch,
    samples: Array,
    pooled: Array,
    histogram: Array,
    descriptors: Array,
) -> None:
    """Write each keypoint's descriptor: for each of eight gradient directions, the 4 x 4 cells."""
    for k in range(len(keypoints)):
        _sample_patch(levels, width, keypoints[k], angles[k], _PATCH_SIDE, scratch, samples)
        _pool_rows(samples, pooled)

        squares = broadcast(np.float32(0))
        for direction in range(8):
            cells = broadcast(np.float32(0))
            for cell_row in range(4):
                for column in range(_GRADIENTS):
                    cells += load(_CELL_WEIGHTS, (cell_row, column, 0)) * pooled[cell_row, direction, column]
            store(histogram, 16 * direction, cells)
            squares += cells * cells

        limit = np.float32(_MAX_BIN) * np.sqrt(sum_lanes(squares))
        total = np.float32(1e-20)
        for i in range(128):
            histogram[i] = min(histogram[i], limit)
            total += histogram[i]
        for i in range(128):
            root = np.sqrt(histogram[i] / total) * np.float32(DESCRIPTOR_NORM)
            descriptors[k, i] = min(np.int32(root + np.float32(0.5)), np.int32(127))


@kernel
def _pool_rows(samples: Array, pooled: Array) -> None:
    """Sum a patch's gradients down each column, for each row of cells and each of eight directions."""
    zero = broadcast(np.float32(0))
    for cell_row in range(4):
        for direction in range(8):
            store(pooled, (cell_row, direction, 0), zero)
    for row in range(_GRADIENTS):
        centre = (row + 1) * _PATCH_SIDE + 1
        gx = load(samples, centre + 1) - load(samples, centre - 1)
        gy = load(samples, centre + _PATCH_SIDE) - load(samples, centre - _PATCH_SIDE)
        left, up = zero - gx, zero - gy
        size_x, size_y = maximum(gx, left), maximum(gy, up)
        # A gradient is the sum of its parts along the two nearest directions, so no angle is needed.
        parts = (
            gx - size_y,
            minimum(gx, gy) * math.sqrt(2),
            gy - size_x,
            minimum(left, gy) * math.sqrt(2),
            left - size_y,
            minimum(left, up) * math.sqrt(2),
            up - size_x,
            minimum(gx, up) * math.sqrt(2),
        )
        for cell_row in range(4):
            weight = _POOLING[cell_row, row]
            if weight > 0:
                for direction in range(8):
                    at = (cell_row, direction, 0)
                    store(pooled, at, load(pooled, at) + maximum(parts[direction], zero) * weight)
