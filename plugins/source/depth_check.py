"""Checking measured depth against triangulated depth on a sample of the views, before anything rests on it.

A few views give depth only roughly, as the focal length may still be a guess. So the test is of order: where the
scene has relief, the points that are farther must have the larger values.
"""

import logging
from collections.abc import Iterator
from itertools import islice

import numpy as np

from recon.core import Array, Context, DepthEstimator, Group, InputError, LocalModel, Scene, View
from recon.geometry.arrays import norm, spaced_indices
from recon.geometry.graphs import pairs_apart
from recon.geometry.poses import centres_of, transform
from recon.plugins.common.images.reading import pixel_grid
from recon.plugins.common.local_models.covisibility import Covisible, sample_pixels
from recon.plugins.common.mapping.correspondences import Correspondences
from recon.plugins.common.mapping.incremental import MATCHES_PER_PAIR, reconstruct_incrementally
from recon.plugins.common.pairs.two_view_geometry import group_matches

log = logging.getLogger(__name__)

_GROUP_SIZE, _GROUPS_PER_STRIDE, _GROUPS_AT_ONCE = 6, 8, 2
_STRIDES = (1, 4, 16)  # in name order, between a group's views: a video's frames need the longer ones
_ENOUGH_VIEWS = 10
_MIN_MODEL_VIEWS = 4  # fewer views of a plane often fit a second model, in which near and far change places
_MIN_POINTS = 30
_MIN_TRIANGULATION_ANGLE_DEG = 2.0
_MIN_RELIEF = 1.1  # the ratio of two points' depths from which their order is beyond doubt
_MIN_RELIEF_FRACTION = 0.05  # of the pairs of points: a flatter view tells nothing
_TIE = 1.02  # a ratio of two measured depths that puts them in no order
_MIN_AGREEMENT = 0.3  # Kendall's tau: 1 for depth, -1 for its inverse, and 0 for anything unrelated
_MAX_POOR_FRACTION = 0.6  # of the tested views
_MAX_INVERSE_ERROR = 0.5  # of the maps' own disagreement between views: their inverses must do clearly better
_MAX_LOG_ERROR = 0.2  # of a transferred depth: a larger one is an occlusion, and counts no more
_MIN_OVERLAP = 0.15

_INVERSE = (
    "The depth maps hold inverse depth, or disparity: their values fall where the scene's depth rises, as in "
    "that of {}. recon needs depth along z, in one unit. Convert them, or run without --depth."
)
_UNRELATED = (
    "The depth maps do not show the scene's depth: their values are nearly constant or unrelated to the triangulated "
    "depth, as in that of {}. Check that each belongs to its image, the same way up, or run without --depth."
)


def check_against_matches(scene: Scene, context: Context) -> Scene:
    """Raise if the measured depth contradicts that of a few small models. The scene gets a note if they cannot tell."""
    if type(context.tool("depth")).measured is DepthEstimator.measured:
        return scene
    groups, agreements = _sample_groups(scene), dict[str, float]()
    while len(agreements) < _ENOUGH_VIEWS and (batch := list(islice(groups, _GROUPS_AT_ONCE))):
        for found in context.map("checking depth", _compare_group, ((group,) for group in batch)):
            agreements |= found
    _refuse_disagreement(agreements)
    if not any(value >= _MIN_AGREEMENT for value in agreements.values()):
        return scene.noting("The depth maps could not be checked: the images that were sampled gave too few points.")
    return scene


def check_against_model(scene: Scene, context: Context, model: LocalModel, near: Covisible, has_points: bool) -> None:
    """Raise if the measured depth contradicts the model that the run starts from.

    The model's depth is that of its points if it has any. Otherwise it is the measured depth, on which the pairs of
    rows in `near` must then agree.
    """
    if has_points:
        cells, agreements = pixel_grid((1, 1), model.depth.shape[:0:-1]), dict[str, float]()
        for row in spaced_indices(len(model), _ENOUGH_VIEWS):
            exact = model.confidence[row] == 1
            agreements |= _compare_view(context, scene.views[model.view[row]], cells[exact], model.depth[row][exact])
        _refuse_disagreement(agreements)
    elif model.confidence.any():
        pairs = near.pairs if len(near) else pairs_apart(len(model), (1,))
        rows, pairs = np.unique(pairs[spaced_indices(len(pairs), 2 * _ENOUGH_VIEWS)], return_inverse=True)
        model = model.select(rows)
        error, inverse_error = (_transfer_error(model.replace(depth=model.depth**power), pairs) for power in (1, -1))
        log.debug("the depth maps disagree between views by %.3f, and their inverses by %.3f", error, inverse_error)
        if inverse_error < _MAX_INVERSE_ERROR * error:
            raise InputError(_INVERSE.format(scene.views.name[model.view[0]]))


