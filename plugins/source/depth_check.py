"""Check the user's depth maps against triangulated depth on a sample of the views, before any step relies on them.

A few views give only rough depth, since the focal length may still be a guess. So the test compares order and not
values: of two points at clearly different depths, the farther must have the larger measured value. A view's
"agreement" is Kendall's tau over such pairs of points: 1 for depth, -1 for inverse depth, and 0 for unrelated values.
"""

import logging
import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from recon.core import Array, Context, DepthEstimator, Group, InputError, LocalModel, Scene, View
from recon.geometry.arrays import norm, spaced_indices
from recon.geometry.graphs import pairs_apart
from recon.geometry.poses import centres_of, transform
from recon.plugins.common.images.reading import pixel_grid
from recon.plugins.common.local_models.covisibility import sample_pixels
from recon.plugins.common.mapping.correspondences import Correspondences
from recon.plugins.common.mapping.incremental import MATCHES_PER_PAIR, reconstruct_incrementally
from recon.plugins.common.pairs.two_view_geometry import group_matches

log = logging.getLogger(__name__)

# Sampling the views.
_TARGET_TESTED_VIEWS = 10  # sampling stops once this many views have an agreement
_MAX_GROUP_VIEWS = 6  # in one small model
_MIN_MODEL_VIEWS = 4  # fewer views of a plane often fit a second model, in which near and far change places
_STRIDES = (1, 4, 16)  # between a group's views, in name order: a video's frames need the longer ones
_MAX_GROUPS_PER_STRIDE = 8  # bounds the work on a scene that gives no model
_GROUPS_PER_BATCH = 2  # reconstructed in parallel, before checking whether enough views are tested

# Testing one view.
_MIN_TRIANGULATION_ANGLE_DEG = 2.0  # below this, a point's depth is too uncertain
_MIN_POINTS = 30  # with measured depth, for a view to be tested
_MAX_POINTS = 300  # bounds the work, as every pair of points is compared
_MIN_DEPTH_RATIO = 1.1  # of two triangulated depths, for their order to be certain
_MIN_ORDERED_FRACTION = 0.05  # of the pairs of points: a flatter view tells nothing
_MAX_TIE_RATIO = 1.02  # two measured depths that are closer are a tie

# The decision.
_MIN_AGREEMENT = 0.3  # a view with less has failed
_MAX_FAILED_FRACTION = 0.6  # of the tested views: with more, the maps are refused
_MAX_INVERSE_AGREEMENT = -0.6  # the maps are called inverse if most failed views are below this
_INVERSE_PERCENTILE = 75  # of the failed views, which is what "most" means here

# Without points: comparing the maps of two posed views with each other.
_MAX_TRANSFER_PAIRS = 20  # bounds the work
_MIN_TRANSFER_CONFIDENCE = 0.5  # of a pixel's depth in both views
_MIN_OVERLAP_FRACTION = 0.15  # of the sampled pixels: a scale at which the views overlap less does not count
_MAX_LOG_DEPTH_ERROR = 0.2  # a larger transfer error is an occlusion, and is clipped
_MAX_INVERSE_ERROR_RATIO = 0.5  # the maps are inverse if inverting them cuts the transfer error below this fraction
_TRIED_DEPTHS_IN_BASELINES = np.geomspace(0.5, 200, 80)  # median depths, to find the maps' unknown scale

_INVERSE_MESSAGE = (
    "The depth maps hold inverse depth, or disparity: their values fall where the scene's depth rises, as in "
    "that of {}. recon needs depth along z, in one unit. Convert them, or run without --depth."
)
_UNRELATED_MESSAGE = (
    "The depth maps do not show the scene's depth: their values are nearly constant or unrelated to the triangulated "
    "depth, as in that of {}. Check that each belongs to its image, the same way up, or run without --depth."
)


