"""Bundle adjustment of a small or growing model, with only those intrinsics free that its views constrain."""

import numpy as np

from recon.core import Array
from recon.geometry.adjustment import adjust
from recon.geometry.bundle import Bundle
from recon.geometry.intrinsics import FOCAL, K1, K2, free_intrinsics
from recon.geometry.losses import Loss
from recon.geometry.problem import Adjustment, PosePriors
from recon.plugins.common.mapping.correspondences import MAX_ERROR_SIGMAS

LOSS = Loss("cauchy", 1.5)
"""The robust loss of incremental mapping, on errors in sigmas."""
MAX_UNADJUSTED_ERROR_SIGMAS = 2 * MAX_ERROR_SIGMAS
"""The maximum error with which to triangulate from poses that are about to be adjusted."""

_TOLERANCE = 2e-3  # the relative fall in cost at which the solver stops
_MIN_MODEL_VIEWS_FOR_FOCAL = 3  # registered views of any camera, for focal lengths to be refined
# The registered views that a camera needs for each of its intrinsics to be refined:
_MIN_VIEWS_FOR_SHARED_FOCAL = 5  # only while the model grows
_MIN_VIEWS_FOR_K1 = 3
_MIN_VIEWS_FOR_K2 = 5


def adjust_model(model: Bundle, iterations: int) -> Bundle:
    """Adjust all poses and points, and those intrinsics of the uncalibrated cameras that enough views constrain."""
    free = _choose_free_intrinsics(model, growing=False)
    return adjust(model, Adjustment(free, LOSS, iterations, _TOLERANCE))


def adjust_growing_model(model: Bundle, iterations: int, fixed_views: Array) -> Bundle:
    """Adjust a model to which more views are about to be added.

    `fixed_views` is an int array of any shape, possibly empty. Those views keep their poses and their intrinsics.
    """
    free = _choose_free_intrinsics(model, growing=True)
    priors = None
    if len(fixed_views):
        free[model.camera[fixed_views]] = False
        pose_std = np.full((len(model.camera), 6), np.inf)
        pose_std[fixed_views] = 0
        priors = PosePriors(model.cam_from_world, pose_std)
    return adjust(model, Adjustment(free, LOSS, iterations, _TOLERANCE, priors=priors))


def _choose_free_intrinsics(model: Bundle, growing: bool) -> Array:
    cameras = model.cameras
    views = np.bincount(model.camera[model.registered], minlength=len(cameras))
    refine_focal = np.full(len(cameras), views.sum() >= _MIN_MODEL_VIEWS_FOR_FOCAL)
    if growing:
        # The first few views of a shared camera would lead its focal length astray, and the next are about to come.
        refine_focal[(views > 1) & (views < _MIN_VIEWS_FOR_SHARED_FOCAL)] = False

    free = free_intrinsics(cameras, FOCAL) & refine_focal[:, None]
    free |= free_intrinsics(cameras, K1) & (views >= _MIN_VIEWS_FOR_K1)[:, None]
    free |= free_intrinsics(cameras, K2) & (views >= _MIN_VIEWS_FOR_K2)[:, None]
    free[cameras.calibrated] = False
    return free
