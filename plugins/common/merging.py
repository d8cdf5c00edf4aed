"""Global motion averaging of local models: intrinsics, rotations, then centres and scales."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from recon.core import Array, LocalModel, Poses, Scene
from recon.geometry.arrays import indices_by, weighted_median
from recon.geometry.averaging import Motions, ScaleRatios, average_motions
from recon.geometry.graphs import components
from recon.geometry.poses import centres_of, compose, invert
from recon.plugins.common.local_models import GRID, resampled, typical_depth
from recon.plugins.common.verification import sample_pixels

_MOST_PARTNERS = 4  # through one view
_ENOUGH = 20  # depths
_MAX_SCATTER = 0.1  # of their log ratios


def scale_ratios(models: Sequence[LocalModel]) -> ScaleRatios:
    """The relative scale of models that share views, from those views' depths or else from their baselines."""
    sightings: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for index, model in enumerate(models):
        for row, view in enumerate(model.view.tolist()):
            sightings[view].append((index, row))
    shared: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    for seen in sightings.values():
        for (i, (first, a)), (j, (second, b)) in itertools.combinations(enumerate(seen), 2):
            if j - i <= _MOST_PARTNERS:
                shared[first, second].append((a, b))

    samples = [model.depth_at(np.arange(len(model))[:, None], sample_pixels(model)) for model in models]
    pairs, ratios, weights = [], [], []
    for (first, second), both in shared.items():
        a, b = np.array(both).T
        found = _log_ratios(*(each[a] for each in samples[first]), *(each[b] for each in samples[second]))
        weight = 0.01 + min(len(found) / 200, 1)
        if len(found) < _ENOUGH:
            grids = (
                getattr(models[m], name)[rows]
                for m, rows in ((first, a), (second, b))
                for name in ("depth", "confidence")
            )
            found = _log_ratios(*(resampled(each, (GRID, GRID)) for each in grids))
        spans = [np.ptp(centres_of(models[m].cam_from_local[rows]), axis=0) for m, rows in ((first, a), (second, b))]
        if len(found) >= _ENOUGH and np.median(np.abs(found - np.median(found))) < _MAX_SCATTER:
            ratios.append(np.median(found))
        elif all(span.any() for span in spans):
            ratios.append(np.log(np.linalg.norm(spans[1]) / np.linalg.norm(spans[0])))
        else:
            continue
        pairs.append((first, second))
        weights.append(weight)
    return ScaleRatios(np.array(pairs, np.int64).reshape(-1, 2), np.array(ratios), np.array(weights))


def _log_ratios(*grids: Array) -> Array:
    """From the depth and confidence of one model and then of another: the second depth over the first, where sure."""
    sure = np.minimum(grids[1], grids[3]) >= 0.6
    return np.log(grids[2][sure] / grids[0][sure])


def model_components(scene: Scene, ratios: ScaleRatios | None = None) -> tuple[Array, Array]:
    """Which set of tied models each model is in, and which is the largest that holds each view, or -1."""
    label = np.full(len(scene.views), -1)
    if not scene.locals:
        return np.empty(0, int), label
    part = components(len(scene.locals), (scale_ratios(scene.locals) if ratios is None else ratios).pairs)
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


def averaged(scene: Scene) -> Scene:
    """The scene posed by averaging its local models. Those that nothing ties together become separate components."""
    ratios = scale_ratios(scene.locals)
    part, label = model_components(scene, ratios)
    poses = np.full((len(label), 3, 4), np.nan)
    for component in np.unique(label[label >= 0]):
        views, found = average_models(scene, np.flatnonzero(part == component), ratios)
        own = label[views] == component
        poses[views[own]] = found[own]
    return with_averaged_intrinsics(scene.replace(poses=Poses.of(poses, label)))


def with_averaged_intrinsics(scene: Scene) -> Scene:
    """Each camera as the median of its estimates, larger models counting more.

    A camera that was only assumed to be shared, and whose views' focal lengths disagree, becomes one for each view.
    """
    if not scene.locals:
        return scene
    view = np.concatenate([model.view for model in scene.locals])
    params = np.concatenate([model.cameras.params for model in scene.locals])
    weight = np.concatenate([np.full(len(model), len(model) - 1.9) for model in scene.locals])
    # Only differences within a model count: between models they are errors of calibration.
    deviation = np.concatenate([_focal_deviation(model, scene.views.camera[model.view]) for model in scene.locals])
    camera, count = scene.views.camera[view], len(scene.cameras)
    disagree = np.bincount(camera, weight * (deviation > 0.08), count) > 0.1 * np.bincount(camera, weight, count)
    bundle = scene.bundle.split_cameras(scene.cameras.assumed & disagree)

    averages, camera = bundle.cameras.params.copy(), bundle.camera[view]
    for row, own in indices_by(camera).items():
        if bundle.cameras.doubt[row] > 0:
            averages[row] = [weighted_median(column, weight[own]) for column in params[own].T]
    cameras = bundle.cameras.replace(params=averages)
    return scene.replace(views=scene.views.replace(camera=bundle.camera), cameras=cameras)


def _focal_deviation(model: LocalModel, camera: Array) -> Array:
    focal = np.log(model.cameras.focal)
    for own in indices_by(camera).values():
        focal[own] -= np.median(focal[own])
    return np.abs(focal)


def motions_of(scene: Scene, members: Array) -> Motions:
    """The relative poses along the edges of some local models."""
    rows, found = indices_by(scene.edges.local), []
    for index in members:
        own, model = scene.edges.select(rows[index]), scene.locals[index]
        first, second = model.cam_from_local[model.rows_of(own.pairs.T)]
        found.append(Motions(own.pairs, compose(second, invert(first)), own.weight, own.local))
    return Motions.concatenate(found)
