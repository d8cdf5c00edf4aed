"""Tracks from plain feature matches."""

from dataclasses import dataclass

from recon.core import Context, Scene, Tracker
from recon.geometry.graphs import best_ranks
from recon.plugins.common.pairs import pair_arguments, verified
from recon.plugins.common.tracks import build_tracks, edge_rows, match_history


@dataclass(frozen=True)
class Sift(Tracker):
    """Joins the matcher's verified matches along the edges."""

    neighbours: int = 8
    """Edges to match for each view, besides those already matched."""

    def run(self, scene: Scene, context: Context) -> Scene:
        edges = scene.edges.select(edge_rows(scene))
        inliers, effort = match_history(scene, edges.pairs)
        chosen = (inliers > 0) | (best_ranks(edges.pairs, edges.weight) < self.neighbours).any(1)
        tasks = (pair_arguments(scene, *each) for each in zip(edges.pairs[chosen], effort[chosen], strict=True))
        found = context.map("matching", verified, tasks, context.tool("matcher"))
        return scene.with_tracks("sift", build_tracks(scene, edges.pairs[chosen], found))
