"""MST clustering (Preferred Networks, 2026): few groups, connected by the most confident pairs alone."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Array, Clusterer, Context, Scene
from recon.geometry.graphs import diameter, spanning_tree
from recon.plugins.common.pairs.doppelgangers import CLUSTER_SIZE, OVERLAP, confidence_weights, suspect_doppelgangers
from recon.plugins.common.pairs.neighbourhoods import Neighbours, cover_with_stars
from recon.plugins.common.pairs.partition import partition_forest
from recon.plugins.common.pairs.view_graph import match_best_candidates
from recon.plugins.common.verification.checks import VerifiedLocalModel, select_consistent_models
from recon.plugins.common.verification.group_reconstruction import infer, with_models
from recon.plugins.common.verification.ray_errors import NOISE_RAY_ERROR
from recon.plugins.common.verification.reconnection import grow_group, reconnect_local_models

_MIN_STAR_OVERLAP_VIEWS = 2  # the room that a star leaves in its group for the views of its neighbours


@dataclass(frozen=True)
class Mst(Clusterer):
    """Cuts a maximum spanning tree of the view graph into overlapping groups, and reconstructs each."""

    cluster_size: Annotated[int, Ge(4)] = CLUSTER_SIZE
    """The maximum number of views in a cluster, within which the judge checks the tree's edges for doppelgangers."""
    local_size: Annotated[int, Ge(4)] = 24
    """The maximum number of views in a group that the backbone reconstructs."""
    overlap: Annotated[int, Ge(2)] = OVERLAP
    """The number of views that neighbouring groups have in common, up to half of a group."""
    max_diameter: Annotated[int, Ge(2)] = 3
    """A group whose graph has a larger diameter, in edges, is split into stars and reconstructed again, unless its
    matches already fit its model to within their noise."""
    neighbours: Annotated[int, Ge(1)] = 5
    """The minimum number of candidate pairs to match for each view, counting those that the `graph` step matched."""

    def run(self, scene: Scene, context: Context) -> Scene:
        scene = match_best_candidates(scene, context, self.neighbours)
        scene = suspect_doppelgangers(scene, context, self.cluster_size, self.overlap)
        groups = self._partition_tree(scene)
        results = infer(scene, context, groups)
        results = self._split_wide_models(scene, context, results)
        scene = with_models(scene, select_consistent_models(results))
        return reconnect_local_models(scene, context, self.local_size)

    def _partition_tree(self, scene: Scene) -> list[Array]:
        """Cut the maximum spanning tree of the view graph into overlapping groups."""
        count = len(scene.views)
        pairs = scene.candidates.pairs
        weights = confidence_weights(scene.candidates)
        tree = spanning_tree(count, pairs, weights)
        return partition_forest(count, pairs[tree], weights[tree], self.local_size, self.overlap)

    def _split_wide_models(
        self, scene: Scene, context: Context, results: list[VerifiedLocalModel | None]
    ) -> list[VerifiedLocalModel | None]:
        """Replace each model that is both wide and inexact by the models of overlapping stars."""
        narrow: list[VerifiedLocalModel | None] = []
        for result in filter(None, results):
            if result.error <= NOISE_RAY_ERROR or _graph_diameter(result) <= self.max_diameter:
                narrow.append(result)
            else:
                narrow += infer(scene, context, self._split_into_stars(scene, result))
        return narrow

    def _split_into_stars(self, scene: Scene, result: VerifiedLocalModel) -> list[Array]:
        neighbours = Neighbours(len(scene.views), result.pairs, result.weight)
        stars = cover_with_stars(result.pairs, self.local_size - _MIN_STAR_OVERLAP_VIEWS)
        return [grow_group(neighbours, star, min(len(star) + self.overlap, self.local_size)) for star in stars]


def _graph_diameter(result: VerifiedLocalModel) -> int:
    views, rows = np.unique(result.pairs, return_inverse=True)
    return diameter(len(views), rows.reshape(-1, 2))
