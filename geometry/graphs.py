"""Undirected graphs. Throughout, `count` is the number of nodes, and `pairs` is the (m, 2) nodes of the edges."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import scipy

from recon.geometry.arrays import Array, indices_by, rank_within


def adjacency(count: int, pairs: Array, weights: Array | None = None) -> Any:
    """Return the graph's symmetric (count, count) CSR matrix. The (m,) weights are 1 by default."""
    if weights is None:
        weights = np.ones(len(pairs))
    rows, columns = pairs.T.ravel(), pairs[:, ::-1].T.ravel()
    return scipy.sparse.csr_array((np.tile(weights, 2), (rows, columns)), (count, count))


def pairs_apart(count: int, gaps: Iterable[int]) -> Array:
    """Return the (m, 2) pairs (i, i + gap) in a sequence of `count` nodes, for one gap after another."""
    pairs = []
    for gap in gaps:
        first = np.arange(max(count - gap, 0))
        pairs.append(np.column_stack([first, first + gap]))
    return np.concatenate(pairs)


def label_components(count: int, pairs: Array) -> Array:
    """Return the (count,) connected component of each node. Component 0 is the largest."""
    _, labels = scipy.sparse.csgraph.connected_components(adjacency(count, pairs), directed=False)
    return largest_first(labels)


def largest_first(labels: Array) -> Array:
    """Renumber (n,) integer labels from 0, in descending order of frequency. Negative labels become -1."""
    sizes = np.bincount(labels[labels >= 0])
    by_size = np.argsort(-sizes, kind="stable")
    renumbered = np.append(np.argsort(by_size), -1)
    return renumbered[np.maximum(labels, -1)]


def pair_keys(pairs: Array) -> Array:
    """Return (m,) int64 keys that are equal exactly for pairs of the same two nodes, in either order."""
    return (pairs.min(1).astype(np.int64) << 32) + pairs.max(1)


def find_pair_rows(known: Array, pairs: Array) -> Array:
    """Look up (m, 2) unordered pairs among (k, 2) known ones. Returns the (m,) first row of each, or -1.

    If a default is appended to a (k,) column, the result can index it directly.
    """
    keys = np.append(pair_keys(known), np.iinfo(np.int64).max)  # so that every search ends at a key
    wanted = pair_keys(pairs)
    order = np.argsort(keys, kind="stable")
    rows = order[np.searchsorted(keys, wanted, sorter=order)]
    return np.where(keys[rows] == wanted, rows, -1)


def best_of_each_pair(pairs: Array, weights: Array) -> Array:
    """Return the indices of the edges that have the largest of the (m,) weights between their two nodes."""
    ranks = rank_within(pair_keys(pairs), weights)
    return np.flatnonzero(ranks == 0)


def spanning_tree(count: int, pairs: Array, weights: Array) -> Array:
    """Return the indices of the edges of a maximum spanning forest under (m,) weights, heaviest first."""
    edges = best_of_each_pair(pairs, weights)
    edges = edges[np.argsort(-weights[edges], kind="stable")]
    # With ranks from 1 as the weights, each entry of SciPy's tree tells which edge it is.
    ranked = adjacency(count, pairs[edges], np.arange(1.0, len(edges) + 1))
    tree_ranks = scipy.sparse.csgraph.minimum_spanning_tree(ranked).data
    return edges[np.sort(tree_ranks).astype(np.int64) - 1]


def walk_breadth_first(count: int, pairs: Array, root: int) -> list[tuple[int, int, int]]:
    """List (node, parent, index of the edge between them) for each node that is reached from `root`, breadth first."""
    order, parents = scipy.sparse.csgraph.breadth_first_order(adjacency(count, pairs), root, directed=False)
    edge_of = {frozenset(pair): edge for edge, pair in enumerate(pairs.tolist())}
    steps = []
    for node in order[1:].tolist():
        parent = int(parents[node])
        steps.append((node, parent, edge_of[frozenset((node, parent))]))
    return steps


def on_paths(count: int, forest: Array, ends: Array) -> Array:
    """Return the (m,) mask of a forest's (m, 2) edges that lie on the path between any of the (k, 2) `ends`."""
    crossed = np.zeros(len(forest), bool)
    for _, edges in _walk_paths(count, forest, ends, count):
        crossed[edges[edges < len(forest)]] = True
    return crossed


