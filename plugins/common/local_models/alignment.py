"""Comparing local models on the views that they have in common, and aligning them to the world."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from recon.core import Array, LocalModel, Scene
from recon.geometry.arrays import spaced_indices
from recon.geometry.poses import align_cameras, move_cameras, rotation_angle, scale_of, transposed
from recon.plugins.common.local_models.depth_grids import rasterize_depth, standard_grids

_MAX_RECENT_MODELS = 3  # through one view, a model is paired with the first that has it and with this many of the last
_MAX_REFERENCE_VIEWS = 30  # against which the rotations of all the common views are compared


def find_overlapping_models(models: Sequence[LocalModel]) -> dict[tuple[int, int], Array]:
    """Map pairs of indices into `models`, the lower first, to the (2, n) rows of their common views in each.

    A view that many models contain pairs only some of them, so the result grows linearly.
    """
    occurrences: dict[int, list[tuple[int, int]]] = defaultdict(list)
    common_rows: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    for index, model in enumerate(models):
        for row, view in enumerate(model.view.tolist()):
            earlier = occurrences[view]
            for other, other_row in earlier[:1] + earlier[1:][-_MAX_RECENT_MODELS:]:
                common_rows[other, index].append((other_row, row))
            earlier.append((index, row))
    return {pair: np.array(rows).T for pair, rows in common_rows.items()}


def rotation_disagreement(first: Array, second: Array) -> float:
    """The largest difference, in degrees, between the relative rotations of two (n, 3, 4) poses of the same views."""
    first_from_second = transposed(first[:, :, :3]) @ second[:, :, :3]
    references = first_from_second[spaced_indices(len(first), _MAX_REFERENCE_VIEWS), None]
    return float(rotation_angle(references, first_from_second).max(initial=0))


def transform_model(model: LocalModel, frame_from_local: Array) -> LocalModel:
    """Take a model's poses and depth through a (3, 4) similarity. The result has no tracks."""
    poses = move_cameras(frame_from_local, model.cam_from_local)
    depth = model.depth * np.float32(scale_of(frame_from_local))
    return model.replace(cam_from_local=poses, depth=depth, tracks=None)


def assign_views_to_models(scene: Scene, model_component: Array, view_component: Array) -> Array:
    """(views,) the local model of each view's component in which the view is farthest from the ends, or -1.

    `model_component` (models,) and `view_component` (views,) come from `label_model_components`.
    """
    owner = np.full(len(view_component), -1)
    best_margin = np.full(len(view_component), -1)
    for index, model in enumerate(scene.locals):
        rows = np.arange(len(model))
        margin = np.minimum(rows, rows[::-1])
        better = (margin > best_margin[model.view]) & (view_component[model.view] == model_component[index])
        owner[model.view[better]] = index
        best_margin[model.view[better]] = margin[better]
    return owner


def align_to_world(model: LocalModel, scene: Scene) -> Array | None:
    """Fit the (3, 4) similarity `world_from_local` to the component that has the most views of a local model.

    Returns None if no component has two of them.
    """
    component = scene.poses.component[model.view]
    if component.max() < 0:
        return None
    inside = component == np.bincount(component[component >= 0]).argmax()
    if inside.sum() < 2:
        return None
    return align_cameras(model.cam_from_local[inside], scene.poses.cam_from_world[model.view[inside]])


def build_world_model(scene: Scene) -> LocalModel:
    """Express the whole scene as one local model, with a row for every view, the global poses and the world's units.

    Each cell's depth comes from the scene's own points or from a local model, whichever is the most confident of it.
    """
    depth, confidence = rasterize_depth(scene.bundle)
    for model in scene.locals:
        world_from_local = align_to_world(model, scene)
        if world_from_local is None:
            continue
        local_depth, local_confidence = standard_grids(model)
        better = (local_confidence >= confidence[model.view]) & scene.poses.posed[model.view, None, None]
        depth[model.view] = np.where(better, local_depth * scale_of(world_from_local), depth[model.view])
        confidence[model.view] = np.where(better, local_confidence, confidence[model.view])
    cameras = scene.cameras.select(scene.views.camera)
    return LocalModel(np.arange(len(depth)), scene.poses.cam_from_world, cameras, depth, confidence, "world")
