"""Hierarchical global positioning (Preferred Networks, 2026): merge neighbours first, closing loops on the way.

Each local model starts as a cluster of its own. Each level merges neighbouring clusters, and closes the loops within
them while their drift is still small.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Array, Context, Merger, Scene
from recon.geometry.arrays import indices_by
from recon.geometry.averaging import ScaleRatios
from recon.geometry.graphs import find_pair_rows, label_components, rank_edges_by_node, spanning_tree
from recon.plugins.common.local_models.averaging import average_intrinsics, average_local_models
from recon.plugins.common.local_models.scale import estimate_scale_ratios
from recon.plugins.common.verification.reconnection import crosses_components
from recon.plugins.merge.hierarchical.loop_closing import close_loops


@dataclass(frozen=True)
class Hierarchical(Merger):
    """Averages ever larger sets of local models. Within each set it verifies the candidate pairs that no model
    contains, which closes loops. Where such a pair shows more drift than bundle adjustment would remove, it
    reconstructs a new local model around the pair."""

    loop_size: Annotated[int, Ge(4)] = 12
    """The maximum number of views in a local model that is reconstructed to close a loop."""
    neighbours: Annotated[int, Ge(1)] = 3
    """The number of its best new pairs that each view has verified at each level."""

    def run(self, scene: Scene, context: Context) -> Scene:
        scene = average_intrinsics(scene)
        ratios = estimate_scale_ratios(scene.locals)
        cluster = np.arange(len(scene.locals))
        examined = np.zeros(len(scene.candidates), bool)
        while crosses_components(ratios.pairs, cluster).any():
            cluster = _merge_neighbouring_clusters(cluster, ratios)
            model_count = len(scene.locals)
            scene, cluster = self._close_loops_in_clusters(scene, context, cluster, ratios, examined)
            if len(scene.locals) > model_count:
                ratios = estimate_scale_ratios(scene.locals)
                cluster = _split_disconnected_clusters(cluster, ratios)
        scene = average_intrinsics(scene)
        return average_local_models(scene)

    def _close_loops_in_clusters(
        self, scene: Scene, context: Context, cluster: Array, ratios: ScaleRatios, examined: Array
    ) -> tuple[Scene, Array]:
        """Close each cluster's loops, and mark their candidates in `examined`. New models join their cluster."""
        examined |= find_pair_rows(scene.edges.pairs, scene.candidates.pairs) >= 0
        for label, members in indices_by(cluster).items():
            if len(members) < 2:
                continue
            views = np.concatenate([scene.locals[index].view for index in members])
            rows = scene.candidates.rows_within(np.unique(views))
            rows = rows[~examined[rows]]
            scene = close_loops(scene, context, members, ratios, rows, self.neighbours, self.loop_size)
            examined[rows] = True
            new_model_count = len(scene.locals) - len(cluster)
            cluster = np.append(cluster, np.full(new_model_count, label))
        return scene, cluster


def _merge_neighbouring_clusters(cluster: Array, ratios: ScaleRatios) -> Array:
    """Merge each cluster with the neighbour that it overlaps the most: one round of Boruvka's algorithm."""
    count = cluster.max() + 1
    crossing = ratios.select(crosses_components(ratios.pairs, cluster))
    links = crossing.replace(pairs=cluster[crossing.pairs])
    tree = links.select(spanning_tree(count, links.pairs, links.weight))
    best_of_an_end = (rank_edges_by_node(tree.pairs, tree.weight) == 0).any(1)
    return label_components(count, tree.pairs[best_of_an_end])[cluster]


def _split_disconnected_clusters(cluster: Array, ratios: ScaleRatios) -> Array:
    """Split the clusters wherever no scale ratio connects a new model to the rest."""
    within = ~crosses_components(ratios.pairs, cluster)
    return label_components(len(cluster), ratios.pairs[within])
