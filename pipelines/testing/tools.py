"""The contract of each kind of tool. Each function checks one answer, and gives it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from recon.core import MAX_EFFORT, Array, Features, LocalModel, Scene
from recon.geometry.arrays import norm
from recon.geometry.graphs import pairs_apart
from recon.geometry.metrics import auc, pair_errors
from recon.pipelines.context import RunContext
from recon.pipelines.contracts import are_rigid
from recon.pipelines.packing import digest
from recon.pipelines.testing.rough import true_depth
from recon.pipelines.testing.scenes import require, true_poses
from recon.plugins.common.descriptors.matching import mutual_nearest
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.common.local_models.depth_grids import GRID_SIDE, resample_grids
from recon.plugins.common.verification.inference import measure_covisibility


def _truth(scene: Scene, context: RunContext) -> LocalModel:
    depth = np.stack([true_depth(context.input, name) for name in scene.views.name.tolist()])
    cameras = read_model(context.input / "truth").cameras.select(0 * scene.views.camera)
    return LocalModel(
        np.arange(len(depth)), true_poses(scene.views, context.input), cameras, depth, 1 + 0 * depth, "truth"
    )


def _require_true(matches: Array, features: list[Features], truth: LocalModel) -> None:
    first, second = (each.pixels[rows] for each, rows in zip(features, matches.T, strict=True))
    errors = norm(truth.project(1, truth.lift(0, first)[0]) - second)
    require((errors < 2).sum() > max(len(errors) / 2, 20), "most matches of two neighbouring views are false")


def _features(scene: Scene, context: RunContext, accurate: bool) -> Any:
    found = [context.features(scene.views[0], effort) for effort in range(MAX_EFFORT + 1)]
    for lower, each in zip([found[0], *found], found, strict=False):
        require(all(len(column) == len(each) for column in each.fields().values()), "its columns differ in length")
        require(scene.cameras.contains(0, each.pixels).all(), "a keypoint lies outside the image")
        require(
            each.descriptors.dtype == np.int8 and not each.descriptors.shape[1] % 4, "descriptors must be quantized"
        )
        require((each.sigma > 0).all() and (each.site <= np.arange(len(each))).all(), "a sigma or a site is not valid")
        require(np.array_equal(each.pixels[: len(lower)], lower.pixels), "an effort must begin with the one below")
    if accurate:
        pair = [found[0], context.features(scene.views[1])]
        _require_true(mutual_nearest(pair[0].descriptors, pair[1].descriptors), pair, _truth(scene, context))
    return found


def _matcher(scene: Scene, context: RunContext, accurate: bool) -> Any:
    matches, features = (
        context.matches(scene.views[0], scene.views[1]),
        [context.features(scene.views[v]) for v in (0, 1)],
    )
    require(matches.shape[1:] == (2,) and matches.dtype.kind in "iu", "matches must be (m, 2) integers")
    require(
        ((matches >= 0) & (matches < list(map(len, features)))).all(), "a match names a keypoint that does not exist"
    )
    if accurate:
        _require_true(matches, features, _truth(scene, context))
    return matches


def _judge(scene: Scene, context: RunContext, accurate: bool) -> Any:
    group = scene.group(np.array([0, 1, len(scene.views) - 1])).replace(
        pairs=np.array([[0, 1], [0, 2]]), effort=np.zeros(2, int)
    )
    scores = context.judge(group)
    require(np.shape(scores) == (2,) and ((scores >= 0) & (scores <= 1)).all(), "each pair needs a score from 0 to 1")
    require(scores[0] > scores[1] or not accurate, "it trusts two distant views as much as two neighbours")
    return scores


def _backbone(scene: Scene, context: RunContext, accurate: bool) -> Any:
    members, pairs = np.arange(0, len(scene.views), 2)[:5], pairs_apart(5, (1, 2))
    group = scene.group(members).replace(pairs=pairs, effort=np.zeros(len(pairs), int))
    before, model = digest(group), context.reconstruct(group)
    require(digest(group) == before, "it changed its input")
    require(model or not accurate, "it made no model of five overlapping views")
    if model:
        require(len(np.intersect1d(model.view, np.arange(5))) == len(model), "`view` must hold rows of the group")
        require(
            model.cam_from_local.shape == (len(model), 3, 4) and are_rigid(model.cam_from_local), "a pose is not rigid"
        )
        require(
            np.array_equal(model.cameras.size, group.views.size[model.view]), "each view needs a camera of its own size"
        )
        require(
            model.depth.shape == model.confidence.shape and len(model.depth) == len(model),
            "each view needs a depth grid",
        )
        require(
            (model.depth > 0).all() and 0 <= model.confidence.min() <= model.confidence.max() <= 1,
            "a depth or a confidence is out of range",
        )
    if model and accurate:
        errors = pair_errors(model.cam_from_local, _truth(scene, context).cam_from_local[members[model.view]])
        require(auc(errors, 20) > 75, "its poses are far off: are they cam_from_local, with y down and z forward?")
        require(measure_covisibility(model, pairs[:1])[0] > 0.3, "its depth does not agree with its poses")
    return model


def _depth(scene: Scene, context: RunContext, accurate: bool) -> Any:
    truth = _truth(scene, context).select([4, 2, 6, 0])
    coarse = resample_grids(truth.depth, (GRID_SIDE, GRID_SIDE))
    found = context.depth(
        tuple(scene.views[view] for view in truth.view), truth.replace(depth=coarse, confidence=0.8 + 0 * coarse)
    )
    require(
        found.depth.ndim == 2 and found.depth.shape == found.confidence.shape, "depth and confidence must be one grid"
    )
    require(0 <= found.confidence.min() <= found.confidence.max() <= 1, "a confidence is out of range")
    errors = np.abs(found.depth / resample_grids(truth.depth[0], found.depth.shape) - 1)[found.confidence > 0]
    require(not accurate or np.median(errors) < 0.1, "its depth is far off: is it along z, in the model's units?")
    return found


CONTRACTS: dict[str, Callable[[Scene, RunContext, bool], Any]] = {
    "features": _features,
    "matcher": _matcher,
    "judge": _judge,
    "backbone": _backbone,
    "depth": _depth,
}
