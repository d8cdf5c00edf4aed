"""MST clustering (Preferred Networks, 2026): few groups, tied together by the most trusted pairs alone."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Array, Clusterer, Context, Group, Scene
from recon.geometry.graphs import best_ranks, diameter, pair_keys, spanning_tree
from recon.plugins.cluster.partition import overlapping_groups
from recon.plugins.common.grouping import Neighbours, covering_stars
from recon.plugins.common.merging import model_components
from recon.plugins.common.verification import TIGHT, Checked, infer, with_models
from recon.plugins.common.viewgraph import explored, matched, strength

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
        for effort in (0, 1):
            scene = self._repaired(scene, context, effort, groups)
        return scene

    def _doubted(self, scene: Scene, context: Context, tree: Array, weights: Array) -> Array:
        """The tree's edges that the judge puts outside the best quarter of the cluster for both of their views."""
        pairs = scene.candidates.pairs
        clusters = overlapping_groups(len(scene.views), pairs[tree], weights[tree], self.cluster_size, self.overlap)
        groups = [scene.group(members) for members in clusters]
        verdicts = context.map("judging", _judge, ((group,) for group in groups))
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

    def _repaired(self, scene: Scene, context: Context, effort: int, tried: list[Array]) -> Scene:
        """Try again, in new groups, across the matched pairs that the local models have failed to join."""
        candidates, count = scene.candidates, len(scene.views)
        part = model_components(scene)[1]
        part = np.where(part < 0, count + np.arange(count), part)[candidates.pairs]
        across = np.flatnonzero((part[:, 0] != part[:, 1]) & (candidates.inliers > 0))
        bridges = across[spanning_tree(2 * count, part[across], candidates.inliers[across])]
        neighbours, size = (
            Neighbours.of(scene.replace(candidates=candidates.select(candidates.inliers > 0))),
            self.local_size,
        )
        cores = overlapping_groups(count, candidates.pairs[bridges], candidates.inliers[bridges], max(4, size // 2), 2)
        groups = [np.sort(neighbours.padded(core.tolist(), min(size, len(core) + 2 * self.overlap))) for core in cores]
        if effort:
            ends = np.isin(candidates.pairs, candidates.pairs[bridges])
            near = np.any(ends & (best_ranks(candidates.pairs, strength(candidates)) < 4), axis=1)
            scene = matched(scene, context, near, effort)
        else:
            groups = [group for group in groups if not any(np.array_equal(group, other) for other in tried)]
        results = infer(scene, context, groups)
        label = np.zeros(count, int)
        label[candidates.pairs] = part
        return with_models(scene, [each for each in results if each and len(set(label[each.model.view])) > 1])


def _judge(context: Context, group: Group) -> Array:
    return context.judge(group)
