"""Solving symmetric positive definite systems, by the method that suits their size and their pattern."""

import contextlib
from typing import Any

import numpy as np
import scipy

from recon.geometry.arrays import Array

Entry = tuple[Array, Array, Array]
"""Part of a symmetric matrix: the (k, p) rows and (k, q) columns of (k, p, q) blocks, which stand for their transposes
too. The row or column -1 is left out."""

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
    """Solve an (n, n) CSR system for an (n,) or (n, k) right-hand side by conjugate gradients.

    Those understate the solution if they stop early, so an `exact` solve then falls back on factorising.
    """
    with contextlib.suppress(np.linalg.LinAlgError):
        return conjugate_gradients(matrix, right, exact)
    symmetric = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    return scipy.sparse.linalg.splu(matrix.T, **symmetric).solve(right)


def conjugate_gradients(matrix: Any, right: Array, exact: bool = False) -> Array:
    """Solve an (n, n) CSR system for an (n,) or (n, k) right-hand side by block-Jacobi preconditioned iteration.

    The solution is approximate unless `exact`, which raises LinAlgError if the iteration does not converge.
    """
    size = len(right)
    inverse = _invert_diagonal_blocks(matrix)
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


def _invert_diagonal_blocks(matrix: Any) -> Any:
    size = matrix.shape[0]
    padded_size = -(-size // _BLOCK_SIZE) * _BLOCK_SIZE
    indices = np.arange(padded_size).reshape(-1, _BLOCK_SIZE)
    rows, columns = np.broadcast_arrays(indices[:, :, None], indices[:, None, :])
    inside = (rows < size) & (columns < size)
    blocks = (rows == columns).astype(float)
    blocks[inside] = matrix[rows[inside], columns[inside]]
    return scipy.sparse.csr_array((np.linalg.inv(blocks)[inside], (rows[inside], columns[inside])), matrix.shape)
