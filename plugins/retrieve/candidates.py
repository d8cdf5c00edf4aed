"""Making candidates: by searching global descriptors, and by preemptive matching."""

import numpy as np

from recon.core import Array, Candidates, Context, Scene, View
from recon.geometry.arrays import indices_by
from recon.geometry.graphs import best_of_each_pair, rank_edges_by_node
from recon.plugins.common.descriptors.matching import mutual_nearest

_SEARCH_BLOCK = 512  # the descriptors that are compared with all others at a time
_PREEMPTIVE_FEATURES = 512  # a view's first and largest, which are matched
_HALF_SCORE_MATCHES = 35  # the preemptive matches that score one half
_MAX_NAME_GAP = 2  # views that near in name order are always kept as candidates


def find_most_similar(descriptors: Array, neighbours: int) -> Candidates:
    """Pair each view with its `neighbours` nearest by cosine, given (views, d) global descriptors of length 1."""
    taken = min(neighbours + 1, len(descriptors))
    pairs, scores = [], []
    for start in range(0, len(descriptors), _SEARCH_BLOCK):
        cosines = descriptors[start : start + _SEARCH_BLOCK] @ descriptors.T
        nearest = np.argpartition(-cosines, taken - 1, axis=1)[:, :taken]
        queries = start + np.arange(len(nearest))
        pairs.append(np.column_stack([np.repeat(queries, taken), nearest.ravel()]))
        scores.append(np.take_along_axis(cosines, nearest, axis=1).ravel())
    return _drop_repeats(np.concatenate(pairs), np.clip(np.concatenate(scores), 0, 1))


def match_preemptively(scene: Scene, context: Context, pairs: Array, neighbours: int) -> Scene:
    """Make candidates of (m, 2) pairs, scored by matching only their largest features (Wu, 2013).

    Each view keeps its best `neighbours`, and those next to it in name order.
    """
    views = scene.views
    context.map("features", _extract, ((views[row],) for row in range(len(views))), context.tool("features"))
    pairs = np.unique(np.sort(pairs, axis=1), axis=0)
    tasks = ((views[first], [views[row] for row in pairs[own, 1]]) for first, own in indices_by(pairs[:, 0]).items())
    counts = np.concatenate([[], *context.map("comparing", _count_matches, tasks)])

    candidates = Candidates.untried(pairs, counts / (counts + _HALF_SCORE_MATCHES))
    among_best = (rank_edges_by_node(pairs, counts) < neighbours).any(1)
    near_by_name = pairs[:, 1] - pairs[:, 0] <= _MAX_NAME_GAP
    return scene.replace(candidates=candidates.select(among_best | near_by_name))


def _drop_repeats(pairs: Array, scores: Array) -> Candidates:
    distinct = pairs[:, 0] != pairs[:, 1]
    pairs, scores = np.sort(pairs[distinct], axis=1), scores[distinct]
    best = best_of_each_pair(pairs, scores)
    return Candidates.untried(pairs[best], scores[best])


def _extract(context: Context, view: View) -> None:
    context.features(view)


def _count_matches(context: Context, first: View, others: list[View]) -> list[int]:
    own, *theirs = (context.features(view).descriptors[:_PREEMPTIVE_FEATURES] for view in [first, *others])
    return [len(mutual_nearest(own, each)) for each in theirs]
