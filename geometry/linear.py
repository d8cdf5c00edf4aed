"""Solving symmetric positive definite systems, by the method that suits their size and their pattern."""

from typing import Any

import numpy as np
import scipy

from recon.geometry.arrays import Array

_DIRECT_WORK = 4e9  # operations
_BLOCK = 6  # a pose's unknowns
_ITERATIONS, _TOLERANCE = 300, 1e-3


def solve_dense(matrix: Array, right: Array) -> Array:
    """By Cholesky factorisation, which spoils the matrix."""
    factor = scipy.linalg.cho_factor(matrix.T, overwrite_a=True, check_finite=False)
    return scipy.linalg.cho_solve(factor, right, check_finite=False)


def solve_sparse(matrix: Any, right: Array) -> Array:
    """By factorising a chain of views, which fills in little, and by conjugate gradients on a mesh, which would."""
    lengths = np.diff(matrix.indptr)
    ordinary = np.flatnonzero(lengths <= 10 * np.median(lengths))  # not intrinsics that all views share
    pattern = matrix[ordinary][:, ordinary]
    place = np.argsort(scipy.sparse.csgraph.reverse_cuthill_mckee(pattern, symmetric_mode=True))
    reach = place - np.minimum.reduceat(place[pattern.indices], pattern.indptr[:-1])
    if (reach.astype(float) ** 2).sum() > _DIRECT_WORK:
        return conjugate_gradients(matrix, right)
    symmetric = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    return scipy.sparse.linalg.splu(matrix.T, **symmetric).solve(right)


def conjugate_gradients(matrix: Any, right: Array) -> Array:
    """An approximate solution for each column of `right`, preconditioned by the inverse blocks of the diagonal."""
    size, rows = len(right), np.arange(-(-len(right) // _BLOCK) * _BLOCK).reshape(-1, _BLOCK, 1)
    rows, columns = np.broadcast_arrays(rows, rows.swapaxes(1, 2))
    inside, blocks = (rows < size) & (columns < size), (rows == columns).astype(float)
    blocks[inside] = matrix[rows[inside], columns[inside]]
    inverse = scipy.sparse.csr_array((np.linalg.inv(blocks)[inside], (rows[inside], columns[inside])), matrix.shape)
    solved = [
        scipy.sparse.linalg.cg(matrix, column, rtol=_TOLERANCE, maxiter=_ITERATIONS, M=inverse)[0]
        for column in right.reshape(size, -1).T
    ]
    return np.column_stack(solved).reshape(right.shape)
