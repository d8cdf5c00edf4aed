"""Triangulating one component's matches and adjusting its poses to them."""

from dataclasses import dataclass

import numpy as np

from recon.core import Array, Scene
from recon.geometry.adjustment import adjust
from recon.geometry.bundle import Bundle
from recon.geometry.intrinsics import K1, free_intrinsics
from recon.geometry.losses import Loss
from recon.geometry.problem import Adjustment, PosePriors
from recon.plugins.common.calibration.camera_models import required_intrinsics
from recon.plugins.common.mapping.correspondences import MAX_ERROR_SIGMAS, Correspondences

_DENSE_ROTATION_STD_DEG = 2.0  # of a rotation that rests on dense depth
_MIN_VIEWS_FOR_INTRINSICS = 3  # in a component, for any intrinsics to be refined
_MIN_VIEWS_FOR_DISTORTION = 4  # of one camera, for its k1 to be refined too
_MAX_ERROR_LOSS_SCALES = 3  # the largest error that is triangulated, in scales of the Cauchy loss
_MAX_ITERATIONS = 15  # of one adjustment
_TOLERANCE = 2e-3  # at which it stops sooner


@dataclass(frozen=True)
class Constraints:
    """What limits the adjustment of one component, besides its matches."""

    dense_edges: Array
    """(m, 2) the pairs of views from `find_dense_edges`."""
    refine_shared_cameras: bool
    """Whether it may refine the cameras that views outside it also use. Only the largest component may."""


def find_dense_edges(scene: Scene) -> Array:
    """(m, 2) the edges that rest on dense depth, as from a network, and so need no matches."""
    dense_models = [index for index, model in enumerate(scene.locals) if not model.triangulated]
    return scene.edges.pairs[np.isin(scene.edges.local, dense_models)]


def triangulate_and_adjust(
    model: Bundle, correspondences: Correspondences, constraints: Constraints, initial_error_sigmas: float
) -> Bundle:
    """Triangulate and adjust twice: with the matches within `initial_error_sigmas`, then with those that fit well."""
    priors = _dense_rotation_priors(model, constraints.dense_edges)
    for max_error in (initial_error_sigmas, MAX_ERROR_SIGMAS):
        model, _ = correspondences.triangulate(model, max_error)
        free = _select_free_intrinsics(model, constraints.refine_shared_cameras)
        loss = Loss("cauchy", max_error / _MAX_ERROR_LOSS_SCALES)
        model = adjust(model, Adjustment(free, loss, _MAX_ITERATIONS, _TOLERANCE, priors=priors))
    return model


def _dense_rotation_priors(model: Bundle, dense_edges: Array) -> PosePriors | None:
    """Priors on the rotations that a network gave, which matches on a single wall would let slide."""
    if not len(dense_edges):
        return None
    std = np.full((len(model.camera), 6), np.inf)
    std[dense_edges, :3] = np.radians(_DENSE_ROTATION_STD_DEG)
    return PosePriors(model.cam_from_world, std)


def _select_free_intrinsics(model: Bundle, refine_shared_cameras: bool) -> Array:
    """(cameras, 8) mask the intrinsics that enough of the component's views constrain."""
    cameras = model.cameras
    observing_views = np.bincount(model.camera, model.observation_counts > 0, len(cameras))
    free = required_intrinsics(cameras)
    if observing_views.sum() < _MIN_VIEWS_FOR_INTRINSICS:
        return np.zeros_like(free)
    free = free | (free_intrinsics(cameras, K1) & (observing_views >= _MIN_VIEWS_FOR_DISTORTION)[:, None])
    if not refine_shared_cameras:
        all_views = np.bincount(model.camera, minlength=len(cameras))
        free[all_views > observing_views] = False
    return free
