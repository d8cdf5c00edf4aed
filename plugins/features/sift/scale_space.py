"""The Gaussian scale space of an image."""

import math
from dataclasses import dataclass

import numpy as np

from recon.core import Array
from recon.geometry.jit import kernel
from recon.geometry.simd import FLOAT_LANES, allocate, load, store

LEVELS_PER_OCTAVE = 3
"""The levels in which extrema are sought. An octave has three more."""
_INPUT_SIGMA = 0.2  # the blur that the image is taken to have: more would weaken the finest keypoints
_MIN_OCTAVE_SIDE_PX = 16
_MIN_BRIGHTNESS_RANGE = 32  # of 255: the noise of a blank image is not stretched further
_KERNEL_RADIUS_SIGMAS = 2.8


@dataclass(frozen=True)
class Octave:
    """Ever more blurred copies of an image at one resolution."""

    levels: Array
    """(levels, height, stride) float32. Each row is padded to whole vectors."""
    width: int
    """The pixels in a row, without the padding."""


def build_scale_space(image: Array, base_sigma: float) -> list[Octave]:
    """The octaves of an 8-bit grey image, the finest first, with its range of brightness scaled to 1.

    `base_sigma` is the blur of each octave's first level, in its own pixels.
    """
    darkest, brightest = np.searchsorted(_cumulative_histogram(image[::8, ::8]), [0.01, 0.99])
    gain = np.float32(1 / max(brightest - darkest, _MIN_BRIGHTNESS_RANGE))
    first_kernel, *later_kernels = _gaussian_kernels(base_sigma)

    octaves: list[Octave] = []
    base = image
    while not octaves or min(base.shape) > _MIN_OCTAVE_SIDE_PX:
        height, width = base.shape
        stride = (math.ceil(width / FLOAT_LANES) | 1) * FLOAT_LANES  # odd, or a column's rows would share cache sets
        levels = allocate((LEVELS_PER_OCTAVE + 3, height, stride), np.float32)
        row = allocate((stride + 2 * FLOAT_LANES,), np.float32)
        if octaves:
            _fill_level(levels[0], base, np.float32(1))
        else:
            _fill_level(levels[1], base, gain)
            _blur(levels[1], width, first_kernel, row, levels[0])
        for level, weights in enumerate(later_kernels):
            _blur(levels[level], width, weights, row, levels[level + 1])
        octaves.append(Octave(levels, width))
        base = levels[LEVELS_PER_OCTAVE, ::2, :width:2]
    return octaves


def _cumulative_histogram(image: Array) -> Array:
    return np.cumsum(np.bincount(image.ravel())) / image.size


def _fill_level(level: Array, image: Array, gain: np.float32) -> None:
    width = image.shape[1]
    np.multiply(image, gain, out=level[:, :width])
    level[:, width:] = level[:, width - 1 : width]


def _gaussian_kernels(base_sigma: float) -> list[Array]:
    """For each level, the weights that blur the level before it, from the centre outward."""
    sigmas = base_sigma * 2 ** (np.arange(LEVELS_PER_OCTAVE + 3) / LEVELS_PER_OCTAVE)
    kernels = []
    for sigma in np.sqrt(np.diff(sigmas**2, prepend=_INPUT_SIGMA**2)):
        offsets = np.arange(math.ceil(_KERNEL_RADIUS_SIGMAS * sigma) + 1)
        weights = np.exp(-0.5 * (offsets / sigma) ** 2)
        kernels.append((weights / (2 * weights.sum() - weights[0])).astype(np.float32))
    return kernels


@kernel
def _blur(source: Array, width: int, weights: Array, row: Array, target: Array) -> None:
    """Blur each row down the columns into `row`, which has a vector of margin at each end, and then along it."""
    height, stride = source.shape
    margin = FLOAT_LANES
    for y in range(height):
        for x in range(0, stride, FLOAT_LANES):
            total = load(source, (y, x)) * weights[0]
            for k in range(1, len(weights)):
                total += (load(source, (max(y - k, 0), x)) + load(source, (min(y + k, height - 1), x))) * weights[k]
            store(row, margin + x, total)
        for x in range(margin):
            row[x] = row[margin]
        for x in range(margin + width, len(row)):
            row[x] = row[margin + width - 1]
        for x in range(margin, margin + stride, FLOAT_LANES):
            total = load(row, x) * weights[0]
            for k in range(1, len(weights)):
                total += (load(row, x - k) + load(row, x + k)) * weights[k]
            store(target, (y, x - margin), total)
