"""Levenberg-Marquardt, written once for every least-squares problem in recon."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import scipy

from recon.geometry.arrays import Array
from recon.geometry.banded import plan_band, solve_banded
from recon.geometry.jit import kernel
from recon.geometry.linear import Entry, solve_dense, solve_sparse
from recon.geometry.losses import Loss

log = logging.getLogger(__name__)

State = TypeVar("State")

DENSE_UNKNOWNS = 2000
"""Systems up to this size are solved as dense matrices."""
MAX_LOG_STEP = 1
"""The maximum change, in one step, of the log of a scale or of a focal length."""

_MAX_BAND_OPERATIONS = 3e10  # beyond this, conjugate gradients find a step sooner
_MAX_EXACT_BAND_OPERATIONS = 3e11  # and beyond this, an exact solution

_INITIAL_DAMPING = 1e-5  # as a fraction of the diagonal, like every damping here
_MAX_STIFF_UNKNOWNS = 600  # a larger problem starts with less damping
_DAMPING_FACTOR = 10  # by which the damping falls after an accepted step, and rises after a rejected one
_MIN_DAMPING = 1e-10
_MIN_DAMPING_AFTER_REJECTION = 1e-6
_MAX_DAMPING = 1e4  # above this, the solver gives up
_RIDGE = 1e-12  # added to the diagonal, so that an unknown without constraints does not make it singular


def minimize(
    state: State,
    cost: Callable[[State], float],
    linearize: Callable[[State], Callable[[float], State]],
    iterations: int = 50,
    tolerance: float = 1e-6,
    unknowns: int = 0,
    name: str = "",
) -> State:
    """Lower `cost` by Levenberg-Marquardt until a step gains less than the fraction `tolerance`. Returns the state.

    `linearize(state)` gives a function from a damping factor to the state after that damped step. The number of
    `unknowns` sets the first damping. A problem with a `name` logs how it ended.
    """
    damping = _initial_damping(unknowns)
    initial_cost = current_cost = cost(state)
    iteration = 0
    converged = False
    while iteration < iterations and not converged:
        iteration += 1
        take_step = linearize(state)
        while True:
            try:
                trial = take_step(damping)
                gain = current_cost - cost(trial)
            except np.linalg.LinAlgError:
                gain = -np.inf
            if gain > 0:
                state = trial
                current_cost -= gain
                damping = max(damping / _DAMPING_FACTOR, _MIN_DAMPING)
                break
            damping = max(damping * _DAMPING_FACTOR, _MIN_DAMPING_AFTER_REJECTION)
            if damping > _MAX_DAMPING or -gain <= tolerance * current_cost:
                break
        converged = not gain > tolerance * current_cost  # also if the gain is NaN
    if name:
        outcome = "converged" if converged else "did not converge"
        log.debug("%s %s in %d iterations: cost %.5g to %.5g", name, outcome, iteration, initial_cost, current_cost)
    return state


def _initial_damping(unknowns: int) -> float:
    # A chain's stiffness against bending falls with the fourth power of its length. Any more damping than that keeps
    # the bend in place, and the steps then gain so little that they pass for convergence.
    relative_length = max(unknowns / _MAX_STIFF_UNKNOWNS, 1)
    return max(_INITIAL_DAMPING / relative_length**4, _MIN_DAMPING)


class NormalEquations:
    """A symmetric system of `size` unknowns, assembled from dense blocks. The column -1 is a fixed parameter."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._gradient = np.zeros(size + 1)
        self._entries: list[Entry] = []

    def add_blocks(self, rows: Array, columns: Array, blocks: Array) -> None:
        """Add (k, p, q) blocks at their (k, p) rows and (k, q) columns, and their transposes across the diagonal.

        A block on the diagonal is therefore added twice, and must be given halved.
        """
        self._entries.append((np.ascontiguousarray(rows), np.ascontiguousarray(columns), np.ascontiguousarray(blocks)))

    def add_gradient(self, columns: Array, gradient: Array) -> None:
        """Add values to the gradient, at `columns` of the same shape."""
        self._gradient += np.bincount(columns.ravel() + 1, gradient.ravel(), self.size + 1)

    def add_priors(self, columns: Array, offset: Array, sigma: Array) -> None:
        """Add Gaussian priors on free parameters, given their (k,) columns, offsets and standard deviations."""
        precision = sigma**-2.0
        self.add_blocks(columns[:, None], columns[:, None], precision[:, None, None] / 2)
        self.add_gradient(columns, precision * offset)

    def add(self, term: "Term") -> None:
        """Add a term's residuals, weighted by its loss."""
        columns = term.columns
        width = columns.shape[1]
        # Consecutive residuals with the same columns share one block.
        starts_block = np.ones(len(columns), bool)
        starts_block[1:] = (columns[1:] != columns[:-1]).any(1)
        block = np.cumsum(starts_block) - 1
        block_columns = columns[starts_block]

        weight = term.weight * term.loss.slope(term.squares)
        jacobian = np.array(term.jacobian, float, order="C")
        blocks = np.zeros((len(block_columns), width, width))
        gradient = np.zeros((len(block_columns), width))
        _accumulate_blocks(block, weight, jacobian, np.ascontiguousarray(term.residual), blocks, gradient)
        self.add_blocks(block_columns, block_columns, blocks)
        self.add_gradient(block_columns, gradient)

    @property
    def gradient(self) -> Array:
        """(size,) the weighted Jacobian's transpose times the residuals."""
        return self._gradient[1:]

    def solve(self, right: Array, damping: float, exact: bool = True) -> Array:
        """Solve for a (size,) or (size, k) right-hand side, with the diagonal enlarged by the fraction `damping`.

        Unless `exact`, which a covariance needs, a large system is solved only approximately.
        """
        if self.size <= DENSE_UNKNOWNS:
            matrix = self._assemble_dense()
            matrix.flat[:: self.size + 1] += damping * matrix.diagonal() + _RIDGE
            return solve_dense(matrix, right)
        layout = plan_band(self.size, self._entries)
        if layout.operations <= (_MAX_EXACT_BAND_OPERATIONS if exact else _MAX_BAND_OPERATIONS):
            return solve_banded(layout, self._entries, right, damping, _RIDGE)
        sparse = self._assemble_sparse()
        damped = sparse + scipy.sparse.diags_array(damping * sparse.diagonal() + _RIDGE)
        return solve_sparse(damped, right, exact)

    def step(self, damping: float) -> Array:
        """Return the (size + 1,) damped Gauss-Newton step. It ends in a zero, so the column -1 reads as no change."""
        return np.append(self.solve(-self.gradient, damping, exact=False), 0.0)

    def _assemble_dense(self) -> Array:
        matrix = np.zeros((self.size, self.size))
        for entry in self._entries:
            _add_to_dense(*entry, matrix)
        return matrix

    def _assemble_sparse(self) -> Any:
        capacity = sum(blocks.size for _, _, blocks in self._entries)
        indices = np.empty((2, capacity), np.int32)
        values = np.empty(capacity)
        count = 0
        for entry in self._entries:
            count = _append_triplets(*entry, indices, values, count)
        half = scipy.sparse.csr_array((values[:count], tuple(indices[:, :count])), (self.size, self.size))
        return half + half.T


