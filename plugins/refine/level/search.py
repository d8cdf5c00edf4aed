"""Finding the direction of least cost, and whether another is nearly as good."""

from collections.abc import Callable

import numpy as np

from recon.geometry.arrays import Array, unit
from recon.geometry.poses import vector_angle

Cost = Callable[[Array], Array]
"""From (n, 3) unit vectors to their (n,) negative log-likelihoods, up to a constant."""

_GRID = 2000  # directions, about 4.5 degrees apart
_STARTS = 8
_MIN_RIVAL_DEG = 20.0  # nearer directions count as the same answer
_MIN_LOG_ODDS = 3.0  # against every rival, for the tilt to be settled
_ITERATIONS = 20
_STEP = 1e-4  # radians, for finite differences
_LENGTHS = 0.5 ** np.arange(12)  # the fractions of a Newton step that are tried


def find_up(cost: Cost) -> tuple[Array, float]:
    """The best direction, and the angle in degrees to the best one far from it if that is nearly as good, or else 0."""
    grid = _sphere(_GRID)
    costs = cost(grid)
    waiting, minima = costs.copy(), []
    for _ in range(_STARTS):
        start = grid[waiting.argmin()]
        waiting[vector_angle(grid, start) < _MIN_RIVAL_DEG] = np.inf
        minima.append(_descend(cost, start))
    directions, costs = np.vstack([minima, grid]), np.append(cost(np.array(minima)), costs)
    up = directions[costs.argmin()]
    angles = vector_angle(directions, up)
    rival = np.where(angles > _MIN_RIVAL_DEG, costs, np.inf).argmin()
    return up, float(angles[rival]) if costs[rival] - costs.min() < _MIN_LOG_ODDS else 0.0


def _sphere(count: int) -> Array:
    """Evenly spread unit vectors: a Fibonacci lattice."""
    heights, angles = np.linspace(-1, 1, 2 * count + 1)[1::2], np.arange(count) * np.pi * (3 - np.sqrt(5))
    radii = np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles), heights])


def _descend(cost: Cost, direction: Array) -> Array:
    """The nearest minimum, by Newton's method in the tangent plane with a line search."""
    stencil = _STEP * np.mgrid[-1:2, -1:2].reshape(2, -1).T
    for _ in range(_ITERATIONS):
        tangents = np.linalg.svd(direction[None])[2][1:]
        near = cost(unit(direction + stencil @ tangents)).reshape(3, 3)
        gradient = np.array([near[2, 1] - near[0, 1], near[1, 2] - near[1, 0]]) / (2 * _STEP)
        mixed = (near[2, 2] - near[2, 0] - near[0, 2] + near[0, 0]) / 4
        hessian = np.array([[near[:, 1] @ [1, -2, 1], mixed], [mixed, near[1] @ [1, -2, 1]]]) / _STEP**2
        curvatures, axes = np.linalg.eigh(hessian)
        step = -axes @ (gradient @ axes / np.maximum(np.abs(curvatures), 1))
        trials = unit(direction + np.outer(_LENGTHS, step) @ tangents)
        costs = cost(trials)
        if costs.min() > near[1, 1] - 1e-6:
            break
        direction = trials[costs.argmin()]
    return direction
