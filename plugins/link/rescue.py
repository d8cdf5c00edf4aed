"""Spending more on the views and the small models that are still apart."""

import logging
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import MAX_EFFORT, Array, Context, Edges, Linker, PairConfiguration, PairStatus, Scene
from recon.geometry.arrays import rank_within
from recon.geometry.graphs import pair_keys, pairs_apart, rank_edges_by_node
from recon.plugins.common.local_models.averaging import average_local_models
from recon.plugins.common.local_models.depth_grids import build_world_model
from recon.plugins.common.pairs.neighbourhoods import Neighbours
from recon.plugins.common.pairs.view_graph import match_pairs, pair_strength
from recon.plugins.common.verification.reconnection import reconnect_components
from recon.plugins.link.global_model.repair import refine_globally

log = logging.getLogger(__name__)

_MAX_VIEWS = 16  # of a component, when counting its tries
_BRIDGES = 3  # for each component in a round
_GROUP_SIZE = 8
_PATIENCE = 3


@dataclass(frozen=True)
class Rescue(Linker):
    """Matches across the gaps at the highest effort, and reconstructs around each pair that bridges one. If no third
    view sees enough of a pair, its two views are tied in by their depth. The joined model is refined as by `global`."""

    needs = ("poses", "locals", "edges")

    tries: Annotated[int, Ge(1)] = 6
    """Candidates to match for each view that is outside the largest model."""

    def run(self, scene: Scene, context: Context) -> Scene:
        pairs = scene.candidates.pairs
        if not len(pairs) or not scene.poses.component.any():
            return scene
        failures = np.zeros(len(pairs), int)

        def propose(scene: Scene, label: Array, attempt: int) -> tuple[Scene, list[Array]]:
            apart = np.flatnonzero(np.ptp(label[pairs], axis=1))
            if attempt == 1:  # the pairs at hand were not enough
                smaller = label[pairs[apart]].max(1)
                tries = self.tries * np.bincount(label).clip(max=_MAX_VIEWS)[smaller]
                chosen = apart[rank_within(smaller, pair_strength(scene.candidates)[apart]) < tries]
                scene, failures[:] = match_pairs(scene, context, chosen, MAX_EFFORT), 0
            return _propose_bridges(scene, context, label, apart, failures, min(attempt + 1, MAX_EFFORT))

        parts = _as_local_models(scene)
        joined = reconnect_components(parts, context, propose, _PATIENCE)
        scene, known = scene.replace(candidates=joined.candidates), len(parts.locals)
        if len(joined.locals) > known:
            edges = joined.edges.select(joined.edges.local >= known)
            edges = Edges.concatenate([scene.edges, edges.replace(local=edges.local - known + len(scene.locals))])
            models = scene.locals + joined.locals[known:]
            scene = scene.replace(poses=average_local_models(joined).poses, locals=models, edges=edges)
        return refine_globally(scene, context) if scene.candidates.verified.any() else scene


def _as_local_models(scene: Scene) -> Scene:
    """The scene with each component as its only local model, so that averaging can join them."""
    parts, edges = scene.poses.models, scene.edges.select(scene.poses.together(scene.edges.pairs))
    edges = edges.replace(local=scene.poses.component[edges.pairs[:, 0]])
    chains = [Edges.of(v[pairs_apart(len(v), [1])], np.full(len(v) - 1, 1e-3), i) for i, v in enumerate(parts)]
    return scene.replace(
        locals=tuple(map(build_world_model(scene).select, parts)), edges=Edges.concatenate([edges, *chains])
    )


def _propose_bridges(
    scene: Scene, context: Context, label: Array, apart: Array, tried: Array, effort: int
) -> tuple[Scene, list[Array]]:
    """Groups around the best pairs that are `apart`. A pair whose group has failed is then tried on its own."""
    candidates = scene.candidates
    pairs, inliers = candidates.pairs, candidates.inliers
    # A plane has two poses, and two views alone do not tell a focal length.
    known = scene.cameras.calibrated | (scene.cameras.fixed)
    alone = (candidates.configuration != PairConfiguration.ROTATION) & known[scene.views.camera[pairs]].all(1)
    rows = apart[candidates.verified[apart] & (tried[apart] < 1 + alone[apart])]
    if not len(rows) and effort == MAX_EFFORT:  # a suspected doppelganger may be the only link that there is
        rows = apart[candidates.status[apart] == PairStatus.SUSPECTED]
        scene = scene.replace(candidates=candidates.assign(rows, status=PairStatus.VERIFIED))
    rows = rows[rank_within(pair_keys(label[pairs[rows]]), inliers[rows]) < _BRIDGES]
    rows = rows[(rank_edges_by_node(label[pairs[rows]], inliers[rows]) < _BRIDGES).any(1)]

    linked = scene.candidates.select(scene.candidates.verified)
    neighbours = Neighbours(len(scene.views), linked.pairs, pair_strength(linked))
    groups = [
        pairs[row] if tried[row] else np.sort(neighbours.padded(pairs[row].tolist(), _GROUP_SIZE)) for row in rows
    ]
    tried[rows] += 1
    near = [rows]
    for row, group in zip(rows, groups, strict=True):
        near.append(np.intersect1d(candidates.rows_within(group), candidates.rows_around(pairs[row])))
    rows = np.unique(np.concatenate(near))
    return match_pairs(scene, context, rows[scene.candidates.status[rows] != PairStatus.SUSPECTED], effort), groups
