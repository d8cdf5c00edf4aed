"""Nearest neighbours among descriptors: 8-bit integers, scaled to one length."""

import numpy as np

from recon.core import Array

_LENGTH = 360


def quantized(descriptors: Array) -> Array:
    """Unit descriptors as `Features` holds them."""
    return np.clip(np.rint(descriptors * np.float32(_LENGTH)), -127, 127).astype(np.int8)


def distances(products: Array) -> Array:
    """Dot products as the distances between unit descriptors."""
    return np.sqrt(np.maximum(2 - products * (2 / _LENGTH**2), 0))


def distinct(best: Array, second: Array, ratio: float, max_distance: float) -> Array:
    """Lowe's test, on the two largest dot products."""
    nearest = distances(best)
    return (nearest <= max_distance) & (nearest < ratio * distances(second))


def mutual_nearest(
    first: Array, second: Array, ratio: float = 0.8, max_distance: float = 0.7, device: str = ""
) -> Array:
    """The pairs that are each other's nearest and distinct both ways, as (m, 2) indices, the closest first.

    With a `device` the products are torch's, and the result is the same.
    """
    if not len(first) or not len(second):
        return np.empty((0, 2), np.int32)
    by_row, (best, runner_up, owner) = _two_best_in_torch(first, second, device) if device else _two_best(first, second)
    rival = np.maximum(runner_up, by_row[1, owner])
    columns = np.flatnonzero((best == by_row[0, owner]) & distinct(best, rival, ratio, max_distance))
    columns = columns[np.bincount(owner[columns])[owner[columns]] == 1]  # a tie is not distinct
    columns = columns[np.argsort(-best[columns], kind="stable")]
    return np.column_stack([owner[columns], columns]).astype(np.int32)


def _two_best_in_torch(first: Array, second: Array, device: str) -> tuple[Array, Array]:
    import torch

    # The products are whole numbers that single precision holds exactly. The padding gives every line a runner-up.
    left, right = (torch.tensor(np.pad(each, ((0, 1), (0, 0))), device=device).float() for each in (first, second))
    products = (left @ right.T).clamp_(min=0)
    by_row, (by_column, owner) = products.topk(2, 1)[0].T.int(), products[:, :-1].topk(2, 0)
    return by_row.cpu().numpy(), torch.cat([by_column.int(), owner[:1].int()]).cpu().numpy()


def _two_best(first: Array, second: Array) -> tuple[Array, Array]:
    """The two largest dot products of each row and of each column, and the row of each column's largest."""
    from recon.plugins.common.descriptors import simd

    # The instruction takes one side unsigned. Adding 128 to it adds a constant to each column, so start below that.
    left = (_padded(first, simd.ROWS).view(np.uint8) ^ 128).view(np.int32)
    right = _padded(second, simd.COLUMNS)
    right = np.column_stack([right.view(np.int32), -128 * right.sum(1, dtype=np.int32)])
    blocks = np.ascontiguousarray(right.reshape(-1, simd.COLUMNS, right.shape[1]).swapaxes(1, 2))
    by_row, by_column = np.zeros((2, len(left)), np.int32), np.zeros((3, len(right)), np.int32)
    simd.two_best(left, blocks, np.zeros((simd.ROWS, simd.COLUMNS), np.int32), by_row, by_column)
    return by_row, by_column[:, : len(second)]


def _padded(descriptors: Array, multiple: int) -> Array:
    """With rows of zeros added up to a multiple."""
    return np.concatenate([descriptors, np.zeros((-len(descriptors) % multiple, descriptors.shape[1]), np.int8)])
