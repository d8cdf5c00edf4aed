"""Growing small groups of views around chosen ones, along the pairs with the highest weights."""

import heapq
from collections import defaultdict
from collections.abc import Container

import numpy as np

from recon.core import Array
from recon.geometry.graphs import adjacency


class Neighbours:
    """A weighted graph over the views, for growing groups along its heaviest edges.

    It is built from the number of views, (m, 2) pairs of them, and the pairs' (m,) weights.
    """

    def __init__(self, count: int, pairs: Array, weights: Array) -> None:
        self._graph = adjacency(count, pairs, weights + 1e-9)  # a sparse matrix takes zero for no edge

    def edges_of(self, view: int) -> list[tuple[float, int]]:
        """The weight and the other view of each of a view's edges, the heaviest first."""
        start, stop = self._graph.indptr[view : view + 2]
        weights = self._graph.data[start:stop].tolist()
        others = self._graph.indices[start:stop].tolist()
        return sorted(zip(weights, others, strict=True), reverse=True)

    def find_nearest(self, start: int, count: int, avoid: Container[int] = ()) -> list[int]:
        """Return `start` and the views nearest to it, up to `count` in all, without passing through those in `avoid`.

        The search is breadth first, and takes the heaviest edges first among views at one distance.
        """
        found: list[int] = []
        queue = [(0, 0.0, start)]
        while queue and len(found) < count:
            hops, _, view = heapq.heappop(queue)
            if view in found:
                continue
            found.append(view)
            for weight, other in self.edges_of(view):
                if other not in avoid:
                    heapq.heappush(queue, (hops + 1, -weight, other))
        return found

    def grow_group(self, core: list[int], size: int) -> Array:
        """Return up to `size` views: `core`, then each of its views' best neighbour, the second best, and so on."""
        queues = [[other for _, other in self.edges_of(view)] for view in core]
        return np.array(interleave(core, queues, size))


def interleave(core: list[int], queues: list[list[int]], size: int) -> list[int]:
    """Return up to `size` distinct views: `core`, then the first of every queue, then the second, and so on."""
    members = list(core)
    longest = max(map(len, queues), default=0)
    for position in range(longest):
        members += [queue[position] for queue in queues if position < len(queue)]
    return list(dict.fromkeys(members))[:size]


def cover_with_stars(pairs: Array, max_views: int) -> list[list[int]]:
    """Cover the views of (m, 2) pairs with stars: lists of a centre and its neighbours, up to `max_views` long.

    The cover is greedy. Each centre is the view that reaches the most views which are in no star yet.
    """
    neighbours: dict[int, list[int]] = defaultdict(list)
    for first, second in pairs.tolist():
        neighbours[first].append(second)
        neighbours[second].append(first)

    stars = []
    uncovered = set(neighbours)
    while uncovered:
        centre = max(neighbours, key=lambda view: len(uncovered.intersection([view, *neighbours[view]])))
        uncovered_first = sorted(neighbours[centre], key=lambda view: view not in uncovered)
        star = [centre, *uncovered_first][:max_views]
        stars.append(star)
        uncovered.difference_update(star)
    return stars
