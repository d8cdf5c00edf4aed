"""Aligning small image patches under an affine warp, by inverse-compositional Lucas-Kanade.

A patch is a square grid of samples, one step apart. Its warp is a 2x3 matrix that takes steps from the patch's centre
to pixels of the image, so the warp's last column is the centre.
"""

import math
from typing import NamedTuple

import numpy as np

from recon.geometry.arrays import Array
from recon.geometry.jit import as_kernel_array, kernel
from recon.geometry.sampling import SamplingScratch, allocate_sampling, sample_patch
from recon.geometry.simd import FLOAT_LANES, allocate, broadcast, load, store, sum_lanes

SIDE = 13
"""The number of samples along each side of the part of a patch that is aligned."""
_STRIDE = FLOAT_LANES  # each row of a patch is one vector
PATCH_SIZE = (SIDE + 2) * _STRIDE
"""The number of samples in a stored patch, which has a border for the gradients."""
_FIXED_POINT = 256  # the units of a stored patch to one grey level

_WINDOW_STD_STEPS = 0.35 * SIDE  # of the Gaussian that weights the samples
_SHAPE_DAMPING = 0.1  # constrains the shape of a patch whose texture does not; relative to its variance
_SHIFT_DAMPING = 1e-6  # only keeps the normal equations invertible
_MIN_VARIANCE = 1e-3  # in squared grey levels, so that a blank patch does not divide by zero
_MAX_ITERATIONS = 12
_CONVERGED_SHIFT_STEPS = 0.02  # an update that moves the centre less is the last
_INDEPENDENT_SAMPLES = 8  # about how many of a patch's samples have independent errors

_STEPS = np.arange(_STRIDE, dtype=np.float32) - SIDE // 2
_WINDOW = np.exp(-(_STEPS[:SIDE, None] ** 2 + _STEPS**2) / (2 * _WINDOW_STD_STEPS**2)) * (np.arange(_STRIDE) < SIDE)
_WINDOW = (_WINDOW / _WINDOW.sum()).astype(np.float32)

# The images that a patch is compared with. The first six are the template's derivatives by the warp's entries.
_TEMPLATE, _ONES, _BASIS_SIZE = range(6, 9)


class _Scratch(NamedTuple):
    """Room to align one patch."""

    sampling: SamplingScratch
    samples: Array
    basis: Array
    """The images that samples are compared with: as they are, and weighted by the window."""
    gram: Array
    """Their products with each other. The leading 6x6 block becomes the inverse Hessian."""
    products: Array
    """Their products with the samples."""


def upright_warps(pixels: Array) -> Array:
    """Return (n, 2, 3) axis-aligned warps with steps of one pixel, centred on (n, 2) pixels."""
    identities = np.broadcast_to(np.eye(2), (len(pixels), 2, 2))
    return np.concatenate([identities, pixels[:, :, None]], axis=2)


def patch_steps(warps: Array) -> Array:
    """Return the (n,) mean length in pixels of one step of (n, 2, 3) warps."""
    determinants = warps[:, 0, 0] * warps[:, 1, 1] - warps[:, 0, 1] * warps[:, 1, 0]
    return np.sqrt(np.abs(determinants)) + 1e-9


def cut_patches(image: Array, warps: Array) -> Array:
    """Sample (n, PATCH_SIZE) uint16 patches from an (h, w) uint8 image under (n, 2, 3) warps."""
    patches = np.empty((len(warps), PATCH_SIZE), np.uint16)
    samples = np.empty(PATCH_SIZE, np.float32)
    _cut(as_kernel_array(image, np.uint8), as_kernel_array(warps), allocate_sampling(PATCH_SIZE), samples, patches)
    return patches


def align_patches(image: Array, patches: Array, warps: Array) -> tuple[Array, Array, Array]:
    """Refine (n, 2, 3) warps until an (h, w) uint8 image under them matches (n, PATCH_SIZE) patches.

    Brightness and contrast may differ. Returns the (n, 2, 3) warps, their (n,) normalized cross-correlations, and the
    (n,) standard deviations of their centres in steps.
    """
    warps = np.array(warps, np.float64, order="C")
    scratch = _Scratch(
        sampling=allocate_sampling(PATCH_SIZE),
        samples=allocate((PATCH_SIZE + _STRIDE,), np.float32),
        basis=allocate((2, _BASIS_SIZE, SIDE, _STRIDE), np.float32),
        gram=np.empty((_BASIS_SIZE, _BASIS_SIZE)),
        products=np.empty(_BASIS_SIZE),
    )
    scratch.samples[:] = 0
    quality = np.zeros((len(warps), 2))
    _align(as_kernel_array(image, np.uint8), patches, warps, scratch, quality)
    correlation, centre_std = quality.T
    return warps, correlation, centre_std


@kernel
def _cut(image: Array, warps: Array, scratch: SamplingScratch, samples: Array, patches: Array) -> None:
    for k in range(len(warps)):
        sample_patch(image, warps[k], SIDE + 2, _STRIDE, scratch, samples)
        for n in range(PATCH_SIZE):
            patches[k, n] = np.int32(samples[n] * np.float32(_FIXED_POINT) + np.float32(0.5))


