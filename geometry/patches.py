"""Aligning small image patches under an affine warp, by inverse-compositional Lucas-Kanade."""

import math
from typing import Any

import numpy as np

from recon.geometry.arrays import Array
from recon.geometry.jit import kernel

SIDE = 13
_WIDE = SIDE + 2
PATCH_SIZE = _WIDE * _WIDE
_STEPS = np.arange(SIDE, dtype=np.float32) - SIDE // 2
_X, _Y = np.tile(_STEPS, SIDE), np.repeat(_STEPS, SIDE)
_WINDOW = np.exp(-(_X**2 + _Y**2) / (2 * (0.35 * SIDE) ** 2)).astype(np.float32)
_WINDOW /= _WINDOW.sum()
_STIFFNESS = 0.1  # holds the shape of a patch whose texture does not


def upright_warps(pixels: Array) -> Array:
    """Warps that step one pixel along each axis, centred on these."""
    return np.concatenate([np.broadcast_to(np.eye(2), (len(pixels), 2, 2)), pixels[:, :, None]], axis=2)


def patch_steps(warps: Array) -> Array:
    """The pixels in one step of each patch."""
    return np.sqrt(np.abs(warps[:, 0, 0] * warps[:, 1, 1] - warps[:, 0, 1] * warps[:, 1, 0])) + 1e-9


def cut_patches(image: Array, warps: Array) -> Array:
    """Patches of an 8-bit image, with a border for gradients. A warp is a 2x3 matrix from patch steps to pixels."""
    patches = np.empty((len(warps), PATCH_SIZE), np.float32)
    _cut(image, warps, patches)
    return patches.astype(np.float16)


def align_patches(image: Array, patches: Array, warps: Array) -> tuple[Array, Array, Array]:
    """Move warps until the image under them looks like their patches, whatever its brightness and contrast.

    Gives the warps, the correlations reached, and each centre's expected error in patch steps.
    """
    warps, quality = warps.copy(), np.zeros((len(warps), 2))
    work = np.empty((9, SIDE * SIDE), np.float32)
    _align(image, patches.astype(np.float32), warps, work, np.empty((6, 6)), np.empty((2, 6)), quality)
    return warps, quality[:, 0], quality[:, 1]


@kernel
def sample_patch(image: Array, warp: Array, side: int, out: Array) -> None:
    """A square of bilinear samples, row after row, centred on the warp's translation."""
    half, one = (side - 1) / 2, np.uint32(1)
    right, bottom = np.float32(image.shape[1] - 1.01), np.float32(image.shape[0] - 1.01)
    across, down, zero = np.float32(warp[0, 0]), np.float32(warp[1, 0]), np.float32(0)
    for row in range(side):
        x = np.float32(warp[0, 2] - 0.5 - half * warp[0, 0] + (row - half) * warp[0, 1])
        y = np.float32(warp[1, 2] - 0.5 - half * warp[1, 0] + (row - half) * warp[1, 1])
        for column in range(side):
            u, v = x + np.float32(column) * across, y + np.float32(column) * down
            u, v = min(u, right) if u > zero else zero, min(v, bottom) if v > zero else zero
            i, j = np.uint32(v), np.uint32(u)
            a, b = u - np.float32(j), v - np.float32(i)
            top = np.float32(image[i, j]) + a * (np.float32(image[i, j + one]) - np.float32(image[i, j]))
            low = np.float32(image[i + one, j])
            low += a * (np.float32(image[i + one, j + one]) - low)
            out[np.uint32(row * side + column)] = top + b * (low - top)


@kernel
def _cut(image: Array, warps: Array, patches: Array) -> None:
    for k in range(len(warps)):
        sample_patch(image, warps[k], _WIDE, patches[k])


@kernel
def _dot(work: Array, first: int, second: int) -> np.float32:
    total = np.float32(0)
    for i in range(SIDE * SIDE):
        total += _WINDOW[i] * work[first, i] * work[second, i]
    return total


@kernel
def _subtract(work: Array, row: int, other: int, share: Any) -> None:
    for i in range(SIDE * SIDE):
        work[row, i] -= np.float32(share) * work[other, i]


@kernel
def _invert(matrix: Array) -> None:
    """In place, by Gauss-Jordan elimination: the matrix is positive definite."""
    for p in range(6):
        pivot, matrix[p, p] = 1 / matrix[p, p], 1.0
        for j in range(6):
            matrix[p, j] *= pivot
        for i in range(6):
            if i != p:
                share, matrix[i, p] = matrix[i, p], 0.0
                for j in range(6):
                    matrix[i, j] -= share * matrix[p, j]


@kernel
def _align(
    image: Array, patches: Array, warps: Array, work: Array, inverse: Array, vectors: Array, quality: Array
) -> None:
    # The rows of `work`: six derivatives by the warp, the template, ones, and the image's samples.
    for k in range(len(warps)):
        warp = warps[k]
        for i in range(SIDE * SIDE):
            at = i + _WIDE + 1 + 2 * (i // SIDE)
            gx, gy = (
                (patches[k, at + 1] - patches[k, at - 1]) / 2,
                (patches[k, at + _WIDE] - patches[k, at - _WIDE]) / 2,
            )
            work[0, i], work[1, i], work[2, i] = gx * _X[i], gx * _Y[i], gx
            work[3, i], work[4, i], work[5, i] = gy * _X[i], gy * _Y[i], gy
            work[6, i], work[7, i] = patches[k, at], 1
        _subtract(work, 6, 7, _dot(work, 6, 7))
        variance = _dot(work, 6, 6) + 1e-3
        for p in range(6):  # what a change of brightness or contrast could mimic says nothing of the warp
            _subtract(work, p, 7, _dot(work, p, 7))
            _subtract(work, p, 6, _dot(work, p, 6) / variance)
            for q in range(p + 1):
                inverse[p, q] = inverse[q, p] = _dot(work, p, q)
            inverse[p, p] += variance * (1e-6 if p % 3 == 2 else _STIFFNESS)
        _invert(inverse)
        for _ in range(12):
            sample_patch(image, warp, SIDE, work[8])
            _subtract(work, 8, 7, _dot(work, 8, 7))
            spread = math.sqrt((_dot(work, 8, 8) + 1e-3) / variance)
            quality[k, 0] = correlation = _dot(work, 8, 6) / variance / spread
            for p in range(6):
                vectors[0, p] = _dot(work, p, 8) / spread
            for p in range(6):
                vectors[1, p] = 0
                for q in range(6):
                    vectors[1, p] += inverse[p, q] * vectors[0, q]
            for axis in range(2):
                a, b = warp[axis, 0], warp[axis, 1]
                for column in range(3):
                    warp[axis, column] -= a * vectors[1, column] + b * vectors[1, 3 + column]
            if abs(vectors[1, 2]) + abs(vectors[1, 5]) < 0.02 or correlation < 0:
                break
        unexplained = variance * max(1 - quality[k, 0] ** 2, 0.0)
        quality[k, 1] = math.sqrt(unexplained * (inverse[2, 2] + inverse[5, 5]) / 16)  # about 8 samples are independent
