"""Multi-view stereo: a plane sweep on small images, then propagation and finer sweeps on ever larger ones.

A hypothesis is a whole map of inverse depth. The neighbours are warped through it, so that a matching window follows
the slant of the surface at no cost, and normalised cross-correlation (NCC) takes only box filters. A pixel's score is
the sum of its two best NCCs over the neighbours. The "seed" is the model's own coarse inverse depth, and a "step" is
the change of inverse depth that moves a match by about one pixel.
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

# Matching.
_MIN_COARSEST_AREA_PX = 12_000  # the images are halved as often as leaves this many pixels
_WINDOW_PX = (7, 7)  # of the NCC
_NOISE_VARIANCE = 4.0  # in grey levels squared, added to each window's so that a blank one correlates with nothing

# The plane sweep, at the coarsest level.
_MIN_PLANES = 8
_MAX_PLANES = 160
_MIN_RANGE_CONFIDENCE = 0.5  # of the seed's pixels that set the range of the sweep
_NEAREST_PERCENTILE = 99  # of their inverse depths, which ignores a few stray points
_NEAREST_MARGIN_RATIO = 1.5  # the sweep comes nearer than that by this factor
_SEED_SHIFTS_STEPS = (0, -1, 1, -2, 2)  # of the seed, tried beside the planes
_SEED_BONUS = 0.3  # added to their score, times the seed's confidence

# Propagation and refinement, at every level.
_PROPAGATION_PX = (2, 6)  # the distances from which a pixel may adopt another's depth
_INCUMBENT_BONUS = 0.03  # added to the score of a pixel's present depth, so that noise does not replace it
_REFINEMENT_SHIFTS_STEPS = ((-2, -1, 0, 1, 2), (-0.5, 0, 0.5))  # tried in the first and the second pass
_FINEST_SHIFTS_STEPS = (-0.7, 0, 0.7)  # the only pass at the finest of several levels
_MIN_INVERSE_DEPTH_STEPS = 1e-3  # keeps the depth positive and finite

# The confidence.
_ZERO_CONFIDENCE_NCC = 0.5
_FULL_CONFIDENCE_NCC = 0.9
_SEED_CONFIDENCE = 0.25  # the maximum where the seed stays, and the minimum where stereo replaces it


@dataclass(frozen=True)
class Stereo(DepthEstimator):
    """Runs coarse-to-fine plane-sweep stereo on the CPU, seeded by the model's points. The confidence is high where
    two neighbouring views both agree with the depth. Where they do not, the depth of the model's points is kept."""

    megapixels: Annotated[float, Gt(0)] = 0.4
    """The largest size of a depth map, in millions of pixels."""

    def estimate(self, views: tuple[View, ...], model: LocalModel, context: Context) -> DepthMap:
        if len(views) < 2:
            return DepthMap(model.depth[0], model.confidence[0] * _SEED_CONFIDENCE)
        sizes = [size_with_area(view.size, self.megapixels * 1e6) for view in views]
        images = _read_images(views, sizes, model)

        coarsest = max(int(np.log2(images[0].size / _MIN_COARSEST_AREA_PX) / 2), 0)
        inverse_depth = np.empty(0)
        for halvings in range(coarsest, -1, -1):
            level = _PyramidLevel([_halve(image, halvings) for image in images], model)
            inverse_depth = level.sweep_planes() if halvings == coarsest else level.resize_grid(inverse_depth)
            if halvings == 0 < coarsest:  # most of the pixels, and little is left to find
                inverse_depth = level.refine(inverse_depth, _FINEST_SHIFTS_STEPS)
                break
            for distance in _PROPAGATION_PX:
                inverse_depth = level.propagate(inverse_depth, distance)
            for shifts in _REFINEMENT_SHIFTS_STEPS:
                inverse_depth = level.refine(inverse_depth, shifts)

        confidence = level.measure_confidence(inverse_depth)
        matched = confidence > 0
        inverse_depth = np.where(matched, inverse_depth, level.seed)
        confidence = np.maximum(confidence, _SEED_CONFIDENCE)
        confidence = np.where(matched, confidence, level.seed_confidence * _SEED_CONFIDENCE)
        mask = read_mask(views[0], sizes[0])
        if mask is not None:
            confidence *= mask
        return DepthMap(1 / inverse_depth, confidence.astype(np.float16))


def _read_images(views: tuple[View, ...], sizes: list[tuple[int, int]], model: LocalModel) -> list[Array]:
    """Read float32 grey images centred on zero. The neighbours are undistorted, and the reference view is not."""
    images = [read_grey(view, size).astype(np.float32) - 128 for view, size in zip(views, sizes, strict=True)]
    for row in range(1, len(views)):
        images[row] = undistort_image(images[row], model.cameras.select([row]))
    return images


def _halve(image: Array, times: int) -> Array:
    height, width = image.shape
    return resize(image, (width >> times, height >> times))


