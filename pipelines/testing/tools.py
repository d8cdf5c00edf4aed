"""Checking a tool's answers against the contract of its kind."""

from collections.abc import Callable
from typing import Any

import numpy as np

from recon.core import MAX_EFFORT, Array, DepthMap, Features, Group, LocalModel, Scene
from recon.geometry.arrays import norm
from recon.geometry.graphs import pairs_apart
from recon.pipelines.context import RunContext
from recon.pipelines.contracts import are_rigid
from recon.pipelines.digests import digest
from recon.pipelines.testing.rough import true_depth
from recon.pipelines.testing.scenes import MIN_POSE_SCORE, require, score_poses, true_poses
from recon.plugins.common.descriptors.matching import mutual_nearest
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.common.local_models.covisibility import measure_covisibility
from recon.plugins.common.local_models.depth_grids import GRID_SIDE, resample_grids

_MAX_TRANSFER_ERROR_PX = 2  # of a match that counts as true
_MIN_TRUE_MATCHES = 20
_BACKBONE_VIEWS = 5
_MIN_NEIGHBOUR_COVISIBILITY = 0.3  # depth in another unit than the poses gives neighbours next to none
_DEPTH_VIEWS = (4, 2, 6, 0)  # the view whose depth is asked for, then its neighbours
_COARSE_DEPTH_CONFIDENCE = 0.8  # high enough for a depth tool to scale its answer by the coarse depth
_MAX_MEDIAN_DEPTH_ERROR_FRACTION = 0.1


def _check_extractor(scene: Scene, context: RunContext, accurate: bool) -> list[Features]:
    by_effort = [context.features(scene.views[0], effort) for effort in range(MAX_EFFORT + 1)]
    lower = by_effort[0]
    for features in by_effort:
        _check_features(features, scene)
        begins_with_lower = np.array_equal(features.pixels[: len(lower)], lower.pixels)
        require(begins_with_lower, "an effort must begin with the one below")
        lower = features
    if accurate:
        first = by_effort[0]
        second = context.features(scene.views[1])
        matches = mutual_nearest(first.descriptors, second.descriptors)
        _require_true_matches(matches, first, second, _build_true_model(scene, context))
    return by_effort


def _check_features(features: Features, scene: Scene) -> None:
    count = len(features)
    require(all(len(column) == count for column in features.fields().values()), "its columns differ in length")
    require(scene.cameras.contains(0, features.pixels).all(), "a keypoint lies outside the image")
    descriptors = features.descriptors
    require(descriptors.dtype == np.int8 and descriptors.shape[1] % 4 == 0, "descriptors must be quantized")
    require((features.sigma > 0).all(), "a sigma is not positive")
    require((features.site <= np.arange(count)).all(), "a site is not the keypoint itself or an earlier one")


def _check_matcher(scene: Scene, context: RunContext, accurate: bool) -> Array:
    matches = context.matches(scene.views[0], scene.views[1])
    first = context.features(scene.views[0])
    second = context.features(scene.views[1])
    require(matches.shape[1:] == (2,) and matches.dtype.kind in "iu", "matches must be (m, 2) integers")
    is_in_range = (matches >= 0) & (matches < [len(first), len(second)])
    require(is_in_range.all(), "a match names a keypoint that does not exist")
    if accurate:
        _require_true_matches(matches, first, second, _build_true_model(scene, context))
    return matches


def _check_judge(scene: Scene, context: RunContext, accurate: bool) -> Array:
    members = np.array([0, 1, len(scene.views) - 1])
    scores = context.judge(_make_group(scene, members, pairs=np.array([[0, 1], [0, 2]])))
    require(np.shape(scores) == (2,) and _are_fractions(scores), "each pair needs a score from 0 to 1")
    if accurate:
        require(scores[0] > scores[1], "it scores two distant views as high as two neighbours")
    return scores


