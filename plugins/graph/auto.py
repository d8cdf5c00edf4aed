"""Building the view graph: cheaply at first, and with more effort only where it comes out weak."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Array, Candidates, Context, GraphBuilder, Scene
from recon.geometry.graphs import label_components, rank_edges_by_node
from recon.plugins.common.pairs.view_graph import (
    ENOUGH_INLIERS,
    STRONG_INLIERS,
    match_best_candidates,
    match_pairs,
    pair_strength,
)

_TRIES_BY_EFFORT = 16, 4, 3  # the candidates to match for each weak view, and for each component of strong pairs
_MIN_STRONG_PAIRS = 2  # a view with fewer is weak


@dataclass(frozen=True)
class Auto(GraphBuilder):
    """Matches and verifies each view's best candidate pairs. Then it tries more candidates, at rising effort, where the
    view graph is weak: for the views with fewer than two strong pairs (50 inliers or more), and between the components
    that no strong pair joins."""

    neighbours: Annotated[int, Ge(1)] = 5
    """The number of candidates to match for each view in the first pass."""

    def run(self, scene: Scene, context: Context) -> Scene:
        scene = match_best_candidates(scene, context, self.neighbours)
        for effort, tries in enumerate(_TRIES_BY_EFFORT):
            rows = _choose_pairs_to_strengthen(len(scene.views), scene.candidates, tries)
            scene = match_pairs(scene, context, rows, effort)
        return scene


def _choose_pairs_to_strengthen(count: int, candidates: Candidates, tries: int) -> Array:
    """The rows of the best `tries` candidates of each weak view, and of those that lead out of each component."""
    pairs = candidates.pairs
    strength = pair_strength(candidates)
    strong_pairs = pairs[candidates.inliers >= STRONG_INLIERS]

    weak_view = np.bincount(strong_pairs.ravel(), minlength=count) < _MIN_STRONG_PAIRS
    best_of_view = rank_edges_by_node(pairs, strength) < tries
    chosen = np.any(weak_view[pairs] & best_of_view, axis=1)

    components = label_components(count, strong_pairs)[pairs]
    bridges = np.flatnonzero(components[:, 0] != components[:, 1])
    best_of_component = rank_edges_by_node(components[bridges], strength[bridges]) < tries
    chosen[bridges] |= best_of_component.any(1)

    return np.flatnonzero(chosen & (candidates.inliers < ENOUGH_INLIERS))
