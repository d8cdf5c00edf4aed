"""GRF-Recon's factor graph: point-to-ray residuals and pose priors, over poses and one scale for each local model."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recon.geometry.arrays import Array, Table, norm, unit
from recon.geometry.averaging import Motions
from recon.geometry.losses import Loss
from recon.geometry.poses import centres_of, exp_rotation, log_rotation, pose_at, rotate, skew, transposed
from recon.geometry.solver import MAX_LOG_STEP, Term, minimize_terms, number_columns

_LOSS = Loss("huber", 1.0)  # in standard deviations
_MAX_ITERATIONS = 50
_TOLERANCE = 1e-3  # the fraction of the cost that a step must gain
_STD_PER_MEDIAN_ERROR = 1.5  # of a normal distribution

# The columns of a residual's Jacobian.
_FIRST_ROTATION = slice(0, 3)
_FIRST_CENTRE = slice(3, 6)
_SECOND_ROTATION = slice(6, 9)
_SECOND_CENTRE = slice(9, 12)
_LOG_SCALE = 12


@dataclass(frozen=True, eq=False)
class RayMatches(Table):
    """Points of one view that rays of another view should pass through."""

    pairs: Array
    """(m, 2) the view that has the point, and the view that has the ray."""
    point: Array
    """(m, 3) the point in the first camera's frame, in the unit of length of its `model`."""
    model: Array
    """(m,) the index of the local model that gave the point's depth."""
    ray: Array
    """(m, 3) the unit ray in the second camera's frame."""
    weight: Array
    """(m,) one over the ray's standard deviation in radians."""


@dataclass(frozen=True)
class Priors:
    """The local models' relative poses, as priors on the global ones."""

    motions: Motions
    """The relative poses."""
    depths: Array
    """(models,) each local model's typical depth, in its own unit of length."""
    sigma: float
    """The minimum standard deviation of a rotation in radians, and of a baseline as a fraction of the depth."""


class _State(NamedTuple):
    rotations: Array  # (views, 3, 3) from each camera to the world
    centres: Array  # (views, 3)
    log_scales: Array  # (models,) the log of each model's unit of length, measured in the world


def solve_ray_field(cam_from_world: Array, scales: Array, priors: Priors, matches: RayMatches) -> tuple[Array, Array]:
    """Optimise (views, 3, 4) poses and (models,) scales, and return both. NaN poses and the first scale stay.

    A scale is the length of a local model's unit in the world. Both kinds of residual are angles, so nothing is gained
    by shrinking the map.
    """
    matches = matches.select(np.lexsort(matches.pairs.T))
    registered = np.isfinite(cam_from_world[:, :1, 0])
    pose_columns = number_columns(np.repeat(registered, 6, axis=1))
    pose_unknowns = int(pose_columns.max()) + 1
    scale_columns = number_columns(np.arange(len(scales)) > 0, pose_unknowns)

    start = _State(transposed(cam_from_world[:, :, :3]), centres_of(cam_from_world), np.log(scales))
    depth_std, pose_std = _estimate_model_noise(start, matches)
    priors = dataclasses.replace(priors, sigma=max(priors.sigma, pose_std))

    def columns(table: Motions | RayMatches) -> Array:
        return np.column_stack([pose_columns[table.pairs].reshape(-1, 12), scale_columns[table.model]])

    def terms(state: _State) -> list[Term]:
        return [
            Term(*_prior_residuals(state, priors), columns(priors.motions), priors.motions.weight, _LOSS),
            Term(*_ray_residuals(state, matches, depth_std), columns(matches), 1.0, _LOSS),
        ]

    def move(state: _State, step: Array) -> _State:
        rotation_step, centre_step = np.split(step[pose_columns], 2, axis=1)
        return _State(
            exp_rotation(rotation_step) @ state.rotations,
            state.centres + centre_step,
            state.log_scales + step[scale_columns].clip(-MAX_LOG_STEP, MAX_LOG_STEP),
        )

    unknowns = pose_unknowns + len(scales) - 1
    solved = minimize_terms(start, terms, move, unknowns, _MAX_ITERATIONS, _TOLERANCE, "ray field")
    return pose_at(transposed(solved.rotations), solved.centres), np.exp(solved.log_scales)


