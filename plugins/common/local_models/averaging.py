"""Global motion averaging of local models: intrinsics, rotations, then centres and scales."""

import logging
from collections.abc import Sequence

import numpy as np

from recon.core import Array, LocalModel, Poses, Scene
from recon.geometry.arrays import indices_by, norm, spaced_indices, weighted_median
from recon.geometry.averaging import Motions, ScaleRatios, average_motions
from recon.geometry.graphs import label_components
from recon.geometry.poses import centres_of, compose, invert
from recon.plugins.common.local_models.depth_grids import (
    GRID_SIDE,
    find_overlapping_models,
    resample_grids,
    typical_depth,
)

log = logging.getLogger(__name__)

_MIN_DEPTHS = 20  # that two models share, for the ratio of their scales
_MIN_CONFIDENCES = 0.6, 0.1  # of those depths: the second is tried where the models' points lie in different places
_MAX_SCATTER = 0.1  # of their log ratios


def estimate_scale_ratios(models: Sequence[LocalModel]) -> ScaleRatios:
    """The relative scale of models that share views, from those views' depths or else from their baselines."""
    pairs, ratios, weights = [], [], []
    for (first, second), rows in find_overlapping_models(models).items():
        both = list(zip((models[first], models[second]), rows, strict=True))
        baselines = [norm(np.ptp(centres_of(model.cam_from_local[own]), axis=0)) for model, own in both]
        found = _log_depth_ratios([model.select(own[spaced_indices(len(own), 4)]) for model, own in both])
        if len(found) and np.median(np.abs(found - np.median(found))) < _MAX_SCATTER:
            ratios.append(np.median(found))
        elif min(baselines) > 0:
            ratios.append(np.log(baselines[1] / baselines[0]))
        else:
            continue
        pairs.append((first, second))
        weights.append(0.01 + min(len(found) * rows.shape[1] / min(rows.shape[1], 4) / 5000, 1))
    return ScaleRatios(np.array(pairs, np.int64).reshape(-1, 2), np.array(ratios), np.array(weights))


def _log_depth_ratios(models: list[LocalModel]) -> Array:
    """For the same views in two models, the second's depths over the first's where both are confident; or none."""
    first, second = (resample_grids(model.depth, (GRID_SIDE, GRID_SIDE)) for model in models)
    confidence = np.minimum(*(resample_grids(model.confidence, (GRID_SIDE, GRID_SIDE)) for model in models))
    for min_confidence in _MIN_CONFIDENCES:
        if (usable := confidence >= min_confidence).sum() >= _MIN_DEPTHS:
            return np.log(second[usable] / first[usable])
    return np.empty(0)


def label_model_components(scene: Scene, ratios: ScaleRatios | None = None) -> tuple[Array, Array]:
    """Which set of tied models each model is in, and which is the largest that holds each view, or -1."""
    label = np.full(len(scene.views), -1)
    if not scene.locals:
        return np.empty(0, int), label
    part = label_components(
        len(scene.locals), (estimate_scale_ratios(scene.locals) if ratios is None else ratios).pairs
    )
    sizes = np.bincount(part, [len(model) for model in scene.locals])
    for index in np.argsort(sizes[part], kind="stable"):
        label[scene.locals[index].view] = part[index]
    return part, label


def average_models(scene: Scene, members: Array, ratios: ScaleRatios) -> tuple[Array, Array]:
    """The views of some tied models, and their poses in the units of the first."""
    models, position = [scene.locals[index] for index in members], np.full(len(scene.locals) + 1, -1)
    position[members] = np.arange(len(members))
    views = np.unique(np.concatenate([model.view for model in models]))
    motions = motions_of(scene, members)
    motions = motions.replace(pairs=np.searchsorted(views, motions.pairs), model=position[motions.model])
    ratios = ratios.replace(pairs=position[ratios.pairs]).select((position[ratios.pairs] >= 0).all(1))
    return views, average_motions(len(views), motions, ratios, np.array([typical_depth(model) for model in models]))


def average_local_models(scene: Scene) -> Scene:
    """Pose the scene by averaging its local models. Those that nothing ties together become separate components."""
    ratios = estimate_scale_ratios(scene.locals)
    part, label = label_model_components(scene, ratios)
    poses = np.full((len(label), 3, 4), np.nan)
    for component in np.unique(label[label >= 0]):
        views, found = average_models(scene, np.flatnonzero(part == component), ratios)
        own = label[views] == component
        poses[views[own]] = found[own]
    scene = scene.replace(poses=Poses.of(poses, label))
    log.debug("%d local models give components of %s views", len(part), list(map(len, scene.poses.models)))
    return scene


def average_intrinsics(scene: Scene) -> Scene:
    """Set each camera that is not calibrated to the median of its local estimates, larger models counting more."""
    if not scene.locals:
        return scene
    camera = scene.views.camera[np.concatenate([model.view for model in scene.locals])]
    estimates = np.concatenate([model.cameras.params for model in scene.locals])
    weight = np.concatenate([np.full(len(model), len(model) - 1.9) for model in scene.locals])
    params = scene.cameras.params.copy()
    for row, own in indices_by(camera).items():
        if scene.cameras.focal_std[row] > 0 and not scene.cameras.calibrated[row]:
            params[row] = [weighted_median(column, weight[own]) for column in estimates[own].T]
    return scene.replace(cameras=scene.cameras.replace(params=params))


def motions_of(scene: Scene, members: Array) -> Motions:
    """The relative poses along the edges of some local models."""
    rows, found = indices_by(scene.edges.local), []
    for index in members:
        own, model = scene.edges.select(rows[index]), scene.locals[index]
        first, second = model.cam_from_local[model.rows_of(own.pairs.T)]
        found.append(Motions(own.pairs, compose(second, invert(first)), own.weight, own.local))
    return Motions.concatenate(found)
