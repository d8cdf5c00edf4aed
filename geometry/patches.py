"""Aligning small image patches under an affine warp, by inverse-compositional Lucas-Kanade.

A patch is a square grid of samples, one step apart. Its warp is a 2x3 matrix that takes steps from the patch's centre
to pixels of the image, so the warp's last column is the centre.
"""

import math
from typing import Any

import numpy as np

from recon.geometry.arrays import Array
from recon.geometry.jit import kernel

SIDE = 13
"""The number of samples along each side of the part of a patch that is aligned."""
_PADDED_SIDE = SIDE + 2
PATCH_SIZE = _PADDED_SIDE * _PADDED_SIDE
"""The number of samples in a stored patch, which has a border of one sample for the gradients."""

_WINDOW_STD_STEPS = 0.35 * SIDE  # of the Gaussian that weights the samples
_SHAPE_DAMPING = 0.1  # constrains the shape of a patch whose texture does not; relative to its variance
_SHIFT_DAMPING = 1e-6  # only keeps the normal equations invertible
_MIN_VARIANCE = 1e-3  # in squared grey levels, so that a blank patch does not divide by zero
_MAX_ITERATIONS = 12
_CONVERGED_SHIFT_STEPS = 0.02  # an update that moves the centre less is the last
_INDEPENDENT_SAMPLES = 8  # about how many of a patch's samples have independent errors

_STEPS = np.arange(SIDE, dtype=np.float32) - SIDE // 2
_X, _Y = np.tile(_STEPS, SIDE), np.repeat(_STEPS, SIDE)
_WINDOW = np.exp(-(_X**2 + _Y**2) / (2 * _WINDOW_STD_STEPS**2)).astype(np.float32)
_WINDOW /= _WINDOW.sum()

# The rows of the kernels' `work` array. Rows 0 to 5 are the template's derivatives by the warp's six entries.
_TEMPLATE, _ONES, _WARPED = range(6, 9)


def upright_warps(pixels: Array) -> Array:
    """Return (n, 2, 3) axis-aligned warps with steps of one pixel, centred on (n, 2) pixels."""
    identities = np.broadcast_to(np.eye(2), (len(pixels), 2, 2))
    return np.concatenate([identities, pixels[:, :, None]], axis=2)


def patch_steps(warps: Array) -> Array:
    """Return the (n,) mean length in pixels of one step of (n, 2, 3) warps."""
    determinants = warps[:, 0, 0] * warps[:, 1, 1] - warps[:, 0, 1] * warps[:, 1, 0]
    return np.sqrt(np.abs(determinants)) + 1e-9


def cut_patches(image: Array, warps: Array) -> Array:
    """Sample (n, PATCH_SIZE) float16 patches from an (h, w) uint8 image under (n, 2, 3) warps."""
    patches = np.empty((len(warps), PATCH_SIZE), np.float32)
    _cut(image, warps, patches)
    return patches.astype(np.float16)


def align_patches(image: Array, patches: Array, warps: Array) -> tuple[Array, Array, Array]:
    """Refine (n, 2, 3) warps until an (h, w) uint8 image under them matches (n, PATCH_SIZE) patches.

    Brightness and contrast may differ. Returns the (n, 2, 3) warps, their (n,) normalized cross-correlations, and the
    (n,) standard deviations of their centres in steps.
    """
    warps = warps.copy()
    work = np.empty((_WARPED + 1, SIDE * SIDE), np.float32)
    inverse_hessian = np.empty((6, 6))
    vectors = np.empty((2, 6))
    quality = np.zeros((len(warps), 2))
    _align(image, patches.astype(np.float32), warps, work, inverse_hessian, vectors, quality)
    correlation, centre_std = quality.T
    return warps, correlation, centre_std


@kernel
def sample_patch(image: Array, warp: Array, side: int, out: Array) -> None:
    """Write a square of bilinear samples of an (h, w) image under a (2, 3) warp to the (side * side,) `out`, by rows.

    Samples outside the image take the value at its border.
    """
    # The casts keep the inner loop in float32, and its indices unsigned.
    half = (side - 1) / 2
    one = np.uint32(1)
    max_u, max_v = np.float32(image.shape[1] - 1.01), np.float32(image.shape[0] - 1.01)
    du, dv = np.float32(warp[0, 0]), np.float32(warp[1, 0])
    zero = np.float32(0)
    for row in range(side):
        start_u = np.float32(warp[0, 2] - 0.5 - half * warp[0, 0] + (row - half) * warp[0, 1])
        start_v = np.float32(warp[1, 2] - 0.5 - half * warp[1, 0] + (row - half) * warp[1, 1])
        for column in range(side):
            u, v = start_u + np.float32(column) * du, start_v + np.float32(column) * dv
            u = min(u, max_u) if u > zero else zero
            v = min(v, max_v) if v > zero else zero
            i, j = np.uint32(v), np.uint32(u)
            across, down = u - np.float32(j), v - np.float32(i)
            top = np.float32(image[i, j]) + across * (np.float32(image[i, j + one]) - np.float32(image[i, j]))
            bottom = np.float32(image[i + one, j])
            bottom += across * (np.float32(image[i + one, j + one]) - bottom)
            out[np.uint32(row * side + column)] = top + down * (bottom - top)


