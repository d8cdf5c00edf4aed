"""Covisibility: the fraction of one view's image that another view also sees.

`measure_covisibility` is the strict test, in which both views' depths must agree, so it also checks their poses.
`find_covisible_pairs` takes the poses as right, and asks only that nothing hides the surface.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from recon.core import Array, LocalModel
from recon.geometry.arrays import Table, rank_within
from recon.geometry.poses import centres_of, transform, vector_angle

MIN_COVISIBILITY = 0.05
"""The covisibility at which two views count as overlapping."""
MIN_DEPTH_CONFIDENCE = 0.3
"""The confidence that a depth needs to be evidence for or against a pair of views."""
_SAMPLES_PER_SIDE = 12  # of an image
_HALF_COVISIBILITY_MATCHES = 100  # the matches that stand for a covisibility of one half

# The round trip.
_MAX_ROUND_TRIP_ERROR = 0.015  # as a fraction of the image diagonal
_MIN_SAMPLE_COUNT = 20  # a floor on the denominator, so that a few confident depths do not make a large fraction

# The search for pairs.
_MAX_NEAREST_VIEWS = 32  # that each view is tested against, itself included
_OCCLUSION_DEPTH_RATIO = 1.25  # a point this many times as far as the surface that a view sees is hidden from it
_MIN_OCCLUDER_CONFIDENCE = 0.5  # of a depth that may hide a point
_MIN_SAMPLE_WEIGHT = 0.05  # added to each confidence, so that a view without depth has neighbours too
_MIN_STEREO_ANGLE_DEG = 6.0  # below this triangulation angle, depth is imprecise
_MAX_STEREO_ANGLE_DEG = 40.0  # beyond this one, patches look different


@dataclass(frozen=True, eq=False)
class Covisible(Table):
    """Ordered pairs of views that see the same surfaces."""

    pairs: Array
    """(m, 2) rows of a local model."""
    fraction: Array
    """(m,) the fraction of the first view's image that the second sees."""
    angle: Array
    """(m,) the mean triangulation angle over that part, in degrees."""

    def best(self, count: int) -> Array:
        """(k, 2) the `count` best pairs for stereo of each first view. A view's better pairs come earlier."""
        precision = np.minimum(self.angle / _MIN_STEREO_ANGLE_DEG, 1) ** 2
        dissimilarity = 1 + (self.angle / _MAX_STEREO_ANGLE_DEG) ** 2
        rank = rank_within(self.pairs[:, 0], self.fraction * precision / dissimilarity)
        order = np.argsort(rank, kind="stable")
        return self.pairs[order[rank[order] < count]]


def sample_pixels(model: LocalModel) -> Array:
    """(views, n, 2) a coarse grid of pixels over each image of a model."""
    steps = (np.arange(_SAMPLES_PER_SIDE) + 0.5) / _SAMPLES_PER_SIDE
    fractions = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
    return fractions * model.cameras.size[:, None]


def covisibility_from_matches(match_counts: Array) -> Array:
    """(m,) a stand-in for covisibility, from 0 to 1, for pairs that have (m,) numbers of matches and no depth."""
    return match_counts / (match_counts + _HALF_COVISIBILITY_MATCHES)


def measure_covisibility(model: LocalModel, pairs: Array, tolerance: float = _MAX_ROUND_TRIP_ERROR) -> Array:
    """(m,) for (m, 2) ordered pairs of rows, the fraction of the first's pixels that survive a round trip.

    A pixel goes to the second view by the first's depth, and back by the second's. It must return to within
    `tolerance`, a fraction of the image diagonal.
    """
    pixels, points, confidence = _lift_samples(model)
    first, second = pairs.T
    usable = confidence[first] >= MIN_DEPTH_CONFIDENCE
    transferred = _outside_if_nan(model.project(second[:, None], points[first]))
    returned, return_confidence = model.lift(second[:, None], transferred)
    errors = model.reprojection_error(first[:, None], returned, pixels[first])
    survives = usable & (return_confidence >= MIN_DEPTH_CONFIDENCE) & (errors < tolerance)
    return survives.sum(1) / np.maximum(usable.sum(1), _MIN_SAMPLE_COUNT)


def find_covisible_pairs(world: LocalModel, models: list[Array]) -> Covisible:
    """Find the overlapping pairs within each of `models`, which are (n,) arrays of rows of `world`.

    A view is tested only against those that stand near it and look at nearby points.
    """
    _, points, confidence = _lift_samples(world)
    centres = centres_of(world.cam_from_local)
    tables = [Covisible(np.empty((0, 2), int), np.empty(0), np.empty(0))]
    for rows in models:
        for view, nearest in zip(rows, _find_nearest_views(rows, points, centres), strict=True):
            others = nearest[nearest != view]
            weight = confidence[view].astype(float) + _MIN_SAMPLE_WEIGHT
            visible_weight = _is_visible(world, others, points[view]) * weight
            total = visible_weight.sum(1)
            angles = vector_angle(points[view] - centres[view], points[view] - centres[others, None])
            mean_angle = (visible_weight * angles).sum(1) / (total + 1e-9)
            pairs = np.column_stack([np.full_like(others, view), others])
            tables.append(Covisible(pairs, total / weight.sum(), mean_angle))
    covisible = Covisible.concatenate(tables)
    return covisible.select(covisible.fraction > MIN_COVISIBILITY)


def _lift_samples(model: LocalModel) -> tuple[Array, Array, Array]:
    """The sample pixels of every view, the points that they see, and those points' confidence."""
    pixels = sample_pixels(model)
    points, confidence = model.lift(np.arange(len(model))[:, None], pixels)
    return pixels, points, confidence


def _find_nearest_views(rows: Array, points: Array, centres: Array) -> Array:
    """For each of `rows`, the nearest of them by what they look at and, with half the weight, by where they stand."""
    positions = np.hstack([np.median(points[rows], axis=1), centres[rows] / 2])
    count = min(_MAX_NEAREST_VIEWS, len(rows))
    _, nearest = scipy.spatial.KDTree(positions).query(positions, range(1, count + 1))
    return rows[nearest]


def _is_visible(world: LocalModel, views: Array, points: Array) -> Array:
    """(views, points) whether each point is in each view's image, and not hidden behind its depth."""
    rows = views[:, None]
    in_camera = transform(world.cam_from_local[rows], points)
    pixels = _outside_if_nan(world.cameras.project(rows, in_camera))
    depth, confidence = world.depth_at(rows, pixels)
    unoccluded = (in_camera[..., 2] < _OCCLUSION_DEPTH_RATIO * depth) | (confidence < _MIN_OCCLUDER_CONFIDENCE)
    return world.cameras.contains(rows, pixels) & unoccluded


def _outside_if_nan(pixels: Array) -> Array:
    """Put the projections of points behind the camera outside the image."""
    return np.nan_to_num(pixels, nan=-1)
