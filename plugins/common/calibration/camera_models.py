"""Which intrinsics the observations constrain, and how well."""

import logging
from collections.abc import Iterator
from itertools import chain

import numpy as np

from recon.core import Array, Cameras
from recon.geometry.adjustment import (
    ASPECT,
    CX,
    CY,
    D3,
    D4,
    FOCAL,
    K1,
    K2,
    Adjustment,
    Problem,
    free_intrinsics,
    intrinsics_vector,
)
from recon.geometry.bundle import Bundle
from recon.geometry.solver import DENSE_UNKNOWNS, Loss

log = logging.getLogger(__name__)

_OF_MODEL = {
    "auto": (FOCAL,),
    "SIMPLE_PINHOLE": (FOCAL,),
    "PINHOLE": (FOCAL, ASPECT),
    "SIMPLE_RADIAL": (FOCAL, K1),
    "RADIAL": (FOCAL, K1, K2),
    "OPENCV": (FOCAL, ASPECT, K1, K2, D3, D4),
    "OPENCV_FISHEYE": (FOCAL, ASPECT, K1, K2, D3, D4),
}
# Sets of intrinsics, each with the fraction of its camera's cost that it must save. Those that trade most against the
# poses come first, so that they are dropped wherever the others explain the errors nearly as well.
_OPTIONAL = (
    ("tangential distortion", (D3, D4), 0.1),
    ("k2", (K2,), 0.01),
    ("principal point", (CX, CY), 0.015),
    ("aspect ratio", (ASPECT,), 0.005),
    ("k1", (K1,), 0.001),
)
_MIN_GAIN_VARIANCES = 30.0  # a smaller saving can be chance
_MIN_VIEWS = 3  # for anything beyond focal length and k1
# To examine with the points free, in a problem that is solved directly or by iteration. For the rest they are held.
_MAX_CAMERAS, _MAX_CAMERAS_ITERATIVE = 200, 8


def required_intrinsics(cameras: Cameras) -> Array:
    """(cameras, 8) mask of the intrinsics that each camera's model has, or that already differ from their priors."""
    changed = ~np.isclose(intrinsics_vector(cameras.params), intrinsics_vector(cameras.prior), rtol=0, atol=1e-12)
    return _model_intrinsics(cameras) | (changed & ~cameras.fixed[:, None])


def select_camera_model(bundle: Bundle, loss: Loss) -> tuple[Bundle, Array]:
    """Choose the intrinsics that a converged bundle needs.

    Returns the bundle with all others back at their priors, and the (cameras, 8) mask of the chosen ones.
    """
    cameras, free = bundle.cameras, _model_intrinsics(bundle.cameras)
    views = np.bincount(bundle.camera[bundle.observation_counts > 0], minlength=len(cameras))
    possible = free | free_intrinsics(cameras, CX, CY) | ((cameras.model == "auto") & ~cameras.fixed)[:, None]
    possible[views < _MIN_VIEWS, CX:] = free[views < _MIN_VIEWS, CX:]
    owner = bundle.camera[bundle.tracks.view]
    costs = np.bincount(owner, loss.cost((bundle.errors * bundle.tracks.weight) ** 2))
    counts = np.bincount(owner)
    largest = _find_largest_cameras(bundle, possible)
    others = np.setdiff1d(np.flatnonzero((views > 0) & possible.any(1)), largest)
    for camera, information, estimate in chain(
        _estimate_intrinsics(bundle, Adjustment(possible, loss), largest),
        _estimate_intrinsics(bundle, Adjustment(possible, loss, points=False), others),
    ):
        pull, chosen, reasons = information @ estimate / costs[camera], possible[camera], []
        for name, columns, min_gain in _OPTIONAL:  # backward elimination on a quadratic model of the cost
            without = chosen & (free[camera] | ~np.isin(np.arange(8), columns))
            with_set, without_set = (
                pull[mask] @ np.linalg.solve(information[np.ix_(mask, mask)] / costs[camera], pull[mask])
                for mask in (chosen, without)
            )
            if with_set - without_set < max(min_gain, _MIN_GAIN_VARIANCES / counts[camera]):
                chosen = without
            else:
                reasons.append(f"{name}, which saves {with_set - without_set:.1%} of its cost")
        free[camera] = chosen
        log.debug("camera %d gets %s", camera, "; ".join(reasons) or "no more intrinsics: none would save enough")

    _, k1, cx, cy, aspect, k2, d3, d4 = np.where(free, *map(intrinsics_vector, (cameras.params, cameras.prior))).T
    fy = np.where(cameras.focal_std > 0, cameras.focal * np.exp(aspect), cameras.params[:, 1])
    params = np.column_stack([cameras.focal, fy, cx, cy, k1, k2, d3, d4])
    return bundle.replace(cameras=cameras.replace(params=params)), free


def estimate_focal_std(bundle: Bundle, loss: Loss) -> Array:
    """(cameras,) the standard deviation of each log focal length in a converged bundle."""
    std, free = bundle.cameras.focal_std.copy(), free_intrinsics(bundle.cameras, FOCAL)
    for camera, information, _ in _estimate_intrinsics(
        bundle, Adjustment(free, loss), _find_largest_cameras(bundle, free)
    ):
        std[camera] = information[FOCAL, FOCAL] ** -0.5
    return std


def _model_intrinsics(cameras: Cameras) -> Array:
    free = np.array([np.isin(np.arange(8), _OF_MODEL[model]) for model in cameras.model.tolist()])
    return free & ~cameras.fixed[:, None]


def _find_largest_cameras(bundle: Bundle, free: Array) -> Array:
    """The cameras with the most views, as many as can be examined with the points free to move."""
    views = np.bincount(bundle.camera[bundle.observation_counts > 0], minlength=len(free)) * free.any(1)
    limit = _MAX_CAMERAS_ITERATIVE if 6 * views.sum() > DENSE_UNKNOWNS else _MAX_CAMERAS
    return np.argsort(-views, kind="stable")[: min(np.count_nonzero(views), limit)]


def _estimate_intrinsics(bundle: Bundle, adjustment: Adjustment, examined: Array) -> Iterator[tuple[int, Array, Array]]:
    """By one Gauss-Newton step: each camera, its (8, 8) information matrix, and its (8,) offsets from the priors."""
    if not len(examined):
        return
    cameras, problem = bundle.cameras, Problem(bundle, adjustment)
    equations = problem.reduce(bundle, *problem.differentiate(bundle), 1e-9)[0]
    columns = problem.camera_columns[examined]
    # With the points held, the cameras are independent, and one probe for each intrinsic serves them all.
    probe_of = np.cumsum(columns >= 0).reshape(columns.shape) - 1 if adjustment.points else np.indices(columns.shape)[1]
    probes = np.zeros((problem.size, probe_of.max() + 1))
    probes[columns[columns >= 0], probe_of[columns >= 0]] = 1
    solved = equations.solve(np.column_stack([probes, -equations.gradient]), 1e-9)
    offsets = intrinsics_vector(cameras.params) - intrinsics_vector(cameras.prior)
    for camera, own, probe in zip(examined.tolist(), columns, probe_of, strict=True):
        used = np.flatnonzero(own >= 0)
        information, estimate = np.zeros((8, 8)), np.zeros(8)
        information[np.ix_(used, used)] = np.linalg.inv(solved[np.ix_(own[used], probe[used])])
        estimate[used] = offsets[camera, used] + solved[own[used], -1]
        yield camera, information, estimate
