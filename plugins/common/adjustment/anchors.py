"""Checking the poses that the user knows against the images. The views whose poses pass are the model's anchors."""

import numpy as np
import scipy

from recon.core import Array, Scene
from recon.geometry.arrays import norm
from recon.geometry.poses import centres_of, invert, rotate, rotation_angle, transposed

MAX_PRIOR_SIGMAS = 5.0
"""A pose that is more standard deviations than this from its prior contradicts it."""

_MIN_CONFIRMED_OBSERVATIONS = 30  # of points that three views see, for the images to overrule a view's known pose
_NEIGHBOUR_RANKS = np.array([1, 2, 3, 4, 8, 16])  # by distance: mostly near, so that the model's drift does not count
_MIN_AGREEING_FRACTION = 1 / 3  # of a view's neighbours
_INVERSION_QUANTILE = 0.75  # of the errors, at which the known poses are compared with their inverses
_TOLERANCE_MEDIANS = 5.0  # an error is tolerated up to this multiple of the typical one, within the limits below
# For a relative pose: the rotation in radians, and the translation over the distance to the points plus the baseline.
_MIN_POSE_TOLERANCE = np.array([np.radians(0.5), 0.01])
_MAX_POSE_TOLERANCE = np.array([np.radians(10), 0.25])
# For an observation's reprojection error under the known poses.
_MIN_RAY_TOLERANCE_RAD = 0.002
_MAX_RAY_TOLERANCE_RAD = 0.01
_MIN_FITTING_OBSERVATIONS = 10  # more must be within that tolerance to confirm a known pose


def find_anchors(scene: Scene) -> Array:
    """Return the (views,) mask of the views that have a known pose which the images do not contradict."""
    known = np.isfinite(scene.views.known_pose[:, 0, 0])
    if not known.any():
        return known
    checkable = known & (_count_confirmed_observations(scene) >= _MIN_CONFIRMED_OBSERVATIONS)
    checkable_by_model = [views[checkable[views]] for views in scene.poses.models]

    anchors = known.copy()
    tracks = scene.tracks
    real = ~tracks.virtual[tracks.point]
    distances = norm(tracks.xyz[tracks.point] - centres_of(scene.poses.cam_from_world)[tracks.view])
    for views in checkable_by_model:
        if len(views) > 1:
            point_distance = np.median(distances[real & np.isin(tracks.view, views)])
            anchors[views] = _find_views_agreeing_with_model(scene, views, point_distance)
    if (anchors != known).any():  # it may be the model that is wrong
        anchors |= _find_views_fitting_tracks(scene, known)

    for views, checked in zip(scene.poses.models, checkable_by_model, strict=True):
        if anchors[checked].sum() < len(checked) / 2:  # then the rest agree by chance
            anchors[views] = False
    # If no pose that could be checked is right, those of the unregistered views are not either.
    if checkable.any() and not anchors[scene.poses.posed].any():
        return np.zeros_like(known)
    return anchors


def _count_confirmed_observations(scene: Scene) -> Array:
    """Count each view's observations in real tracks of at least three views."""
    tracks = scene.tracks
    confirmed = ~tracks.virtual & (tracks.lengths > 2)
    return np.bincount(tracks.view, confirmed[tracks.point], len(scene.views))


def _find_views_agreeing_with_model(scene: Scene, views: Array, point_distance: float) -> Array:
    """Mask those of one model's views whose known poses, relative to their neighbours', agree with the model."""
    poses = scene.poses.cam_from_world[views]
    known = scene.views.known_pose[views]
    std = scene.views.pose_std[views]
    errors = _relative_pose_errors(poses, known, std, point_distance)

    # Inverted poses of close frames differ little from the right ones, but they all differ.
    errors_if_inverted = _relative_pose_errors(poses, invert(known), std, point_distance)
    if _overall_error(errors) > max(_TOLERANCE_MEDIANS * _overall_error(errors_if_inverted), 1):
        return np.zeros(len(views), bool)

    error_by_view = np.quantile(errors, _MIN_AGREEING_FRACTION, axis=1)
    typical = np.median(error_by_view, axis=0)
    tolerance = np.clip(_TOLERANCE_MEDIANS * typical, _MIN_POSE_TOLERANCE, _MAX_POSE_TOLERANCE)
    agrees = (errors <= tolerance).all(2)
    return agrees.mean(1) >= _MIN_AGREEING_FRACTION


