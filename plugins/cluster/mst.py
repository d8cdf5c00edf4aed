"""MST clustering (Preferred Networks, 2026): few groups, tied together by the most trusted pairs alone."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Clusterer, Context, Scene
from recon.geometry.graphs import diameter, spanning_tree
from recon.plugins.common.pairs.doppelgangers import CLUSTER_SIZE, OVERLAP, confidence_weights, suspect_doppelgangers
from recon.plugins.common.pairs.neighbourhoods import Neighbours, cover_with_stars
from recon.plugins.common.pairs.partition import partition_forest
from recon.plugins.common.pairs.view_graph import match_best_candidates
from recon.plugins.common.verification.inference import (
    NOISE_RAY_ERROR,
    VerifiedLocalModel,
    infer,
    select_consistent_models,
    with_models,
)
from recon.plugins.common.verification.reconnection import reconnect_local_models


@dataclass(frozen=True)
class Mst(Clusterer):
    """Cuts a maximum spanning tree of the views into overlapping local graphs."""

    cluster_size: Annotated[int, Ge(4)] = CLUSTER_SIZE
    """The most views in a cluster, within which the judge checks the tree's edges."""
    local_size: Annotated[int, Ge(4)] = 24
    """The most views in a local graph, which the backbone reconstructs."""
    overlap: Annotated[int, Ge(2)] = OVERLAP
    """The views that neighbouring groups share, up to half of a group."""
    max_diameter: Annotated[int, Ge(2)] = 3
    """A wider local graph is split into stars, unless its matches already fit it to within their noise."""
    neighbours: Annotated[int, Ge(1)] = 5
    """The fewest candidates to have matched for each view. Those that the `graph` step matched count."""

    def run(self, scene: Scene, context: Context) -> Scene:
        scene = match_best_candidates(scene, context, self.neighbours)
        scene = suspect_doppelgangers(scene, context, self.cluster_size, self.overlap)
        count, pairs, weights = len(scene.views), scene.candidates.pairs, confidence_weights(scene.candidates)
        tree = spanning_tree(count, pairs, weights)
        groups = partition_forest(count, pairs[tree], weights[tree], self.local_size, self.overlap)
        models = [part for each in infer(scene, context, groups) if each for part in self._narrow(scene, context, each)]
        return reconnect_local_models(with_models(scene, select_consistent_models(models)), context, self.local_size)

    def _narrow(self, scene: Scene, context: Context, found: VerifiedLocalModel) -> list[VerifiedLocalModel | None]:
        """A local graph as it is, or if it is wide and rough, overlapping stars in its place."""
        views, local = np.unique(found.pairs, return_inverse=True)
        if found.error <= NOISE_RAY_ERROR or diameter(len(views), local.reshape(-1, 2)) <= self.max_diameter:
            return [found]
        neighbours = Neighbours(len(scene.views), found.pairs, found.weight)
        stars = cover_with_stars(found.pairs, self.local_size - 2)
        sizes = [min(len(star) + self.overlap, self.local_size) for star in stars]
        return infer(scene, context, [np.sort(neighbours.padded(*each)) for each in zip(stars, sizes, strict=True)])
