"""Nearest-neighbour matching of descriptors: 8-bit integers, scaled to one length."""

import math

import numpy as np

from recon.core import Array
from recon.geometry.jit import kernel

DESCRIPTOR_NORM = 360
"""The length of a descriptor as `Features` holds it."""


def quantized(descriptors: Array) -> Array:
    """Convert (n, d) descriptors of length 1 to the int8 form that `Features.descriptors` holds."""
    return np.clip(np.rint(descriptors * np.float32(DESCRIPTOR_NORM)), -127, 127).astype(np.int8)


def mutual_nearest(
    first: Array, second: Array, ratio: float = 0.8, max_distance: float = 0.7, device: str = ""
) -> Array:
    """Match two sets of int8 descriptors by brute force, with a mutual check and Lowe's ratio test both ways.

    `first` is (n, d) and `second` is (k, d), where d is a multiple of four. `ratio` is the largest allowed ratio of
    the nearest distance to the second nearest, and `max_distance` is measured between descriptors of length 1.
    With a torch `device`, the products are computed there, and the result is the same.

    Returns (m, 2) int32 rows of `first` and of `second`, the closest match first.
    """
    if not len(first) or not len(second):
        return np.empty((0, 2), np.int32)
    if device:
        by_row, by_column = _find_two_best_in_torch(first, second, device)
    else:
        from recon.plugins.common.descriptors.products import find_two_best  # this imports numba

        by_row, by_column = find_two_best(first, second)
    matches = np.empty((len(second), 2), np.int32)
    count = _select_mutual(by_row, by_column, ratio, max_distance, matches)
    return matches[np.argsort(-by_column[0, matches[:count, 1]], kind="stable")]


@kernel
def passes_ratio_test(best: int, runner_up: int, ratio: float, max_distance: float) -> bool:
    """Lowe's test, on a descriptor's two largest dot products."""
    nearest = math.sqrt(max(2 - 2 * best / DESCRIPTOR_NORM**2, 0.0))
    second_nearest = math.sqrt(max(2 - 2 * runner_up / DESCRIPTOR_NORM**2, 0.0))
    return nearest <= max_distance and nearest < ratio * second_nearest


@kernel
def _select_mutual(by_row: Array, by_column: Array, ratio: float, max_distance: float, matches: Array) -> int:
    """List the matches and count them. A tie fails the ratio test, so no row is matched twice."""
    count = 0
    for column in range(len(matches)):
        best, row = by_column[0, column], by_column[2, column]
        runner_up = max(by_column[1, column], by_row[1, row])
        if best == by_row[0, row] and passes_ratio_test(best, runner_up, ratio, max_distance):
            matches[count, 0], matches[count, 1] = row, column
            count += 1
    return count


def _find_two_best_in_torch(first: Array, second: Array, device: str) -> tuple[Array, Array]:
    """As `products.find_two_best`. The products are whole numbers that single precision holds exactly."""
    import torch

    # A row of zeros gives every row and column a runner-up.
    left, right = (torch.tensor(np.pad(each, ((0, 1), (0, 0))), device=device).float() for each in (first, second))
    products = (left @ right.T).clamp_(min=0)
    by_row = products.topk(2, 1)[0].T.int().contiguous()
    largest, rows = products[:, :-1].topk(2, 0)
    by_column = torch.cat([largest.int(), rows[:1].int()])
    return by_row.cpu().numpy(), by_column.cpu().numpy()
