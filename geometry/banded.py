"""Solving a large sparse system as a band with a border, which is what a path or a strip of views gives.

The unknowns are reordered by reverse Cuthill-McKee, in tiles of six. Those that nearly all others are coupled with,
as shared intrinsics are, go last, and form the border. LAPACK then factorises the band.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from recon.geometry.arrays import Array
from recon.geometry.jit import kernel
from recon.geometry.linear import Entry, solve_dense

_TILE = 6  # a pose's unknowns
_MAX_DEGREE_MEDIANS = 10  # a tile with more neighbours belongs to the border


@dataclass(frozen=True)
class BandLayout:
    """An order of the unknowns in which the matrix is a band with a border."""

    place: Array
    """(size,) each unknown's place in that order."""
    length: int
    """The number of unknowns in the band. The rest are the border."""
    width: int
    """The largest distance of an entry of the band from the diagonal."""

    @property
    def operations(self) -> float:
        """About how many operations solving takes."""
        return float(self.length) * (self.width + len(self.place) - self.length) ** 2


def plan_band(size: int, entries: list[Entry]) -> BandLayout:
    """Find a narrow band for the matrix of `size` unknowns that some entries add up to."""
    tiles = -(-size // _TILE)
    pairs = np.concatenate([_list_tile_pairs(rows, columns) for rows, columns, _ in entries])
    graph = scipy.sparse.csr_array((np.ones(len(pairs), bool), tuple(pairs.T)), (tiles, tiles))
    graph = graph + graph.T
    degrees = np.diff(graph.indptr)
    in_border = degrees > _MAX_DEGREE_MEDIANS * max(np.median(degrees), 1)

    inner = np.flatnonzero(~in_border)
    order = inner[scipy.sparse.csgraph.reverse_cuthill_mckee(graph[inner][:, inner], symmetric_mode=True)]
    rank = np.argsort(np.append(order, np.flatnonzero(in_border)))
    first, second = pairs.T
    distances = np.abs(rank[first] - rank[second])[~(in_border[first] | in_border[second])]

    tile_of_unknown = np.arange(size) // _TILE
    place = np.argsort(np.argsort(rank[tile_of_unknown], kind="stable"))
    length = int(np.count_nonzero(~in_border[tile_of_unknown]))
    return BandLayout(place, length, min((int(distances.max(initial=0)) + 1) * _TILE, length) - 1)


def solve_banded(layout: BandLayout, entries: list[Entry], right: Array, damping: float, ridge: float) -> Array:
    """Solve for a (size,) or (size, k) right-hand side. The diagonal grows by the fraction `damping` and `ridge`."""
    length, size = layout.length, len(layout.place)
    band = np.zeros((length, layout.width + 1))
    border = np.zeros((size - length, size))
    for entry in entries:
        _add_to_band(*entry, layout.place, band, border)
    band[:, 0] += damping * band[:, 0] + ridge
    corner = border[:, length:].T.copy()
    corner[np.diag_indices_from(corner)] += damping * corner.diagonal() + ridge
    ordered = np.empty((size, right.size // size))
    ordered[layout.place] = right.reshape(size, -1)

    lapack = scipy.linalg.lapack
    factor, failed_minor = lapack.dpbtrf(band.T, lower=True, overwrite_ab=True)
    if failed_minor:
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    whitened, _ = lapack.dtbtrs(factor, np.hstack([border[:, :length].T, ordered[:length]]), uplo="L")
    coupling, whitened_right = np.split(whitened, [size - length], axis=1)
    in_border = solve_dense(corner - coupling.T @ coupling, ordered[length:] - coupling.T @ whitened_right)
    in_band, _ = lapack.dtbtrs(factor, whitened_right - coupling @ in_border, uplo="L", trans="T")
    return np.vstack([in_band, in_border])[layout.place].reshape(right.shape)


def _list_tile_pairs(rows: Array, columns: Array) -> Array:
    """(m, 2) the tiles that some blocks couple, with repeats."""
    pairs = np.empty((0, 2), np.int32)
    count = _write_tile_pairs(rows, columns, pairs)
    pairs = np.empty((count, 2), np.int32)
    _write_tile_pairs(rows, columns, pairs)
    return pairs


@kernel
def _write_tile_pairs(rows: Array, columns: Array, pairs: Array) -> int:
    """Count the pairs, and write as many as there is room for."""
    count = 0
    for k in range(len(rows)):
        row_tile = -1
        for i in range(rows.shape[1]):
            if rows[k, i] < 0 or rows[k, i] // _TILE == row_tile:
                continue
            row_tile, column_tile = rows[k, i] // _TILE, -1
            for j in range(columns.shape[1]):
                if columns[k, j] >= 0 and columns[k, j] // _TILE != column_tile:
                    column_tile = columns[k, j] // _TILE
                    if count < len(pairs):
                        pairs[count, 0], pairs[count, 1] = row_tile, column_tile
                    count += 1
    return count


@kernel
def _add_to_band(rows: Array, columns: Array, blocks: Array, place: Array, band: Array, border: Array) -> None:
    """Add blocks and their transposes to the lower triangle. `band[c, d]` is the entry d below the diagonal's c-th."""
    for k in range(len(blocks)):
        for i in range(blocks.shape[1]):
            for j in range(blocks.shape[2]):
                if rows[k, i] >= 0 and columns[k, j] >= 0:
                    first, second = place[rows[k, i]], place[columns[k, j]]
                    row, column = max(first, second), min(first, second)
                    value = 2 * blocks[k, i, j] if row == column else blocks[k, i, j]
                    if row < len(band):
                        band[column, row - column] += value
                    else:
                        border[row - len(band), column] += value
