"""Checking the poses that the user knows against the images. Those that pass are the model's anchors."""

import numpy as np
import scipy

from recon.core import Array, Scene
from recon.geometry.arrays import norm
from recon.geometry.poses import centres_of, invert, rotate, rotation_angle, transposed

MAX_PRIOR_SIGMAS = 5.0
"""A pose that is further from its prior contradicts it."""
_NEIGHBOUR_RANKS = np.array([1, 2, 3, 4, 8, 16])  # by distance: mostly near, so that the model's drift does not count
_MIN_AGREEING = 1 / 3  # of a view's neighbours
_MIN_CONFIRMED = 30  # observations of points that a third view sees, for the images to overrule a known pose
_TOLERANCE_MEDIANS = 5.0  # times the model's typical disagreement with the known poses, within the next two limits
# Radians, and a fraction of the distance to the points plus that to the neighbour.
_MIN_TOLERANCE, _MAX_TOLERANCE = np.array([np.radians(0.5), 0.01]), np.array([np.radians(10), 0.25])
_RAY_TOLERANCE = 0.002, 0.01  # the same limits, in radians, for an observation to fit the known poses
_MIN_FITTING = 10  # such observations, to bear a known pose out


def find_anchors(scene: Scene) -> Array:
    """(views,) which have a known pose that the images do not contradict."""
    known, tracks = np.isfinite(scene.views.known_pose[:, 0, 0]), scene.tracks
    if not known.any():
        return known
    real = ~tracks.virtual[tracks.point]
    firm = known & (np.bincount(tracks.view, real & (tracks.lengths[tracks.point] > 2), len(known)) >= _MIN_CONFIRMED)
    distances = norm(tracks.xyz[tracks.point] - centres_of(scene.poses.cam_from_world)[tracks.view])
    anchors = known.copy()
    for views in scene.poses.models:
        if len(own := views[firm[views]]) > 1:
            anchors[own] = _agree_with_model(scene, own, np.median(distances[real & np.isin(tracks.view, own)]))
    if (anchors != known).any():  # it may be the model that is off
        anchors |= _fit_their_tracks(scene, known)
    for views in scene.poses.models:
        if anchors[views[firm[views]]].sum() < firm[views].sum() / 2:  # then the rest agree by chance
            anchors[views] = False
    # If no pose that could be checked is right, those of the unregistered views are not either.
    return anchors if anchors[scene.poses.posed].any() or not firm.any() else np.zeros_like(known)


def _agree_with_model(scene: Scene, views: Array, distance: float) -> Array:
    """Which of one model's views lie by their known poses as they do in it. `distance` is that to their points."""
    poses, given, std = scene.poses.cam_from_world[views], scene.views.known_pose[views], scene.views.pose_std[views]
    errors, if_inverted = (_compare_with_neighbours(poses, each, std, distance) for each in (given, invert(given)))
    # Inverted poses of close frames differ little from the right ones, but they all differ.
    overall, overall_if_inverted = (np.quantile((each / _MIN_TOLERANCE).max(2), 0.75) for each in (errors, if_inverted))
    if overall > max(_TOLERANCE_MEDIANS * overall_if_inverted, 1):
        return np.zeros(len(views), bool)
    typical = np.median(np.quantile(errors, _MIN_AGREEING, axis=1), axis=0)
    tolerance = np.clip(_TOLERANCE_MEDIANS * typical, _MIN_TOLERANCE, _MAX_TOLERANCE)
    return (errors <= tolerance).all(2).mean(1) >= _MIN_AGREEING


def _compare_with_neighbours(poses: Array, given: Array, std: Array, distance: float) -> Array:
    """(n, neighbours, 2) how far relative rotations and translations differ, beyond what the (n, 2) `std` allows."""
    centres, goals = centres_of(poses), centres_of(given)
    near = scipy.spatial.KDTree(centres).query(centres, _NEIGHBOUR_RANKS[len(poses) > _NEIGHBOUR_RANKS] + 1)[1]
    allowed_turn, allowed_shift = MAX_PRIOR_SIGMAS * np.hypot(std[:, None], std[near]).transpose(2, 0, 1)

    offset = transposed(given[:, :, :3]) @ poses[:, :, :3]
    turned = np.radians(rotation_angle(offset[:, None], offset[near])) - allowed_turn

    steps, given_steps = rotate(offset[:, None], centres[near] - centres[:, None]), goals[near] - goals[:, None]
    lengths, given_lengths = norm(steps).clip(1e-12), norm(given_steps).clip(1e-12)
    log_ratios = np.log(given_lengths / lengths)
    scale = np.exp(_mode(np.hstack([log_ratios, log_ratios[near].reshape(len(near), -1)])))[:, None]
    # A loose rotation leaves the direction of a step open, but not its length.
    swerve = norm(scale[..., None] * steps - given_steps) - allowed_turn * given_lengths
    shifted = np.maximum(swerve, np.abs(scale * lengths - given_lengths)) - allowed_shift
    return np.stack([turned, shifted / (scale * (distance + lengths))], axis=-1).clip(0)


def _mode(values: Array) -> Array:
    """For each row, the middle of the shortest interval that holds half of its values."""
    values, half = np.sort(values, axis=1), values.shape[1] // 2
    starts = (values[:, half - 1 :] - values[:, : values.shape[1] - half + 1]).argmin(1)
    return values[np.arange(len(values)), starts + half // 2]


def _fit_their_tracks(scene: Scene, known: Array) -> Array:
    """(views,) which see most of their points where the known poses alone put them, in tracks of three such views."""
    tracks = scene.tracks.observed(known[scene.tracks.view] & ~scene.tracks.virtual[scene.tracks.point], min_views=3)
    bundle = scene.bundle.replace(cam_from_world=scene.views.known_pose, tracks=tracks)
    points = bundle.triangulate(np.inf)
    if not len(points.tracks):
        return np.zeros_like(known)
    errors = points.errors / points.cameras.focal[points.camera[points.tracks.view]]
    fits = errors <= np.clip(_TOLERANCE_MEDIANS * np.median(errors), *_RAY_TOLERANCE)
    return np.bincount(points.tracks.view, fits, len(known)) > np.maximum(bundle.observation_counts / 2, _MIN_FITTING)
