"""Grouping and selecting by small integer labels, in linear time."""

import numpy as np

from recon.geometry.arrays import Array
from recon.geometry.jit import as_kernel_array, kernel


def compact_labels(labels: Array, count: int) -> tuple[Array, Array]:
    """For labels below `count`, of any shape: the distinct ones in rising order, and each label's place among them."""
    used = np.zeros(count, bool)
    used[labels] = True
    distinct = np.flatnonzero(used)
    place = np.empty(count, np.int64)
    place[distinct] = np.arange(len(distinct))
    return distinct, place[labels]


def group_by_label(labels: Array, min_size: int = 1) -> tuple[Array, Array]:
    """Sort the indices of (n,) non-negative labels into groups, less those smaller than `min_size`.

    Returns the indices, by rising label and then by index, and the (groups + 1,) offsets of the groups among them.
    """
    sizes = np.bincount(labels)
    order, offsets = np.empty(len(labels), np.int64), np.empty(len(sizes) + 1, np.int64)
    groups = _sort_by_counting(as_kernel_array(labels, np.int64), sizes, min_size, order, offsets)
    return order[: offsets[groups]], offsets[: groups + 1]


def mask_best_in_runs(offsets: Array, scores: Array, count: int) -> Array:
    """Mask the `count` highest of (n,) scores in each run `offsets[i]:offsets[i + 1]`. The earlier wins a tie."""
    best = np.zeros(len(scores), bool)
    _mark_best(as_kernel_array(offsets, np.int64), as_kernel_array(scores), np.empty(count, np.int64), best)
    return best


@kernel
def _sort_by_counting(labels: Array, sizes: Array, min_size: int, order: Array, offsets: Array) -> int:
    """Returns the number of groups. `sizes` is overwritten with each label's next free place in `order`."""
    groups = offsets[0] = 0
    for label in range(len(sizes)):
        size, sizes[label] = sizes[label], -1
        if size >= min_size:
            sizes[label] = offsets[groups]
            offsets[groups + 1] = offsets[groups] + size
            groups += 1
    for i in range(len(labels)):
        if sizes[labels[i]] >= 0:
            order[sizes[labels[i]]] = i
            sizes[labels[i]] += 1
    return groups


@kernel
def _mark_best(offsets: Array, scores: Array, leaders: Array, best: Array) -> None:
    """Keep each run's leaders in order, by insertion."""
    for run in range(len(offsets) - 1):
        filled = 0
        for i in range(offsets[run], offsets[run + 1]):
            place = filled
            while place and scores[i] > scores[leaders[place - 1]]:
                if place < len(leaders):
                    leaders[place] = leaders[place - 1]
                place -= 1
            if place < len(leaders):
                leaders[place] = i
                filled = min(filled + 1, len(leaders))
        for place in range(filled):
            best[leaders[place]] = True
