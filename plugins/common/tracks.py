"""From matched pairs to triangulated tracks."""

import numpy as np

from recon.core import Array, Scene, Tracks
from recon.geometry.graphs import best_of_each_pair, rows_in
from recon.geometry.tracks import join_matches
from recon.plugins.common.pairs import Verified, gather_keypoints

_ROUGH = 0.03  # radians: poses that were only averaged may be this far off


def edge_rows(scene: Scene) -> Array:
    """The best edge of each pair of views that are posed in one component."""
    component = scene.poses.component[scene.edges.pairs]
    rows = best_of_each_pair(scene.edges.pairs, scene.edges.weight + (scene.edges.local >= 0))
    return rows[(component[rows, 0] == component[rows, 1]) & (component[rows, 0] >= 0)]


def match_history(scene: Scene, pairs: Array) -> tuple[Array, Array]:
    """The verified matches that each pair is known to have, or -1, and the effort that found them."""
    rows = rows_in(scene.candidates.pairs, pairs)
    return np.append(scene.candidates.inliers, -1)[rows], np.append(scene.candidates.effort, 0)[rows]


def build_tracks(scene: Scene, pairs: Array, found: list[Verified]) -> Tracks:
    """Join matches into tracks, those of the best-matched pairs first, and triangulate them."""
    order = np.argsort([-len(each) for each in found], kind="stable")
    matches, view, pixels, weight = gather_keypoints(pairs[order], [found[i] for i in order])
    return triangulated(scene, Tracks.from_labels(join_matches(matches, view), view, pixels, weight))


def triangulated(scene: Scene, tracks: Tracks) -> Tracks:
    """Tracks with their points computed from the scene's poses, less the observations that are far off."""
    focal = scene.cameras.focal[scene.views.camera[tracks.view]]
    return scene.bundle.replace(tracks=tracks).triangulated(_ROUGH * focal).tracks
