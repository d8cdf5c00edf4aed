"""Levenberg-Marquardt, written once for every least-squares problem in recon."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
import scipy

from recon.geometry.arrays import Array
from recon.geometry.jit import kernel
from recon.geometry.linear import solve_dense, solve_sparse

log = logging.getLogger(__name__)

State = TypeVar("State")

DENSE_UNKNOWNS = 2000
"""Systems up to this size are solved as dense matrices."""
_STIFF_UNKNOWNS = 600
_LEAST_DAMPING = 1e-10


@dataclass(frozen=True)
class Loss:
    """A robust function of a residual's squared length, as Ceres defines it."""

    name: Literal["squared", "huber", "cauchy", "arctan"] = "squared"
    scale: float = 1.0

    def cost(self, squares: Array) -> Array:
        """What residuals of these squared lengths cost."""
        limit = self.scale**2
        if self.name == "huber":
            return np.where(squares <= limit, squares, 2 * self.scale * np.sqrt(squares) - limit)
        if self.name == "arctan":
            return self.scale * np.arctan2(squares, self.scale)
        return limit * np.log1p(squares / limit) if self.name == "cauchy" else squares

    def slope(self, squares: Array) -> Array:
        """The cost's derivative: each residual's weight in the normal equations."""
        if self.name == "huber":
            return self.scale / np.maximum(np.sqrt(squares), self.scale)
        if self.name == "arctan":
            return 1 / (1 + (squares / self.scale) ** 2)
        return 1 / (1 + squares / self.scale**2) if self.name == "cauchy" else np.ones_like(squares)


def minimize(
    state: State,
    cost: Callable[[State], float],
    linearize: Callable[[State], Callable[[float], State]],
    iterations: int = 50,
    tolerance: float = 1e-6,
    unknowns: int = 0,
    name: str = "",
) -> State:
    """Lower `cost` until a step gains less than `tolerance` of it.

    `linearize(state)` gives a function from a damping factor to the state after that damped step.
    A problem with a `name` logs how it ended.
    """
    # A chain's stiffness against bending falls with the fourth power of its length. Any more damping than that holds
    # the bend in place, and the steps then gain so little that they pass for convergence.
    damping, current = max(1e-5 / max(unknowns / _STIFF_UNKNOWNS, 1) ** 4, _LEAST_DAMPING), cost(state)
    start, steps, converged = current, 0, False
    while steps < iterations and not converged:
        step, steps = linearize(state), steps + 1
        while True:
            try:
                trial = step(damping)
                gain = current - cost(trial)
            except np.linalg.LinAlgError:
                gain = -np.inf
            if gain > 0:
                state, current, damping = trial, current - gain, max(damping / 10, _LEAST_DAMPING)
                break
            damping = max(damping * 10, 1e-6)
            if damping > 1e4 or -gain <= tolerance * current:
                break
        converged = not gain > tolerance * current
    if name:
        outcome = "converged" if converged else "did not converge"
        log.debug("%s %s in %d iterations: cost %.5g to %.5g", name, outcome, steps, start, current)
    return state


class NormalEquations:
    """A symmetric system gathered from dense blocks. The column -1 stands for a fixed parameter."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._gradient = np.zeros(size + 1)
        self._entries: list[tuple[Array, Array, Array]] = []

    def add_blocks(self, rows: Array, columns: Array, blocks: Array) -> None:
        """Add each `blocks[k]` at `rows[k]` x `columns[k]`, and its transpose on the other side."""
        self._entries.append((np.ascontiguousarray(rows), np.ascontiguousarray(columns), np.ascontiguousarray(blocks)))

    def add_gradient(self, columns: Array, gradient: Array) -> None:
        """Add to the right-hand side."""
        self._gradient += np.bincount(columns.ravel() + 1, gradient.ravel(), self.size + 1)

    def add(self, term: "Term") -> None:
        """Add a term's residuals, weighted by its loss."""
        columns, width = term.columns, term.columns.shape[1]
        begins = np.append(True, (columns[1:] != columns[:-1]).any(1))[: len(columns)]  # a run shares one block
        blocks, gradient = np.zeros((begins.sum(), width, width)), np.zeros((begins.sum(), width))
        weight, jacobian = term.weight * term.loss.slope(term.squares), np.array(term.jacobian, float, order="C")
        _sum_products(np.cumsum(begins) - 1, weight, jacobian, np.ascontiguousarray(term.residual), blocks, gradient)
        self.add_blocks(columns[begins], columns[begins], blocks)
        self.add_gradient(columns[begins], gradient)

    @property
    def gradient(self) -> Array:
        """The right-hand side."""
        return self._gradient[1:]

    def solve(self, right: Array, damping: float, exact: bool = True) -> Array:
        """The matrix's inverse times `right`, with the diagonal enlarged by the fraction `damping`.

        A covariance must be `exact`. Otherwise a large system is solved only roughly.
        """
        if self.size <= DENSE_UNKNOWNS:
            matrix = self._dense()
            matrix.flat[:: self.size + 1] += damping * matrix.diagonal() + 1e-12
            return solve_dense(matrix, right)
        sparse = self._sparse()
        return solve_sparse(sparse + scipy.sparse.diags_array(damping * sparse.diagonal() + 1e-12), right, exact)

    def step(self, damping: float) -> Array:
        """The damped Gauss-Newton step, with a zero appended so that the column -1 reads as no change."""
        return np.append(self.solve(-self.gradient, damping, exact=False), 0.0)

    def _dense(self) -> Array:
        matrix = np.zeros((self.size, self.size))
        for entry in self._entries:
            _scatter(*entry, matrix)
        return matrix

    def _sparse(self) -> Any:
        room = sum(blocks.size for _, _, blocks in self._entries)
        where, values, count = np.empty((2, room), np.int32), np.empty(room), 0
        for entry in self._entries:
            count = _list(*entry, where, values, count)
        half = scipy.sparse.csr_array((values[:count], tuple(where[:, :count])), (self.size, self.size))
        return half + half.T


