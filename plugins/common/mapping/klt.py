"""KLT tracking through consecutive frames. Only two frames are in memory at a time.

Pyramidal Lucas-Kanade predicts each step. Aligning the patch that a point was born with then removes the drift
that the steps alone would gather as the point comes nearer.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from recon.core import Array, Context, Tracks, View
from recon.geometry.arrays import Table, norm
from recon.geometry.patches import SIDE, align_patches, cut_patches, patch_steps, upright_warps
from recon.plugins.common.images.reading import read_grey, read_mask, size_with_area

_PIXELS = 500_000
_MIN_CORRELATION = 0.85
_MAX_ZOOM = 2.2
_MIN_CORNER = 2e-4  # the smaller eigenvalue of the gradients, on OpenCV's scale
_REFILL = 0.85  # of the points after the last detection
_FLOOR = 0.25  # pixels of error


@dataclass(frozen=True, eq=False)
class _Live(Table):
    label: Array
    warp: Array
    patch: Array
    velocity: Array
    error: Array

    @classmethod
    def born(cls, image: Array, pixels: Array, label: Array, velocity: Array, error: float = _FLOOR) -> Self:
        warp = upright_warps(pixels)
        return cls(label, warp, cut_patches(image, warp), velocity + 0 * pixels, np.full(len(pixels), error))

    @property
    def pixels(self) -> Array:
        return self.warp[:, :, 2]


def track_points(context: Context, views: list[View], count: int) -> Tracks:
    """Tracks through the views, with about `count` alive in each."""
    size = size_with_area(views[0].size, _PIXELS)
    previous, seen, born, filled = np.zeros((2, 2), np.uint8), [], 0, 0
    live = _Live.born(previous, np.empty((0, 2)), np.empty(0, int), np.zeros(2))
    for row, view in enumerate(views):
        image, mask = read_grey(view, size), read_mask(view, size)
        half = cv2.pyrDown(image)
        if len(live):
            live = _advanced(live, previous, half, image)
        if mask is not None:
            live = live.select(mask[tuple(live.pixels.astype(int).T[::-1])])
        if len(live) <= _REFILL * filled:
            corners = _corners(half, mask, live.pixels, count)
            velocity = np.median(live.velocity, axis=0) if len(live) else np.zeros(2)
            live = _Live.concatenate([live, _Live.born(image, corners, born + np.arange(len(corners)), velocity)])
            born, filled = born + len(corners), len(live)
        zoom, previous = np.divide(view.size, size), half
        seen.append((live.label, np.full(len(live), row), live.pixels * zoom, 1 / (live.error * zoom[0])))
    tracks = Tracks.from_parts(seen)
    return tracks.select(tracks.lengths >= min(3, len(views)))


def _advanced(live: _Live, previous: Array, half: Array, image: Array) -> _Live:
    """The points that are found again in the next frame. `previous` and `half` are the two frames at half size."""
    warp, gain = live.warp.copy(), (cv2.mean(half)[0] + 1) / (cv2.mean(previous)[0] + 1)
    previous = cv2.convertScaleAbs(previous, alpha=gain)  # Lucas-Kanade expects one exposure
    warp[:, :, 2] = predicted = _flow(previous, half, live.pixels, live.velocity, 8)
    warp, correlation, error = align_patches(image, live.patch, warp)
    step = patch_steps(warp)
    good = (correlation > _MIN_CORRELATION) & (norm(warp[:, :, 2] - predicted) < 3) & _inside(image, warp[:, :, 2])
    good &= np.abs(np.log(step)) < np.log(_MAX_ZOOM)
    moved = live.replace(warp=warp, velocity=warp[:, :, 2] - live.pixels, error=np.hypot(error, _FLOOR) * step.clip(1))
    if good.mean() > 0.6:
        return moved.select(good)
    # Blur or a jolt: keep what a wider window follows there and back, with the patches as they now look.
    lost = live.select(~good)
    velocity = np.median(moved.velocity[good], axis=0) if good.sum() > 10 else np.zeros(2)
    there = _flow(previous, half, lost.pixels, velocity, 16)
    found = (norm(_flow(half, previous, there, -velocity, 16) - lost.pixels) < 0.7) & _inside(image, there)
    again = _Live.born(image, there[found], lost.label[found], (there - lost.pixels)[found], 3 * _FLOOR)
    return _Live.concatenate([moved.select(good), again])


def _flow(first: Array, second: Array, pixels: Array, velocity: Array, window: int) -> Array:
    start, guess = (np.ascontiguousarray((each - 0.5) / 2, np.float32) for each in (pixels, pixels + velocity))
    options = {"maxLevel": 3, "criteria": (3, 8, 0.05), "flags": cv2.OPTFLOW_USE_INITIAL_FLOW}
    end, found, _ = cv2.calcOpticalFlowPyrLK(first, second, start, guess, winSize=(window, window), **options)
    return np.where(found > 0, 2 * end + 0.5, -100.0)


def _inside(image: Array, pixels: Array) -> Array:
    return np.all((pixels > SIDE / 2) & (pixels < np.subtract(image.shape[::-1], SIDE / 2)), axis=1)


def _corners(half: Array, mask: Array | None, taken: Array, count: int) -> Array:
    """The best corner in each cell of a grid that has no point yet."""
    response = cv2.cornerMinEigenVal(half, 3)
    response[:4] = response[-4:] = response[:, :4] = response[:, -4:] = 0
    if mask is not None:
        response *= mask[::2, ::2]
    occupied = np.zeros(response.shape, np.uint8)
    occupied[tuple((taken / 2).astype(int).T[::-1])] = 1
    side = max(round((response.size / (1.3 * count)) ** 0.5), 3)
    response *= 1 - cv2.dilate(occupied, np.ones((side + 1, side + 1), np.uint8))
    response *= response >= cv2.dilate(response, np.ones((5, 5), np.uint8))
    rows, columns = response.shape[0] // side, response.shape[1] // side
    cells = response[: rows * side, : columns * side].reshape(rows, side, columns, side).swapaxes(1, 2)
    cells = cells.reshape(rows * columns, -1)
    strength = cells.max(1)
    best = np.argsort(-strength, kind="stable")[: max(min(count - len(taken), int((strength > _MIN_CORNER).sum())), 0)]
    (row, column), (y, x) = np.divmod(best, columns), np.divmod(cells[best].argmax(1), side)
    return 2.0 * np.column_stack([column * side + x, row * side + y]) + 0.5
