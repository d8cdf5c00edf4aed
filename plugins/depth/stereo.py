"""Multi-view stereo: a plane sweep on small images, then propagation and finer sweeps on ever larger ones.

A hypothesis is a whole map of inverse depth. The neighbours are warped through it, so a matching window follows the
slant of the surface at no cost, and correlating takes only box filters.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import cv2
import numpy as np
from annotated_types import Gt

from recon.core import Array, Context, DepthEstimator, DepthMap, LocalModel, View
from recon.geometry.jit import kernel
from recon.geometry.poses import compose, invert
from recon.plugins.common.images.reading import pixel_grid, read_grey, read_mask, resize, size_with_area
from recon.plugins.common.images.undistortion import calibration_matrices, resize_camera, undistort_image

_COARSEST = 12_000  # pixels, at least
_MOST_PLANES = 160
_WINDOW = 7, 7
_NOISE = 4.0  # a variance of grey levels below which a window shows nothing
_CORRELATIONS = 0.5, 0.9  # at which the confidence is 0 and 1
_SEED_BONUS = 0.15
_SEED_CONFIDENCE = 0.25


@dataclass(frozen=True)
class Stereo(DepthEstimator):
    """Coarse-to-fine plane sweep on the CPU, seeded by the model's points. The confidence is high where two
    neighbours each agree with the depth. Where none does, the seed stays."""

    megapixels: Annotated[float, Gt(0)] = 0.4
    """The size of a depth map."""

    def estimate(self, views: tuple[View, ...], model: LocalModel, context: Context) -> DepthMap:
        if len(views) < 2:
            return DepthMap(model.depth[0], model.confidence[0] * _SEED_CONFIDENCE)
        sizes = [size_with_area(view.size, self.megapixels * 1e6) for view in views]
        images = [read_grey(view, size).astype(np.float32) - 128 for view, size in zip(views, sizes, strict=True)]
        images[1:] = [undistort_image(images[row], model.cameras.select([row])) for row in range(1, len(views))]
        inverse = np.empty(0)
        for halvings in range(max(int(np.log2(images[0].size / _COARSEST) / 2), 0), -1, -1):
            level = _Level([resize(i, (i.shape[1] >> halvings, i.shape[0] >> halvings)) for i in images], model)
            seed, trust = (level.fitted(grid) for grid in (1 / model.depth[0], model.confidence[0].astype(np.float32)))
            inverse = level.fitted(inverse) if inverse.size else level.swept(seed, trust)
            inverse = level.propagated(inverse, seed, (2, 6) if halvings else (4,))
            inverse = level.sharpened(level.sharpened(inverse, (-2, -1, 0, 1, 2)), (-0.5, 0, 0.5))
        low, high = _CORRELATIONS
        confidence = np.clip((level.correlate(inverse)[min(len(views) - 2, 1)] - low) / (high - low), 0, 1)
        confidence *= inverse > level.step  # with under a pixel of parallax, depth means nothing
        inverse = np.where(confidence > 0, inverse, seed)
        confidence = np.where(confidence > 0, np.maximum(confidence, _SEED_CONFIDENCE), trust * _SEED_CONFIDENCE)
        if (mask := read_mask(views[0], sizes[0])) is not None:
            confidence *= mask
        return DepthMap(1 / inverse, confidence.astype(np.float16))


class _Level:
    """The view and its neighbours at one size."""

    def __init__(self, images: list[Array], model: LocalModel) -> None:
        self.image, self.others = images[0], images[1:]
        cameras = [resize_camera(model.cameras.select([row]), image.shape[::-1]) for row, image in enumerate(images)]
        rays = cameras[0].rays(0, pixel_grid(self.image.shape[::-1]))
        self.rays = np.ascontiguousarray((rays[..., :2] / rays[..., 2:]).transpose(2, 0, 1), np.float32)
        from_view = compose(model.cam_from_local[1:], invert(model.cam_from_local[0]))
        self.projections = (np.array([calibration_matrices(c.params[0]) for c in cameras[1:]]) @ from_view).astype(
            np.float32
        )
        reach = np.linalg.norm(from_view[:, :, 3], axis=1) * [camera.focal[0] for camera in cameras[1:]]
        self.step = np.float32(1 / (reach.mean() + 1e-12))
        """The change of inverse depth that moves a match by about a pixel."""
        self.mean = cv2.blur(self.image, _WINDOW)
        self.variance = cv2.blur(self.image**2, _WINDOW) - self.mean**2 + _NOISE

    def fitted(self, grid: Array) -> Array:
        return cv2.resize(grid, self.image.shape[::-1])

    def correlate(self, inverse: Array) -> Array:
        """The best and the second best of the neighbours' correlations with each window."""
        best, moments = np.zeros((2, *inverse.shape), np.float32), np.empty((3, *inverse.shape), np.float32)
        inside = np.empty(inverse.shape, np.float32)
        for other, projection in zip(self.others, self.projections, strict=True):
            _warp(self.image, other, projection, self.rays, inverse, moments, inside)
            mean, square, product = (cv2.blur(each, _WINDOW).ravel() for each in moments)
            own = self.mean.ravel(), self.variance.ravel()
            _keep_best(mean, square, product, *own, inside.ravel(), best[0].ravel(), best[1].ravel())
        return best

    def chosen(self, hypotheses: Iterable[tuple[Array, Array | float]]) -> Array:
        """Pixel by pixel, the best of some maps, each with a bonus."""
        winner, top = np.zeros_like(self.image), np.full_like(self.image, -np.inf)
        for inverse, bonus in hypotheses:
            score = np.add(*self.correlate(inverse)) + bonus
            cv2.copyTo(inverse, (score > top).view(np.uint8), winner)
            top = cv2.max(top, score)
        return cv2.medianBlur(winner, 5)

    def swept(self, seed: Array, trust: Array) -> Array:
        """The best plane, or near the seed where that is almost as good."""
        nearest = 1.5 * np.percentile(seed[trust > 0.5], 99) if (trust > 0.5).any() else self.step * max(seed.shape)
        planes = np.linspace(0, nearest, int(np.clip(nearest / self.step, 8, _MOST_PLANES)), dtype=np.float32)
        near = [(seed + shift * self.step, 2 * _SEED_BONUS * trust) for shift in (0, -1, 1, -2, 2)]
        return self.chosen([*near, *((np.full_like(seed, plane), 0.0) for plane in planes[1:])])

    def propagated(self, inverse: Array, seed: Array, distances: tuple[int, ...]) -> Array:
        """With each pixel offered the seed and the surfaces beside it, which sharpens their outlines."""
        for distance in distances:
            shifted = [np.roll(inverse, way * distance, axis) for way in (-1, 1) for axis in (0, 1)]
            inverse = self.chosen([(inverse, 0.03), (seed, 0.0), *((each, 0.0) for each in shifted)])
        return inverse

    def sharpened(self, inverse: Array, shifts: tuple[float, ...]) -> Array:
        """The peak of a parabola through the best of a few evenly spaced shifts and its two neighbours."""
        inverse = cv2.bilateralFilter(inverse / self.step, 5, 1.5, 3) * self.step
        scores = np.stack([np.add(*self.correlate(inverse + shift * self.step)) for shift in shifts])
        place = np.empty_like(inverse)
        _peaks(scores.reshape(len(shifts), -1), place.ravel())
        moved = inverse + (shifts[0] + place * (shifts[1] - shifts[0])) * self.step
        return np.maximum(cv2.medianBlur(moved, 3), 1e-3 * self.step)