class _PyramidLevel:
    """The reference view and its neighbours at one resolution. Maps are (height, width) float32."""

    def __init__(self, images: list[Array], model: LocalModel) -> None:
        self.image = images[0]
        self.neighbours = images[1:]
        self.size = self.image.shape[::-1]
        camera, *neighbour_cameras = [
            resize_camera(model.cameras.select([row]), image.shape[::-1]) for row, image in enumerate(images)
        ]
        rays = camera.rays(0, pixel_grid(self.size))
        normalized = rays[..., :2] / rays[..., 2:]
        self.rays = np.ascontiguousarray(normalized.transpose(2, 0, 1), np.float32)  # (2, height, width), at z = 1

        neighbour_from_reference = compose(model.cam_from_local[1:], invert(model.cam_from_local[0]))
        calibrations = np.array([calibration_matrices(each.params[0]) for each in neighbour_cameras])
        self.projections = (calibrations @ neighbour_from_reference).astype(np.float32)
        baselines = np.linalg.norm(neighbour_from_reference[:, :, 3], axis=1)
        pixels_per_inverse_depth = baselines * [each.focal[0] for each in neighbour_cameras]
        self.step = np.float32(1 / (pixels_per_inverse_depth.mean() + 1e-12))

        self.mean = cv2.blur(self.image, _WINDOW_PX)
        self.variance = cv2.blur(self.image**2, _WINDOW_PX) - self.mean**2 + _NOISE_VARIANCE
        self.seed = self.resize_grid(1 / model.depth[0])
        self.seed_confidence = self.resize_grid(model.confidence[0].astype(np.float32))

    def resize_grid(self, grid: Array) -> Array:
        """Interpolate a grid over the image to this level's resolution."""
        return cv2.resize(grid, self.size)

    def sweep_planes(self) -> Array:
        """Give each pixel the best fronto-parallel plane, or a depth near the seed where that is almost as good."""
        confident = self.seed_confidence > _MIN_RANGE_CONFIDENCE
        if confident.any():
            nearest = _NEAREST_MARGIN_RATIO * np.percentile(self.seed[confident], _NEAREST_PERCENTILE)
        else:  # as near as moves a match across the whole image
            nearest = self.step * max(self.size)
        count = int(np.clip(nearest / self.step, _MIN_PLANES, _MAX_PLANES))
        planes = np.linspace(0, nearest, count, dtype=np.float32)[1:]

        seed_bonus = _SEED_BONUS * self.seed_confidence
        hypotheses: list[tuple[Array, Array | float]] = []
        hypotheses += [(self.seed + shift * self.step, seed_bonus) for shift in _SEED_SHIFTS_STEPS]
        hypotheses += [(np.full_like(self.seed, plane), 0.0) for plane in planes]
        return self._select_best(hypotheses)

    def propagate(self, inverse_depth: Array, distance: int) -> Array:
        """Offer each pixel the seed and the four depths `distance` pixels away, which sharpens outlines."""
        hypotheses = [(inverse_depth, _INCUMBENT_BONUS), (self.seed, 0.0)]
        for offset in (-distance, distance):
            hypotheses += [(np.roll(inverse_depth, offset, axis), 0.0) for axis in (0, 1)]
        return self._select_best(hypotheses)

    def refine(self, inverse_depth: Array, shifts: tuple[float, ...]) -> Array:
        """Smooth the map, score it at evenly spaced `shifts` in steps, and move each pixel to its score's peak."""
        smoothed = cv2.bilateralFilter(inverse_depth / self.step, d=5, sigmaColor=1.5, sigmaSpace=3) * self.step
        scores = np.stack([self._score(smoothed + shift * self.step) for shift in shifts])
        peak_index = np.empty_like(smoothed)
        _interpolate_peaks(scores.reshape(len(shifts), -1), peak_index.ravel())
        peak_shift = shifts[0] + peak_index * (shifts[1] - shifts[0])
        refined = cv2.medianBlur(smoothed + peak_shift * self.step, 3)
        return np.maximum(refined, _MIN_INVERSE_DEPTH_STEPS * self.step)

    def measure_confidence(self, inverse_depth: Array) -> Array:
        """Return a confidence from 0 to 1, from the NCC of the second best neighbour, or of the only one."""
        best, second_best = self._correlate(inverse_depth)
        ncc = second_best if len(self.neighbours) > 1 else best
        confidence = np.clip((ncc - _ZERO_CONFIDENCE_NCC) / (_FULL_CONFIDENCE_NCC - _ZERO_CONFIDENCE_NCC), 0, 1)
        confidence *= inverse_depth > self.step  # with under a pixel of disparity, depth means nothing
        return confidence

    def _select_best(self, hypotheses: Iterable[tuple[Array, Array | float]]) -> Array:
        """Give each pixel the inverse depth of the (map, bonus) with the highest score, and median-filter that."""
        best = np.zeros_like(self.image)
        best_score = np.full_like(self.image, -np.inf)
        for inverse_depth, bonus in hypotheses:
            score = self._score(inverse_depth) + bonus
            cv2.copyTo(inverse_depth, (score > best_score).view(np.uint8), best)
            best_score = cv2.max(best_score, score)
        return cv2.medianBlur(best, 5)

    def _score(self, inverse_depth: Array) -> Array:
        best, second_best = self._correlate(inverse_depth)
        return best + second_best

    def _correlate(self, inverse_depth: Array) -> tuple[Array, Array]:
        """Return each pixel's best and second best NCC over the neighbours."""
        best, second_best = np.zeros((2, *inverse_depth.shape), np.float32)
        moments = np.empty((3, *inverse_depth.shape), np.float32)
        visible = np.empty(inverse_depth.shape, np.float32)
        for neighbour, projection in zip(self.neighbours, self.projections, strict=True):
            _warp_neighbour(self.image, neighbour, projection, self.rays, inverse_depth, moments, visible)
            mean, mean_square, mean_product = [cv2.blur(moment, _WINDOW_PX).ravel() for moment in moments]
            _update_best_two(
                mean,
                mean_square,
                mean_product,
                self.mean.ravel(),
                self.variance.ravel(),
                visible.ravel(),
                best.ravel(),
                second_best.ravel(),
            )
        return best, second_best