def min_on_path(count: int, forest: Array, values: Array, ends: Array, max_hops: int) -> Array:
    """Return the (k,) minimum of the (m,) values of a forest's (m, 2) edges on the paths between (k, 2) `ends`.

    It is NaN where there is no path of at most `max_hops` edges.
    """
    values = np.append(values, np.full(count, np.nan))
    minima = np.full(len(ends), np.inf)
    for hops, (rows, edges) in enumerate(_walk_paths(count, forest, ends, max_hops + 1)):
        if hops < max_hops:
            minima[rows] = np.minimum(minima[rows], values[edges])
        else:
            minima[rows] = np.nan
    return minima


def _walk_paths(count: int, forest: Array, ends: Array, max_hops: int) -> Iterator[tuple[Array, Array]]:
    """Move the deeper of each two `ends` up an edge until they meet. Yields the rows still apart, and their edges."""
    parents, depths, edge_to_parent = _root_forest(count, forest)
    ends = ends.copy()
    for _ in range(max_hops):
        rows = np.flatnonzero(ends[:, 0] != ends[:, 1])
        if not len(rows):
            return
        deeper_side = depths[ends[rows]].argmax(1)
        nodes = ends[rows, deeper_side]
        yield rows, edge_to_parent[nodes]
        ends[rows, deeper_side] = parents[nodes]


def _root_forest(count: int, forest: Array) -> tuple[Array, Array, Array]:
    """Hang all trees from one extra node, by extra edges. Returns each node's parent, depth and edge to its parent."""
    top = count
    _, roots = np.unique(label_components(count, forest), return_index=True)
    extra_edges = np.column_stack([roots, np.full_like(roots, top)])
    tree = np.vstack([forest, extra_edges])
    parents = np.full(count + 1, top)
    depths = np.zeros(count + 1, int)
    edge_to_parent = np.zeros(count + 1, int)
    for node, parent, edge in walk_breadth_first(count + 1, tree, top):
        parents[node] = parent
        depths[node] = depths[parent] + 1
        edge_to_parent[node] = edge
    return parents, depths, edge_to_parent


def nodes_within(graph: Any, node: int, hops: int) -> Array:
    """Return the sorted nodes at most `hops` edges from `node`, itself included. `graph` comes from `adjacency`."""
    nodes = np.array([node])
    for _ in range(hops):
        nodes = np.union1d(nodes, graph[nodes].indices)
    return nodes


def diameter(count: int, pairs: Array) -> int:
    """Return the largest number of edges on a shortest path between two connected nodes."""
    hops = scipy.sparse.csgraph.shortest_path(adjacency(count, pairs), unweighted=True)
    return int(hops[np.isfinite(hops)].max())


def path_lengths(count: int, pairs: Array, lengths: Array, ends: Array) -> Array:
    """Return the (k,) lengths of the shortest paths between (k, 2) `ends`, or infinity. The edges have (m,) lengths."""
    shortest = best_of_each_pair(pairs, -lengths)
    graph = adjacency(count, pairs[shortest], lengths[shortest] + 1e-12)
    distances = np.empty(len(ends))
    for start, rows in indices_by(ends[:, 0]).items():
        from_start = scipy.sparse.csgraph.dijkstra(graph, indices=start)
        distances[rows] = from_start[ends[rows, 1]]
    return distances


def rank_edges_by_node(ends: Array, scores: Array) -> Array:
    """Rank (m, 2) edges by their (m,) scores among the edges at each end. Returns (m, 2), with 0 for a node's best."""
    return rank_within(ends.ravel(), np.repeat(scores, 2)).reshape(-1, 2)


def best_path_products(weights: Array) -> Array:
    """Return the (n, n) largest product of weights along any path, for a dense (n, n) matrix of weights up to 1."""
    for node in range(len(weights)):
        through_node = np.outer(weights[:, node], weights[node])
        weights = np.maximum(weights, through_node)
    return weights


def weighted_degrees(count: int, pairs: Array, weights: Array) -> Array:
    """(count,) for each node, the sum of the (m,) weights of its edges."""
    return np.bincount(pairs.ravel(), np.repeat(weights, 2), count)
