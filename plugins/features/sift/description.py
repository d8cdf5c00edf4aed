"""Orientations and descriptors, from a small resampled patch around each keypoint."""

import math

import numpy as np

from recon.core import Array
from recon.geometry.jit import kernel
from recon.plugins.common.descriptors import quantized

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


_POOLING = _pooling()
_WINDOW = np.exp(-0.5 * ((np.arange(_DISC) - _DISC // 2) * _SPACING / 1.5) ** 2)


def describe(levels: Array, keypoints: Array) -> tuple[Array, Array]:
    """For rows of x, y, level and sigma in one octave: the row that each descriptor belongs to, and the descriptors."""
    patch = np.zeros(_STRIDE * _STRIDE + 2, np.float32)
    angles = np.full((len(keypoints), 2), np.nan)
    _orient(levels, keypoints, patch, np.empty((2, _BINS)), angles)
    source, _ = np.nonzero(np.isfinite(angles))
    histograms = np.zeros((len(source), 128), np.float32)
    channels, pooled = np.empty((8, _SIDE * _STRIDE), np.float32), np.empty((8, _STRIDE), np.float32)
    _pool(levels, keypoints[source], angles[np.isfinite(angles)], patch, channels, pooled, histograms)
    np.minimum(histograms, 0.2 * np.sqrt(np.einsum("ij,ij->i", histograms, histograms))[:, None], out=histograms)
    histograms /= histograms.sum(1, keepdims=True) + 1e-20
    return source, quantized(np.sqrt(histograms))


@kernel
def _sample(image: Array, x: float, y: float, step: float, angle: float, side: int, patch: Array) -> None:
    """A rotated square of bilinear samples, row after row."""
    across, down, half = step * math.cos(angle), step * math.sin(angle), (side - 1) / 2
    right, bottom = image.shape[1] - 1.001, image.shape[0] - 1.001
    for row in range(side):
        start_x, start_y = x - half * across - (row - half) * down, y - half * down + (row - half) * across
        for column in range(side):
            u, v = min(max(start_x + column * across, 0.0), right), min(max(start_y + column * down, 0.0), bottom)
            i, j = np.uint32(v), np.uint32(u)
            a, b, one = np.float32(u - j), np.float32(v - i), np.uint32(1)
            top = image[i, j] + a * (image[i, j + one] - image[i, j])
            under = image[i + one, j] + a * (image[i + one, j + one] - image[i + one, j])
            patch[row * side + column] = top + b * (under - top)


@kernel
def _orient(levels: Array, keypoints: Array, patch: Array, votes: Array, angles: Array) -> None:
    for k in range(len(keypoints)):
        step = keypoints[k, 3] * _SPACING
        _sample(levels[int(keypoints[k, 2])], keypoints[k, 0], keypoints[k, 1], step, 0.0, _DISC, patch)
        for b in range(_BINS):
            votes[0, b] = 0
        for row in range(1, _DISC - 1):
            for column in range(1, _DISC - 1):
                i = row * _DISC + column
                gx, gy = patch[i + 1] - patch[i - 1], patch[i + _DISC] - patch[i - _DISC]
                # The angle in turns, from a polynomial that is good to a quarter of a degree.
                slope = min(abs(gx), abs(gy)) / (max(abs(gx), abs(gy)) + 1e-20)
                turn = slope * (0.125 + 0.0434 * (1 - slope))
                turn = 0.25 - turn if abs(gy) > abs(gx) else turn
                turn = 0.5 - turn if gx < 0 else turn
                place = (1 - turn if gy < 0 else turn) * _BINS
                weight, b = math.sqrt(gx * gx + gy * gy) * _WINDOW[row] * _WINDOW[column], int(place)
                votes[0, b % _BINS] += weight * (b + 1 - place)
                votes[0, (b + 1) % _BINS] += weight * (place - b)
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
    levels: Array, keypoints: Array, angles: Array, patch: Array, channels: Array, pooled: Array, out: Array
) -> None:
    zero, root = np.float32(0), np.float32(math.sqrt(2))
    for k in range(len(keypoints)):
        step = keypoints[k, 3] * _SPACING
        _sample(levels[int(keypoints[k, 2])], keypoints[k, 0], keypoints[k, 1], step, angles[k], _STRIDE, patch)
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
