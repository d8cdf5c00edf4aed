"""From matched pairs to triangulated tracks."""

import numpy as np

from recon.core import Array, Context, PairStatus, Scene, Tracks
from recon.geometry.graphs import best_of_each_pair
from recon.plugins.common.mapping.correspondences import Correspondences
from recon.plugins.common.pairs.two_view_geometry import TwoViewGeometry, pair_arguments, verified

_ROUGH = 0.03  # radians: poses that were only averaged may be this far off


def edge_rows(scene: Scene) -> Array:
    """The best edge of each pair of views that are posed in one component."""
    rows = best_of_each_pair(scene.edges.pairs, scene.edges.weight + (scene.edges.local >= 0))
    return rows[scene.poses.together(scene.edges.pairs[rows])]


def match_history(scene: Scene, pairs: Array) -> tuple[Array, Array]:
    """Each pair's `PairStatus` in the view graph, and the effort at which it was matched."""
    rows = scene.candidates.rows_of(pairs)
    return np.append(scene.candidates.status, PairStatus.UNTRIED)[rows], np.append(scene.candidates.effort, 0)[rows]


def match_into_tracks(scene: Scene, context: Context, pairs: Array) -> Tracks:
    """Match and verify some pairs of registered views, and build their tracks."""
    tasks = (pair_arguments(scene, *each) for each in zip(pairs, match_history(scene, pairs)[1], strict=True))
    return build_tracks(scene, pairs, context.map("matching", verified, tasks, context.tool("matcher")))


def build_tracks(scene: Scene, pairs: Array, found: list[TwoViewGeometry]) -> Tracks:
    """Join matches into tracks, those of the best-matched pairs first, and triangulate them."""
    order = np.argsort([-len(each) for each in found], kind="stable")
    keypoints = Correspondences.of(pairs[order], [found[i] for i in order])
    return triangulated(scene, keypoints.join())


def triangulated(scene: Scene, tracks: Tracks) -> Tracks:
    """Tracks with their points computed from the scene's poses, less the observations that are far off."""
    focal = scene.cameras.focal[scene.views.camera[tracks.view]]
    return scene.bundle.replace(tracks=tracks).triangulate(_ROUGH * focal).tracks