@kernel
def _align(image: Array, patches: Array, warps: Array, scratch: _Scratch, quality: Array) -> None:
    """Align each patch by Gauss-Newton steps, and write its correlation and its centre's standard deviation."""
    gram, products = scratch.gram, scratch.products
    for k in range(len(warps)):
        warp = warps[k]
        level = _prepare_template(patches[k], scratch)
        variance = gram[_TEMPLATE, _TEMPLATE]
        correlation = 0.0
        for _ in range(_MAX_ITERATIONS):
            sample_patch(image, warp, SIDE, _STRIDE, scratch.sampling, scratch.samples)
            contrast = math.sqrt(_compare_samples(scratch, level) / variance)
            correlation = products[_TEMPLATE] / variance / contrast
            shift = _update_warp(warp, gram, products, contrast)
            if shift < _CONVERGED_SHIFT_STEPS or correlation < 0:
                break
        residual_variance = variance * max(1 - correlation**2, 0.0)
        quality[k, 0] = correlation
        quality[k, 1] = math.sqrt(residual_variance * (gram[2, 2] + gram[5, 5]) / (2 * _INDEPENDENT_SAMPLES))


@kernel
def _prepare_template(patch: Array, scratch: _Scratch) -> np.float32:
    """Fill in `basis` and `gram`. Returns the grey level that was taken off, to keep single precision accurate."""
    samples, plain, weighted, gram = scratch.samples, scratch.basis[0], scratch.basis[1], scratch.gram
    level = np.float32(patch[(SIDE // 2 + 1) * (_STRIDE + 1)] / _FIXED_POINT)
    for n in range(PATCH_SIZE):
        samples[n] = np.float32(np.int32(patch[n])) / np.float32(_FIXED_POINT) - level
    x = load(_STEPS, 0)
    for row in range(SIDE):
        at, y = (row + 1) * _STRIDE + 1, _STEPS[row]
        gx = (load(samples, at + 1) - load(samples, at - 1)) * 0.5
        gy = (load(samples, at + _STRIDE) - load(samples, at - _STRIDE)) * 0.5
        images = gx * x, gx * y, gx, gy * x, gy * y, gy, load(samples, at), broadcast(np.float32(1))
        for p in range(_BASIS_SIZE):
            store(plain, (p, row, 0), images[p])
            store(weighted, (p, row, 0), images[p] * load(_WINDOW, (row, 0)))
    for p in range(_BASIS_SIZE):
        for q in range(p + 1):
            gram[p, q] = gram[q, p] = _dot(weighted[p], plain[q, 0])

    # What a change of brightness or contrast could explain says nothing of the warp.
    for p in range(_ONES):
        for q in range(_ONES):
            gram[p, q] -= gram[p, _ONES] * gram[q, _ONES]
    gram[_TEMPLATE, _TEMPLATE] = variance = max(gram[_TEMPLATE, _TEMPLATE], 0.0) + _MIN_VARIANCE
    for p in range(6):
        for q in range(6):
            gram[p, q] -= gram[p, _TEMPLATE] * gram[q, _TEMPLATE] / variance
        gram[p, p] = max(gram[p, p], 0.0) + variance * (_SHIFT_DAMPING if p % 3 == 2 else _SHAPE_DAMPING)
    _invert_hessian(gram)
    return level


@kernel
def _compare_samples(scratch: _Scratch, level: np.float32) -> float:
    """Write the samples' `products` with the basis, less brightness and contrast, and return their variance."""
    samples, gram, products = scratch.samples, scratch.gram, scratch.products
    squares = broadcast(np.float32(0))
    for row in range(SIDE):
        values = load(samples, row * _STRIDE) - level
        store(samples, row * _STRIDE, values)
        squares += values * values * load(_WINDOW, (row, 0))
    for p in range(_BASIS_SIZE):
        products[p] = _dot(scratch.basis[1, p], samples)
    mean = products[_ONES]
    for p in range(_ONES):
        products[p] -= gram[p, _ONES] * mean
    for p in range(6):
        products[p] -= gram[p, _TEMPLATE] * products[_TEMPLATE] / gram[_TEMPLATE, _TEMPLATE]
    return max(sum_lanes(squares) - mean * mean, 0.0) + _MIN_VARIANCE


@kernel
def _update_warp(warp: Array, inverse_hessian: Array, gradient: Array, contrast: float) -> float:
    """Compose a warp with the inverse of one Gauss-Newton step, and return how far that moves its centre."""
    uu, uv, vu, vv = warp[0, 0], warp[0, 1], warp[1, 0], warp[1, 1]
    along_x = along_y = 0.0
    for column in range(3):
        along_x = along_y = 0.0
        for q in range(6):
            along_x += inverse_hessian[column, q] * gradient[q] / contrast
            along_y += inverse_hessian[3 + column, q] * gradient[q] / contrast
        warp[0, column] -= uu * along_x + uv * along_y
        warp[1, column] -= vu * along_x + vv * along_y
    return abs(along_x) + abs(along_y)


@kernel
def _dot(first: Array, second: Array) -> float:
    """The dot product of (SIDE, _STRIDE) values with as many from the start of a flat array."""
    total = load(first, (0, 0)) * load(second, 0)
    for row in range(1, SIDE):
        total += load(first, (row, 0)) * load(second, row * _STRIDE)
    return sum_lanes(total)


@kernel
def _invert_hessian(matrix: Array) -> None:
    """Invert the leading 6x6 block, which is positive definite, in place by Gauss-Jordan elimination."""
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