@kernel
def _warp(
    image: Array, other: Array, matrix: Array, rays: Array, inverse: Array, moments: Array, inside: Array
) -> None:
    """The neighbour's value at each pixel's point, its square, and its product with the pixel's own value."""
    zero, half, one = np.float32(0), np.float32(0.5), np.uint32(1)
    right, bottom = np.float32(other.shape[1] - 1.01), np.float32(other.shape[0] - 1.01)
    (a, b, c, d), (e, f, g, h), (k, m, n, o) = matrix[0], matrix[1], matrix[2]
    for row in range(image.shape[0]):
        us, vs = moments[0, row], moments[1, row]
        for column in range(image.shape[1]):  # apart from the sampling, this loop is vectorised
            x, y, w = rays[0, row, column], rays[1, row, column], inverse[row, column]
            z = k * x + m * y + n + o * w
            u, v = (a * x + b * y + c + d * w) / z - half, (e * x + f * y + g + h * w) / z - half
            inside[row, column] = (z > zero) & (u > zero) & (v > zero) & (u < right) & (v < bottom)
            us[column], vs[column] = min(u, right) if u > zero else zero, min(v, bottom) if v > zero else zero
        for column in range(image.shape[1]):
            i, j = np.uint32(vs[column]), np.uint32(us[column])
            across, down = us[column] - np.float32(j), vs[column] - np.float32(i)
            top = other[i, j] + across * (other[i, j + one] - other[i, j])
            value = top + down * (other[i + one, j] + across * (other[i + one, j + one] - other[i + one, j]) - top)
            us[column], vs[column], moments[2, row, column] = value, value * value, value * image[row, column]


@kernel
def _keep_best(
    mean: Array,
    square: Array,
    product: Array,
    own_mean: Array,
    variance: Array,
    inside: Array,
    best: Array,
    second: Array,
) -> None:
    for i in range(len(mean)):
        spread = np.sqrt(variance[i] * (abs(square[i] - mean[i] * mean[i]) + np.float32(_NOISE)))
        score = inside[i] * (product[i] - mean[i] * own_mean[i]) / spread
        best[i], second[i] = max(best[i], score), max(second[i], min(best[i], score))


@kernel
def _peaks(scores: Array, place: Array) -> None:
    for i in range(len(place)):
        top = len(scores) // 2
        for other in range(len(scores)):
            if scores[other, i] > scores[top, i]:
                top = other
        place[i] = top
        if 0 < top < len(scores) - 1:
            before, after = scores[top - 1, i], scores[top + 1, i]
            place[i] += 0.5 * (after - before) / (2 * scores[top, i] - before - after + 1e-6)
