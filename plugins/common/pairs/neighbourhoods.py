"""Small groups of views around chosen ones."""

import heapq

import numpy as np

from recon.core import Array
from recon.geometry.graphs import adjacency


class Neighbours:
    """A weighted graph over the views, for growing groups along its heaviest edges."""

    def __init__(self, count: int, pairs: Array, weights: Array) -> None:
        self._graph = adjacency(count, pairs, weights + 1e-9)

    def around(self, view: int) -> list[tuple[float, int]]:
        """A view's neighbours with their weights, the heaviest first."""
        row = slice(*self._graph.indptr[view : view + 2])
        return sorted(zip(self._graph.data[row].tolist(), self._graph.indices[row].tolist(), strict=True), reverse=True)

    def spread_from(self, start: int, count: int, avoid: set[int]) -> list[int]:
        """`start` and the views nearest to it, `count` in all, without passing through `avoid`."""
        found: list[int] = []
        queue = [(0, 0.0, start)]
        while queue and len(found) < count:
            hops, _, view = heapq.heappop(queue)
            if view not in found:
                found.append(view)
                for weight, other in self.around(view):
                    if other not in avoid:
                        heapq.heappush(queue, (hops + 1, -weight, other))
        return found

    def padded(self, core: list[int], size: int) -> Array:
        """`core`, then each of its views' best neighbours in turn, up to `size` views."""
        return np.array(interleave(core, [[other for _, other in self.around(view)] for view in core], size))


def interleave(core: list[int], queues: list[list[int]], size: int) -> list[int]:
    """`core`, then the first of every queue, then the second, and so on, without repeats, up to `size`."""
    members = dict.fromkeys(core)
    for place in range(max(map(len, queues), default=0)):
        members.update(dict.fromkeys(queue[place] for queue in queues if place < len(queue)))
    return list(members)[:size]


def cover_with_stars(pairs: Array, most: int) -> list[list[int]]:
    """Stars of up to `most` views that reach every view of some pairs. Each centre has the most edges to new views."""
    others: dict[int, list[int]] = {}
    for first, second in pairs.tolist():
        others.setdefault(first, []).append(second)
        others.setdefault(second, []).append(first)
    stars, waiting = [], set(others)
    while waiting:
        centre = max(others, key=lambda view: len(waiting.intersection([view, *others[view]])))
        stars.append([centre, *sorted(others[centre], key=lambda view: view not in waiting)][:most])
        waiting.difference_update(stars[-1])
    return stars
