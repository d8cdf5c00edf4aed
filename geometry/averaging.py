"""Global poses from relative ones: rotation averaging, then similarity averaging (GLUEMAP, section 3)."""

from dataclasses import dataclass

import numpy as np

from recon.geometry.arrays import Array, Table, norm
from recon.geometry.graphs import spanning_tree, walk_breadth_first
from recon.geometry.poses import (
    centres_of,
    exp_rotation,
    log_rotation,
    pose_at,
    rotate,
    rotation_angle,
    transposed,
)
from recon.geometry.solver import Loss, Term, minimize_terms, number_columns

_MAX_ROTATION_ERROR = 5.0  # degrees


@dataclass(frozen=True, eq=False)
class Motions(Table):
    """Relative poses, each in the units of the local model that measured it."""

    pairs: Array
    second_from_first: Array
    weight: Array
    model: Array


@dataclass(frozen=True, eq=False)
class ScaleRatios(Table):
    """How much longer a distance reads in the second model of a pair than in the first."""

    pairs: Array
    log_ratio: Array
    weight: Array


def average_motions(count: int, motions: Motions, ratios: ScaleRatios, depths: Array) -> Array:
    """`cam_from_world` of `count` connected views, in the units of model 0.

    `ratios` must connect the models. `depths` is each model's typical depth, against which errors are measured.
    """
    rotations = average_rotations(count, motions)
    first, second = rotations[motions.pairs.T]
    errors = rotation_angle(motions.second_from_first[:, :, :3], second @ transposed(first))
    # A trace of weight stays, so that no view is left without a constraint.
    motions = motions.replace(weight=motions.weight * np.where(errors > _MAX_ROTATION_ERROR, 1e-4, 1))
    return pose_at(rotations, average_centres(rotations, motions, ratios, depths))


def average_rotations(count: int, motions: Motions) -> Array:
    """The rotations that agree best with the relative ones, with the first held at the identity."""
    pairs, measured = motions.pairs, motions.second_from_first[:, :, :3]
    rotations = np.tile(np.eye(3), (count, 1, 1))
    for node, parent, edge, forward in _tree_walk(count, pairs, motions.weight):
        rotations[node] = (measured[edge] if forward else measured[edge].T) @ rotations[parent]

    columns = number_columns(np.repeat(np.arange(count)[:, None] > 0, 3, axis=1))
    jacobian = np.broadcast_to(np.hstack([np.eye(3), -np.eye(3)]), (len(pairs), 3, 6))

    def solve(start: Array, loss: Loss) -> Array:
        def terms(rotations: Array) -> list[Term]:
            residual = log_rotation(transposed(rotations[pairs[:, 1]]) @ measured @ rotations[pairs[:, 0]])
            return [Term(residual, jacobian, columns[pairs].reshape(-1, 6), motions.weight, loss)]

        return minimize_terms(start, terms, lambda r, step: r @ exp_rotation(step[columns]), 3 * count - 3, 30, 1e-4)

    # Huber spreads a loop's gap along it; Cauchy then lets go of the edges that are simply wrong.
    return solve(solve(rotations, Loss("huber", 0.01)), Loss("cauchy", 0.02))


def average_centres(rotations: Array, motions: Motions, ratios: ScaleRatios, depths: Array) -> Array:
    """The centres that agree best with the local baselines, found with one scale for each model."""
    count, pairs, model = len(rotations), motions.pairs, motions.model
    baselines = rotate(transposed(rotations[pairs[:, 0]]), centres_of(motions.second_from_first))
    log_scales, centres = np.zeros(len(depths)), np.zeros((count, 3))
    for node, parent, edge, forward in _tree_walk(len(depths), ratios.pairs, ratios.weight):
        log_scales[node] = log_scales[parent] + (1 if forward else -1) * ratios.log_ratio[edge]
    for node, parent, edge, forward in _tree_walk(count, pairs, motions.weight):
        centres[node] = centres[parent] + (1 if forward else -1) * baselines[edge] / np.exp(log_scales[model[edge]])

    centre_columns = number_columns(np.repeat(np.arange(count)[:, None] > 0, 3, axis=1))
    scale_columns = number_columns(np.arange(len(depths)) > 0, 3 * count - 3)
    columns = np.column_stack([centre_columns[pairs].reshape(-1, 6), scale_columns[model]])
    length = np.maximum(depths[model], norm(baselines))[:, None]
    ratio_jacobian = np.broadcast_to([[-1.0, 1.0]], (len(ratios), 1, 2))
    loss = Loss("huber", 0.01)

    def terms(state: tuple[Array, Array]) -> list[Term]:
        centres, log_scales = state
        gain = np.exp(log_scales[model])[:, None] / length
        predicted = gain * (centres[pairs[:, 1]] - centres[pairs[:, 0]])
        by_centre = gain[:, :, None] * np.eye(3)
        jacobian = np.concatenate([-by_centre, by_centre, predicted[:, :, None]], axis=2)
        drift = np.diff(log_scales[ratios.pairs], axis=1) - ratios.log_ratio[:, None]
        return [
            Term(predicted - baselines / length, jacobian, columns, motions.weight, loss),
            Term(drift, ratio_jacobian, scale_columns[ratios.pairs], ratios.weight, loss),
        ]

    def move(state: tuple[Array, Array], step: Array) -> tuple[Array, Array]:
        return state[0] + step[centre_columns], state[1] + np.clip(step[scale_columns], -1, 1)

    size = 3 * count - 4 + len(depths)
    return minimize_terms((centres, log_scales), terms, move, size, 50, 1e-4, f"averaging of {count} views")[0]


def _tree_walk(count: int, pairs: Array, weights: Array) -> list[tuple[int, int, int, bool]]:
    """Down a maximum spanning tree from node 0: node, parent, edge, and whether the edge points that way."""
    tree = spanning_tree(count, pairs, weights)
    return [
        (node, parent, tree[e], pairs[tree[e], 0] == parent)
        for node, parent, e in walk_breadth_first(count, pairs[tree], 0)
    ]
