"""GLUEMAP's clustering: a star of neighbours around each view."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Lt

from recon.core import Array, Clusterer, Context, Scene
from recon.geometry.arrays import indices_by
from recon.geometry.graphs import label_components, spanning_tree
from recon.plugins.common.pairs.neighbourhoods import Neighbours
from recon.plugins.common.pairs.view_graph import match_best_candidates, pair_strength, score_pairs
from recon.plugins.common.verification.checks import VerifiedLocalModel, select_consistent_models
from recon.plugins.common.verification.group_reconstruction import infer, with_models
from recon.plugins.common.verification.reconnection import crosses_components, reconnect_local_models

_THRESHOLD_STEP = 0.1  # by which the score threshold falls for the pairs that join components
_MIN_THRESHOLD = 0.2  # the score below which no pair joins them
_TIE_BREAK_WEIGHT = 1e-3  # of a pair's strength, so that it orders only pairs of about equal score


@dataclass(frozen=True)
class Stars(Clusterer):
    """Keeps the pairs that the judge scores highly, and reconstructs each view together with its neighbours."""

    threshold: Annotated[float, Gt(0), Lt(1)] = 0.8
    """The minimum score of a pair. It is lowered step by step for the pairs that join separate components."""
    size: Annotated[int, Ge(2)] = 25
    """The maximum number of neighbours in a star."""
    neighbours: Annotated[int, Ge(1)] = 10
    """The minimum number of candidate pairs to match for each view, counting those that the `graph` step matched."""

    def run(self, scene: Scene, context: Context) -> Scene:
        scene = match_best_candidates(scene, context, self.neighbours)
        scene = _score_candidates(scene, context)
        stars = self._build_stars(scene)
        results = infer(scene, context, stars)
        results = [
            _prune_edges(result, star[0], len(scene.views))
            for result, star in zip(results, stars, strict=True)
            if result
        ]
        scene = with_models(scene, select_consistent_models(results))
        return reconnect_local_models(scene, context, self.size + 1)

    def _build_stars(self, scene: Scene) -> list[Array]:
        """A group for each view that has a pair above the threshold: the view, then its best neighbours."""
        candidates = scene.candidates
        scores = candidates.confidence / (1 + candidates.confidence)
        kept = self._threshold_pairs(len(scene.views), candidates.pairs, scores)
        weights = scores + _TIE_BREAK_WEIGHT * pair_strength(candidates)
        graph = Neighbours(len(scene.views), candidates.pairs[kept], weights[kept])
        centres = np.unique(candidates.pairs[kept]).tolist()
        return [graph.grow_group([centre], self.size + 1) for centre in centres]

    def _threshold_pairs(self, count: int, pairs: Array, scores: Array) -> Array:
        """Mask the pairs above the threshold, and those above a lower one that join components."""
        kept = scores > self.threshold
        for threshold in np.arange(self.threshold - _THRESHOLD_STEP, _MIN_THRESHOLD - 1e-9, -_THRESHOLD_STEP):
            component = label_components(count, pairs[kept])
            kept |= (scores > threshold) & crosses_components(pairs, component)
        return kept


def _score_candidates(scene: Scene, context: Context) -> Scene:
    """Have the judge score each view's pairs. A judge that goes by matches is not asked about pairs that have none."""
    rows = np.flatnonzero((scene.candidates.inliers > 0) | context.tool("judge").learned)
    by_first_view = indices_by(scene.candidates.pairs[rows, 0])
    return score_pairs(scene, context, [rows[batch] for batch in by_first_view.values()])


def _prune_edges(star: VerifiedLocalModel, centre: int, view_count: int) -> VerifiedLocalModel:
    """Keep the centre's edges, and as few others as connect the star."""
    kept = (star.pairs == centre).any(1)
    tree = spanning_tree(view_count, star.pairs, star.weight + kept)  # the centre's edges outweigh all others
    kept[tree] = True
    return star.replace(pairs=star.pairs[kept], weight=star.weight[kept])