def check_depth_against_matches(scene: Scene, context: Context) -> Scene:
    """Raise InputError if the measured depth contradicts a few small models that are reconstructed from matches.

    Returns the scene, with a note if those models were too poor to tell.
    """
    has_measured_depth = type(context.tool("depth")).measured is not DepthEstimator.measured
    if not has_measured_depth:
        return scene
    groups = _sample_groups(scene)
    agreements: dict[str, float] = {}
    while len(agreements) < _TARGET_TESTED_VIEWS:
        batch = [(group,) for group in islice(groups, _GROUPS_PER_BATCH)]
        if not batch:
            break
        for group_agreements in context.map("checking depth", _score_group, batch):
            agreements |= group_agreements
    _check_agreements(agreements)
    if not any(value >= _MIN_AGREEMENT for value in agreements.values()):
        return scene.noting("The depth maps could not be checked: the images that were sampled gave too few points.")
    return scene


def check_depth_against_points(scene: Scene, context: Context, model: LocalModel) -> None:
    """Raise InputError if the measured depth contradicts `model`, whose depth grids were made from 3D points."""
    _, grid_rows, grid_columns = model.depth.shape
    cell_centres = pixel_grid((1, 1), (grid_columns, grid_rows))
    agreements: dict[str, float] = {}
    for row in spaced_indices(len(model), _TARGET_TESTED_VIEWS):
        view = scene.views[model.view[row]]
        has_point = model.confidence[row] == 1
        agreement = _score_view(context, view, cell_centres[has_point], model.depth[row][has_point])
        if agreement is not None:
            agreements[view.name] = agreement
    _check_agreements(agreements)


def check_depth_against_poses(scene: Scene, model: LocalModel, pairs: Array) -> None:
    """Raise InputError if the measured depth in `model` is far more consistent between views once it is inverted.

    `pairs` (m, 2) are rows of `model` that overlap. If there are none, consecutive views are compared.
    """
    if not model.confidence.any():
        return
    if not len(pairs):
        pairs = pairs_apart(len(model), (1,))
    pairs = pairs[spaced_indices(len(pairs), _MAX_TRANSFER_PAIRS)]
    rows, pairs = np.unique(pairs, return_inverse=True)
    model = model.select(rows)
    error = _transfer_error(model, pairs)
    inverse_error = _transfer_error(model.replace(depth=model.depth**-1), pairs)
    log.debug("the depth maps disagree between views by %.3f, and their inverses by %.3f", error, inverse_error)
    if inverse_error < _MAX_INVERSE_ERROR_RATIO * error:
        raise InputError(_INVERSE_MESSAGE.format(scene.views.name[model.view[0]]))


def _sample_groups(scene: Scene) -> Iterator[Group]:
    """Yield runs of views in name order, from all over the scene, each with all of its pairs."""
    for stride in _STRIDES:
        views = np.arange(0, len(scene.views), stride)
        runs = np.array_split(views, math.ceil(len(views) / _MAX_GROUP_VIEWS))
        chosen = spaced_indices(len(runs), _MAX_GROUPS_PER_STRIDE)
        interleaved = np.concatenate([chosen[::3], chosen[2::3], chosen[1::3]])  # so that the first few lie far apart
        for index in interleaved:
            members = runs[index]
            if len(members) >= _MIN_MODEL_VIEWS:
                pairs = pairs_apart(len(members), range(1, len(members)))
                yield scene.group(members).replace(pairs=pairs, effort=np.zeros(len(pairs), int))


def _score_group(context: Context, group: Group) -> dict[str, float]:
    """Return the agreement of each view that the group's model can test, by the view's name."""
    agreements = {}
    triangulated = context.remember(_triangulate_depth, group)
    for row, (pixels, depth) in enumerate(triangulated):
        view = group.views[row]
        agreement = _score_view(context, view, pixels / group.views.size[row], depth)
        if agreement is not None:
            agreements[view.name] = agreement
    return agreements


