"""MST clustering (Preferred Networks, 2026): few groups, tied together by the most trusted pairs alone."""

import logging
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Clusterer, Context, PairStatus, Scene
from recon.geometry.graphs import diameter, least_on_path, spanning_tree
from recon.plugins.common.grouping import Neighbours, covering_stars
from recon.plugins.common.mapping.reconnection import reconnect_local_models
from recon.plugins.common.partition import overlapping_groups
from recon.plugins.common.verification import (
    NOISE_RAY_ERROR,
    VerifiedLocalModel,
    infer,
    select_consistent_models,
    with_models,
)
from recon.plugins.common.view_graph import match_best_candidates, pair_strength, score_pairs

log = logging.getLogger(__name__)

_MAX_HOPS = 3  # along the tree, between the views of a pair that is not suspected
_RIVAL_FRACTION = 0.8  # of the matches along the tree, with which a pair could overrule it
_ORDERED_FRACTION = 0.7  # of the views that match the next by name, for the names to tell the order of capture
_ORDER_ODDS = 8.0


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
    """The fewest candidates to have matched for each view. Those that the `graph` step matched count."""

    def run(self, scene: Scene, context: Context) -> Scene:
        scene = self._judge_pairs(match_best_candidates(scene, context, self.neighbours), context)
        count, candidates = len(scene.views), scene.candidates
        pairs, inliers, trust = candidates.pairs, candidates.inliers, candidates.trust
        weights = np.where(trust > 0, 1 + trust, 0.5 * pair_strength(candidates))
        tree = spanning_tree(count, pairs, weights)

        # A doppelganger is far apart along the tree, or has the matches to overrule it without the trust.
        tree_inliers, tree_trust = (
            least_on_path(count, pairs[tree], v[tree], pairs, _MAX_HOPS) for v in (inliers, trust)
        )
        rival = (inliers > _RIVAL_FRACTION * tree_inliers) & (trust < tree_trust / 2)
        suspected = candidates.verified & (np.isnan(tree_inliers) | rival)
        log.debug("%d of %d verified pairs may be doppelgangers", suspected.sum(), candidates.verified.sum())
        scene = scene.replace(candidates=candidates.assign(suspected, status=PairStatus.SUSPECTED))

        groups = overlapping_groups(count, pairs[tree], weights[tree], self.local_size, self.overlap)
        models = [part for each in infer(scene, context, groups) if each for part in self._narrow(scene, context, each)]
        return reconnect_local_models(with_models(scene, select_consistent_models(models)), context, self.local_size)

    def _judge_pairs(self, scene: Scene, context: Context) -> Scene:
        """Have each matched pair judged, cluster by cluster along a first tree of the most matches."""
        count, candidates, weights = len(scene.views), scene.candidates, pair_strength(scene.candidates)
        pairs, matched = candidates.pairs, candidates.inliers > 0
        tree = spanning_tree(count, pairs, weights)
        clusters = overlapping_groups(count, pairs[tree], weights[tree], self.cluster_size, self.overlap)
        batches = [rows[matched[rows]] for rows in map(candidates.rows_around, clusters) if matched[rows].any()]
        scene = score_pairs(scene, context, batches)
        following = np.diff(pairs)[:, 0] == 1
        matches_next = (following & matched).sum() > _ORDERED_FRACTION * (count - 1)
        if not matches_next or following[tree].mean() <= _ORDERED_FRACTION / 2:
            return scene
        log.debug("nearly every view matches the next by name, so the names are taken for the order of capture")
        trust = scene.candidates.trust * np.where(following, _ORDER_ODDS, 1)
        return scene.replace(candidates=scene.candidates.replace(trust=trust))

    def _narrow(self, scene: Scene, context: Context, found: VerifiedLocalModel) -> list[VerifiedLocalModel | None]:
        """A local graph as it is, or if it is wide and rough, overlapping stars in its place."""
        views, local = np.unique(found.pairs, return_inverse=True)
        if found.error <= NOISE_RAY_ERROR or diameter(len(views), local.reshape(-1, 2)) <= self.max_diameter:
            return [found]
        neighbours = Neighbours(len(scene.views), found.pairs, found.weight)
        stars = covering_stars(found.pairs, self.local_size - 2)
        sizes = [min(len(star) + self.overlap, self.local_size) for star in stars]
        return infer(scene, context, [np.sort(neighbours.padded(*each)) for each in zip(stars, sizes, strict=True)])
