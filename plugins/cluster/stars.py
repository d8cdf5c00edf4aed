"""GLUEMAP's view graph and its local stars."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Lt

from recon.core import Array, Clusterer, Context, Scene
from recon.geometry.arrays import indices_by
from recon.geometry.graphs import components, spanning_tree
from recon.plugins.cluster.repair import repaired
from recon.plugins.common.grouping import Neighbours
from recon.plugins.common.verification import Checked, infer, judged, odds, with_models
from recon.plugins.common.viewgraph import explored, strength

_STEP, _FLOOR = 0.1, 0.2


@dataclass(frozen=True)
class Stars(Clusterer):
    """Keeps the pairs that the judge trusts, and has the backbone reconstruct each view with its neighbours."""

    threshold: Annotated[float, Gt(0), Lt(1)] = 0.8
    """The least score of a pair. It is lowered step by step for pairs that join separate parts."""
    size: Annotated[int, Ge(2)] = 25
    """The most neighbours in a star."""
    neighbours: Annotated[int, Ge(1)] = 10
    """Candidates to match for each view at first."""

    def run(self, scene: Scene, context: Context) -> Scene:
        scene = explored(scene, context, self.neighbours)
        count, pairs, scores = len(scene.views), scene.candidates.pairs, _scores(scene, context)
        scene = scene.replace(candidates=scene.candidates.replace(trust=odds(scores)))
        kept = scores > self.threshold
        for threshold in np.arange(self.threshold - _STEP, _FLOOR - 1e-9, -_STEP):
            part = components(count, pairs[kept])[pairs]
            kept |= (scores > threshold) & (part[:, 0] != part[:, 1])
        graph = Neighbours(count, pairs[kept], scores[kept] + 1e-3 * strength(scene.candidates)[kept])
        stars = [graph.padded([view], self.size + 1) for view in np.unique(pairs[kept]).tolist()]
        results = infer(scene, context, stars)
        scene = with_models(
            scene, [each and _spokes(each, s[0], count) for each, s in zip(results, stars, strict=True)]
        )
        return repaired(scene, context, self.size + 1, stars)


def _scores(scene: Scene, context: Context) -> Array:
    """The judge's score of each candidate. One that judges by matches is not asked about pairs that have none."""
    candidates = scene.candidates
    rows = np.flatnonzero((candidates.inliers > 0) | context.tool("judge").learned)
    return judged(scene, context, [rows[own] for own in indices_by(candidates.pairs[rows, 0]).values()])


def _spokes(star: Checked, centre: int, count: int) -> Checked:
    """With the centre's edges, and as few others as hold the star together."""
    kept = (star.pairs == centre).any(1)
    kept[spanning_tree(count, star.pairs, star.weight + kept)] = True
    return star.replace(pairs=star.pairs[kept], weight=star.weight[kept])
