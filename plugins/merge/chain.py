"""Chunk after chunk, by decoupled Sim(3) alignment (GRF-Recon)."""

from dataclasses import dataclass

import numpy as np

from recon.core import Array, Context, LocalModel, Merger, Poses, Scene
from recon.geometry.graphs import spanning_tree, walk_breadth_first
from recon.geometry.poses import centres_of, compose, fit_similarity, mean_rotation, move_cameras, pose, scale_of
from recon.plugins.common.local_models.averaging import (
    average_intrinsics,
    estimate_scale_ratios,
    label_model_components,
)
from recon.plugins.common.local_models.depth_grids import assign_views_to_models, typical_depth

_TELLING_BASELINE = 0.03  # of the depth: cameras this far apart give the scale as well as their depths do


@dataclass(frozen=True)
class Chain(Merger):
    """Aligns each local model to its neighbour on the views that they share: rotation, then scale and translation."""

    changes = ("cameras",)

    def run(self, scene: Scene, context: Context) -> Scene:
        models, ratios = scene.locals, estimate_scale_ratios(scene.locals)
        part, label = label_model_components(scene, ratios)
        tree = ratios.select(spanning_tree(len(models), ratios.pairs, ratios.weight))
        world_from_local = np.tile(np.eye(3, 4), (len(models), 1, 1))
        for root in np.unique(part, return_index=True)[1]:
            for node, parent, edge in walk_breadth_first(len(models), tree.pairs, root):
                log_ratio = tree.log_ratio[edge] * (1 if tree.pairs[edge, 1] == parent else -1)
                world_from_local[node] = compose(
                    world_from_local[parent], _aligned(models[node], models[parent], log_ratio)
                )
        poses, owner = np.full((len(label), 3, 4), np.nan), assign_views_to_models(scene, part, label)
        for index, model in enumerate(models):
            own = owner[model.view] == index
            poses[model.view[own]] = move_cameras(world_from_local[index], model.cam_from_local[own])
        return average_intrinsics(scene.replace(poses=Poses.of(poses, label)))


def _aligned(source: LocalModel, target: LocalModel, log_ratio: float) -> Array:
    """`target_from_source`, given the log ratio of their depths."""
    _, here, there = np.intersect1d(source.view, target.view, return_indices=True)
    poses = source.cam_from_local[here], target.cam_from_local[there]
    rotation, (start, end) = mean_rotation(*poses), map(centres_of, poses)
    trust = start.var(0).sum() / (start.var(0).sum() + (_TELLING_BASELINE * typical_depth(source)) ** 2)
    scale = trust * scale_of(fit_similarity(start, end, rotation)) + (1 - trust) * np.exp(log_ratio)
    return pose(scale * rotation, end.mean(0) - scale * rotation @ start.mean(0))
