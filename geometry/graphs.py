"""Graphs given as an (m, 2) array of pairs."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import scipy

from recon.geometry.arrays import Array, indices_by, rank_within


def adjacency(count: int, pairs: Array, weights: Array | None = None) -> Any:
    """The symmetric sparse matrix of a graph."""
    weights = np.ones(len(pairs)) if weights is None else weights
    return scipy.sparse.csr_array((np.tile(weights, 2), (pairs.T.ravel(), pairs[:, ::-1].T.ravel())), (count, count))


def pairs_apart(count: int, gaps: Iterable[int]) -> Array:
    """Each node of a sequence with those that follow it at these distances."""
    return np.concatenate([np.arange(max(count - gap, 0))[:, None] + np.array([0, gap]) for gap in gaps])


def label_components(count: int, pairs: Array) -> Array:
    """Each node's connected component, numbered from the largest."""
    return largest_first(scipy.sparse.csgraph.connected_components(adjacency(count, pairs), directed=False)[1])


def largest_first(labels: Array) -> Array:
    """Labels renumbered from 0 by falling frequency. Negative ones become -1."""
    sizes = np.bincount(labels[labels >= 0])
    return np.append(np.argsort(np.argsort(-sizes, kind="stable")), -1)[np.maximum(labels, -1)]


def pair_keys(pairs: Array) -> Array:
    """One integer for each unordered pair."""
    return (pairs.min(1).astype(np.int64) << 32) + pairs.max(1)


def find_pair_rows(known: Array, pairs: Array) -> Array:
    """The row of `known` that holds each unordered pair, or -1. Append a default to a column, and these index it."""
    keys, wanted = np.append(pair_keys(known), np.iinfo(np.int64).max), pair_keys(pairs)
    order = np.argsort(keys, kind="stable")
    rows = order[np.searchsorted(keys, wanted, sorter=order)]
    return np.where(keys[rows] == wanted, rows, -1)


def best_of_each_pair(pairs: Array, weights: Array) -> Array:
    """The index of the heaviest edge between each two nodes."""
    return np.flatnonzero(rank_within(pair_keys(pairs), weights) == 0)


def spanning_tree(count: int, pairs: Array, weights: Array) -> Array:
    """The indices of the edges in a maximum spanning forest, heaviest first."""
    edges = best_of_each_pair(pairs, weights)
    edges = edges[np.argsort(-weights[edges], kind="stable")]
    ranks = adjacency(count, pairs[edges], np.arange(1.0, len(edges) + 1))
    return edges[np.sort(scipy.sparse.csgraph.minimum_spanning_tree(ranks).data).astype(np.int64) - 1]


def walk_breadth_first(count: int, pairs: Array, root: int) -> list[tuple[int, int, int]]:
    """Breadth first from `root`: each node reached, with its parent and the index of the edge between them."""
    order, parents = scipy.sparse.csgraph.breadth_first_order(adjacency(count, pairs), root, directed=False)
    index = {frozenset(pair): edge for edge, pair in enumerate(pairs.tolist())}
    return [(node, int(parents[node]), index[frozenset((node, parents[node]))]) for node in order[1:].tolist()]


def on_paths(count: int, forest: Array, ends: Array) -> Array:
    """Which edges of a forest lie on the path between some pair of `ends`."""
    crossed = np.zeros(len(forest), bool)
    for _, edges in _climb(count, forest, ends, count):
        crossed[edges[edges < len(forest)]] = True
    return crossed


def least_on_path(count: int, forest: Array, values: Array, ends: Array, most: int) -> Array:
    """The least of the edges' values along the forest between each pair of `ends`; NaN if that takes over `most`."""
    values, least = np.append(values, np.full(count, np.nan)), np.full(len(ends), np.inf)
    for step, (rows, edges) in enumerate(_climb(count, forest, ends, most + 1)):
        least[rows] = np.minimum(least[rows], values[edges]) if step < most else np.nan
    return least


def _climb(count: int, forest: Array, ends: Array, steps: int) -> Iterator[tuple[Array, Array]]:
    """Move each pair of `ends` together, an edge a step. Yields the pairs still apart, and the edge that each takes.

    Edges beyond those of the forest lead from its roots to a common one.
    """
    roots = np.unique(label_components(count, forest), return_index=True)[1]
    joined = np.vstack([forest, np.column_stack([roots, np.full_like(roots, count)])])
    parents, depths, upward = np.full(count + 1, count), np.zeros(count + 1, int), np.zeros(count + 1, int)
    for node, parent, edge in walk_breadth_first(count + 1, joined, count):
        parents[node], depths[node], upward[node] = parent, depths[parent] + 1, edge
    ends = ends.copy()
    for _ in range(steps):
        rows = np.flatnonzero(ends[:, 0] != ends[:, 1])
        if not len(rows):
            return
        deeper = rows, depths[ends[rows]].argmax(1)
        yield rows, upward[ends[deeper]]
        ends[deeper] = parents[ends[deeper]]


def nodes_within(graph: Any, node: int, hops: int) -> Array:
    """The nodes up to so many edges from one, in a matrix from `adjacency`."""
    nodes = np.array([node])
    for _ in range(hops):
        nodes = np.union1d(nodes, graph[nodes].indices)
    return nodes


def diameter(count: int, pairs: Array) -> int:
    """The most edges on a shortest path between two connected nodes."""
    hops = scipy.sparse.csgraph.shortest_path(adjacency(count, pairs), unweighted=True)
    return int(hops[np.isfinite(hops)].max())


def path_lengths(count: int, pairs: Array, lengths: Array, ends: Array) -> Array:
    """The length of the shortest path between each pair of `ends`."""
    distinct = best_of_each_pair(pairs, -lengths)
    graph, found = adjacency(count, pairs[distinct], lengths[distinct] + 1e-12), np.empty(len(ends))
    for start, own in indices_by(ends[:, 0]).items():
        found[own] = scipy.sparse.csgraph.dijkstra(graph, indices=start)[ends[own, 1]]
    return found


def rank_edges_by_node(ends: Array, scores: Array) -> Array:
    """Each edge's place among the edges of each of its ends, as (m, 2); 0 for an end's best."""
    return rank_within(ends.ravel(), np.repeat(scores, 2)).reshape(-1, 2)


def best_path_products(weights: Array) -> Array:
    """For a dense matrix of weights up to 1, the largest product along any path between each two nodes."""
    for node in range(len(weights)):
        weights = np.maximum(weights, np.outer(weights[:, node], weights[node]))
    return weights
