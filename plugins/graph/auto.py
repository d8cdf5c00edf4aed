"""Building the view graph: cheaply at first, and harder only where it comes out weak."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Array, Candidates, Context, GraphBuilder, Scene
from recon.geometry.graphs import label_components, rank_edges_by_node
from recon.plugins.common.pairs.view_graph import STRONG_INLIERS, match_best_candidates, match_pairs, pair_strength

_TRIES_BY_EFFORT = 16, 4, 3  # candidates for each weak view, and for each weakly joined part


@dataclass(frozen=True)
class Auto(GraphBuilder):
    """Matches each view's best candidates. Then it tries more of them, at rising effort, for the views with fewer
    than two strong pairs and between the parts that no strong pair joins."""

    neighbours: Annotated[int, Ge(1)] = 5
    """Candidates to match for each view at first."""

    def run(self, scene: Scene, context: Context) -> Scene:
        scene = match_best_candidates(scene, context, self.neighbours)
        for effort, tries in enumerate(_TRIES_BY_EFFORT):
            scene = match_pairs(scene, context, _find_weak_spots(len(scene.views), scene.candidates, tries), effort)
        return scene


def _find_weak_spots(count: int, candidates: Candidates, tries: int) -> Array:
    pairs, strong, strength = candidates.pairs, candidates.inliers >= STRONG_INLIERS, pair_strength(candidates)
    weak_view = np.bincount(pairs[strong].ravel(), minlength=count) < 2
    chosen = np.any(weak_view[pairs] & (rank_edges_by_node(pairs, strength) < tries), axis=1)
    parts = label_components(count, pairs[strong])[pairs]
    across = np.flatnonzero(parts[:, 0] != parts[:, 1])
    chosen[across] |= (rank_edges_by_node(parts[across], strength[across]) < tries).any(1)
    return np.flatnonzero(chosen & (candidates.inliers < 3 * STRONG_INLIERS))
