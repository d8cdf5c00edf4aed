"""Selecting each camera's model: which intrinsics the observations constrain, and how well.

A mask of intrinsics is (cameras, 8) bool, with the columns `FOCAL`, `K1`... of `recon.geometry.intrinsics`.
"""

import logging
from typing import NamedTuple

import numpy as np

from recon.core import Array, Cameras
from recon.geometry.bundle import Bundle
from recon.geometry.intrinsics import ASPECT, CX, CY, D3, D4, FOCAL, K1, K2, free_intrinsics, intrinsics_vector
from recon.geometry.losses import Loss
from recon.geometry.problem import NEGLIGIBLE_DAMPING, Adjustment, Problem
from recon.geometry.solver import DENSE_UNKNOWNS

log = logging.getLogger(__name__)


class _OptionalIntrinsics(NamedTuple):
    """Intrinsics that a camera gets only if they save at least the fraction `min_gain` of its cost."""

    name: str
    columns: tuple[int, ...]
    min_gain: float


class _Estimate(NamedTuple):
    """A camera's (8,) best intrinsics as offsets from their priors, and their (8, 8) information matrix."""

    camera: int
    offsets: Array
    information: Array


_INTRINSICS_OF_MODEL = {
    "auto": (FOCAL,),
    "SIMPLE_PINHOLE": (FOCAL,),
    "PINHOLE": (FOCAL, ASPECT),
    "SIMPLE_RADIAL": (FOCAL, K1),
    "RADIAL": (FOCAL, K1, K2),
    "OPENCV": (FOCAL, ASPECT, K1, K2, D3, D4),
    "OPENCV_FISHEYE": (FOCAL, ASPECT, K1, K2, D3, D4),
}
# Those that correlate most with the poses come first, so that they are dropped wherever the others do nearly as well.
_ELIMINATION_ORDER = (
    _OptionalIntrinsics("tangential distortion", (D3, D4), min_gain=0.1),
    _OptionalIntrinsics("k2", (K2,), min_gain=0.01),
    _OptionalIntrinsics("principal point", (CX, CY), min_gain=0.01),
    _OptionalIntrinsics("aspect ratio", (ASPECT,), min_gain=0.005),
    _OptionalIntrinsics("k1", (K1,), min_gain=0.001),
)
_MIN_GAIN_OBSERVATIONS = 30.0  # a saving below the mean cost of this many observations can be chance
_MIN_VIEWS = 3  # of a camera, for optional intrinsics other than k1
# How many cameras are estimated with the points free to move. For the rest, the points are fixed.
_MAX_CAMERAS_DIRECT = 200  # if the normal equations are small enough to factorize
_MAX_CAMERAS_ITERATIVE = 8  # if they are solved by iteration


def required_intrinsics(cameras: Cameras) -> Array:
    """(cameras, 8) mask of the intrinsics that each camera's model has, or that already differ from their priors.

    A fixed camera has none.
    """
    changed = ~np.isclose(intrinsics_vector(cameras.params), intrinsics_vector(cameras.prior), rtol=0, atol=1e-12)
    return _model_intrinsics(cameras) | (changed & ~cameras.fixed[:, None])


def select_camera_model(bundle: Bundle, loss: Loss) -> tuple[Bundle, Array]:
    """Choose the intrinsics that each camera needs, in a bundle that has converged under `loss`.

    Returns the bundle with all other intrinsics back at their priors, and the (cameras, 8) mask of the chosen ones.
    """
    required = _model_intrinsics(bundle.cameras)
    allowed = _allowed_intrinsics(bundle, required)
    costs = cost_by_camera(bundle, loss, bundle.camera)
    observations = np.bincount(bundle.camera[bundle.tracks.view])

    chosen = required.copy()
    for estimate in _estimate_all_cameras(bundle, allowed, loss):
        camera = estimate.camera
        chance_gain = _MIN_GAIN_OBSERVATIONS / observations[camera]
        chosen[camera] = _eliminate_intrinsics(estimate, allowed[camera], required[camera], costs[camera], chance_gain)
    return bundle.replace(cameras=_reset_other_intrinsics(bundle.cameras, chosen)), chosen


def estimate_focal_std(bundle: Bundle, loss: Loss) -> Array:
    """(cameras,) the standard deviation of each log focal length, in a bundle that has converged under `loss`.

    A camera that is not estimated, as when it is fixed or has no observations, keeps that of its prior.
    """
    std = bundle.cameras.focal_std.copy()
    free = free_intrinsics(bundle.cameras, FOCAL)
    for estimate in _estimate_intrinsics(bundle, Adjustment(free, loss), _find_largest_cameras(bundle, free)):
        std[estimate.camera] = estimate.information[FOCAL, FOCAL] ** -0.5
    return std


def cost_by_camera(bundle: Bundle, loss: Loss, camera: Array, count: int = 0) -> Array:
    """Sum the robust cost of the reprojection errors by each view's label in (views,) `camera`.

    The result has an entry for each label up to the last that has observations, and at least `count`.
    """
    errors = bundle.errors * bundle.tracks.weight
    return np.bincount(camera[bundle.tracks.view], loss.cost(errors**2), count)


def count_observing_views(bundle: Bundle) -> Array:
    """(cameras,) the number of each camera's views that have observations."""
    return np.bincount(bundle.camera[bundle.observation_counts > 0], minlength=len(bundle.cameras))