def _triangulate_depth(context: Context, group: Group) -> list[tuple[Array, Array]]:
    """Reconstruct a group, and return each view's observed pixels and their depths. Empty if the model is too small."""
    geometries = group_matches(context, group)
    matched = [row for row, geometry in enumerate(geometries) if len(geometry)]
    if len(matched) < _MIN_MODEL_VIEWS - 1:
        return []
    correspondences = Correspondences.from_geometries(group.pairs[matched], [geometries[row] for row in matched])
    bundle = reconstruct_incrementally(correspondences.subsample(MATCHES_PER_PAIR), group.cameras, group.views.camera)
    if bundle is None or bundle.registered.sum() < _MIN_MODEL_VIEWS:
        return []
    with_all_matches = correspondences.triangulate(bundle)[0]
    tracks = with_all_matches.filter_points(np.inf, _MIN_TRIANGULATION_ANGLE_DEG).tracks
    depth = transform(bundle.cam_from_world[tracks.view], tracks.xyz[tracks.point])[:, 2]
    return [(tracks.pixels[tracks.view == row], depth[tracks.view == row]) for row in range(len(group.views))]


def _score_view(context: Context, view: View, positions: Array, triangulated: Array) -> float | None:
    """Return a view's agreement, or None if it cannot be tested. `positions` (n, 2) are fractions of the image."""
    depth_map = context.tool("depth").measured(view)
    if depth_map is None:
        return None
    measured = depth_map.at(positions)
    rows = np.flatnonzero(np.isfinite(measured))
    rows = rows[spaced_indices(len(rows), _MAX_POINTS)]
    farther = triangulated[rows, None] > _MIN_DEPTH_RATIO * triangulated[rows]
    if len(rows) < _MIN_POINTS or 2 * farther.mean() < _MIN_ORDERED_FRACTION:
        return None
    ratios = (measured[rows, None] / measured[rows])[farther]
    concordant = np.mean(ratios > _MAX_TIE_RATIO)
    discordant = np.mean(ratios < 1 / _MAX_TIE_RATIO)
    return float(concordant - discordant)


def _check_agreements(agreements: dict[str, float]) -> None:
    """Raise InputError if most of the tested views, and at least two, have failed."""
    if agreements:
        log.debug("measured and triangulated depth agree by %s", [round(value, 2) for value in agreements.values()])
    failed = [value for value in agreements.values() if value < _MIN_AGREEMENT]
    if len(failed) > max(_MAX_FAILED_FRACTION * len(agreements), 1):
        is_inverse = np.percentile(failed, _INVERSE_PERCENTILE) < _MAX_INVERSE_AGREEMENT
        message = _INVERSE_MESSAGE if is_inverse else _UNRELATED_MESSAGE
        worst_view = min(agreements, key=lambda name: agreements[name])
        raise InputError(message.format(worst_view))


def _transfer_error(model: LocalModel, pairs: Array) -> float:
    """Return the mean error of log depth from each pair's first view to its second, at the scale that fits best."""
    first, second = pairs[:, :1], pairs[:, 1:]
    pixels = sample_pixels(model)[pairs[:, 0]]
    centres = centres_of(model.cam_from_local)
    baseline = np.median(norm(centres[first] - centres[second]))
    scales = baseline / np.median(model.depth) * _TRIED_DEPTHS_IN_BASELINES
    errors = [np.inf]
    for scale in scales:
        scaled = model.replace(depth=model.depth * np.float32(scale))
        points, first_confidence = scaled.lift(first, pixels)
        in_second = transform(model.cam_from_local[second], points)
        projected = np.nan_to_num(model.cameras.project(second, in_second), nan=-1)
        second_depth, second_confidence = scaled.depth_at(second, projected)
        in_both = (first_confidence > _MIN_TRANSFER_CONFIDENCE) & (second_confidence > _MIN_TRANSFER_CONFIDENCE)
        if in_both.mean() > _MIN_OVERLAP_FRACTION:
            log_ratios = np.log(in_second[in_both, 2] / second_depth[in_both])
            errors.append(np.abs(log_ratios).clip(max=_MAX_LOG_DEPTH_ERROR).mean())
    return float(min(errors))
