"""Which intrinsics the data pins down."""

import numpy as np

from recon.core import Array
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
    adjust,
    free_intrinsics,
    intrinsics_vector,
)
from recon.geometry.bundle import Bundle
from recon.geometry.solver import DENSE_UNKNOWNS, Loss

_ALWAYS = {
    "auto": (FOCAL,),
    "SIMPLE_PINHOLE": (FOCAL,),
    "PINHOLE": (FOCAL, ASPECT),
    "SIMPLE_RADIAL": (FOCAL, K1),
    "RADIAL": (FOCAL, K1, K2),
    "OPENCV": (FOCAL, ASPECT, K1, K2, D3, D4),
    "OPENCV_FISHEYE": (FOCAL, ASPECT, K1, K2, D3, D4),
}
# Sets of intrinsics, each with the share of its camera's cost that it must save. Those that trade most against the
# poses come first, so that they are dropped wherever the others explain the errors nearly as well.
_OPTIONAL = (((D3, D4), 0.1), ((K2,), 0.01), ((CX, CY), 0.015), ((ASPECT,), 0.005), ((K1,), 0.001))
_MIN_GAIN = 30.0  # in units of the noise's variance
_MIN_VIEWS = 3  # for anything beyond focal length and k1
_MIN_ZOOM = 0.006  # the spread of log focal lengths that shows a camera not to be one
_MOST_JUDGED = 200, 8  # cameras, and in a problem so large that each costs an iterative solution


def required_intrinsics(bundle: Bundle) -> Array:
    """The mask of intrinsics that each camera's model has, and of those that already differ from their priors."""
    cameras = bundle.cameras
    free = np.array([np.isin(np.arange(8), _ALWAYS[model]) for model in cameras.model.tolist()])
    free |= ~np.isclose(intrinsics_vector(cameras.params), intrinsics_vector(cameras.prior), rtol=0, atol=1e-12)
    return free & (cameras.doubt > 0)[:, None]


def evidenced_intrinsics(bundle: Bundle, loss: Loss) -> Array:
    """The mask of intrinsics that a converged bundle shows to be needed.

    One Gauss-Newton step with everything free gives each intrinsic's estimate and covariance. A set is freed
    where the estimate lies well away from its prior.
    """
    cameras = bundle.cameras
    free = np.array([np.isin(np.arange(8), _ALWAYS[model]) for model in cameras.model.tolist()])
    views = np.bincount(bundle.camera[bundle.support > 0], minlength=len(cameras))
    possible = free | free_intrinsics(cameras, CX, CY) | (cameras.model == "auto")[:, None]
    possible[views < _MIN_VIEWS, CX:] = free[views < _MIN_VIEWS, CX:]
    possible &= (cameras.doubt > 0)[:, None]
    judged = [
        c
        for c in np.argsort(-views, kind="stable")[: _MOST_JUDGED[int(6 * views.sum() > DENSE_UNKNOWNS)]]
        if views[c] and (possible[c] & ~free[c]).any()
    ]
    if not judged:
        return free & possible

    problem = Problem(bundle, Adjustment(possible, loss))
    equations = problem.reduce(bundle, *problem.differentiate(bundle), 1e-9)[0]
    columns = problem.camera_columns[judged]
    probes = np.zeros((problem.size, (columns >= 0).sum()))
    probes[columns[columns >= 0], np.arange(probes.shape[1])] = 1
    solved = equations.solve(np.column_stack([probes, -equations.gradient]), 1e-9)
    probe_of = np.cumsum(columns >= 0).reshape(columns.shape) - 1
    offsets = intrinsics_vector(cameras.params) - intrinsics_vector(cameras.prior)
    squares = (bundle.errors * bundle.tracks.weight) ** 2
    owner = bundle.camera[bundle.tracks.view]
    costs, counts = np.bincount(owner, loss.cost(squares), len(cameras)), np.bincount(owner, minlength=len(cameras))
    for camera, own, probe in zip(judged, columns, probe_of, strict=True):
        used = np.flatnonzero(own >= 0)
        information, estimate = np.zeros((8, 8)), np.zeros(8)
        information[np.ix_(used, used)] = np.linalg.inv(solved[np.ix_(own[used], probe[used])])
        estimate[used] = offsets[camera, used] + solved[own[used], -1]
        chance = _MIN_GAIN / counts[camera]
        free[camera] = _select(free[camera], possible[camera], information / costs[camera], estimate, chance)
    return free & possible


def _select(free: Array, possible: Array, information: Array, estimate: Array, chance: float) -> Array:
    """Backward elimination on a quadratic model of the cost: a set stays free if the others cannot do its work."""
    pull = information @ estimate

    def saving(mask: Array) -> float:
        return float(pull[mask] @ np.linalg.solve(information[np.ix_(mask, mask)], pull[mask]))

    chosen = possible
    for names, least in _OPTIONAL:
        without = chosen & (free | ~np.isin(np.arange(8), names))
        if saving(chosen) - saving(without) < max(least, chance):
            chosen = without
    return chosen


def sharing_is_doubtful(bundle: Bundle, loss: Loss, min_gain: float) -> Array:
    """Which cameras, only assumed to be shared, save over `min_gain` of their cost with a focal length a view."""
    doubtful = bundle.cameras.assumed & (np.bincount(bundle.camera, bundle.support > 0, len(bundle.cameras)) > 1)
    if not doubtful.any():
        return doubtful
    separate, seen = bundle.split_cameras(doubtful), bundle.support > 0
    views, observations = (np.bincount(bundle.camera, w, len(doubtful)) for w in (seen, bundle.support))

    def differ(trial: Bundle) -> Array:
        # Slightly different focal lengths can also stand in for a principal point or a distortion not yet freed.
        zoom = np.log(trial.cameras.focal / separate.cameras.focal)[separate.camera] * seen
        mean, square = (np.bincount(bundle.camera, zoom**n, len(doubtful)) / np.maximum(views, 1) for n in (1, 2))
        return doubtful & (square - mean**2 > _MIN_ZOOM**2)

    adjustment = Adjustment(free_intrinsics(separate.cameras, FOCAL), loss, 10, 1e-2)
    if not differ(Problem(separate, adjustment).linearize(separate)(1e-6)).any():
        return np.zeros_like(doubtful)
    # The shared camera gets the same chance, or finishing its convergence would count as a gain.
    bundle = adjust(bundle, Adjustment(free_intrinsics(bundle.cameras, FOCAL, K1, ASPECT), loss, 10, 1e-3))
    adjusted = adjust(bundle.split_cameras(doubtful), adjustment)
    before, after = (
        np.bincount(bundle.camera[b.tracks.view], loss.cost((b.errors * b.tracks.weight) ** 2), len(doubtful))
        for b in (bundle, adjusted)
    )
    # Were the camera shared, each new unknown would gain what one residual costs.
    return differ(adjusted) & (before - after > before * (min_gain + 4 * views / np.maximum(observations, 1)))
