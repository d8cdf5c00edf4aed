"""Cutting a forest into overlapping groups."""

import numpy as np

from recon.core import Array
from recon.geometry.graphs import label_components, walk_breadth_first
from recon.plugins.common.pairs.neighbourhoods import Neighbours, interleave


def partition_forest(count: int, forest: Array, weights: Array, size: int, overlap: int) -> list[Array]:
    """Groups of at most `size` views that cover a forest, and share about `overlap` views at each edge that is cut."""
    if not len(forest):
        return []
    share = max(1, min(-(-overlap // 2), size // 4))  # taken from each side of a cut
    neighbours, trees = Neighbours(count, forest, weights), label_components(count, forest)[forest[:, 0]]
    groups = []
    for tree in np.unique(trees):
        edges, own = forest[trees == tree], weights[trees == tree]
        for seed in _cut(edges, own, size - 2 * share) if len(edges) >= size else [np.unique(edges).tolist()]:
            inside = set(seed)
            cuts = sorted(edge for view in seed for edge in neighbours.around(view) if edge[1] not in inside)
            groups.append(interleave(seed, [neighbours.spread_from(view, share, inside) for _, view in cuts], size))
    # A seed of one view, beside a hub with many such, brings enough of the hub's side to be tied in.
    small = min(size, 2 * share + 1)
    return [np.sort(g if len(g) >= small else neighbours.spread_from(g[0], small, set())) for g in groups]


def _cut(edges: Array, weights: Array, most: int) -> list[list[int]]:
    """Split a tree at its weakest edges into parts of at most `most` views, and at least half that where it can."""
    parts, waiting = [], [(np.unique(edges), edges, weights)]
    while waiting:
        views, edges, weights = waiting.pop()
        if len(views) <= most:
            parts.append(views.tolist())
            continue
        local = np.searchsorted(views, edges)
        sizes, smaller = np.ones(len(views), int), np.zeros(len(edges), int)
        for node, parent, edge in reversed(walk_breadth_first(len(views), local, 0)):
            sizes[parent] += sizes[node]
            smaller[edge] = min(sizes[node], len(views) - sizes[node])
        # An eighth keeps the depth of the splitting logarithmic.
        allowed = smaller >= min(max(most // 2, len(views) // 8), smaller.max())
        rest = np.arange(len(edges)) != np.where(allowed, weights, np.inf).argmin()
        side = label_components(len(views), local[rest])
        for label in range(2):
            own = rest & (side[local[:, 0]] == label)
            waiting.append((views[side == label], edges[own], weights[own]))
    return parts
