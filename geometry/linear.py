"""Solving symmetric positive definite systems, by the method that suits their size and their pattern."""

import contextlib
from typing import Any

import numpy as np
import scipy

from recon.geometry.arrays import Array

_DIRECT_WORK = 4e9  # the estimated operations above which a factorisation is slower than conjugate gradients
_MAX_ROW_LENGTH_MEDIANS = 10  # a longer row belongs to intrinsics that many views share, and is not in that estimate
_BLOCK_SIZE = 6  # of the preconditioner: a pose's unknowns
_MAX_ITERATIONS = 300
_STEP_TOLERANCE = 1e-3  # on the relative residual: enough for a step that the next one corrects
_EXACT_TOLERANCE = 1e-8  # a weak mode, which makes most of a covariance, hardly shows in the residual


def solve_dense(matrix: Array, right: Array) -> Array:
    """Solve an (n, n) system for an (n,) or (n, k) right-hand side by Cholesky factorisation.

    Only the upper triangle of `matrix` is read, and it is overwritten.
    """
    if not len(matrix):
        return right
    _, solution, failed_minor = scipy.linalg.lapack.dposv(matrix.T, right, lower=True, overwrite_a=True)
    if failed_minor:
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return solution


def solve_sparse(matrix: Any, right: Array, exact: bool) -> Array:
    """Solve an (n, n) CSR system for an (n,) or (n, k) right-hand side.

    A chain of views fills in little, and is factorised. A mesh would fill in, and is solved by conjugate gradients.
    Those understate the solution if they stop early, so an `exact` solve then falls back on factorising.
    """
    lengths = np.diff(matrix.indptr)
    ordinary = np.flatnonzero(lengths <= _MAX_ROW_LENGTH_MEDIANS * np.median(lengths))
    pattern = matrix[ordinary][:, ordinary]
    position = np.argsort(scipy.sparse.csgraph.reverse_cuthill_mckee(pattern, symmetric_mode=True))
    bandwidths = position - np.minimum.reduceat(position[pattern.indices], pattern.indptr[:-1])
    if (bandwidths.astype(float) ** 2).sum() > _DIRECT_WORK:
        with contextlib.suppress(np.linalg.LinAlgError):
            return conjugate_gradients(matrix, right, exact)
    symmetric = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    return scipy.sparse.linalg.splu(matrix.T, **symmetric).solve(right)


def conjugate_gradients(matrix: Any, right: Array, exact: bool = False) -> Array:
    """Solve an (n, n) CSR system for an (n,) or (n, k) right-hand side by block-Jacobi preconditioned iteration.

    The solution is approximate unless `exact`, which raises LinAlgError if the iteration does not converge.
    """
    size, rows = len(right), np.arange(-(-len(right) // _BLOCK_SIZE) * _BLOCK_SIZE).reshape(-1, _BLOCK_SIZE, 1)
    rows, columns = np.broadcast_arrays(rows, rows.swapaxes(1, 2))
    inside, blocks = (rows < size) & (columns < size), (rows == columns).astype(float)
    blocks[inside] = matrix[rows[inside], columns[inside]]
    inverse = scipy.sparse.csr_array((np.linalg.inv(blocks)[inside], (rows[inside], columns[inside])), matrix.shape)
    tolerance = _EXACT_TOLERANCE if exact else _STEP_TOLERANCE
    solved = []
    for column in right.reshape(size, -1).T:
        solution, unfinished = scipy.sparse.linalg.cg(
            matrix, column, rtol=tolerance, maxiter=_MAX_ITERATIONS, M=inverse
        )
        if exact and unfinished:
            raise np.linalg.LinAlgError("conjugate gradients did not converge")
        solved.append(solution)
    return np.column_stack(solved).reshape(right.shape)
