"""Tracks from feature matches, as the matcher gives them."""

from dataclasses import dataclass

from recon.core import Context, PairStatus, Scene, Tracker
from recon.geometry.graphs import rank_edges_by_node
from recon.plugins.common.tracks import edge_rows, match_history, match_into_tracks


@dataclass(frozen=True)
class Sift(Tracker):
    """Matches features along the pose graph's edges, and joins the verified matches into tracks."""

    neighbours: int = 8
    """The number of each view's best edges to match, besides the pairs that are already verified."""

    def run(self, scene: Scene, context: Context) -> Scene:
        edges = scene.edges.select(edge_rows(scene))
        status, _ = match_history(scene, edges.pairs)
        among_best = (rank_edges_by_node(edges.pairs, edges.weight) < self.neighbours).any(1)
        pairs = edges.pairs[(status == PairStatus.VERIFIED) | among_best]
        return scene.with_tracks("sift", match_into_tracks(scene, context, pairs))
