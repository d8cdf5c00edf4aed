"""Choosing the views from which each dense depth map is to be estimated."""

import numpy as np

from recon.core import Array, LocalModel, Scene, View
from recon.geometry.arrays import indices_by
from recon.plugins.common.local_models.alignment import build_world_model
from recon.plugins.common.local_models.covisibility import find_covisible_pairs

_MAX_STEREO_NEIGHBOURS = 4  # for one depth map

DepthQuestion = tuple[tuple[View, ...], LocalModel]
"""The arguments of `context.depth`: a view followed by its neighbours, and a local model with a row for each."""


def plan_depth_maps(scene: Scene, models: list[Array]) -> dict[int, DepthQuestion]:
    """Map each view of `models`, which are (n,) arrays of views, to the arguments that ask for its depth map.

    Its neighbours are the best for stereo within its own array.
    """
    world = build_world_model(scene)
    pairs = find_covisible_pairs(world, models).best(_MAX_STEREO_NEIGHBOURS)
    pair_rows = indices_by(pairs[:, 0])
    questions = {}
    for view in np.concatenate(models).tolist():
        neighbours = pairs[pair_rows.get(view, []), 1].tolist()
        rows = [view, *neighbours]
        questions[view] = tuple(scene.views[row] for row in rows), world.select(rows)
    return questions
