"""Bilinear sampling of a small, warped square of an image."""

import numpy as np

from recon.geometry.arrays import Array
from recon.geometry.jit import kernel

SamplingScratch = tuple[Array, Array, Array]
"""For each sample: the index of the pixel above and to the left of it, and its offsets across and down from there."""
Warp = tuple[float, float, float, float, float, float]
"""The rows of a 2x3 matrix from steps to array coordinates, in which the first pixel's centre is at 0."""


def allocate_sampling(count: int) -> SamplingScratch:
    """Return the scratch space for up to `count` samples."""
    return np.empty(count, np.uint32), np.empty(count, np.float32), np.empty(count, np.float32)


@kernel
def locate_samples(warp: Warp, side: int, stride: int, size: tuple[int, int], pitch: int, out: SamplingScratch) -> None:
    """Locate a square of samples, row after row, with each row continued to `stride` samples.

    The image has this width and height, and `pitch` elements to a row. Samples outside it move to its border.
    The loop reads no pixel and keeps to single precision, so that it is vectorised.
    """
    single = np.float32
    uu, uv, u0 = single(warp[0]), single(warp[1]), single(warp[2])
    vu, vv, v0 = single(warp[3]), single(warp[4]), single(warp[5])
    max_u, max_v = single(size[0] - 1.01), single(size[1] - 1.01)
    half = single((side - 1) / 2)
    corners, across, down = out
    for n in range(side * stride):
        row = single(np.int32((single(np.int32(n)) + single(0.5)) / single(stride)))
        x, y = single(np.int32(n)) - row * single(stride) - half, row - half
        u, v = u0 + uu * x + uv * y, v0 + vu * x + vv * y
        u = min(u, max_u) if u > single(0) else single(0)
        v = min(v, max_v) if v > single(0) else single(0)
        corners[n] = np.int32(v) * np.int32(pitch) + np.int32(u)
        across[n] = u - single(np.int32(u))
        down[n] = v - single(np.int32(v))


@kernel
def sample_floats(image: Array, width: int, warp: Warp, side: int, scratch: SamplingScratch, out: Array) -> None:
    """Write a square of samples of a C-contiguous float32 image to `out`. Its rows may be padded beyond `width`."""
    height, pitch = image.shape
    locate_samples(warp, side, side, (width, height), pitch, scratch)
    corners, across, down = scratch
    pixels, one = image[0], np.uint64(1)  # the rows after the first follow it in memory
    for n in range(side * side):
        upper = np.uint64(corners[n])
        lower = upper + np.uint64(pitch)
        top = pixels[upper] + across[n] * (pixels[upper + one] - pixels[upper])
        bottom = pixels[lower] + across[n] * (pixels[lower + one] - pixels[lower])
        out[n] = top + down[n] * (bottom - top)


@kernel
def sample_patch(image: Array, warp: Array, side: int, stride: int, scratch: SamplingScratch, out: Array) -> None:
    """Write a square of samples of a C-contiguous uint8 image to `out`, under a (2, 3) warp from steps to pixels.

    Each sample's four pixels are first packed into one integer, so that the arithmetic is vectorised.
    """
    single, (height, width), count = np.float32, image.shape, side * stride
    to_array = warp[0, 0], warp[0, 1], warp[0, 2] - 0.5, warp[1, 0], warp[1, 1], warp[1, 2] - 0.5
    locate_samples(to_array, side, stride, (width, height), width, scratch)
    corners, across, down = scratch
    pixels, one = image[0], np.uint64(1)  # the rows after the first follow it in memory
    for n in range(count):
        upper = np.uint64(corners[n])
        lower = upper + np.uint64(width)
        corners[n] = pixels[upper] | pixels[upper + one] << 8 | pixels[lower] << 16 | pixels[lower + one] << 24
    for n in range(count):
        four = np.int32(corners[n])
        top, bottom = single(np.int32(four & 255)), single(np.int32(four >> 16 & 255))
        top += across[n] * (single(np.int32(four >> 8 & 255)) - top)
        bottom += across[n] * (single(np.int32(four >> 24 & 255)) - bottom)
        out[n] = top + down[n] * (bottom - top)
