"""Bundle adjustment by Levenberg-Marquardt with the Schur complement."""

import numpy as np

from recon.geometry.bundle import Bundle
from recon.geometry.intrinsics import K1, free_intrinsics
from recon.geometry.losses import Loss
from recon.geometry.problem import Adjustment, Problem
from recon.geometry.solver import minimize

_K1_PARAM = 4  # the column of k1 in `Cameras.params`
_POSE_ONLY_TOLERANCE = 1e-3  # the fraction of the cost that a step of `refine_poses` must gain

# Escaping from a bent model.
_MAX_UNDAMPED_STEPS = 6
_NEGLIGIBLE_DAMPING = 1e-8
_MIN_K1_STEP = 0.003  # with less, the distortion has converged
_MIN_KEPT_TRACK_FRACTION = 0.95  # if fewer can be triangulated after a step, the steps are diverging
_MAX_COST_RATIO = 0.99  # of the cost of an observation after and before, for the escape to be accepted


def adjust(bundle: Bundle, adjustment: Adjustment) -> Bundle:
    """Minimise the reprojection error over poses, points and the free intrinsics. Only the damping fixes the gauge."""
    if not len(bundle.tracks):
        return bundle
    problem = Problem(bundle, adjustment)
    parameters = minimize(
        bundle.parameters,
        problem.cost,
        problem.linearize,
        iterations=adjustment.iterations,
        tolerance=adjustment.tolerance,
        unknowns=problem.size,
        name=adjustment.name,
    )
    return bundle.with_parameters(parameters)


def take_one_step(bundle: Bundle, adjustment: Adjustment, damping: float) -> Bundle:
    """Take one damped Gauss-Newton step, whether or not it lowers the cost."""
    take_step = Problem(bundle, adjustment).linearize(bundle.parameters)
    return bundle.with_parameters(take_step(damping))


def escape_bent_minimum(bundle: Bundle, adjustment: Adjustment) -> Bundle | None:
    """Restart an adjustment that has stalled at a wrong radial distortion. Returns a bundle that fits better, or None.

    Wrong distortion bends a model, and the way back is a curved valley of the cost, along which damped steps only
    creep. Undamped ones cross it in a few, although the cost rises at first.
    """
    if not len(bundle.tracks) or not adjustment.intrinsics[:, K1].any():
        return None
    try:
        trial = _take_undamped_steps(bundle, adjustment)
    except np.linalg.LinAlgError:
        return None
    if trial is None:
        return None
    trial = adjust(trial, adjustment)
    improved = _mean_cost(trial, adjustment) < _MAX_COST_RATIO * _mean_cost(bundle, adjustment)
    return trial if improved else None


def _take_undamped_steps(bundle: Bundle, adjustment: Adjustment) -> Bundle | None:
    """Take Gauss-Newton steps until k1 converges. Returns None if it had already, or if the steps diverge."""
    trial = bundle
    for iteration in range(_MAX_UNDAMPED_STEPS):
        k1_before = trial.cameras.params[:, _K1_PARAM]
        trial = take_one_step(trial, adjustment, _NEGLIGIBLE_DAMPING)
        if np.abs(trial.cameras.params[:, _K1_PARAM] - k1_before).max() < _MIN_K1_STEP:
            return trial if iteration > 0 else None
        trial = trial.triangulate(np.inf)
        if len(trial.tracks) < _MIN_KEPT_TRACK_FRACTION * len(bundle.tracks):
            return None
    return trial


def _mean_cost(bundle: Bundle, adjustment: Adjustment) -> float:
    """The cost for each observation."""
    return Problem(bundle, adjustment).cost(bundle.parameters) / len(bundle.tracks.view)


def refine_poses(bundle: Bundle, loss: Loss, iterations: int = 8) -> Bundle:
    """Fit each pose to its observations, with the points and the intrinsics fixed."""
    no_intrinsics = free_intrinsics(bundle.cameras)
    return adjust(bundle, Adjustment(no_intrinsics, loss, iterations, _POSE_ONLY_TOLERANCE, points=False))
