"""MST clustering (Preferred Networks, 2026): few groups, tied together by the most trusted pairs alone."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Array, Clusterer, Context, Scene
from recon.geometry.graphs import best_ranks, diameter, pair_keys, spanning_tree
from recon.plugins.cluster.partition import overlapping_groups
from recon.plugins.cluster.repair import repaired
from recon.plugins.common.grouping import Neighbours, covering_stars
from recon.plugins.common.verification import TIGHT, Checked, infer, judged, with_models
from recon.plugins.common.viewgraph import explored, strength

_TRUSTED_SHARE = 0.25


@dataclass(frozen=True)
class Mst(Clusterer):
    """Cuts a maximum spanning tree of the views into overlapping local graphs."""

    cluster_size: Annotated[int, Ge(4)] = 48
    """The most views in a cluster, within which the judge checks the tree's edges."""
    local_size: Annotated[int, Ge(4)] = 24
    """The most views in a local graph, which the backbone reconstructs."""
    overlap: Annotated[int, Ge(2)] = 5
    """The views that neighbouring groups share, up to half of a group."""
    max_diameter: Annotated[int, Ge(2)] = 3
    """A wider local graph is split into stars, unless its matches already fit it to within their noise."""
    neighbours: Annotated[int, Ge(1)] = 5
    """Candidates to match for each view at first."""

    def run(self, scene: Scene, context: Context) -> Scene:
        scene = explored(scene, context, self.neighbours)
        count, pairs, weights = len(scene.views), scene.candidates.pairs, strength(scene.candidates)
        tree = spanning_tree(count, pairs, weights)
        # A doubted edge goes below every other matched pair, so it returns only where nothing else connects.
        doubted = self._doubted(scene, context, tree, weights)
        weights = np.where(doubted, np.where(weights > 1, 1 + 1e-3 * weights, 1e-3 * weights), weights)
        tree = spanning_tree(count, pairs, weights)

        groups = overlapping_groups(count, pairs[tree], weights[tree], self.local_size, self.overlap)
        results = infer(scene, context, groups)
        scene = with_models(scene, [part for each in results if each for part in self._narrowed(scene, context, each)])
        return repaired(scene, context, self.local_size, groups)

    def _doubted(self, scene: Scene, context: Context, tree: Array, weights: Array) -> Array:
        """The tree's edges that the judge puts outside the best quarter of the cluster for both of their views."""
        pairs = scene.candidates.pairs
        clusters = overlapping_groups(len(scene.views), pairs[tree], weights[tree], self.cluster_size, self.overlap)
        groups = [scene.group(members) for members in clusters]
        verdicts = judged(context, groups)
        doubted = [np.empty(0, np.int64)]
        for members, group, scores in zip(clusters, groups, verdicts, strict=True):
            outside = (best_ranks(group.pairs, scores) >= max(2, _TRUSTED_SHARE * (len(members) - 1))).all(1)
            doubted.append(pair_keys(members[group.pairs[outside]]))
        return np.isin(pair_keys(pairs), np.concatenate(doubted)) & np.isin(np.arange(len(pairs)), tree)

    def _narrowed(self, scene: Scene, context: Context, checked: Checked) -> list[Checked | None]:
        """A local graph as it is, or if it is wide and rough, overlapping stars in its place."""
        views, local = np.unique(checked.pairs, return_inverse=True)
        if checked.miss <= TIGHT or diameter(len(views), local.reshape(-1, 2)) <= self.max_diameter:
            return [checked]
        neighbours = Neighbours(len(scene.views), checked.pairs, checked.weight)
        stars = covering_stars(checked.pairs, self.local_size - 2)
        sizes = [min(len(star) + self.overlap, self.local_size) for star in stars]
        return infer(scene, context, [np.sort(neighbours.padded(*each)) for each in zip(stars, sizes, strict=True)])
