"""Reconstructing one group under several hypotheses: initial focal lengths, and shared or separate cameras."""

import numpy as np

from recon.core import Array, Cameras, Context, Group
from recon.geometry.arrays import indices_by
from recon.geometry.bundle import Bundle
from recon.plugins.common.mapping.correspondences import Correspondences, score_model
from recon.plugins.common.mapping.incremental import (
    MATCHES_PER_PAIR,
    agrees_with_pairs,
    polish_model,
    reconstruct_incrementally,
)
from recon.plugins.common.mapping.video import match_keyframes, track_frames
from recon.plugins.common.pairs.two_view_geometry import group_matches

_INITIAL_FOCAL_RATIOS = 1.1, 2.2, 0.6  # to the guess from the image size: a normal, a long and a wide-angle lens
# A model confirms its initial focal lengths if it registers enough of the views, and hardly changes those lengths.
_MIN_REGISTERED_FRACTION = 0.5
_MAX_LOG_FOCAL_CHANGE = 0.05
_MIN_SPLIT_SCORE_RATIO = 1.2  # of separate cameras to a shared one; the global model decides on finer differences
_MIN_CLOSER_SCORE_RATIO = 1.1  # the same, if the separate cameras also fit more closely
_MAX_SPLIT_ERROR_RATIO = 0.9  # of their mean error to the shared camera's, for them to fit more closely


def reconstruct_group(context: Context, group: Group, cameras: Cameras, camera: Array) -> tuple[Bundle, Array] | None:
    """Reconstruct a group from several initial focal lengths, until a model confirms its own, or else take the best.

    `cameras` are the scene's, and `camera` is (views,) the row in them of each of the group's views.
    Returns the model and the group's rows of its views, which in a video are only the keyframes; or None on failure.
    The model has more cameras than the scene if a camera for each view fits much better.
    """
    views, correspondences = _find_correspondences(context, group)
    camera = camera[views]

    models = []
    for focal in _list_initial_focals(cameras, camera):
        model = reconstruct_incrementally(correspondences, cameras.with_focal(focal), camera, starts=1)
        if model is None:
            continue
        if _confirms_focals(correspondences, model, focal):
            return model, views
        models.append(model)
    if not models:
        return None

    model = max(models, key=score_model)
    model = _restart_if_inconsistent(correspondences, model)
    model = _try_separate_cameras(correspondences, model, cameras)
    return model, views


def _find_correspondences(context: Context, group: Group) -> tuple[Array, Correspondences]:
    """The views to reconstruct, which are all photos or a video's keyframes, and the correspondences among them."""
    if group.consecutive:
        views, correspondences = match_keyframes(track_frames(context, group), group)
    else:
        views = np.arange(len(group.views))
        correspondences = Correspondences.from_geometries(group.pairs, group_matches(context, group))
    return views, correspondences.subsample(MATCHES_PER_PAIR)


def _list_initial_focals(cameras: Cameras, camera: Array) -> list[Array]:
    """The (cameras,) focal lengths to start from: the present ones, then others where those are only guesses."""
    focals = [cameras.focal]
    if cameras.guessed_focal[camera].any():
        for ratio in _INITIAL_FOCAL_RATIOS:
            focals.append(np.where(cameras.guessed_focal, ratio * cameras.prior[:, 0], cameras.focal))
    return focals


def _confirms_focals(correspondences: Correspondences, model: Bundle, initial_focal: Array) -> bool:
    """Whether a model has most views, kept its focal lengths, and fits the matches as well as their own pairs do."""
    focal_change = np.abs(np.log(model.cameras.focal / initial_focal)).max()
    two_view_errors = correspondences.noise[correspondences.pair].clip(1e-9)
    error_ratio = np.nanmedian(correspondences.errors(model) / two_view_errors)
    has_most_views = model.registered.mean() > _MIN_REGISTERED_FRACTION
    return bool(has_most_views and focal_change < _MAX_LOG_FOCAL_CHANGE and error_ratio < 1)


def _restart_if_inconsistent(correspondences: Correspondences, model: Bundle) -> Bundle:
    """If some pairs contradict a model, reconstruct it again from its own intrinsics, and keep the better one."""
    if agrees_with_pairs(correspondences, model):
        return model
    again = reconstruct_incrementally(correspondences, model.cameras, model.camera)
    return model if again is None else max(model, again, key=score_model)


def _try_separate_cameras(correspondences: Correspondences, model: Bundle, cameras: Cameras) -> Bundle:
    """Reconstruct again with each assumed camera split by view, and keep that model if it scores much higher."""
    if not cameras.assumed[model.camera].any():
        return model
    prior_focal = np.where(cameras.assumed, cameras.prior[:, 0], cameras.focal)
    start = model.replace(cameras=cameras.with_focal(prior_focal))
    start = start.split_cameras(cameras.assumed, np.arange(len(model.camera)))
    separate = reconstruct_incrementally(correspondences, start.cameras, start.camera, starts=1)
    if separate is None or score_model(separate) <= score_model(model):
        return model

    # More freedom may only have led past a local minimum, so the shared cameras get these poses to start from too.
    params = _median_intrinsics(model, separate)
    shared = model.replace(cam_from_world=separate.cam_from_world, cameras=cameras.replace(params=params))
    shared = polish_model(correspondences, shared, rough=True)
    model = max(model, shared, key=score_model)
    score_ratio = score_model(separate) / max(score_model(model), 1)
    fits_closer = _mean_error(separate) < _MAX_SPLIT_ERROR_RATIO * _mean_error(model)
    min_score_ratio = _MIN_CLOSER_SCORE_RATIO if fits_closer else _MIN_SPLIT_SCORE_RATIO
    return separate if score_ratio > min_score_ratio else model


def _mean_error(model: Bundle) -> float:
    """The mean reprojection error in sigmas. The score hardly tells errors apart that are well under one."""
    return float(np.mean(model.errors * model.tracks.weight))


def _median_intrinsics(shared: Bundle, separate: Bundle) -> Array:
    """Parameters for each camera of `shared`: the median over its views that are registered in `separate`."""
    params = shared.cameras.params.copy()
    view_params = separate.cameras.params[separate.camera[separate.registered]]
    for camera, views in indices_by(shared.camera[separate.registered]).items():
        params[camera] = np.median(view_params[views], axis=0)
    return params