def _overall_error(errors: Array) -> float:
    """Reduce relative pose errors to one number, in units of the minimum tolerance."""
    return np.quantile((errors / _MIN_POSE_TOLERANCE).max(2), _INVERSION_QUANTILE)


def _relative_pose_errors(poses: Array, known: Array, std: Array, point_distance: float) -> Array:
    """The (n, neighbours, 2) errors of relative rotation and translation, beyond what the (n, 2) `std` allows."""
    centres, known_centres = centres_of(poses), centres_of(known)
    ranks = _NEIGHBOUR_RANKS[len(poses) > _NEIGHBOUR_RANKS]
    _, neighbours = scipy.spatial.KDTree(centres).query(centres, ranks + 1)  # the nearest is the view itself
    allowed = MAX_PRIOR_SIGMAS * np.hypot(std[:, None], std[neighbours])
    allowed_rotation, allowed_translation = allowed.transpose(2, 0, 1)

    known_from_model = transposed(known[:, :, :3]) @ poses[:, :, :3]
    angles = rotation_angle(known_from_model[:, None], known_from_model[neighbours])
    rotation_error = np.radians(angles) - allowed_rotation

    baselines = rotate(known_from_model[:, None], centres[neighbours] - centres[:, None])
    known_baselines = known_centres[neighbours] - known_centres[:, None]
    lengths = norm(baselines).clip(1e-12)
    known_lengths = norm(known_baselines).clip(1e-12)
    scale = _estimate_local_scales(known_lengths / lengths, neighbours)[:, None]
    # An uncertain rotation leaves the direction of a baseline open, but not its length.
    vector_error = norm(scale[..., None] * baselines - known_baselines) - allowed_rotation * known_lengths
    length_error = np.abs(scale * lengths - known_lengths)
    translation_error = np.maximum(vector_error, length_error) - allowed_translation
    reference_length = scale * (point_distance + lengths)
    return np.stack([rotation_error, translation_error / reference_length], axis=-1).clip(0)


def _estimate_local_scales(length_ratios: Array, neighbours: Array) -> Array:
    """The most common ratio among each view's baselines and those of its neighbours."""
    log_ratios = np.log(length_ratios)
    of_neighbours = log_ratios[neighbours].reshape(len(neighbours), -1)
    pooled = np.hstack([log_ratios, of_neighbours])
    return np.exp(_mode(pooled))


def _mode(values: Array) -> Array:
    """For each row, the middle of the shortest interval that contains half of its values."""
    values = np.sort(values, axis=1)
    count = values.shape[1]
    half = count // 2
    widths = values[:, half - 1 :] - values[:, : count - half + 1]
    return values[np.arange(len(values)), widths.argmin(1) + half // 2]


def _find_views_fitting_tracks(scene: Scene, known: Array) -> Array:
    """Mask the views that see most of their points where the known poses alone put them, in tracks of three or more."""
    usable = known[scene.tracks.view] & ~scene.tracks.virtual[scene.tracks.point]
    tracks = scene.tracks.observed(usable, min_views=3)
    bundle = scene.bundle.replace(cam_from_world=scene.views.known_pose, tracks=tracks)
    required = np.maximum(bundle.observation_counts / 2, _MIN_FITTING_OBSERVATIONS)

    bundle = bundle.triangulate(np.inf)
    if not len(bundle.tracks):
        return np.zeros_like(known)
    errors_rad = bundle.errors / bundle.cameras.focal[bundle.camera[bundle.tracks.view]]
    tolerance = np.clip(_TOLERANCE_MEDIANS * np.median(errors_rad), _MIN_RAY_TOLERANCE_RAD, _MAX_RAY_TOLERANCE_RAD)
    return np.bincount(bundle.tracks.view, errors_rad <= tolerance, len(known)) > required