@kernel
def _add_to_dense(rows: Array, columns: Array, blocks: Array, matrix: Array) -> None:
    """Add blocks and their transposes to the upper triangle."""
    for k in range(len(blocks)):
        for i in range(blocks.shape[1]):
            for j in range(blocks.shape[2]):
                row, column = rows[k, i], columns[k, j]
                if row >= 0 and column >= 0:
                    at = np.uint64(min(row, column)), np.uint64(max(row, column))
                    matrix[at] += 2 * blocks[k, i, j] if row == column else blocks[k, i, j]


@kernel
def _append_triplets(rows: Array, columns: Array, blocks: Array, indices: Array, values: Array, count: int) -> int:
    """Write the blocks' entries after the first `count` triplets, and return the new count."""
    for k in range(len(blocks)):
        for i in range(blocks.shape[1]):
            for j in range(blocks.shape[2]):
                if rows[k, i] >= 0 and columns[k, j] >= 0:
                    indices[0, count], indices[1, count] = rows[k, i], columns[k, j]
                    values[count] = blocks[k, i, j]
                    count += 1
    return count


@kernel
def _accumulate_blocks(
    block: Array, weight: Array, jacobian: Array, residual: Array, blocks: Array, gradient: Array
) -> None:
    """Add half of each residual's weighted J'J, and its weighted J'r, to its block."""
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
    """(m, k) the residuals."""
    jacobian: Array
    """(m, k, p) their derivatives by their parameters."""
    columns: Array
    """(m, p) each parameter's index among the unknowns, or -1 if it is fixed."""
    weight: Array | float = 1.0
    """A factor on the cost: one value, or (m,)."""
    loss: Loss = Loss()
    """The loss on each residual's squared length."""

    @classmethod
    def prior(cls, offset: Array, sigma: Array, columns: Array) -> "Term":
        """Return a Gaussian prior on the free parameters.

        The arrays have one shape: each parameter's offset from its expected value, standard deviation and column.
        """
        free = columns >= 0
        residual = offset[free] / sigma[free]
        derivative = 1 / sigma[free]
        return cls(residual[:, None], derivative[:, None, None], columns[free][:, None])

    @property
    def squares(self) -> Array:
        """(m,) each residual's squared length."""
        return (self.residual**2).sum(1)

    @property
    def cost(self) -> float:
        """The weighted sum of the residuals' losses."""
        return float((self.weight * self.loss.cost(self.squares)).sum())


def number_columns(free: Array, start: int = 0) -> Array:
    """Number the true entries of the mask `free` from `start`, in C order. Returns its shape, with -1 elsewhere."""
    free_so_far = np.cumsum(free).reshape(free.shape)
    return np.where(free, start + free_so_far - 1, -1)


def minimize_terms(
    state: State,
    terms: Callable[[State], Sequence[Term]],
    move: Callable[[State, Array], State],
    size: int,
    iterations: int = 50,
    tolerance: float = 1e-6,
    name: str = "",
) -> State:
    """Minimise the sum of `terms(state)` over `size` unknowns, as `minimize` does. Returns the state.

    `move(state, step)` returns the state after a (size + 1,) step from `NormalEquations.step`.
    """

    # A state travels with its terms, so that they are computed once for both its cost and its linearization.
    def evaluate(state: State) -> tuple[State, Sequence[Term]]:
        return state, terms(state)

    def cost(evaluated: tuple[State, Sequence[Term]]) -> float:
        _, state_terms = evaluated
        return sum(term.cost for term in state_terms)

    def linearize(evaluated: tuple[State, Sequence[Term]]) -> Callable[[float], tuple[State, Sequence[Term]]]:
        state, state_terms = evaluated
        equations = NormalEquations(size)
        for term in state_terms:
            equations.add(term)

        def take_step(damping: float) -> tuple[State, Sequence[Term]]:
            step = equations.step(damping)
            return evaluate(move(state, step))

        return take_step

    state, _ = minimize(evaluate(state), cost, linearize, iterations, tolerance, name=name)
    return state
