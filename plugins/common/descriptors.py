"""Nearest neighbours among descriptors: integers of length about 512."""

import numpy as np

from recon.core import Array

_BAND = 16  # rows whose scores are held at once


def distances(products: Array) -> Array:
    """Dot products as the distances between unit descriptors."""
    return np.sqrt(np.maximum(2 - products * (2 / 512**2), 0))


def distinct(best: Array, second: Array, ratio: float, max_distance: float) -> Array:
    """Lowe's test, on the two largest dot products."""
    nearest = distances(best)
    return (nearest <= max_distance) & (nearest < ratio * distances(second))


def mutual_nearest(first: Array, second: Array, ratio: float = 0.8, max_distance: float = 0.7) -> Array:
    """The pairs that are each other's nearest and distinct both ways, as (m, 2) indices, the closest first."""
    from recon.plugins.common import simd

    if not len(first) or not len(second):
        return np.empty((0, 2), np.int32)
    left, right = _packed(first, _BAND), _packed(second, simd.COLUMNS)
    blocks = np.ascontiguousarray(right.reshape(-1, simd.COLUMNS, right.shape[1]).swapaxes(1, 2))
    by_row, by_column = np.zeros((2, len(left)), np.int32), np.zeros((3, len(right)), np.int32)
    simd.two_best(left, blocks, np.empty((_BAND, len(right)), np.int32), by_row, by_column)
    best, runner_up, owner = by_column[:, : len(second)]
    rival = np.maximum(runner_up, by_row[1, owner])
    columns = np.flatnonzero((best == by_row[0, owner]) & distinct(best, rival, ratio, max_distance))
    columns = columns[np.bincount(owner[columns])[owner[columns]] == 1]  # a tie is not distinct
    columns = columns[np.argsort(-best[columns], kind="stable")]
    return np.column_stack([owner[columns], columns]).astype(np.int32)


def _packed(descriptors: Array, multiple: int) -> Array:
    """As pairs of int16, with rows of zeros added up to a multiple."""
    padded = np.zeros((len(descriptors) + -len(descriptors) % multiple, descriptors.shape[1]), np.int16)
    padded[: len(descriptors)] = descriptors
    return padded.view(np.int32)
