"""Whether the views that are assumed to share a camera do."""

import logging

import numpy as np

from recon.core import Array, Views
from recon.geometry.adjustment import ASPECT, CX, CY, FOCAL, K1, K2, Adjustment, Problem, adjust, free_intrinsics
from recon.geometry.arrays import indices_by
from recon.geometry.bundle import Bundle
from recon.geometry.solver import Loss

log = logging.getLogger(__name__)

_ALL = FOCAL, ASPECT, CX, CY, K1, K2
# The fraction of a camera's cost that a split must save. Blur and a rolling shutter alone give each view a little.
_MIN_FOLDER_GAIN, _MIN_VIEW_GAIN = 0.02, 0.15
_MIN_FOLDER_VIEWS = 5  # in the mean: smaller folders are no evidence of separate cameras
_MIN_FOCAL_DIFFERENCE = 0.015


def folder_labels(views: Views) -> Array:
    """(views,) a number for each view's folder."""
    return np.unique([name.rpartition("/")[0] for name in views.name.tolist()], return_inverse=True)[1]


def review_sharing(bundle: Bundle, folder: Array, loss: Loss) -> Bundle:
    """Split the assumed cameras whose observations fit much better with a camera for each folder, or for each view.

    `folder` labels each view. The result is adjusted if anything was split, and is otherwise the bundle itself.
    """
    seen = bundle.observation_counts > 0
    views = np.bincount(bundle.camera[seen], minlength=len(bundle.cameras))
    folders = np.bincount(np.unique(np.column_stack([bundle.camera, folder])[seen], axis=0)[:, 0], minlength=len(views))
    by_folder = bundle.cameras.assumed & (folders > 1) & (views >= _MIN_FOLDER_VIEWS * folders)
    bundle = _split_if_better(bundle, by_folder, folder, _ALL, loss, _MIN_FOLDER_GAIN, "folder")

    each = np.arange(len(folder))
    split = bundle.split_cameras(bundle.cameras.assumed, each)
    if len(split.cameras) == len(bundle.cameras):
        return bundle
    step = Problem(split, Adjustment(free_intrinsics(split.cameras, FOCAL), loss)).linearize(split)(1e-6)
    by_view = np.isin(np.arange(len(bundle.cameras)), bundle.camera[_find_zoomed(bundle, step)])
    return _split_if_better(bundle, by_view, each, (FOCAL,), loss, _MIN_VIEW_GAIN, "view")


def _find_zoomed(shared: Bundle, split: Bundle) -> Array:
    """The views whose focal length in `split` is far from the median of their camera in `shared`."""
    focal = np.log(split.cameras.focal[split.camera])
    for views in indices_by(shared.camera).values():
        focal[views] -= np.median(focal[views])
    return np.abs(focal) > _MIN_FOCAL_DIFFERENCE


def _split_if_better(
    bundle: Bundle, suspect: Array, part: Array, columns: tuple[int, ...], loss: Loss, min_gain: float, unit: str
) -> Bundle:
    if not suspect.any():
        return bundle
    # The shared camera gets every intrinsic first, or the parts would be credited with making up for a missing one.
    shared = adjust(bundle, Adjustment(free_intrinsics(bundle.cameras, *_ALL), loss, 10, 1e-3))
    split = shared.split_cameras(suspect, part)
    split = adjust(split, Adjustment(free_intrinsics(split.cameras, *columns), loss, 10, 1e-3))
    owner, count = bundle.camera[bundle.tracks.view], len(suspect)
    before, after = (np.bincount(owner, loss.cost((b.errors * b.tracks.weight) ** 2), count) for b in (shared, split))
    gain = 1 - after / np.maximum(before, 1e-12)
    # Were the camera shared, each new unknown would still gain about what one residual costs.
    unknowns = len(columns) * np.bincount(bundle.camera[np.unique(split.camera, return_index=True)[1]], minlength=count)
    better = suspect & (gain > min_gain + 4 * unknowns / np.maximum(np.bincount(owner, minlength=count), 1))
    for camera in np.flatnonzero(suspect):
        outcome = "is split" if better[camera] else "stays shared"
        log.debug("camera %d %s: one for each %s saves %.1f%% of its cost", camera, outcome, unit, 100 * gain[camera])
    if not better.any():
        return bundle
    if unit == "view" and (zoomed := _find_zoomed(bundle, split)).mean() < 0.25:
        part = np.where(zoomed, part, -1)  # a few zoomed photos do not cost the others their shared camera
    split = bundle.split_cameras(better, part)
    return adjust(split, Adjustment(free_intrinsics(split.cameras, FOCAL), loss, 10, 1e-3))
