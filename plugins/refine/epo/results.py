"""Writing an edge alignment back to the scene, with its edge points as tracks, and testing whether it did harm."""

import numpy as np

from recon.core import Array, Cameras, Scene, Tracks
from recon.geometry.poses import invert, transform
from recon.plugins.common.adjustment.rounds import estimate_noise
from recon.plugins.common.tracks import triangulated
from recon.plugins.refine.epo.alignment import Alignment
from recon.plugins.refine.epo.marquardt import EdgeProblem

_TRACK_SET = "epo"
_SEARCH_RADIUS_PX = 2  # for the final matches
_MAX_EDGE_DISTANCE_PX = 0.5  # from a projected point to the edge that confirms it
_MAX_NOISE_RATIO = 1.5  # by which the reprojection errors of earlier steps' tracks may grow
_DISTORTION_POWERS = (2, 4, 1, 1)  # of the focal ratio, for k1, k2, p1 and p2


def apply_alignment(scene: Scene, state: Alignment, views: Array) -> Scene:
    """Give the scene an alignment's poses and cameras, triangulate its tracks again, and add the confirmed edge points.

    `views` is (n,): the scene's row for each view of the alignment.
    """
    cam_from_world = scene.poses.cam_from_world.copy()
    cam_from_world[views] = state.cam_from_world
    cameras = _rescale_distortion(state.cameras, scene.cameras)
    scene = scene.replace(poses=scene.poses.replace(cam_from_world=cam_from_world), cameras=cameras)
    scene = scene.replace(tracks=triangulated(scene, scene.tracks))

    problem = EdgeProblem(state, None, _SEARCH_RADIUS_PX)
    tracks = Tracks.concatenate([_build_edge_tracks(state, problem, view, cameras) for view in range(len(views))])
    return scene.with_tracks(_TRACK_SET, tracks.replace(view=views[tracks.view]))


def is_worse(after: Scene, before: Scene) -> bool:
    """Whether `after` has fewer confirmed edge observations, or fits the tracks of earlier steps much worse."""
    if _count_edge_observations(after) < _count_edge_observations(before):
        return True
    return _noise_of_other_tracks(after) > _MAX_NOISE_RATIO * _noise_of_other_tracks(before)


def _count_edge_observations(scene: Scene) -> int:
    return int(scene.tracks.lengths[scene.tracks.name == _TRACK_SET].sum())


def _noise_of_other_tracks(scene: Scene) -> float:
    others = scene.tracks.select(scene.tracks.name != _TRACK_SET)
    return estimate_noise(scene.bundle.replace(tracks=others))


def _rescale_distortion(refined: Cameras, initial: Cameras) -> Cameras:
    """Keep the distortion the same in pixels under the new focal lengths, because the edges were undistorted once."""
    focal_ratio = refined.focal / initial.focal
    params = refined.params.copy()
    params[:, 4:] *= focal_ratio[:, None] ** _DISTORTION_POWERS
    return refined.replace(params=params)


def _build_edge_tracks(state: Alignment, problem: EdgeProblem, view: int, cameras: Cameras) -> Tracks:
    """Tracks of a view's points that fall on an edge in two targets, or in its only one.

    Each target observes the position on its edge that is nearest to the projected point.
    """
    members = np.append(view, state.targets[view])
    xyz = transform(invert(state.cam_from_world[view]), state.local_points(view))
    normals = problem.lines[view][..., :2]
    distance, _ = problem.residuals(state, view)
    on_edge = normals.any(2) & (np.abs(distance) < _MAX_EDGE_DISTANCE_PX)

    # The view itself comes first, and observes every point exactly.
    observed = np.vstack([np.ones(len(xyz), bool), on_edge])
    error_px = np.vstack([np.zeros((1, len(xyz), 2)), normals * distance[..., None]])[observed]
    slot, point = np.nonzero(observed)
    observer = members[slot]
    focal = np.array([state.focal(member) for member in members])[slot]
    scale = np.array([state.maps[member].scale[0] for member in members])[slot]

    in_camera = transform(state.cam_from_world[observer], xyz[point])
    normalized = in_camera[:, :2] / in_camera[:, 2:] - error_px / focal
    pixels = cameras.project(state.camera[observer], np.column_stack([normalized, np.ones(len(normalized))]))
    tracks = Tracks.from_labels(point, observer, pixels, scale / _MAX_EDGE_DISTANCE_PX).replace(xyz=xyz)
    min_views = 3 if len(members) >= 3 else 2
    return tracks.observed(np.isfinite(tracks.pixels[:, 0]), min_views)
