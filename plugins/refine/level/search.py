"""Finding the direction of minimum cost on the sphere, and whether a distant one is nearly as good."""

from collections.abc import Callable

import numpy as np

from recon.geometry.arrays import Array, unit
from recon.geometry.poses import vector_angle

Cost = Callable[[Array], Array]
"""A function from (n, 3) unit vectors to their (n,) negative log-likelihoods, up to a constant."""

_GRID_DIRECTIONS = 2000  # about 4.5 degrees apart
_STARTS = 8  # of local minimisation
_MIN_SEPARATION_DEG = 20.0  # nearer directions count as the same answer
_MIN_LOG_LIKELIHOOD_RATIO = 3.0  # against every other answer, for the best to be unambiguous
_MAX_NEWTON_ITERATIONS = 20
_DIFFERENCE_STEP_RAD = 1e-4  # for finite differences
_MIN_CURVATURE = 1  # bounds a Newton step where the cost is flat
_STEP_FRACTIONS = 0.5 ** np.arange(12)  # of a Newton step, which the line search tries
_MIN_GAIN = 1e-6  # of cost, for the iteration to go on


def find_up(cost: Cost) -> tuple[Array, float]:
    """Return the (3,) unit vector of minimum cost, and its ambiguity in degrees.

    The ambiguity is the angle to the best distant direction if that is nearly as likely, and otherwise 0.
    """
    grid = _fibonacci_sphere(_GRID_DIRECTIONS)
    grid_costs = cost(grid)
    minima = _find_local_minima(cost, grid, grid_costs)
    directions = np.vstack([minima, grid])
    costs = np.append(cost(minima), grid_costs)
    up = directions[costs.argmin()]

    angles = vector_angle(directions, up)
    runner_up = np.where(angles > _MIN_SEPARATION_DEG, costs, np.inf).argmin()
    if costs[runner_up] - costs.min() < _MIN_LOG_LIKELIHOOD_RATIO:
        return up, float(angles[runner_up])
    return up, 0.0


def _fibonacci_sphere(count: int) -> Array:
    """Evenly spread unit vectors."""
    heights = np.linspace(-1, 1, 2 * count + 1)[1::2]
    angles = np.arange(count) * np.pi * (3 - np.sqrt(5))
    radii = np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles), heights])


def _find_local_minima(cost: Cost, grid: Array, grid_costs: Array) -> Array:
    """Descend from the best directions of the grid that are far from each other."""
    remaining = grid_costs.copy()
    minima = []
    for _ in range(_STARTS):
        start = grid[remaining.argmin()]
        remaining[vector_angle(grid, start) < _MIN_SEPARATION_DEG] = np.inf
        minima.append(_descend(cost, start))
    return np.array(minima)


def _descend(cost: Cost, direction: Array) -> Array:
    """Find the nearest minimum, by Newton's method in the tangent plane with a line search."""
    stencil = _DIFFERENCE_STEP_RAD * np.mgrid[-1:2, -1:2].reshape(2, -1).T
    for _ in range(_MAX_NEWTON_ITERATIONS):
        tangents = np.linalg.svd(direction[None]).Vh[1:]
        samples = cost(unit(direction + stencil @ tangents)).reshape(3, 3)
        step = _newton_step(samples)
        trials = unit(direction + np.outer(_STEP_FRACTIONS, step) @ tangents)
        costs = cost(trials)
        if costs.min() > samples[1, 1] - _MIN_GAIN:
            break
        direction = trials[costs.argmin()]
    return direction


def _newton_step(samples: Array) -> Array:
    """The step from the middle of a 3x3 stencil of costs. It leads downhill even where the curvature is negative."""
    gradient = np.array([samples[2, 1] - samples[0, 1], samples[1, 2] - samples[1, 0]]) / (2 * _DIFFERENCE_STEP_RAD)
    xx = samples[:, 1] @ [1, -2, 1]
    yy = samples[1] @ [1, -2, 1]
    xy = (samples[2, 2] - samples[2, 0] - samples[0, 2] + samples[0, 0]) / 4
    hessian = np.array([[xx, xy], [xy, yy]]) / _DIFFERENCE_STEP_RAD**2
    curvatures, axes = np.linalg.eigh(hessian)
    curvatures = np.maximum(np.abs(curvatures), _MIN_CURVATURE)
    return -axes @ (gradient @ axes / curvatures)
