"""Testing whether the views that are assumed to share a camera really do, and splitting the camera if not."""

import logging
from typing import NamedTuple

import numpy as np

from recon.core import Array, Views
from recon.geometry.adjustment import adjust, take_one_step
from recon.geometry.arrays import indices_by
from recon.geometry.bundle import Bundle
from recon.geometry.intrinsics import ASPECT, CX, CY, FOCAL, K1, K2, free_intrinsics
from recon.geometry.losses import Loss
from recon.geometry.problem import Adjustment
from recon.plugins.common.calibration.camera_models import cost_by_camera, count_observing_views

log = logging.getLogger(__name__)


class _Split(NamedTuple):
    """A way to split a camera: what gets one, which intrinsics may differ, and the fraction of cost it must save."""

    unit: str
    intrinsics: tuple[int, ...]
    min_gain: float


_MAIN_INTRINSICS = FOCAL, ASPECT, CX, CY, K1, K2
_BY_FOLDER = _Split("folder", _MAIN_INTRINSICS, min_gain=0.02)
_BY_VIEW = _Split("view", (FOCAL,), min_gain=0.15)  # blur and a rolling shutter alone give each view a little
_CHANCE_GAIN_OBSERVATIONS = 4  # a split must also save the mean cost of this many observations for each unknown
_MIN_VIEWS_PER_FOLDER = 5  # on average: smaller folders are no evidence of separate cameras
_MAX_LOG_FOCAL_DEVIATION = 0.015  # from the median of a camera's views; beyond it, a view is an outlier
_FEW_OUTLIERS_FRACTION = 0.25  # of all views: with fewer outliers, the other views keep their shared camera
_MAX_PROBE_VIEWS = 64  # with more, so many views see each point that the search for outliers can leave it fixed
_PROBE_DAMPING = 1e-6  # of the one solver step that looks for outliers


def folder_labels(views: Views) -> Array:
    """(views,) an integer label for each view's folder."""
    folders = [name.rpartition("/")[0] for name in views.name.tolist()]
    return np.unique(folders, return_inverse=True)[1]


def review_sharing(bundle: Bundle, folder: Array, loss: Loss) -> Bundle:
    """Split each assumed camera whose observations fit much better with a camera for each folder, or for each view.

    `folder` is (views,), from `folder_labels`. The result is adjusted under `loss` if any camera was split, and is
    otherwise the bundle itself.
    """
    bundle = _split_by_folder(bundle, folder, loss)
    return _split_by_view(bundle, loss)


def _split_by_folder(bundle: Bundle, folder: Array, loss: Loss) -> Bundle:
    observing = bundle.observation_counts > 0
    camera_and_folder = np.unique(np.column_stack([bundle.camera, folder])[observing], axis=0)
    folders = np.bincount(camera_and_folder[:, 0], minlength=len(bundle.cameras))
    large_folders = count_observing_views(bundle) >= _MIN_VIEWS_PER_FOLDER * folders
    suspected = bundle.cameras.assumed & (folders > 1) & large_folders
    if not suspected.any():
        return bundle

    confirmed, _ = _test_split(bundle, suspected, folder, _BY_FOLDER, loss)
    if not confirmed.any():
        return bundle
    return _adjust_briefly(bundle.split_cameras(confirmed, folder), (FOCAL,), loss)


def _split_by_view(bundle: Bundle, loss: Loss) -> Bundle:
    suspected = _find_cameras_with_focal_outliers(bundle, loss)
    if not suspected.any():
        return bundle

    part = np.arange(len(bundle.camera))
    confirmed, trial = _test_split(bundle, suspected, part, _BY_VIEW, loss)
    if not confirmed.any():
        return bundle
    outliers = _find_focal_outliers(bundle, trial)
    if outliers.mean() < _FEW_OUTLIERS_FRACTION:
        part[~outliers] = -1
    return _adjust_briefly(bundle.split_cameras(confirmed, part), (FOCAL,), loss)


def _find_cameras_with_focal_outliers(bundle: Bundle, loss: Loss) -> Array:
    """Mask the assumed cameras that have an outlier after one solver step with a focal length for each view."""
    suspected = np.zeros(len(bundle.cameras), bool)
    split = bundle.split_cameras(bundle.cameras.assumed, np.arange(len(bundle.camera)))
    if len(split.cameras) > len(bundle.cameras):
        few_views = len(bundle.camera) <= _MAX_PROBE_VIEWS
        adjustment = Adjustment(free_intrinsics(split.cameras, FOCAL), loss, points=few_views)
        outliers = _find_focal_outliers(bundle, take_one_step(split, adjustment, _PROBE_DAMPING))
        suspected[bundle.camera[outliers]] = True
    return suspected


def _find_focal_outliers(shared: Bundle, split: Bundle) -> Array:
    """Mask the views whose focal length in `split` is far from the median of those with their camera in `shared`."""
    deviation = np.log(split.cameras.focal[split.camera])
    for views in indices_by(shared.camera).values():
        deviation[views] -= np.median(deviation[views])
    return np.abs(deviation) > _MAX_LOG_FOCAL_DEVIATION


def _test_split(bundle: Bundle, suspected: Array, part: Array, split: _Split, loss: Loss) -> tuple[Array, Bundle]:
    """Split the suspected cameras by the views' labels in `part`. Return which gain enough, and the adjusted trial."""
    # The shared camera gets every intrinsic first, or the parts would be credited with making up for a missing one.
    shared = _adjust_briefly(bundle, _MAIN_INTRINSICS, loss)
    trial = _adjust_briefly(shared.split_cameras(suspected, part), split.intrinsics, loss)

    count = len(bundle.cameras)
    shared_cost = cost_by_camera(shared, loss, bundle.camera, count)
    trial_cost = cost_by_camera(trial, loss, bundle.camera, count)
    gain = 1 - trial_cost / np.maximum(shared_cost, 1e-12)

    # Even if the camera is shared, each new unknown saves about what one residual costs.
    _, first_view_of_part = np.unique(trial.camera, return_index=True)
    unknowns = len(split.intrinsics) * np.bincount(bundle.camera[first_view_of_part], minlength=count)
    observations = np.bincount(bundle.camera[bundle.tracks.view], minlength=count)
    chance_gain = _CHANCE_GAIN_OBSERVATIONS * unknowns / np.maximum(observations, 1)

    confirmed = suspected & (gain > split.min_gain + chance_gain)
    for camera in np.flatnonzero(suspected):
        outcome = "is split" if confirmed[camera] else "stays shared"
        percent = 100 * gain[camera]
        log.debug("camera %d %s: one for each %s saves %.1f%% of its cost", camera, outcome, split.unit, percent)
    return confirmed, trial


def _adjust_briefly(bundle: Bundle, intrinsics: tuple[int, ...], loss: Loss) -> Bundle:
    free = free_intrinsics(bundle.cameras, *intrinsics)
    return adjust(bundle, Adjustment(free, loss, iterations=10, tolerance=1e-3))