def _estimate_model_noise(state: _State, matches: RayMatches) -> tuple[float, float]:
    """Estimate the standard deviations of the local models' log depths and, in radians, of their poses."""
    if not len(matches):
        return 0.0, 0.0
    # An error of depth shows only along the epipolar line, so what lies across it is an error of pose.
    residual, jacobian = _ray_residuals(state, matches, 0.0)
    by_depth = jacobian[:, :, _LOG_SCALE]
    along = (residual * by_depth).sum(1) / ((by_depth**2).sum(1) + 1e-12)
    across = norm(residual - by_depth * along[:, None]) / matches.weight
    return _robust_std(along), _robust_std(across)


def _robust_std(errors: Array) -> float:
    median_error = np.median(np.abs(errors))
    return _STD_PER_MEDIAN_ERROR * float(median_error)


def _prior_residuals(state: _State, priors: Priors) -> tuple[Array, Array]:
    """The (m, 6) whitened errors of the relative rotations and baselines, and their (m, 6, 13) Jacobian."""
    rotations, centres, log_scales = state
    motions = priors.motions
    first, second = motions.pairs.T
    rotation_error = log_rotation(
        rotations[second] @ motions.second_from_first[:, :, :3] @ transposed(rotations[first])
    )
    gain = (np.exp(-log_scales) / priors.depths)[motions.model, None]
    predicted = (centres[second] - centres[first]) * gain
    measured = rotate(rotations[first], centres_of(motions.second_from_first)) / priors.depths[motions.model, None]
    residual = np.hstack([rotation_error, predicted - measured])

    by_centre = gain[:, :, None] * np.eye(3)
    jacobian = np.zeros((len(first), 6, _LOG_SCALE + 1))
    jacobian[:, :3, _FIRST_ROTATION] = -np.eye(3)
    jacobian[:, :3, _SECOND_ROTATION] = np.eye(3)
    jacobian[:, 3:, _FIRST_ROTATION] = skew(measured)
    jacobian[:, 3:, _FIRST_CENTRE] = -by_centre
    jacobian[:, 3:, _SECOND_CENTRE] = by_centre
    jacobian[:, 3:, _LOG_SCALE] = -predicted
    return residual / priors.sigma, jacobian / priors.sigma


def _ray_residuals(state: _State, matches: RayMatches, depth_std: float) -> tuple[Array, Array]:
    """The (m, 3) whitened differences between the direction to a point and its ray, and their (m, 3, 13) Jacobian."""
    rotations, centres, log_scales = state
    first, second = matches.pairs.T
    from_first = rotate(rotations[first], matches.point) * np.exp(log_scales)[matches.model, None]
    from_second = centres[first] + from_first - centres[second]
    distance = norm(from_second)
    direction = from_second / distance[:, None]
    ray = rotate(rotations[second], matches.ray)

    by_point = (np.eye(3) - direction[:, :, None] * direction[:, None]) / distance[:, None, None]
    by_log_scale = by_point @ from_first[:, :, None]
    jacobian = np.concatenate([-by_point @ skew(from_first), by_point, skew(ray), -by_point, by_log_scale], axis=2)

    # Along the epipolar line, the uncertainty of the point's depth adds to that of the ray.
    by_depth = by_log_scale[:, :, 0]
    epipolar = unit(by_depth)
    discount = 1 - 1 / np.hypot(1, depth_std * norm(by_depth) * matches.weight)
    along_epipolar = discount[:, None, None] * epipolar[:, :, None] * epipolar[:, None]
    whitening = matches.weight[:, None, None] * (np.eye(3) - along_epipolar)
    return rotate(whitening, direction - ray), whitening @ jacobian
