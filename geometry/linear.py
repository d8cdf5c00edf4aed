"""Solving symmetric positive definite systems, by the method that suits their size and their pattern."""

import contextlib
from typing import Any

import numpy as np
import scipy

from recon.geometry.arrays import Array

_DIRECT_WORK = 4e9  # operations
_BLOCK = 6  # a pose's unknowns
_ITERATIONS = 300
_STEP_TOLERANCE = 1e-3  # of the residual: enough for a step that the next one corrects
_EXACT_TOLERANCE = 1e-8  # a weak mode, which makes most of a covariance, hardly shows in the residual


def solve_dense(matrix: Array, right: Array) -> Array:
    """By Cholesky factorisation, which spoils the matrix."""
    factor = scipy.linalg.cho_factor(matrix.T, overwrite_a=True, check_finite=False)
    return scipy.linalg.cho_solve(factor, right, check_finite=False)


def solve_sparse(matrix: Any, right: Array, exact: bool) -> Array:
    """By factorising a chain of views, which fills in little, and by conjugate gradients on a mesh, which would.

    Conjugate gradients that stop early understate the solution, so an `exact` one is then found by factorising too.
    """
    lengths = np.diff(matrix.indptr)
    ordinary = np.flatnonzero(lengths <= 10 * np.median(lengths))  # not intrinsics that all views share
    pattern = matrix[ordinary][:, ordinary]
    place = np.argsort(scipy.sparse.csgraph.reverse_cuthill_mckee(pattern, symmetric_mode=True))
    reach = place - np.minimum.reduceat(place[pattern.indices], pattern.indptr[:-1])
    if (reach.astype(float) ** 2).sum() > _DIRECT_WORK:
        with contextlib.suppress(np.linalg.LinAlgError):
            return conjugate_gradients(matrix, right, exact)
    symmetric = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    return scipy.sparse.linalg.splu(matrix.T, **symmetric).solve(right)


def conjugate_gradients(matrix: Any, right: Array, exact: bool = False) -> Array:
    """A solution for each column of `right`, preconditioned by the inverse blocks of the diagonal.

    It is approximate unless `exact`, which raises LinAlgError if the iteration does not converge.
    """
    size, rows = len(right), np.arange(-(-len(right) // _BLOCK) * _BLOCK).reshape(-1, _BLOCK, 1)
    rows, columns = np.broadcast_arrays(rows, rows.swapaxes(1, 2))
    inside, blocks = (rows < size) & (columns < size), (rows == columns).astype(float)
    blocks[inside] = matrix[rows[inside], columns[inside]]
    inverse = scipy.sparse.csr_array((np.linalg.inv(blocks)[inside], (rows[inside], columns[inside])), matrix.shape)
    tolerance, solved = _EXACT_TOLERANCE if exact else _STEP_TOLERANCE, []
    for column in right.reshape(size, -1).T:
        solution, unfinished = scipy.sparse.linalg.cg(matrix, column, rtol=tolerance, maxiter=_ITERATIONS, M=inverse)
        if exact and unfinished:
            raise np.linalg.LinAlgError("conjugate gradients did not converge")
        solved.append(solution)
    return np.column_stack(solved).reshape(right.shape)
