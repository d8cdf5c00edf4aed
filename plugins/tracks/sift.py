"""Tracks from plain feature matches."""

from dataclasses import dataclass

from recon.core import Context, PairStatus, Scene, Tracker
from recon.geometry.graphs import rank_edges_by_node
from recon.plugins.common.tracks import edge_rows, match_history, match_into_tracks


@dataclass(frozen=True)
class Sift(Tracker):
    """Joins the matcher's verified matches along the edges."""

    neighbours: int = 8
    """Edges to match for each view, besides those already matched."""

    def run(self, scene: Scene, context: Context) -> Scene:
        edges = scene.edges.select(edge_rows(scene))
        chosen = match_history(scene, edges.pairs)[0] == PairStatus.VERIFIED
        chosen |= (rank_edges_by_node(edges.pairs, edges.weight) < self.neighbours).any(1)
        return scene.with_tracks("sift", match_into_tracks(scene, context, edges.pairs[chosen]))