@kernel
def _scatter(rows: Array, columns: Array, blocks: Array, matrix: Array) -> None:
    for k in range(len(blocks)):
        for i in range(blocks.shape[1]):
            for j in range(blocks.shape[2]):
                if rows[k, i] >= 0 and columns[k, j] >= 0:
                    matrix[rows[k, i], columns[k, j]] += blocks[k, i, j]
                    matrix[columns[k, j], rows[k, i]] += blocks[k, i, j]


@kernel
def _list(rows: Array, columns: Array, blocks: Array, where: Array, values: Array, count: int) -> int:
    for k in range(len(blocks)):
        for i in range(blocks.shape[1]):
            for j in range(blocks.shape[2]):
                if rows[k, i] >= 0 and columns[k, j] >= 0:
                    where[0, count], where[1, count], values[count] = rows[k, i], columns[k, j], blocks[k, i, j]
                    count += 1
    return count


@kernel
def _sum_products(
    block: Array, weight: Array, jacobian: Array, residual: Array, blocks: Array, gradient: Array
) -> None:
    for i in range(len(block)):
        for value in range(jacobian.shape[1]):
            for row in range(jacobian.shape[2]):
                factor = weight[i] * jacobian[i, value, row]
                gradient[block[i], row] += factor * residual[i, value]
                for column in range(jacobian.shape[2]):
                    blocks[block[i], row, column] += 0.5 * factor * jacobian[i, value, column]


@dataclass(frozen=True)
class Term:
    """Residuals of one kind: m of them, each of k values that depend on p parameters."""

    residual: Array
    """(m, k)"""
    jacobian: Array
    """(m, k, p)"""
    columns: Array
    """(m, p): where each parameter sits among the unknowns, or -1 if it is fixed."""
    weight: Array | float = 1.0
    loss: Loss = Loss()

    @classmethod
    def prior(cls, offset: Array, sigma: Array, columns: Array) -> "Term":
        """Pulls each free parameter back by its offset from where it is expected."""
        free = columns >= 0
        return cls((offset[free] / sigma[free])[:, None], 1 / sigma[free][:, None, None], columns[free][:, None])

    @property
    def squares(self) -> Array:
        """Each residual's squared length."""
        return (self.residual**2).sum(1)

    @property
    def cost(self) -> float:
        """The weighted, robust sum."""
        return float((self.weight * self.loss.cost(self.squares)).sum())


def number_columns(free: Array, start: int = 0) -> Array:
    """Consecutive column numbers where `free` is true, and -1 elsewhere."""
    return np.where(free, start + np.cumsum(free).reshape(free.shape) - 1, -1)


def minimize_terms(
    state: State,
    terms: Callable[[State], Sequence[Term]],
    move: Callable[[State, Array], State],
    size: int,
    iterations: int = 50,
    tolerance: float = 1e-6,
    name: str = "",
) -> State:
    """Minimise a sum of terms over `size` unknowns. `move(state, step)` applies a step."""

    def linearize(evaluated: tuple[State, Sequence[Term]]) -> Callable[[float], tuple[State, Sequence[Term]]]:
        equations = NormalEquations(size)
        for term in evaluated[1]:
            equations.add(term)
        return lambda damping: evaluate(move(evaluated[0], equations.step(damping)))

    def evaluate(state: State) -> tuple[State, Sequence[Term]]:
        return state, terms(state)

    def cost(evaluated: tuple[State, Sequence[Term]]) -> float:
        return sum(term.cost for term in evaluated[1])

    return minimize(evaluate(state), cost, linearize, iterations, tolerance, name=name)[0]