def _model_intrinsics(cameras: Cameras) -> Array:
    """The mask of the intrinsics that each camera's model has, unless the camera is fixed."""
    masks = [np.isin(np.arange(8), _INTRINSICS_OF_MODEL[model]) for model in cameras.model.tolist()]
    return np.array(masks) & ~cameras.fixed[:, None]


def _allowed_intrinsics(bundle: Bundle, required: Array) -> Array:
    """The mask of the intrinsics that a camera may get: its model's and the principal point, or all under `auto`."""
    cameras = bundle.cameras
    automatic = (cameras.model == "auto") & ~cameras.fixed
    allowed = required | free_intrinsics(cameras, CX, CY) | automatic[:, None]
    few_views = count_observing_views(bundle) < _MIN_VIEWS
    allowed[few_views, CX:] = required[few_views, CX:]
    return allowed


def _eliminate_intrinsics(
    estimate: _Estimate, allowed: Array, required: Array, cost: float, chance_gain: float
) -> Array:
    """Choose one camera's (8,) mask by backward elimination, on a quadratic model of its cost."""
    slope = estimate.information @ estimate.offsets / cost

    def predict_gain(free: Array) -> float:
        curvature = estimate.information[np.ix_(free, free)] / cost
        return slope[free] @ np.linalg.solve(curvature, slope[free])

    chosen = allowed
    reasons = []
    for optional in _ELIMINATION_ORDER:
        dropped = np.isin(np.arange(8), optional.columns) & ~required
        reduced = chosen & ~dropped
        gain = predict_gain(chosen) - predict_gain(reduced)
        if gain < max(optional.min_gain, chance_gain):
            chosen = reduced
        else:
            reasons.append(f"{optional.name}, which saves {gain:.1%} of its cost")
    log.debug("camera %d gets %s", estimate.camera, "; ".join(reasons) or "no more intrinsics: none would save enough")
    return chosen


def _reset_other_intrinsics(cameras: Cameras, chosen: Array) -> Cameras:
    """Put the intrinsics outside the mask `chosen` back at their priors, except for the focal length."""
    values = np.where(chosen, intrinsics_vector(cameras.params), intrinsics_vector(cameras.prior))
    _, k1, cx, cy, log_aspect, k2, d3, d4 = values.T
    fy = np.where(cameras.focal_std > 0, cameras.focal * np.exp(log_aspect), cameras.params[:, 1])
    return cameras.replace(params=np.column_stack([cameras.focal, fy, cx, cy, k1, k2, d3, d4]))


def _estimate_all_cameras(bundle: Bundle, free: Array, loss: Loss) -> list[_Estimate]:
    """Estimate the largest cameras with the points free, and all others with the points fixed, which is cheaper."""
    observed = np.flatnonzero((count_observing_views(bundle) > 0) & free.any(1))
    largest = _find_largest_cameras(bundle, free)
    others = np.setdiff1d(observed, largest)
    estimates = _estimate_intrinsics(bundle, Adjustment(free, loss), largest)
    estimates += _estimate_intrinsics(bundle, Adjustment(free, loss, points=False), others)
    return estimates


def _find_largest_cameras(bundle: Bundle, free: Array) -> Array:
    """The cameras with free intrinsics and the most views, as many as can be estimated with the points free."""
    views = np.where(free.any(1), count_observing_views(bundle), 0)
    pose_unknowns = 6 * views.sum()
    max_cameras = _MAX_CAMERAS_ITERATIVE if pose_unknowns > DENSE_UNKNOWNS else _MAX_CAMERAS_DIRECT
    count = min(np.count_nonzero(views), max_cameras)
    return np.argsort(-views, kind="stable")[:count]


def _estimate_intrinsics(bundle: Bundle, adjustment: Adjustment, cameras: Array) -> list[_Estimate]:
    """Estimate the free intrinsics of some rows of the bundle's cameras, by one Gauss-Newton step."""
    if not len(cameras):
        return []
    problem = Problem(bundle, adjustment)
    equations = problem.reduce(bundle.parameters, NEGLIGIBLE_DAMPING)

    # Solving for a unit vector, or probe, gives one column of the covariance matrix.
    columns = problem.camera_columns[cameras]
    free = columns >= 0
    if adjustment.points:
        probe_of = np.cumsum(free).reshape(free.shape) - 1
    else:
        # Fixed points make the cameras independent, so one probe for each intrinsic serves them all.
        probe_of = np.broadcast_to(np.arange(8), free.shape)
    probes = np.zeros((problem.size, probe_of.max() + 1))
    probes[columns[free], probe_of[free]] = 1
    solutions = equations.solve(np.column_stack([probes, -equations.gradient]), NEGLIGIBLE_DAMPING)
    step = solutions[:, -1]

    present = intrinsics_vector(bundle.cameras.params) - intrinsics_vector(bundle.cameras.prior)
    estimates = []
    for row, camera in enumerate(cameras.tolist()):
        used = np.flatnonzero(free[row])
        unknowns = columns[row, used]
        covariance = solutions[np.ix_(unknowns, probe_of[row, used])]
        information = np.zeros((8, 8))
        information[np.ix_(used, used)] = np.linalg.inv(covariance)
        offsets = np.zeros(8)
        offsets[used] = present[camera, used] + step[unknowns]
        estimates.append(_Estimate(camera, offsets, information))
    return estimates
