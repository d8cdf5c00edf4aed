"""Joining unregistered views and separate components, by matching harder and reconstructing across the gaps."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import MAX_EFFORT, Array, Context, Edges, Linker, PairConfiguration, PairStatus, Scene
from recon.geometry.arrays import rank_within
from recon.geometry.cameras import GUESSED_FOCAL_STD
from recon.geometry.graphs import pair_keys, pairs_apart, rank_edges_by_node
from recon.plugins.common.local_models.alignment import build_world_model
from recon.plugins.common.local_models.averaging import average_local_models
from recon.plugins.common.pairs.view_graph import ENOUGH_INLIERS, match_pairs, pair_strength
from recon.plugins.common.verification.reconnection import (
    crosses_components,
    grow_group,
    reconnect_components,
    verified_neighbours,
)
from recon.plugins.link.global_model.refinement import refine_globally

_MAX_BUDGET_VIEWS = 16  # of a component, that count towards the number of its pairs that are matched again
_MAX_BRIDGES = 3  # that each component tries in one round
_GROUP_VIEWS = 8  # that are reconstructed around a bridge
_PATIENCE_ROUNDS = 3  # that may join nothing before the search stops
_CHAIN_EDGE_WEIGHT = 1e-3  # of the edges that only keep a component connected


@dataclass(frozen=True)
class Rescue(Linker):
    """Joins separate models and unregistered views. It matches across the gaps at the highest effort, and reconstructs
    the views around each pair that bridges one. If no third view overlaps a pair enough, its two views are joined by
    their depth. The result is refined as by `global`."""

    needs = ("poses", "locals", "edges")

    tries: Annotated[int, Ge(1)] = 6
    """The number of candidate pairs to match for each view that is outside the largest model."""

    def run(self, scene: Scene, context: Context) -> Scene:
        if not len(scene.candidates) or not scene.poses.component.any():
            return scene
        components = _components_as_local_models(scene)
        search = _BridgeSearch(context, self.tries, len(scene.candidates))
        joined = reconnect_components(components, context, search.propose_groups, _PATIENCE_ROUNDS)
        scene = _adopt_joins(scene, joined, first_new_model=len(components.locals))
        return refine_globally(scene, context)


class _BridgeSearch:
    """Proposes groups around bridges, the pairs between components, and remembers how often each was tried."""

    def __init__(self, context: Context, pairs_per_view: int, candidate_count: int) -> None:
        self._context = context
        self._pairs_per_view = pairs_per_view
        self._times_tried = np.zeros(candidate_count, int)

    def propose_groups(self, scene: Scene, component: Array, attempt: int) -> tuple[Scene, list[Array]]:
        """One round of the search, as `reconnect_components` calls it."""
        crossing = np.flatnonzero(crosses_components(scene.candidates.pairs, component))
        effort = min(attempt + 1, MAX_EFFORT)
        if attempt == 1:  # the matches at hand were not enough
            scene = self._match_at_max_effort(scene, component, crossing)
            self._times_tried[:] = 0

        bridges = self._find_untried_bridges(scene, crossing)
        if not len(bridges) and effort == MAX_EFFORT:  # a suspected doppelganger may be the only link that there is
            bridges = crossing[scene.candidates.status[crossing] == PairStatus.SUSPECTED]
            scene = scene.replace(candidates=scene.candidates.assign(bridges, status=PairStatus.VERIFIED))
        bridges = _select_best_bridges(scene, component, bridges)

        groups = self._build_groups(scene, bridges)
        self._times_tried[bridges] += 1
        return _match_around_bridges(scene, self._context, bridges, groups, effort), groups

    def _match_at_max_effort(self, scene: Scene, component: Array, crossing: Array) -> Scene:
        """Match the likeliest crossing pairs of each smaller component, within a budget that grows with its size."""
        smaller = component[scene.candidates.pairs[crossing]].max(1)
        budget = self._pairs_per_view * np.bincount(component).clip(max=_MAX_BUDGET_VIEWS)
        rank = rank_within(smaller, pair_strength(scene.candidates)[crossing])
        wanted = (rank < budget[smaller]) & (scene.candidates.inliers[crossing] < ENOUGH_INLIERS)
        return match_pairs(scene, self._context, crossing[wanted], MAX_EFFORT)

    def _find_untried_bridges(self, scene: Scene, crossing: Array) -> Array:
        """The verified crossing pairs that are yet to be tried in a group, or alone if two views can give a model."""
        candidates = scene.candidates.select(crossing)
        # A homography has two poses, and two views alone do not tell a focal length.
        guessed = ((scene.cameras.focal_std >= GUESSED_FOCAL_STD) & ~scene.cameras.calibrated)[scene.views.camera]
        solvable_alone = (candidates.configuration != PairConfiguration.ROTATION) & ~guessed[candidates.pairs].any(1)
        max_tries = np.where(solvable_alone, 2, 1)
        return crossing[candidates.verified & (self._times_tried[crossing] < max_tries)]

    def _build_groups(self, scene: Scene, bridges: Array) -> list[Array]:
        """Each bridge with its neighbours, or alone if that has already failed."""
        neighbours = verified_neighbours(scene)
        groups = []
        for row in bridges:
            pair = scene.candidates.pairs[row]
            groups.append(pair if self._times_tried[row] else grow_group(neighbours, pair.tolist(), _GROUP_VIEWS))
        return groups


def _select_best_bridges(scene: Scene, component: Array, bridges: Array) -> Array:
    """Keep the few best-matched bridges between each two components, and of those the few best of each component."""
    ends = component[scene.candidates.pairs]
    inliers = scene.candidates.inliers
    bridges = bridges[rank_within(pair_keys(ends[bridges]), inliers[bridges]) < _MAX_BRIDGES]
    ranks = rank_edges_by_node(ends[bridges], inliers[bridges])
    return bridges[(ranks < _MAX_BRIDGES).any(1)]


def _match_around_bridges(scene: Scene, context: Context, bridges: Array, groups: list[Array], effort: int) -> Scene:
    """Match each bridge, and its ends to the rest of its group, except for suspected doppelgangers."""
    candidates = scene.candidates
    wanted = [bridges]
    for row, group in zip(bridges, groups, strict=True):
        at_ends = candidates.rows_around(candidates.pairs[row])
        wanted.append(np.intersect1d(candidates.rows_within(group), at_ends))
    rows = np.unique(np.concatenate(wanted))
    return match_pairs(scene, context, rows[candidates.status[rows] != PairStatus.SUSPECTED], effort)


def _components_as_local_models(scene: Scene) -> Scene:
    """Replace the local models by one for each component, so that averaging can join them."""
    world = build_world_model(scene)
    within = scene.edges.select(scene.poses.together(scene.edges.pairs))
    edges = [within.replace(local=scene.poses.component[within.pairs[:, 0]])]
    models = []
    for label, views in enumerate(scene.poses.models):
        chain = views[pairs_apart(len(views), [1])]
        edges.append(Edges.of(chain, np.full(len(chain), _CHAIN_EDGE_WEIGHT), local=label))
        models.append(world.select(views))
    return scene.replace(locals=tuple(models), edges=Edges.concatenate(edges))


def _adopt_joins(scene: Scene, joined: Scene, first_new_model: int) -> Scene:
    """Take the new matches, local models and edges of `joined`, and the poses that averaging its models gives."""
    scene = scene.replace(candidates=joined.candidates)
    new_models = joined.locals[first_new_model:]
    if not new_models:
        return scene
    new_edges = joined.edges.select(joined.edges.local >= first_new_model)
    new_edges = new_edges.replace(local=new_edges.local - first_new_model + len(scene.locals))
    return scene.replace(
        poses=average_local_models(joined).poses,
        locals=scene.locals + new_models,
        edges=Edges.concatenate([scene.edges, new_edges]),
    )