def _sample_groups(scene: Scene) -> Iterator[Group]:
    """Runs of views by name, from all over the scene, with all their pairs."""
    for stride in _STRIDES:
        views = np.arange(0, len(scene.views), stride)
        runs = np.array_split(views, -(-len(views) // _GROUP_SIZE))
        chosen = spaced_indices(len(runs), _GROUPS_PER_STRIDE)
        for members in (runs[index] for index in (*chosen[::3], *chosen[2::3], *chosen[1::3])):
            if len(members) >= _MIN_MODEL_VIEWS:
                pairs = pairs_apart(len(members), range(1, len(members)))
                yield scene.group(members).replace(pairs=pairs, effort=np.zeros(len(pairs), int))


def _compare_group(context: Context, group: Group) -> dict[str, float]:
    """The agreement of each view that a model of the group's matches can test."""
    agreements: dict[str, float] = {}
    for row, (pixels, depth) in enumerate(context.remember(_triangulate_depth, group)):
        agreements |= _compare_view(context, group.views[row], pixels / group.views.size[row], depth)
    return agreements


def _triangulate_depth(context: Context, group: Group) -> list[tuple[Array, Array]]:
    """For each view, the pixels and depths of its points. There are none if the model is too small to trust."""
    geometries = group_matches(context, group)
    matched = [row for row, geometry in enumerate(geometries) if len(geometry)]
    if len(matched) < _MIN_MODEL_VIEWS - 1:
        return []
    correspondences = Correspondences.from_geometries(group.pairs[matched], [geometries[row] for row in matched])
    bundle = reconstruct_incrementally(correspondences.subsample(MATCHES_PER_PAIR), group.cameras, group.views.camera)
    if bundle is None or bundle.registered.sum() < _MIN_MODEL_VIEWS:
        return []
    tracks = correspondences.triangulate(bundle)[0].filter_points(np.inf, _MIN_TRIANGULATION_ANGLE_DEG).tracks
    depth = transform(bundle.cam_from_world[tracks.view], tracks.xyz[tracks.point])[:, 2]
    return [(tracks.pixels[tracks.view == row], depth[tracks.view == row]) for row in range(len(group.views))]


def _compare_view(context: Context, view: View, places: Array, triangulated: Array) -> dict[str, float]:
    """A view's agreement by its name, or nothing if it cannot be told. `places` are (n, 2) fractions of the image.

    The agreement is Kendall's tau over the pairs of points whose triangulated depths clearly differ.
    """
    if (found := context.tool("depth").measured(view)) is None:
        return {}
    measured = found.at(places)
    rows = np.flatnonzero(np.isfinite(measured))
    rows = rows[spaced_indices(len(rows), 10 * _MIN_POINTS)]
    farther = triangulated[rows, None] > _MIN_RELIEF * triangulated[rows]
    if len(rows) < _MIN_POINTS or 2 * farther.mean() < _MIN_RELIEF_FRACTION:
        return {}
    ratios = (measured[rows, None] / measured[rows])[farther]
    return {view.name: float(np.mean(ratios > _TIE) - np.mean(ratios < 1 / _TIE))}


def _refuse_disagreement(agreements: dict[str, float]) -> None:
    """Raise if the agreement of most views is poor."""
    if agreements:
        log.debug("measured and triangulated depth agree by %s", [round(value, 2) for value in agreements.values()])
    poor = [value for value in agreements.values() if value < _MIN_AGREEMENT]
    if len(poor) > max(_MAX_POOR_FRACTION * len(agreements), 1):
        inverse = np.percentile(poor, 75) < -2 * _MIN_AGREEMENT
        raise InputError((_INVERSE if inverse else _UNRELATED).format(min(agreements, key=agreements.__getitem__)))


def _transfer_error(model: LocalModel, pairs: Array) -> float:
    """The mean error of log depth from the first view of each pair to the second, at the scale that fits best."""
    first, second = pairs[:, :1], pairs[:, 1:]
    centres, pixels = centres_of(model.cam_from_local), sample_pixels(model)[pairs[:, 0]]
    one_baseline = np.median(norm(centres[first] - centres[second])) / np.median(model.depth)
    errors = [np.inf]
    for scale in one_baseline * np.geomspace(0.5, 200, 80):
        scaled = model.replace(depth=model.depth * np.float32(scale))
        points, confidence = scaled.lift(first, pixels)
        local = transform(model.cam_from_local[second], points)
        depth, seen = scaled.depth_at(second, np.nan_to_num(model.cameras.project(second, local), nan=-1))
        both = (confidence > 0.5) & (seen > 0.5)
        if both.mean() > _MIN_OVERLAP:
            errors.append(np.abs(np.log(local[both, 2] / depth[both])).clip(max=_MAX_LOG_ERROR).mean())
    return float(min(errors))
