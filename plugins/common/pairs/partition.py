"""Cutting a spanning forest of the views into overlapping groups."""

import math

import numpy as np

from recon.core import Array
from recon.geometry.graphs import label_components, walk_breadth_first
from recon.plugins.common.pairs.neighbourhoods import Neighbours, interleave

_MAX_MARGIN_FRACTION = 1 / 4  # of a group, for the views from beyond one cut
_MIN_SIDE_FRACTION = 1 / 8  # of a tree, on each side of a cut; this keeps the depth of the splitting logarithmic


def partition_forest(count: int, forest: Array, weights: Array, size: int, overlap: int) -> list[Array]:
    """Cut a forest at its weakest edges into groups of at most `size` views, and return each group's sorted views.

    `forest` is (m, 2) edges among `count` views, with (m,) `weights`. The groups on the two sides of a cut have about
    `overlap` views in common. A view without an edge is in no group.
    """
    if not len(forest):
        return []
    margin = min(math.ceil(overlap / 2), int(_MAX_MARGIN_FRACTION * size))  # views that a group takes beyond each cut
    margin = max(margin, 1)
    neighbours = Neighbours(count, forest, weights)
    tree_of_edge = label_components(count, forest)[forest[:, 0]]

    parts = []
    for tree in np.unique(tree_of_edge):
        in_tree = tree_of_edge == tree
        edges = forest[in_tree]
        if len(edges) < size:
            parts.append(np.unique(edges).tolist())
        else:
            parts += _split_tree(edges, weights[in_tree], size - 2 * margin)
    groups = [_extend_across_cuts(part, neighbours, margin, size) for part in parts]
    # Two parts with many cuts each may both have had no room for the cut between them.
    return groups + [
        np.sort(neighbours.grow_group(edge, size)) for edge in _find_uncovered_edges(count, forest, groups)
    ]


def _find_uncovered_edges(count: int, edges: Array, groups: list[Array]) -> list[list[int]]:
    """The edges whose two views are in no group together."""
    groups_of_view: list[set[int]] = [set() for _ in range(count)]
    for index, group in enumerate(groups):
        for view in group:
            groups_of_view[view].add(index)
    return [[first, second] for first, second in edges.tolist() if not groups_of_view[first] & groups_of_view[second]]


def _extend_across_cuts(part: list[int], neighbours: Neighbours, margin: int, size: int) -> Array:
    """Add up to `margin` views from beyond each edge that leaves a part, up to `size` in all."""
    inside = set(part)
    cuts = [(weight, other) for view in part for weight, other in neighbours.edges_of(view) if other not in inside]
    beyond = [neighbours.find_nearest(other, margin, avoid=inside) for _, other in sorted(cuts)]
    group = interleave(part, beyond, size)

    # Cutting around a hub gives parts of one view, which need more of the hub's side to be tied in.
    min_size = min(size, 2 * margin + 1)
    if len(group) < min_size:
        group = neighbours.find_nearest(group[0], min_size)
    return np.sort(group)


def _split_tree(edges: Array, weights: Array, max_views: int) -> list[list[int]]:
    """Split a tree into parts of at most `max_views` views, and at least half as many where it can."""
    parts = []
    pending = [(np.unique(edges), edges, weights)]
    while pending:
        views, edges, weights = pending.pop()
        if len(views) <= max_views:
            parts.append(views.tolist())
            continue
        local_edges = np.searchsorted(views, edges)
        uncut = np.arange(len(edges)) != _choose_cut(local_edges, weights, max_views)
        side_of_view = label_components(len(views), local_edges[uncut])
        for side in range(2):
            on_side = uncut & (side_of_view[local_edges[:, 0]] == side)
            pending.append((views[side_of_view == side], edges[on_side], weights[on_side]))
    return parts


def _choose_cut(edges: Array, weights: Array, max_views: int) -> int:
    """The weakest edge that leaves enough views on both sides, in a tree whose views are numbered from 0."""
    count = len(edges) + 1
    subtree_size = np.ones(count, int)
    smaller_side = np.zeros(len(edges), int)
    for node, parent, edge in reversed(walk_breadth_first(count, edges, 0)):
        subtree_size[parent] += subtree_size[node]
        smaller_side[edge] = min(subtree_size[node], count - subtree_size[node])

    wanted_side = max(max_views // 2, int(_MIN_SIDE_FRACTION * count))
    balanced = smaller_side >= min(wanted_side, smaller_side.max())
    return int(np.where(balanced, weights, np.inf).argmin())