@kernel
def _cut(image: Array, warps: Array, patches: Array) -> None:
    for k in range(len(warps)):
        sample_patch(image, warps[k], _PADDED_SIDE, patches[k])


@kernel
def _dot(work: Array, first: int, second: int) -> np.float32:
    """The dot product of two rows, weighted by the window."""
    total = np.float32(0)
    for i in range(SIDE * SIDE):
        total += _WINDOW[i] * work[first, i] * work[second, i]
    return total


@kernel
def _subtract(work: Array, row: int, other: int, factor: Any) -> None:
    """Subtract a multiple of another row from a row."""
    for i in range(SIDE * SIDE):
        work[row, i] -= np.float32(factor) * work[other, i]


@kernel
def _invert(matrix: Array) -> None:
    """Invert a positive definite 6x6 matrix in place, by Gauss-Jordan elimination."""
    for p in range(6):
        inverse_pivot = 1 / matrix[p, p]
        matrix[p, p] = 1.0
        for j in range(6):
            matrix[p, j] *= inverse_pivot
        for i in range(6):
            if i != p:
                factor = matrix[i, p]
                matrix[i, p] = 0.0
                for j in range(6):
                    matrix[i, j] -= factor * matrix[p, j]


@kernel
def _align(
    image: Array, patches: Array, warps: Array, work: Array, inverse_hessian: Array, vectors: Array, quality: Array
) -> None:
    """Align each patch. The rows of `vectors` are the gradient and the update, and `quality` takes the results."""
    for k in range(len(warps)):
        warp = warps[k]

        # The template, with zero mean, and its derivatives by the warp.
        for i in range(SIDE * SIDE):
            padded = i + _PADDED_SIDE + 1 + 2 * (i // SIDE)
            gx = (patches[k, padded + 1] - patches[k, padded - 1]) / 2
            gy = (patches[k, padded + _PADDED_SIDE] - patches[k, padded - _PADDED_SIDE]) / 2
            work[0, i], work[1, i], work[2, i] = gx * _X[i], gx * _Y[i], gx
            work[3, i], work[4, i], work[5, i] = gy * _X[i], gy * _Y[i], gy
            work[_TEMPLATE, i] = patches[k, padded]
            work[_ONES, i] = 1
        _subtract(work, _TEMPLATE, _ONES, _dot(work, _TEMPLATE, _ONES))
        variance = _dot(work, _TEMPLATE, _TEMPLATE) + _MIN_VARIANCE

        # The Hessian, without what a change of brightness or contrast could explain.
        for p in range(6):
            _subtract(work, p, _ONES, _dot(work, p, _ONES))
            _subtract(work, p, _TEMPLATE, _dot(work, p, _TEMPLATE) / variance)
            for q in range(p + 1):
                inverse_hessian[p, q] = inverse_hessian[q, p] = _dot(work, p, q)
            inverse_hessian[p, p] += variance * (_SHIFT_DAMPING if p % 3 == 2 else _SHAPE_DAMPING)
        _invert(inverse_hessian)

        # Gauss-Newton steps.
        for _ in range(_MAX_ITERATIONS):
            sample_patch(image, warp, SIDE, work[_WARPED])
            _subtract(work, _WARPED, _ONES, _dot(work, _WARPED, _ONES))
            contrast = math.sqrt((_dot(work, _WARPED, _WARPED) + _MIN_VARIANCE) / variance)
            quality[k, 0] = correlation = _dot(work, _WARPED, _TEMPLATE) / variance / contrast
            for p in range(6):
                vectors[0, p] = _dot(work, p, _WARPED) / contrast
            for p in range(6):
                vectors[1, p] = 0
                for q in range(6):
                    vectors[1, p] += inverse_hessian[p, q] * vectors[0, q]
            for axis in range(2):
                by_x, by_y = warp[axis, 0], warp[axis, 1]
                for column in range(3):
                    warp[axis, column] -= by_x * vectors[1, column] + by_y * vectors[1, 3 + column]
            if abs(vectors[1, 2]) + abs(vectors[1, 5]) < _CONVERGED_SHIFT_STEPS or correlation < 0:
                break

        residual_variance = variance * max(1 - quality[k, 0] ** 2, 0.0)
        shift_trace = inverse_hessian[2, 2] + inverse_hessian[5, 5]
        quality[k, 1] = math.sqrt(residual_variance * shift_trace / (2 * _INDEPENDENT_SAMPLES))