@kernel
def _warp_neighbour(
    image: Array, neighbour: Array, projection: Array, rays: Array, inverse_depth: Array, moments: Array, visible: Array
) -> None:
    """Sample the neighbour bilinearly where it sees each pixel's point.

    `moments` gets the sampled value, its square, and its product with the pixel's own value. `visible` gets 1 where
    the point projects into the neighbour, and 0 elsewhere.
    """
    # Typed constants keep the arithmetic in 32 bits.
    zero = np.float32(0)
    half = np.float32(0.5)
    one = np.uint32(1)
    max_u = np.float32(neighbour.shape[1] - 1.01)
    max_v = np.float32(neighbour.shape[0] - 1.01)
    p00, p01, p02, p03 = projection[0]
    p10, p11, p12, p13 = projection[1]
    p20, p21, p22, p23 = projection[2]
    for row in range(image.shape[0]):
        # Projecting has a loop of its own, which is vectorised. It leaves its results in two rows of `moments`.
        us, vs = moments[0, row], moments[1, row]
        for column in range(image.shape[1]):
            x, y, w = rays[0, row, column], rays[1, row, column], inverse_depth[row, column]
            z = p20 * x + p21 * y + p22 + p23 * w
            u = (p00 * x + p01 * y + p02 + p03 * w) / z - half
            v = (p10 * x + p11 * y + p12 + p13 * w) / z - half
            visible[row, column] = (z > zero) & (u > zero) & (v > zero) & (u < max_u) & (v < max_v)
            us[column] = min(u, max_u) if u > zero else zero
            vs[column] = min(v, max_v) if v > zero else zero
        for column in range(image.shape[1]):
            i, j = np.uint32(vs[column]), np.uint32(us[column])
            across, down = us[column] - np.float32(j), vs[column] - np.float32(i)
            top = neighbour[i, j] + across * (neighbour[i, j + one] - neighbour[i, j])
            bottom = neighbour[i + one, j] + across * (neighbour[i + one, j + one] - neighbour[i + one, j])
            value = top + down * (bottom - top)
            own_value = image[row, column]
            us[column] = value
            vs[column] = value * value
            moments[2, row, column] = value * own_value


@kernel
def _update_best_two(
    mean: Array,
    mean_square: Array,
    mean_product: Array,
    reference_mean: Array,
    reference_variance: Array,
    visible: Array,
    best: Array,
    second_best: Array,
) -> None:
    """Compute each window's NCC with one neighbour from its moments, and keep the two highest so far."""
    for i in range(len(mean)):
        variance = abs(mean_square[i] - mean[i] * mean[i]) + np.float32(_NOISE_VARIANCE)
        normalizer = np.sqrt(reference_variance[i] * variance)
        ncc = visible[i] * (mean_product[i] - mean[i] * reference_mean[i]) / normalizer
        best[i], second_best[i] = max(best[i], ncc), max(second_best[i], min(best[i], ncc))


@kernel
def _interpolate_peaks(scores: Array, peak_index: Array) -> None:
    """Find each column's peak in (shifts, pixels) scores, by a parabola through the best and its two neighbours."""
    for i in range(len(peak_index)):
        best = len(scores) // 2
        for shift in range(len(scores)):
            if scores[shift, i] > scores[best, i]:
                best = shift
        peak_index[i] = best
        if 0 < best < len(scores) - 1:
            before, after = scores[best - 1, i], scores[best + 1, i]
            peak_index[i] += 0.5 * (after - before) / (2 * scores[best, i] - before - after + 1e-6)
