"""Global poses from relative ones: rotation averaging, then similarity averaging (GLUEMAP, section 3)."""

from dataclasses import dataclass

import numpy as np

from recon.geometry.arrays import Array, Table, norm
from recon.geometry.graphs import spanning_tree, walk_breadth_first
from recon.geometry.losses import Loss
from recon.geometry.poses import (
    centres_of,
    exp_rotation,
    log_rotation,
    pose_at,
    rotate,
    rotation_angle,
    transposed,
)
from recon.geometry.solver import MAX_LOG_STEP, Term, minimize_terms, number_columns

_MAX_ROTATION_ERROR_DEG = 5.0  # a motion that is further from the averaged rotations is an outlier
_OUTLIER_WEIGHT = 1e-4  # a factor, not zero, so that no view is left without a constraint
# In radians. Huber spreads the gap of a loop along it, and Cauchy then rejects the edges that are simply wrong.
_ROTATION_LOSSES = (Loss("huber", 0.01), Loss("cauchy", 0.02))
_CENTRE_LOSS = Loss("huber", 0.01)  # on errors of baselines over the depth, and of log scale ratios
_MAX_ROTATION_ITERATIONS = 30
_MAX_CENTRE_ITERATIONS = 50
_TOLERANCE = 1e-4  # the fraction of the cost that a step must gain


@dataclass(frozen=True, eq=False)
class Motions(Table):
    """Relative poses between views, each measured by a local model."""

    pairs: Array
    """(m, 2) the indices of the first and the second view."""
    second_from_first: Array
    """(m, 3, 4) the relative poses, each in the unit of length of its `model`."""
    weight: Array
    """(m,) a factor on each motion's cost."""
    model: Array
    """(m,) the index of the local model that measured each motion."""


@dataclass(frozen=True, eq=False)
class ScaleRatios(Table):
    """Relative scales between local models."""

    pairs: Array
    """(r, 2) the indices of the first and the second model."""
    log_ratio: Array
    """(r,) the log of a distance in the second model over the same distance in the first."""
    weight: Array
    """(r,) a factor on each ratio's cost."""


def average_motions(count: int, motions: Motions, ratios: ScaleRatios, depths: Array) -> Array:
    """Return the (count, 3, 4) `cam_from_world` of `count` connected views, in the unit of length of model 0.

    `ratios` must connect the models. `depths` is (models,): each one's typical depth, to which errors are relative.
    """
    rotations = average_rotations(count, motions)
    first, second = rotations[motions.pairs.T]
    errors = rotation_angle(motions.second_from_first[:, :, :3], second @ transposed(first))
    factor = np.where(errors > _MAX_ROTATION_ERROR_DEG, _OUTLIER_WEIGHT, 1)
    motions = motions.replace(weight=motions.weight * factor)
    centres = average_centres(rotations, motions, ratios, depths)
    return pose_at(rotations, centres)


def average_rotations(count: int, motions: Motions) -> Array:
    """Return the (count, 3, 3) world-to-camera rotations that best fit the motions. View 0 has the identity."""
    rotations = _chain_rotations(count, motions)
    for loss in _ROTATION_LOSSES:
        rotations = _refine_rotations(rotations, motions, loss)
    return rotations


