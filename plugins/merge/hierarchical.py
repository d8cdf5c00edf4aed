"""Hierarchical global positioning (Preferred Networks, 2026): merge neighbours first, closing loops on the way."""

import logging
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Array, Context, Edges, LocalModel, Merger, PairStatus, Poses, Scene
from recon.geometry.arrays import indices_by, norm
from recon.geometry.averaging import ScaleRatios
from recon.geometry.graphs import find_pair_rows, label_components, path_lengths, rank_edges_by_node, spanning_tree
from recon.geometry.poses import centres_of
from recon.plugins.common.local_models.averaging import (
    average_intrinsics,
    average_local_models,
    average_models,
    estimate_scale_ratios,
)
from recon.plugins.common.local_models.depth_grids import build_world_model, rotation_disagreement, typical_depth
from recon.plugins.common.pairs.neighbourhoods import Neighbours, cover_with_stars
from recon.plugins.common.pairs.view_graph import STRONG_INLIERS, fetch_matches, match_pairs, pair_strength
from recon.plugins.common.verification.inference import (
    MAX_RAY_ERROR,
    infer,
    measure_covisibility,
    measure_ray_errors,
    with_models,
)

log = logging.getLogger(__name__)

_MAX_DRIFT = 0.01  # of the image diagonal, for each typical depth travelled
_MAX_DRIFT_DEG = 20.0
_MIN_SCORE = 0.15  # from retrieval, for a pair to be worth matching
_MAX_GAP = 0.003, 0.02  # the errors by rays and by depth that adjustment closes without a new local model


@dataclass(frozen=True)
class Hierarchical(Merger):
    """Averages ever larger sets of local models. In each it verifies the pairs that no model holds, and adds models
    for those that show more drift than adjustment would close."""

    loop_size: Annotated[int, Ge(4)] = 12
    """The most views in a local graph made to close a loop."""
    neighbours: Annotated[int, Ge(1)] = 3
    """The most new pairs to verify for each view at each level."""

    def run(self, scene: Scene, context: Context) -> Scene:
        scene = average_intrinsics(scene)
        node, ratios = np.arange(len(scene.locals)), estimate_scale_ratios(scene.locals)
        examined = np.zeros(len(scene.candidates), bool)
        while len(links := _pair_up(node, ratios)):
            node = grown = label_components(node.max() + 1, links)[node]
            examined |= find_pair_rows(scene.edges.pairs, scene.candidates.pairs) >= 0
            for label, members in indices_by(node).items():
                rows = scene.candidates.rows_within(np.unique(np.concatenate([scene.locals[m].view for m in members])))
                if len(members) > 1:
                    scene = self._close_loops(scene, context, members, ratios, rows[~examined[rows]])
                    examined[rows] = True
                    grown = np.append(grown, np.full(len(scene.locals) - len(grown), label))
            if len(grown) > len(node):  # the nodes are split wherever no scale ratio ties a new model in
                ratios = estimate_scale_ratios(scene.locals)
                node = label_components(len(grown), ratios.pairs[np.ptp(grown[ratios.pairs], axis=1) == 0])
        return average_local_models(average_intrinsics(scene))

    def _close_loops(self, scene: Scene, context: Context, members: Array, ratios: ScaleRatios, rows: Array) -> Scene:
        """Verify the candidates at `rows` against the average of some models."""
        candidates = scene.candidates.select(rows)
        untried = (candidates.status == PairStatus.UNTRIED) & (candidates.score > _MIN_SCORE)
        if not (untried | (candidates.inliers > 0)).any():
            return scene
        views, poses = average_models(scene, members, ratios)
        models = tuple(scene.locals[m].replace(view=np.searchsorted(views, scene.locals[m].view)) for m in members)
        part = Scene(
            scene.views.select(views), scene.cameras, locals=models, poses=Poses.of(poses, np.zeros_like(views))
        )
        world, pairs = build_world_model(part), np.searchsorted(views, candidates.pairs)
        untried[untried] = measure_covisibility(world, pairs[untried], 3 * MAX_RAY_ERROR) > 0
        chosen = untried | (candidates.inliers > 0)
        rows = rows[chosen][
            (rank_edges_by_node(pairs[chosen], pair_strength(candidates)[chosen]) < self.neighbours).any(1)
        ]
        scene = match_pairs(scene, context, rows)
        rows = rows[scene.candidates.inliers[rows] > 0]

        candidates = scene.candidates.select(rows)
        pairs = np.searchsorted(views, candidates.pairs)
        errors = measure_ray_errors(world, pairs, fetch_matches(scene, context, candidates))
        allowed = np.full(len(rows), MAX_RAY_ERROR)
        if (far := (errors.max(0) > allowed) & (candidates.inliers >= STRONG_INLIERS)).any():
            # Drift grows along the way between two views, and a doppelganger's error does not.
            ties = np.searchsorted(views, scene.edges.pairs[np.isin(scene.edges.local, members)])
            steps = norm(np.diff(centres_of(poses)[ties], axis=1))[:, 0] / typical_depth(world)
            allowed[far] += _MAX_DRIFT * path_lengths(len(views), ties, steps, pairs[far])
        true = errors.max(0) <= allowed
        gaps = candidates.pairs[true & np.any(errors.T > _MAX_GAP, axis=1)]
        log.debug(
            "in %d views, %d of %d pairs close loops, %d with a gap", len(views), true.sum(), len(rows), len(gaps)
        )
        loops = Edges.of(candidates.pairs[true], measure_covisibility(world, pairs[true], MAX_RAY_ERROR), loop=True)
        status = np.where(true, PairStatus.VERIFIED, PairStatus.SUSPECTED)
        scene = scene.replace(
            candidates=scene.candidates.assign(rows, status=status), edges=Edges.concatenate([scene.edges, loops])
        )
        if not len(gaps):
            return scene
        linked = scene.candidates.select(scene.candidates.verified)
        neighbours = Neighbours(len(scene.views), linked.pairs, pair_strength(linked))
        groups = [
            np.sort(neighbours.padded(star, self.loop_size)) for star in cover_with_stars(gaps, self.loop_size // 2)
        ]
        return with_models(
            scene, [new for new in infer(scene, context, groups) if new and _is_drift(new.model, world, views)]
        )


def _is_drift(model: LocalModel, world: LocalModel, views: Array) -> bool:
    """Whether drift can explain how a new model's rotations differ from those of `views` so far."""
    _, here, there = np.intersect1d(model.view, views, return_indices=True)
    return (
        len(here) < 2 or rotation_disagreement(model.cam_from_local[here], world.cam_from_local[there]) < _MAX_DRIFT_DEG
    )


def _pair_up(node: Array, ratios: ScaleRatios) -> Array:
    """Each node with the neighbour that it shares most with: one round of building a maximum spanning tree."""
    ends = node[ratios.pairs]
    across = np.flatnonzero(ends[:, 0] != ends[:, 1])
    tree = across[spanning_tree(node.max(initial=0) + 1, ends[across], ratios.weight[across])]
    return ends[tree[(rank_edges_by_node(ends[tree], ratios.weight[tree]) == 0).any(1)]]
