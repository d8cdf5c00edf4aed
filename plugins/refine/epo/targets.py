"""EPO's view graph: choosing the targets of each view, into which its edges are projected."""

import numpy as np

from recon.core import Array, Context, Scene
from recon.geometry.arrays import indices_by
from recon.geometry.graphs import best_of_each_pair, rank_edges_by_node
from recon.plugins.common.local_models.alignment import build_world_model
from recon.plugins.common.local_models.covisibility import MIN_COVISIBILITY, find_covisible_pairs, measure_covisibility
from recon.plugins.common.local_models.depth_grids import GRID_SIDE, fill_depth_grid, resample_grids
from recon.plugins.common.local_models.depth_planning import DepthQuestion

_MIN_DEPTH_CONFIDENCE = 0.1  # below this, a pixel takes the depth of the nearest confident one
_MAX_ROUND_TRIP_ERROR_DIAGONALS = 0.03  # of a pixel that is sent to another view and back


def select_targets(
    scene: Scene, context: Context, views: Array, questions: list[DepthQuestion], neighbours: int
) -> list[Array]:
    """For each of (n,) registered views, the others from which most of its pixels return through both depth maps.

    `questions` asks the depth tool for each view. A pair is kept, in both directions, if it is among the best
    `neighbours` of either view. Returns n arrays of indices into `views`.
    """
    grids = context.map("depth", _coarse_depth, ((question,) for question in questions), context.tool("depth"))
    depth, confidence = map(np.stack, zip(*grids, strict=True))
    world = build_world_model(scene).select(views).replace(depth=depth, confidence=confidence)

    components = [np.searchsorted(views, rows) for rows in scene.poses.models]
    candidates = find_covisible_pairs(world, components)
    pairs = candidates.pairs[best_of_each_pair(candidates.pairs, candidates.fraction)]
    forward = measure_covisibility(world, pairs, _MAX_ROUND_TRIP_ERROR_DIAGONALS)
    backward = measure_covisibility(world, pairs[:, ::-1], _MAX_ROUND_TRIP_ERROR_DIAGONALS)
    covisibility = np.maximum(forward, backward)
    among_best = (rank_edges_by_node(pairs, covisibility) < neighbours).any(1)
    pairs = pairs[among_best & (covisibility >= MIN_COVISIBILITY)]

    directed = np.concatenate([pairs, pairs[:, ::-1]])
    rows_by_view = indices_by(directed[:, 0])
    return [directed[rows_by_view.get(view, []), 1] for view in range(len(views))]


def _coarse_depth(context: Context, question: DepthQuestion) -> tuple[Array, Array]:
    """A view's depth and confidence on a local model's grid, with the holes filled."""
    depth_map = context.depth(*question)
    known = depth_map.depth * (depth_map.confidence > _MIN_DEPTH_CONFIDENCE)
    return fill_depth_grid(resample_grids(known, (GRID_SIDE, GRID_SIDE)))