def average_centres(rotations: Array, motions: Motions, ratios: ScaleRatios, depths: Array) -> Array:
    """Return the (views, 3) centres that best fit the motions' baselines, solved with one scale for each model.

    `rotations` is (views, 3, 3), from the world to each camera. View 0 is at the origin, and model 0 has scale 1.
    """
    count = len(rotations)
    pairs = motions.pairs
    world_from_first = transposed(rotations[pairs[:, 0]])
    baselines = rotate(world_from_first, centres_of(motions.second_from_first))
    log_scales = _chain_log_scales(len(depths), ratios)
    centres = _chain_centres(count, motions, baselines, log_scales)

    centre_columns = _number_view_columns(count)
    centre_unknowns = 3 * (count - 1)
    scale_columns = number_columns(np.arange(len(depths)) > 0, centre_unknowns)
    columns = np.column_stack([centre_columns[pairs].reshape(-1, 6), scale_columns[motions.model]])
    reference_length = np.maximum(depths[motions.model], norm(baselines))[:, None]
    ratio_jacobian = np.broadcast_to([[-1.0, 1.0]], (len(ratios), 1, 2))

    def terms(state: tuple[Array, Array]) -> list[Term]:
        centres, log_scales = state
        gain = np.exp(log_scales[motions.model])[:, None] / reference_length
        predicted = gain * (centres[pairs[:, 1]] - centres[pairs[:, 0]])
        by_centre = gain[:, :, None] * np.eye(3)
        jacobian = np.concatenate([-by_centre, by_centre, predicted[:, :, None]], axis=2)
        ratio_residual = np.diff(log_scales[ratios.pairs], axis=1) - ratios.log_ratio[:, None]
        return [
            Term(predicted - baselines / reference_length, jacobian, columns, motions.weight, _CENTRE_LOSS),
            Term(ratio_residual, ratio_jacobian, scale_columns[ratios.pairs], ratios.weight, _CENTRE_LOSS),
        ]

    def move(state: tuple[Array, Array], step: Array) -> tuple[Array, Array]:
        centres, log_scales = state
        return centres + step[centre_columns], log_scales + np.clip(step[scale_columns], -MAX_LOG_STEP, MAX_LOG_STEP)

    unknowns = centre_unknowns + len(depths) - 1
    name = f"averaging of {count} views"
    centres, _ = minimize_terms((centres, log_scales), terms, move, unknowns, _MAX_CENTRE_ITERATIONS, _TOLERANCE, name)
    return centres


def _refine_rotations(start: Array, motions: Motions, loss: Loss) -> Array:
    pairs = motions.pairs
    measured = motions.second_from_first[:, :, :3]
    columns = _number_view_columns(len(start))
    jacobian = np.broadcast_to(np.hstack([np.eye(3), -np.eye(3)]), (len(pairs), 3, 6))

    def terms(rotations: Array) -> list[Term]:
        residual = log_rotation(transposed(rotations[pairs[:, 1]]) @ measured @ rotations[pairs[:, 0]])
        return [Term(residual, jacobian, columns[pairs].reshape(-1, 6), motions.weight, loss)]

    def move(rotations: Array, step: Array) -> Array:
        return rotations @ exp_rotation(step[columns])

    return minimize_terms(start, terms, move, 3 * (len(start) - 1), _MAX_ROTATION_ITERATIONS, _TOLERANCE)


def _number_view_columns(count: int) -> Array:
    """Give three columns to each view but the first, which fixes the gauge."""
    free = np.ones((count, 3), bool)
    free[:1] = False
    return number_columns(free)


def _chain_rotations(count: int, motions: Motions) -> Array:
    """Initialise the rotations along a maximum spanning tree."""
    measured = motions.second_from_first[:, :, :3]
    rotations = np.tile(np.eye(3), (count, 1, 1))
    for node, parent, edge, sign in _walk_spanning_tree(count, motions.pairs, motions.weight):
        node_from_parent = measured[edge] if sign > 0 else measured[edge].T
        rotations[node] = node_from_parent @ rotations[parent]
    return rotations


def _chain_log_scales(count: int, ratios: ScaleRatios) -> Array:
    """Initialise the models' log scales along a maximum spanning tree."""
    log_scales = np.zeros(count)
    for node, parent, edge, sign in _walk_spanning_tree(count, ratios.pairs, ratios.weight):
        log_scales[node] = log_scales[parent] + sign * ratios.log_ratio[edge]
    return log_scales


def _chain_centres(count: int, motions: Motions, baselines: Array, log_scales: Array) -> Array:
    """Initialise the centres along a maximum spanning tree."""
    centres = np.zeros((count, 3))
    for node, parent, edge, sign in _walk_spanning_tree(count, motions.pairs, motions.weight):
        scale = np.exp(log_scales[motions.model[edge]])
        centres[node] = centres[parent] + sign * baselines[edge] / scale
    return centres


def _walk_spanning_tree(count: int, pairs: Array, weights: Array) -> list[tuple[int, int, int, int]]:
    """List (node, parent, edge, sign) outward from node 0. The sign is 1 if the edge starts at the parent, else -1."""
    tree = spanning_tree(count, pairs, weights)
    steps = []
    for node, parent, tree_edge in walk_breadth_first(count, pairs[tree], 0):
        edge = tree[tree_edge]
        sign = 1 if pairs[edge, 0] == parent else -1
        steps.append((node, parent, edge, sign))
    return steps
