"""Orientations and descriptors, from a small resampled patch around each keypoint."""

import math

import numpy as np

from recon.core import Array
from recon.geometry.jit import kernel
from recon.plugins.common.descriptors.matching import quantized

_SPACING = 0.75  # between samples, in units of the keypoint's sigma
_SIDE = 20  # gradient samples across a descriptor: four cells of four, and half a cell on either side
_STRIDE = _SIDE + 2
_DISC = 13  # samples across the patch that gives the orientation
_BINS = 36


def _pooling() -> Array:
    """How much each sample counts in each of the four cells along one axis."""
    position = (np.arange(_SIDE) - (_SIDE - 1) / 2) / 4
    tents = np.maximum(1 - np.abs(position - np.arange(-1.5, 2)[:, None]), 0)
    return (tents * np.exp(-(position**2) / 8)).astype(np.float32)


def _window() -> Array:
    """How much each gradient counts toward the orientation, row after row. Those that would span two rows do not."""
    weights = np.exp(-0.5 * ((np.arange(1, _DISC - 1) - _DISC // 2) * _SPACING / 1.5) ** 2)
    return np.outer(weights, np.append(weights, [0, 0])).ravel()[:-2].astype(np.float32)


_POOLING, _WINDOW = _pooling(), _window()


def describe(levels: Array, keypoints: Array) -> tuple[Array, Array]:
    """For rows of x, y, level and sigma in one octave: the row that each descriptor belongs to, and the descriptors."""
    flat, width = levels.reshape(len(levels), -1), levels.shape[2]
    work, corners = np.zeros((3, _STRIDE * _STRIDE + 2), np.float32), np.empty(_STRIDE * _STRIDE, np.uint32)
    angles = np.full((len(keypoints), 2), np.nan)
    _orient(flat, width, keypoints, work, corners, np.empty((2, _BINS)), angles)
    source, _ = np.nonzero(np.isfinite(angles))
    histograms = np.zeros((len(source), 128), np.float32)
    channels, pooled = np.empty((8, _SIDE * _STRIDE), np.float32), np.empty((8, _STRIDE), np.float32)
    _pool(flat, width, keypoints[source], angles[np.isfinite(angles)], work, corners, channels, pooled, histograms)
    np.minimum(histograms, 0.2 * np.sqrt(np.einsum("ij,ij->i", histograms, histograms))[:, None], out=histograms)
    histograms /= histograms.sum(1, keepdims=True) + 1e-20
    return source, quantized(np.sqrt(histograms))


@kernel
def _sample(levels: Array, width: int, keypoint: Array, angle: float, side: int, work: Array, corners: Array) -> None:
    """A rotated square of bilinear samples into `work[0]`, row after row. Each of `levels` is one line of pixels.

    The places are found in a loop of their own, in single precision, so that it is vectorised.
    """
    single, image, step = np.float32, levels[int(keypoint[2])], keypoint[3] * _SPACING
    x, y, half = single(keypoint[0]), single(keypoint[1]), single((side - 1) / 2)
    across, down = single(step * math.cos(angle)), single(step * math.sin(angle))
    right, bottom = single(width - 1.01), single(len(image) // width - 1.01)
    for n in range(side * side):
        row = single(np.int32((single(n) + single(0.5)) / single(side)))
        column, row = single(n) - row * single(side) - half, row - half
        u = min(max(x + column * across - row * down, single(0)), right)
        v = min(max(y + column * down + row * across, single(0)), bottom)
        corners[n] = np.int32(v) * np.int32(width) + np.int32(u)
        work[1, n], work[2, n] = u - single(np.int32(u)), v - single(np.int32(v))
    for n in range(side * side):
        i, j, one = np.uint64(corners[n]), np.uint64(corners[n]) + np.uint64(width), np.uint64(1)
        top = image[i] + work[1, n] * (image[i + one] - image[i])
        under = image[j] + work[1, n] * (image[j + one] - image[j])
        work[0, n] = top + work[2, n] * (under - top)


@kernel
def _orient(
    levels: Array, width: int, keypoints: Array, work: Array, corners: Array, votes: Array, angles: Array
) -> None:
    single, patch, places, weights = np.float32, work[0], work[1], work[2]
    for k in range(len(keypoints)):
        _sample(levels, width, keypoints[k], 0.0, _DISC, work, corners)
        for i in range(len(_WINDOW)):
            gx, gy = patch[i + _DISC + 2] - patch[i + _DISC], patch[i + 2 * _DISC + 1] - patch[i + 1]
            # The angle in turns, from a polynomial that is good to a quarter of a degree.
            slope = min(abs(gx), abs(gy)) / (max(abs(gx), abs(gy)) + single(1e-20))
            turn = slope * (single(0.125) + single(0.0434) * (single(1) - slope))
            turn = single(0.25) - turn if abs(gy) > abs(gx) else turn
            turn = single(0.5) - turn if gx < 0 else turn
            places[i] = (single(1) - turn if gy < 0 else turn) * single(_BINS)
            weights[i] = np.sqrt(gx * gx + gy * gy) * _WINDOW[i]
        for b in range(_BINS):
            votes[0, b] = 0
        for i in range(len(_WINDOW)):
            b = min(int(places[i]), _BINS - 1)
            votes[0, b] += weights[i] * (b + 1 - places[i])
            votes[0, b + 1 - _BINS] += weights[i] * (places[i] - b)
        for b in range(_BINS):  # negative indices wrap round
            near = votes[0, b - 1] + votes[0, b + 1 - _BINS]
            votes[1, b] = 6 * votes[0, b] + 4 * near + votes[0, b - 2] + votes[0, b + 2 - _BINS]
        best = second = 0.0
        for b in range(_BINS):
            before, here, after = votes[1, b - 1], votes[1, b], votes[1, b + 1 - _BINS]
            if here > before and here >= after and here > second:
                angle = (b + 0.5 * (before - after) / (before - 2 * here + after)) * 2 * math.pi / _BINS
                if here > best:
                    best, second, angles[k, 0], angles[k, 1] = here, best, angle, angles[k, 0]
                else:
                    second, angles[k, 1] = here, angle
        if second < 0.8 * best:
            angles[k, 1] = np.nan


@kernel
def _pool(
    levels: Array,
    width: int,
    keypoints: Array,
    angles: Array,
    work: Array,
    corners: Array,
    channels: Array,
    pooled: Array,
    out: Array,
) -> None:
    zero, root, patch = np.float32(0), np.float32(math.sqrt(2)), work[0]
    for k in range(len(keypoints)):
        _sample(levels, width, keypoints[k], angles[k], _STRIDE, work, corners)
        for i in range(_SIDE * _STRIDE):
            # A gradient is the sum of its parts along the two nearest of eight directions: no angle is needed.
            gx, gy = patch[i + _STRIDE + 2] - patch[i + _STRIDE], patch[i + 2 * _STRIDE + 1] - patch[i + 1]
            channels[0, i], channels[4, i] = max(gx - abs(gy), zero), max(-gx - abs(gy), zero)
            channels[2, i], channels[6, i] = max(gy - abs(gx), zero), max(-gy - abs(gx), zero)
            channels[1, i], channels[5, i] = root * max(min(gx, gy), zero), root * max(min(-gx, -gy), zero)
            channels[3, i], channels[7, i] = root * max(min(-gx, gy), zero), root * max(min(gx, -gy), zero)
        for cell_row in range(4):
            for channel in range(8):
                for column in range(_SIDE):
                    total = zero
                    for row in range(8):
                        total += (
                            _POOLING[cell_row, 4 * cell_row + row]
                            * channels[channel, np.uint32((4 * cell_row + row) * _STRIDE + column)]
                        )
                    pooled[channel, column] = total
                for cell in range(4):
                    total = zero
                    for column in range(8):
                        total += _POOLING[cell, 4 * cell + column] * pooled[channel, 4 * cell + column]
                    out[k, (cell_row * 4 + cell) * 8 + channel] = total
