"""MST clustering (Preferred Networks, 2026): few groups, tied together by the most trusted pairs alone."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Array, Clusterer, Context, Scene
from recon.geometry.graphs import diameter, least_on_path, spanning_tree
from recon.plugins.cluster.partition import overlapping_groups
from recon.plugins.cluster.repair import repaired
from recon.plugins.common.grouping import Neighbours, covering_stars
from recon.plugins.common.verification import TIGHT, Checked, infer, judged, odds, with_models
from recon.plugins.common.viewgraph import explored, strength

_NEAR = 3  # edges of the tree
_RIVAL = 0.8
_ORDERED = 0.7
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
    """Candidates to match for each view at first."""

    def run(self, scene: Scene, context: Context) -> Scene:
        scene = explored(scene, context, self.neighbours)
        count, candidates = len(scene.views), scene.candidates
        pairs, trust = candidates.pairs, self._trust(scene, context)
        weights = np.where(trust > 0, 1 + trust, 0.5 * strength(candidates))
        tree = spanning_tree(count, pairs, weights)
        groups = overlapping_groups(count, pairs[tree], weights[tree], self.local_size, self.overlap)

        # A look-alike is far apart along the tree, or has the matches to overrule it without the trust.
        matches, trusted = (
            least_on_path(count, pairs[tree], v[tree], pairs, _NEAR) for v in (candidates.inliers, trust)
        )
        aside = np.isnan(matches) | ((candidates.inliers > _RIVAL * matches) & (trust < trusted / 2))
        scene = scene.replace(candidates=candidates.replace(trust=trust, aside=aside))
        results = infer(scene, context, groups)
        scene = with_models(scene, [part for each in results if each for part in self._narrowed(scene, context, each)])
        return repaired(scene, context, self.local_size, groups)

    def _trust(self, scene: Scene, context: Context) -> Array:
        """The judge's odds for each matched pair, asked cluster by cluster along a first tree of the most matches."""
        count, candidates, weights = len(scene.views), scene.candidates, strength(scene.candidates)
        pairs, matched = candidates.pairs, candidates.inliers > 0
        tree = spanning_tree(count, pairs, weights)
        clusters = overlapping_groups(count, pairs[tree], weights[tree], self.cluster_size, self.overlap)
        batches = [np.flatnonzero(matched & np.isin(pairs, members).any(1)) for members in clusters]
        scores = judged(scene, context, [rows for rows in batches if len(rows)])
        # Where nearly every image matches the next by name, the names tell the order of capture.
        following = np.diff(pairs)[:, 0] == 1
        ordered = (following & matched).sum() > _ORDERED * (count - 1) and following[tree].mean() > _ORDERED / 2
        return odds(scores) * np.where(following & ordered, _ORDER_ODDS, 1)

    def _narrowed(self, scene: Scene, context: Context, checked: Checked) -> list[Checked | None]:
        """A local graph as it is, or if it is wide and rough, overlapping stars in its place."""
        views, local = np.unique(checked.pairs, return_inverse=True)
        if checked.miss <= TIGHT or diameter(len(views), local.reshape(-1, 2)) <= self.max_diameter:
            return [checked]
        neighbours = Neighbours(len(scene.views), checked.pairs, checked.weight)
        stars = covering_stars(checked.pairs, self.local_size - 2)
        sizes = [min(len(star) + self.overlap, self.local_size) for star in stars]
        return infer(scene, context, [np.sort(neighbours.padded(*each)) for each in zip(stars, sizes, strict=True)])
