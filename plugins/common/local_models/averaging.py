"""Global motion averaging of local models: intrinsics, rotations, then centres and scales."""

import logging

import numpy as np

from recon.core import Array, Poses, Scene
from recon.geometry.arrays import indices_by, weighted_median
from recon.geometry.averaging import Motions, ScaleRatios, average_motions
from recon.geometry.graphs import label_components
from recon.geometry.poses import compose, invert
from recon.plugins.common.local_models.depth_grids import typical_depth
from recon.plugins.common.local_models.scale import estimate_scale_ratios

log = logging.getLogger(__name__)

_DISCOUNTED_VIEWS = 1.9  # taken off a model's size to weigh its intrinsics, so that a model of two views barely counts


def average_intrinsics(scene: Scene) -> Scene:
    """Set each camera that is neither fixed nor calibrated to the median of the local models' estimates.

    Larger models weigh more.
    """
    if not scene.locals:
        return scene
    views = np.concatenate([model.view for model in scene.locals])
    estimates = np.concatenate([model.cameras.params for model in scene.locals])
    weight = np.concatenate([np.full(len(model), len(model) - _DISCOUNTED_VIEWS) for model in scene.locals])
    params = scene.cameras.params.copy()
    for camera, rows in indices_by(scene.views.camera[views]).items():
        if scene.cameras.focal_std[camera] > 0 and not scene.cameras.calibrated[camera]:
            params[camera] = [weighted_median(column, weight[rows]) for column in estimates[rows].T]
    return scene.replace(cameras=scene.cameras.replace(params=params))


def average_local_models(scene: Scene) -> Scene:
    """Set the scene's poses by averaging its local models. Those that nothing connects become separate components."""
    ratios = estimate_scale_ratios(scene.locals)
    model_component, view_component = label_model_components(scene, ratios)
    cam_from_world = np.full((len(view_component), 3, 4), np.nan)
    for component in np.unique(view_component[view_component >= 0]):
        views, poses = average_models(scene, np.flatnonzero(model_component == component), ratios)
        inside = view_component[views] == component
        cam_from_world[views[inside]] = poses[inside]
    scene = scene.replace(poses=Poses.of(cam_from_world, view_component))
    sizes = [len(views) for views in scene.poses.models]
    log.debug("%d local models give components of %s views", len(scene.locals), sizes)
    return scene


def label_model_components(scene: Scene, ratios: ScaleRatios | None = None) -> tuple[Array, Array]:
    """Label the sets of local models that scale ratios connect. The ratios are estimated unless they are given.

    Returns the (models,) component of each model, and the (views,) largest component that contains each view, or -1.
    """
    view_component = np.full(len(scene.views), -1)
    if not scene.locals:
        return np.empty(0, int), view_component
    if ratios is None:
        ratios = estimate_scale_ratios(scene.locals)
    model_component = label_components(len(scene.locals), ratios.pairs)
    sizes = np.bincount(model_component, [len(model) for model in scene.locals])
    for index in np.argsort(sizes[model_component], kind="stable"):
        view_component[scene.locals[index].view] = model_component[index]
    return model_component, view_component


def average_models(scene: Scene, members: Array, ratios: ScaleRatios) -> tuple[Array, Array]:
    """Average the local models at the indices `members`, which `ratios` must connect.

    Returns their (n,) views in rising order, and (n, 3, 4) poses in the units of the first member.
    """
    models = [scene.locals[index] for index in members]
    views = np.unique(np.concatenate([model.view for model in models]))
    position = np.full(len(scene.locals) + 1, -1)
    position[members] = np.arange(len(members))

    motions = motions_of(scene, members)
    motions = motions.replace(pairs=np.searchsorted(views, motions.pairs), model=position[motions.model])
    ratios = ratios.replace(pairs=position[ratios.pairs])
    ratios = ratios.select((ratios.pairs >= 0).all(1))
    depths = np.array([typical_depth(model) for model in models])
    return views, average_motions(len(views), motions, ratios, depths)


def motions_of(scene: Scene, members: Array) -> Motions:
    """The relative poses along the edges of the local models at the indices `members`, each in its model's units."""
    edge_rows = indices_by(scene.edges.local)
    motions = []
    for index in members:
        model = scene.locals[index]
        edges = scene.edges.select(edge_rows[index])
        first, second = model.cam_from_local[model.rows_of(edges.pairs.T)]
        motions.append(Motions(edges.pairs, compose(second, invert(first)), edges.weight, edges.local))
    return Motions.concatenate(motions)
