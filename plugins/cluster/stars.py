"""GLUEMAP's view graph and its local stars."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Lt

from recon.core import Clusterer, Context, Scene
from recon.geometry.arrays import indices_by
from recon.geometry.graphs import label_components, spanning_tree
from recon.plugins.common.pairs.neighbourhoods import Neighbours
from recon.plugins.common.pairs.view_graph import match_best_candidates, pair_strength, score_pairs
from recon.plugins.common.verification.inference import VerifiedLocalModel, infer, select_consistent_models, with_models
from recon.plugins.common.verification.reconnection import reconnect_local_models

_STEP, _FLOOR = 0.1, 0.2


@dataclass(frozen=True)
class Stars(Clusterer):
    """Keeps the pairs that the judge trusts, and has the backbone reconstruct each view with its neighbours."""

    threshold: Annotated[float, Gt(0), Lt(1)] = 0.8
    """The least score of a pair. It is lowered step by step for pairs that join separate parts."""
    size: Annotated[int, Ge(2)] = 25
    """The most neighbours in a star."""
    neighbours: Annotated[int, Ge(1)] = 10
    """The fewest candidates to have matched for each view. Those that the `graph` step matched count."""

    def run(self, scene: Scene, context: Context) -> Scene:
        scene = match_best_candidates(scene, context, self.neighbours)
        count, pairs = len(scene.views), scene.candidates.pairs
        # A judge that goes by matches is not asked about pairs that have none.
        rows = np.flatnonzero((scene.candidates.inliers > 0) | context.tool("judge").learned)
        scene = score_pairs(scene, context, [rows[own] for own in indices_by(pairs[rows, 0]).values()])
        scores = scene.candidates.confidence / (1 + scene.candidates.confidence)
        kept = scores > self.threshold
        for threshold in np.arange(self.threshold - _STEP, _FLOOR - 1e-9, -_STEP):
            part = label_components(count, pairs[kept])[pairs]
            kept |= (scores > threshold) & (part[:, 0] != part[:, 1])
        graph = Neighbours(count, pairs[kept], scores[kept] + 1e-3 * pair_strength(scene.candidates)[kept])
        stars = [graph.padded([view], self.size + 1) for view in np.unique(pairs[kept]).tolist()]
        results = infer(scene, context, stars)
        results = [each and _spokes(each, star[0], count) for each, star in zip(results, stars, strict=True)]
        return reconnect_local_models(with_models(scene, select_consistent_models(results)), context, self.size + 1)


def _spokes(star: VerifiedLocalModel, centre: int, count: int) -> VerifiedLocalModel:
    """With the centre's edges, and as few others as hold the star together."""
    kept = (star.pairs == centre).any(1)
    kept[spanning_tree(count, star.pairs, star.weight + kept)] = True
    return star.replace(pairs=star.pairs[kept], weight=star.weight[kept])