def _check_backbone(scene: Scene, context: RunContext, accurate: bool) -> LocalModel | None:
    members = np.arange(0, len(scene.views), 2)[:_BACKBONE_VIEWS]
    group = _make_group(scene, members, pairs_apart(_BACKBONE_VIEWS, (1, 2)))
    input_digest = digest(group)
    model = context.reconstruct(group)
    require(digest(group) == input_digest, "it changed its input")
    if not model:
        require(not accurate, f"it made no model of {_BACKBONE_VIEWS} overlapping views")
        return model

    _check_local_model(model, group)
    if accurate:
        truth = _build_true_model(scene, context).cam_from_local[members[model.view]]
        require(
            score_poses(model.cam_from_local, truth) > MIN_POSE_SCORE,
            "its poses are far off: are they cam_from_local, with y down and z forward?",
        )
        covisibility = measure_covisibility(model, group.pairs[:1])[0]
        require(covisibility > _MIN_NEIGHBOUR_COVISIBILITY, "its depth does not agree with its poses")
    return model


def _check_local_model(model: LocalModel, group: Group) -> None:
    count = len(model)
    distinct_rows = np.intersect1d(model.view, np.arange(len(group.views)))
    require(len(distinct_rows) == count, "`view` must hold rows of the group")
    require(model.cam_from_local.shape == (count, 3, 4) and are_rigid(model.cam_from_local), "a pose is not rigid")
    image_sizes = group.views.size[model.view]
    require(np.array_equal(model.cameras.size, image_sizes), "each view needs a camera of its own size")
    require(model.depth.shape == model.confidence.shape and len(model.depth) == count, "each view needs a depth grid")
    require((model.depth > 0).all() and _are_fractions(model.confidence), "a depth or a confidence is out of range")


def _check_depth_estimator(scene: Scene, context: RunContext, accurate: bool) -> DepthMap:
    truth = _build_true_model(scene, context).select(list(_DEPTH_VIEWS))
    views = tuple(scene.views[view] for view in truth.view)
    grids = resample_grids(truth.depth, (GRID_SIDE, GRID_SIDE))
    coarse_model = truth.replace(depth=grids, confidence=np.full_like(grids, _COARSE_DEPTH_CONFIDENCE))
    dense = context.depth(views, coarse_model)
    is_one_grid = dense.depth.ndim == 2 and dense.depth.shape == dense.confidence.shape
    require(is_one_grid, "depth and confidence must be one grid")
    require(_are_fractions(dense.confidence), "a confidence is out of range")
    if accurate:
        ratios = dense.depth / resample_grids(truth.depth[0], dense.depth.shape)
        errors = np.abs(ratios - 1)[dense.confidence > 0]
        require(
            np.median(errors) < _MAX_MEDIAN_DEPTH_ERROR_FRACTION,
            "its depth is far off: is it along z, in the model's units?",
        )
    return dense


def _build_true_model(scene: Scene, context: RunContext) -> LocalModel:
    """All of a rendered scene's views, with their true poses and depth and their one true camera."""
    depth = np.stack([true_depth(context.input, name) for name in scene.views.name.tolist()])
    cameras = read_model(context.input / "truth").cameras.select(np.zeros_like(scene.views.camera))
    poses = true_poses(scene.views, context.input)
    return LocalModel(np.arange(len(depth)), poses, cameras, depth, np.ones_like(depth), "truth")


def _make_group(scene: Scene, members: Array, pairs: Array) -> Group:
    return scene.group(members).replace(pairs=pairs, effort=np.zeros(len(pairs), int))


def _require_true_matches(matches: Array, first: Features, second: Features, truth: LocalModel) -> None:
    """Require that most matches between views 0 and 1 agree with the true depth and poses."""
    points, _ = truth.lift(0, first.pixels[matches[:, 0]])
    transfer_errors = norm(truth.project(1, points) - second.pixels[matches[:, 1]])
    true_count = (transfer_errors < _MAX_TRANSFER_ERROR_PX).sum()
    require(true_count > max(len(matches) / 2, _MIN_TRUE_MATCHES), "most matches of two neighbouring views are false")


def _are_fractions(values: Array) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)


TOOL_CHECKS: dict[str, Callable[[Scene, RunContext, bool], Any]] = {
    "features": _check_extractor,
    "matcher": _check_matcher,
    "judge": _check_judge,
    "backbone": _check_backbone,
    "depth": _check_depth_estimator,
}
"""For each kind, a function that checks the context's tool on a scene's views, and returns the tool's answer.

It raises an AssertionError if the answer is malformed or, when its last argument is true, far from the truth.
"""
