"""Levenberg-Marquardt, written once for every least-squares problem in recon."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
import scipy

from recon.geometry.arrays import Array
from recon.geometry.jit import kernel

State = TypeVar("State")

_DENSE_UNKNOWNS = 1200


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
) -> State:
    """Lower `cost` until a step gains less than `tolerance` of it.

    `linearize(state)` gives a function from a damping factor to the state after that damped step.
    """
    damping, current = 1e-5, cost(state)
    for _ in range(iterations):
        step = linearize(state)
        while True:
            try:
                trial = step(damping)
                gain = current - cost(trial)
            except np.linalg.LinAlgError:
                gain = -np.inf
            if gain > 0:
                break
            damping = max(damping * 10, 1e-6)
            if damping > 1e4 or -gain <= tolerance * current:
                return state
        state, current, damping = trial, current - gain, max(damping / 10, 1e-10)
        if gain <= tolerance * current:
            break
    return state


class NormalEquations:
    """A symmetric system gathered from dense blocks. The column -1 stands for a fixed parameter."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._gradient = np.zeros(size + 1)
        self._entries: list[tuple[Array, Array, Array]] = []

    def add_blocks(self, rows: Array, columns: Array, blocks: Array) -> None:
        """Add each `blocks[k]` at `rows[k]` x `columns[k]`, and its transpose on the other side."""
        self._entries.append((rows[:, :, None] + 1, columns[:, None, :] + 1, blocks))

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

    def solve(self, right: Array, damping: float) -> Array:
        """The matrix's inverse times `right`, with the diagonal enlarged by the share `damping`."""
        if self.size <= _DENSE_UNKNOWNS:
            matrix = self._dense()
            matrix.flat[:: self.size + 1] += damping * matrix.diagonal() + 1e-12
            factor = scipy.linalg.cho_factor(matrix, check_finite=False)
            return scipy.linalg.cho_solve(factor, right, check_finite=False)
        sparse = self._sparse()
        sparse += scipy.sparse.diags_array(damping * sparse.diagonal() + 1e-12)
        symmetric = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
        return scipy.sparse.linalg.splu(sparse.tocsc(), **symmetric).solve(right)

    def step(self, damping: float) -> Array:
        """The damped Gauss-Newton step, with a zero appended so that the column -1 reads as no change."""
        return np.append(self.solve(-self.gradient, damping), 0.0)

    def _dense(self) -> Array:
        side = self.size + 1
        half = np.zeros(side * side)
        for rows, columns, blocks in self._entries:
            half += np.bincount((rows * side + columns).ravel(), blocks.ravel(), side * side)
        matrix = half.reshape(side, side)[1:, 1:]
        return matrix + matrix.T

    def _sparse(self) -> Any:
        half = scipy.sparse.csr_array((self.size, self.size))
        for rows, columns, blocks in self._entries:
            free = (rows > 0) & (columns > 0)
            where = tuple(np.broadcast_to(index, free.shape)[free] - 1 for index in (rows, columns))
            half += scipy.sparse.csr_array((blocks[free], where), half.shape)
        return half + half.T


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

    return minimize(evaluate(state), cost, linearize, iterations, tolerance)[0]
