"""Joining pairwise matches into tracks, and triangulating them with the scene's poses."""

import numpy as np

from recon.core import Array, Context, PairStatus, Scene, Tracks
from recon.geometry.graphs import best_of_each_pair
from recon.plugins.common.mapping.correspondences import Correspondences
from recon.plugins.common.pairs.two_view_geometry import TwoViewGeometry
from recon.plugins.common.pairs.view_graph import verify_pairs

_MAX_ANGULAR_ERROR_RAD = 0.03  # of an observation: poses that were only averaged may be this far off


def edge_rows(scene: Scene) -> Array:
    """The (m,) rows of `scene.edges` that are the best edge between two views registered in one component."""
    from_local_model = scene.edges.local >= 0
    rows = best_of_each_pair(scene.edges.pairs, scene.edges.weight + from_local_model)
    return rows[scene.poses.together(scene.edges.pairs[rows])]


def match_history(scene: Scene, pairs: Array) -> tuple[Array, Array]:
    """Look (m, 2) pairs of views up in the view graph.

    Returns each one's `PairStatus` and the effort at which it was matched, both (m,). A pair that is no candidate is
    untried, at effort 0.
    """
    rows = scene.candidates.rows_of(pairs)  # -1 picks the default that is appended below
    status = np.append(scene.candidates.status, PairStatus.UNTRIED)
    effort = np.append(scene.candidates.effort, 0)
    return status[rows], effort[rows]


def match_into_tracks(scene: Scene, context: Context, pairs: Array) -> Tracks:
    """Match and verify (m, 2) pairs of registered views, and return their triangulated tracks."""
    _, efforts = match_history(scene, pairs)
    geometries = verify_pairs(scene, context, pairs, efforts)
    return build_tracks(scene, pairs, geometries)


def build_tracks(scene: Scene, pairs: Array, found: list[TwoViewGeometry]) -> Tracks:
    """Join verified matches into tracks, and triangulate them as `triangulated` does.

    `pairs` is (m, 2): rows of `scene.views`, each two registered in one component. `found` holds what `verified`
    returned for each pair, in the same order. Matches that have a keypoint in common become one track. The pairs with
    the most matches go first, and a match is skipped if it would give a track two keypoints in one view.

    Add the result to the scene with `scene.with_tracks(name, tracks)`.
    """
    order = np.argsort([-len(geometry) for geometry in found], kind="stable")
    correspondences = Correspondences.from_geometries(pairs[order], [found[index] for index in order])
    return triangulated(scene, correspondences.join_into_tracks())


def triangulated(scene: Scene, tracks: Tracks) -> Tracks:
    """Triangulate tracks with the scene's poses and cameras, and return them with `xyz` set, in the world frame.

    `tracks.view` holds rows of `scene.views`, and `tracks.pixels` positions in the stored images, as given to
    `Tracks.from_labels`. Each track's views must be registered in one component.

    An observation is dropped if its ray is more than 0.03 radians from the point, which allows for poses that are not
    yet adjusted. A track that is left with fewer than two is dropped too, so the result's rows are not the input's.
    Virtual tracks keep their points.
    """
    focal = scene.cameras.focal[scene.views.camera[tracks.view]]
    max_error_px = _MAX_ANGULAR_ERROR_RAD * focal
    return scene.bundle.replace(tracks=tracks).triangulate(max_error_px).tracks
