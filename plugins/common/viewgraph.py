"""Matching a scene's candidates: a few cheaply, then more and harder only where the graph comes out weak."""

import numpy as np

from recon.core import MAX_EFFORT, Array, Candidates, Context, Scene, View
from recon.geometry.graphs import best_ranks, components, spanning_tree
from recon.plugins.common.pairs import count_verified, pair_arguments

STRONG = 50
"""The verified matches that make a link strong."""
_TRIES = (16, 4, 3)  # the candidates of a weak view, or of a weakly joined part, to try at each effort


def explored(scene: Scene, context: Context, neighbours: int) -> Scene:
    """The scene with each view's best `neighbours` matched, and as many others as it takes to hold it together."""
    candidates = scene.candidates
    chosen = best_ranks(candidates.pairs, candidates.score).min(1, initial=neighbours) < neighbours
    chosen[spanning_tree(len(scene.views), candidates.pairs, candidates.score)] = True
    scene = matched(scene, context, chosen, 0)
    for effort in range(MAX_EFFORT + 1):
        scene = matched(scene, context, _weak_spots(len(scene.views), scene.candidates, _TRIES[effort]), effort)
    return scene


def matched(scene: Scene, context: Context, chosen: Array, effort: int) -> Scene:
    """The scene with the candidates in a mask matched at an effort. Each keeps its best result."""
    candidates = scene.candidates
    rows = np.flatnonzero(chosen & ((candidates.inliers < 0) | (candidates.effort < effort)))
    if not len(rows):
        return scene
    extract_ahead(scene, context, candidates.pairs[rows], np.full(len(rows), effort))
    tasks = (pair_arguments(scene, pair, effort) for pair in candidates.pairs[rows])
    counts = np.array(context.map("matching", count_verified, tasks, context.tool("matcher")))
    inliers, efforts = candidates.inliers.copy(), candidates.effort.copy()
    better = counts >= inliers[rows]
    inliers[rows[better]], efforts[rows[better]] = counts[better], effort
    return scene.replace(candidates=candidates.replace(inliers=inliers, effort=efforts))


def extract_ahead(scene: Scene, context: Context, pairs: Array, efforts: Array) -> None:
    """Compute the features beyond effort 0 that some pairs need, so that no two workers wait for the same view."""
    needed = np.zeros(len(scene.views), int)
    np.maximum.at(needed, pairs, efforts[:, None])
    tasks = ((scene.views[view], needed[view]) for view in np.flatnonzero(needed))
    context.map("features", _extract, tasks, context.tool("features"))


def strength(candidates: Candidates) -> Array:
    """An order for candidates: by verified matches, and those without by retrieval and name order. Below 2."""
    inliers, apart = np.maximum(candidates.inliers, 0), np.diff(candidates.pairs)[:, 0]
    return np.where(inliers > 0, 1 + inliers / (inliers + 100), 0.7 * candidates.score + 0.29 / apart)


def _weak_spots(count: int, candidates: Candidates, tries: int) -> Array:
    """The best candidates of views with under two strong links, and between parts that no strong link joins."""
    pairs, strong, order = candidates.pairs, candidates.inliers >= STRONG, strength(candidates)
    lonely = np.bincount(pairs[strong].ravel(), minlength=count) < 2
    chosen = np.any(lonely[pairs] & (best_ranks(pairs, order) < tries), axis=1)
    parts = components(count, pairs[strong])[pairs]
    across = np.flatnonzero(parts[:, 0] != parts[:, 1])
    chosen[across] |= (best_ranks(parts[across], order[across]) < tries).any(1)
    return chosen & (candidates.inliers < 3 * STRONG)


def _extract(context: Context, view: View, effort: int) -> None:
    context.features(view, effort)
