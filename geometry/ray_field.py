"""GRF-Recon's factor graph: point-to-ray residuals and pose priors, over poses and one scale for each local model."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from recon.geometry.arrays import Array, Table, norm, unit
from recon.geometry.averaging import Motions
from recon.geometry.poses import centres_of, exp_rotation, log_rotation, pose_at, rotate, skew, transposed
from recon.geometry.solver import Loss, Term, minimize_terms, number_columns

State = tuple[Array, Array, Array]
"""Rotations `world_from_cam`, centres, and each model's log of world units to its own."""


@dataclass(frozen=True, eq=False)
class RayMatches(Table):
    """Points of one view that rays of another should pass through."""

    pairs: Array
    point: Array
    """In the first camera's frame, in the units of `model`."""
    model: Array
    ray: Array
    """In the second camera's frame."""
    weight: Array
    """One over the expected error in radians."""


@dataclass(frozen=True)
class Priors:
    """The local models' relative poses."""

    motions: Motions
    depths: Array
    """Each model's typical depth."""
    sigma: float
    """The least expected error of a rotation, and of a baseline over the depth."""


def solve_ray_field(cam_from_world: Array, scales: Array, priors: Priors, matches: RayMatches) -> tuple[Array, Array]:
    """The best poses and scales. Both residuals are angles, so nothing is gained by shrinking the map."""
    matches = matches.select(np.lexsort(matches.pairs.T))
    pose_columns = number_columns(np.repeat(np.isfinite(cam_from_world[:, :1, 0]), 6, axis=1))
    start = int(pose_columns.max()) + 1
    scale_columns = number_columns(np.arange(len(scales)) > 0, start)

    def columns(table: Motions | RayMatches) -> Array:
        return np.column_stack([pose_columns[table.pairs].reshape(-1, 12), scale_columns[table.model]])

    # The rays tell how rough the local models are: a depth's error shows only along the epipolar line.
    state = transposed(cam_from_world[:, :, :3]), centres_of(cam_from_world), np.log(scales)
    residual, jacobian = _ray_residuals(state, matches, 0.0)
    slide = jacobian[:, :, 12]
    along = (residual * slide).sum(1) / ((slide**2).sum(1) + 1e-12)
    across = norm(residual - slide * along[:, None]) / matches.weight
    depth_error, pose_error = (1.5 * float(np.median(np.abs(each))) if len(each) else 0.0 for each in (along, across))
    priors = dataclasses.replace(priors, sigma=max(priors.sigma, pose_error))

    def terms(state: State) -> list[Term]:
        loss = Loss("huber", 1.0)
        return [
            Term(*_prior_residuals(state, priors), columns(priors.motions), priors.motions.weight, loss),
            Term(*_ray_residuals(state, matches, depth_error), columns(matches), 1.0, loss),
        ]

    def move(state: State, step: Array) -> State:
        turn, shift = np.split(step[pose_columns], 2, axis=1)
        return exp_rotation(turn) @ state[0], state[1] + shift, state[2] + step[scale_columns].clip(-1, 1)

    rotations, centres, logs = minimize_terms(state, terms, move, start + len(scales) - 1, 50, 1e-3, "ray field")
    return pose_at(transposed(rotations), centres), np.exp(logs)


def _prior_residuals(state: State, priors: Priors) -> tuple[Array, Array]:
    (rotations, centres, logs), motions = state, priors.motions
    first, second = motions.pairs.T
    turn = log_rotation(rotations[second] @ motions.second_from_first[:, :, :3] @ transposed(rotations[first]))
    gain = (np.exp(-logs) / priors.depths)[motions.model, None]
    posed = (centres[second] - centres[first]) * gain
    measured = rotate(rotations[first], centres_of(motions.second_from_first)) / priors.depths[motions.model, None]
    jacobian = np.zeros((len(first), 6, 13))
    jacobian[:, :3, :3], jacobian[:, :3, 6:9], jacobian[:, 3:, :3] = -np.eye(3), np.eye(3), skew(measured)
    jacobian[:, 3:, 9:12], jacobian[:, 3:, 12] = gain[:, :, None] * np.eye(3), -posed
    jacobian[:, 3:, 3:6] = -jacobian[:, 3:, 9:12]
    return np.hstack([turn, posed - measured]) / priors.sigma, jacobian / priors.sigma


def _ray_residuals(state: State, matches: RayMatches, depth_error: float) -> tuple[Array, Array]:
    """The point's distance from the ray over its range, as a vector, less what an error of its depth could explain."""
    (rotations, centres, logs), (first, second) = state, matches.pairs.T
    arm = rotate(rotations[first], matches.point) * np.exp(logs)[matches.model, None]
    ray, offset = rotate(rotations[second], matches.ray), centres[first] + arm - centres[second]
    direction, weight = offset / norm(offset)[:, None], matches.weight[:, None, None]
    by_point = (np.eye(3) - direction[:, :, None] * direction[:, None]) / norm(offset)[:, None, None]
    parts = [-by_point @ skew(arm), by_point, skew(ray), -by_point, by_point @ arm[:, :, None]]
    slide = parts[-1][:, :, 0]
    slack = 1 - 1 / np.hypot(1, depth_error * norm(slide) * matches.weight)
    weight = weight * (np.eye(3) - slack[:, None, None] * unit(slide)[:, :, None] * unit(slide)[:, None])
    return rotate(weight, direction - ray), weight @ np.concatenate(parts, axis=2)
