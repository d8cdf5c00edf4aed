"""Merging chunk after chunk, by decoupled Sim(3) alignment (GRF-Recon)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recon.core import Array, Context, LocalModel, Merger, Poses, Scene
from recon.geometry.averaging import ScaleRatios
from recon.geometry.graphs import spanning_tree, walk_breadth_first
from recon.geometry.poses import (
    centres_of,
    compose,
    fit_similarity,
    mean_rotation,
    move_cameras,
    scale_of,
    similarity_between,
)
from recon.plugins.common.local_models.alignment import assign_views_to_models
from recon.plugins.common.local_models.averaging import average_intrinsics, label_model_components
from recon.plugins.common.local_models.depth_grids import typical_depth
from recon.plugins.common.local_models.scale import estimate_scale_ratios

_EVEN_BASELINE_DEPTHS = 0.03  # cameras that spread this far give the scale as well as their depths do


@dataclass(frozen=True)
class Chain(Merger):
    """Aligns each local model to its neighbour on their common views: first the rotation, then scale and
    translation."""

    changes = ("cameras",)

    def run(self, scene: Scene, context: Context) -> Scene:
        ratios = estimate_scale_ratios(scene.locals)
        model_component, view_component = label_model_components(scene, ratios)
        world_from_local = _chain_similarities(scene.locals, ratios, model_component)
        owner = assign_views_to_models(scene, model_component, view_component)
        cam_from_world = np.full((len(scene.views), 3, 4), np.nan)
        for index, model in enumerate(scene.locals):
            owned = owner[model.view] == index
            cam_from_world[model.view[owned]] = move_cameras(world_from_local[index], model.cam_from_local[owned])
        scene = scene.replace(poses=Poses.of(cam_from_world, view_component))
        return average_intrinsics(scene)


def _chain_similarities(models: Sequence[LocalModel], ratios: ScaleRatios, model_component: Array) -> Array:
    """Each model's `world_from_local`, composed along a spanning tree from the first model of its component."""
    tree = ratios.select(spanning_tree(len(models), ratios.pairs, ratios.weight))
    world_from_local = np.tile(np.eye(3, 4), (len(models), 1, 1))
    _, roots = np.unique(model_component, return_index=True)
    for root in roots:
        for child, parent, edge in walk_breadth_first(len(models), tree.pairs, root):
            log_ratio = tree.log_ratio[edge] if tree.pairs[edge, 1] == parent else -tree.log_ratio[edge]
            parent_from_child = _align_models(models[child], models[parent], log_ratio)
            world_from_local[child] = compose(world_from_local[parent], parent_from_child)
    return world_from_local


def _align_models(source: LocalModel, target: LocalModel, log_depth_ratio: float) -> Array:
    """Fit `target_from_source`. Its scale is that of the baselines where they are long, and else that of the depths."""
    _, source_rows, target_rows = np.intersect1d(source.view, target.view, return_indices=True)
    source_poses = source.cam_from_local[source_rows]
    target_poses = target.cam_from_local[target_rows]
    rotation = mean_rotation(source_poses, target_poses)

    start = centres_of(source_poses)
    end = centres_of(target_poses)
    variance = start.var(0).sum()
    baseline_weight = variance / (variance + (_EVEN_BASELINE_DEPTHS * typical_depth(source)) ** 2)
    baseline_scale = scale_of(fit_similarity(start, end, rotation))
    scale = baseline_weight * baseline_scale + (1 - baseline_weight) * np.exp(log_depth_ratio)
    return similarity_between(scale * rotation, start, end)
