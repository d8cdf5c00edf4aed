"""Filling in the view graph: matching its pairs, fetching their matches, and having them judged."""

import logging

import numpy as np

from recon.core import Array, Cameras, Candidates, Context, PairStatus, Scene, View
from recon.geometry.graphs import rank_edges_by_node, spanning_tree
from recon.plugins.common.pairs.two_view_geometry import TwoViewGeometry, classify_pair, pair_arguments, verified

log = logging.getLogger(__name__)

STRONG_INLIERS = 50
"""The verified matches that make a pair strong."""


def match_best_candidates(scene: Scene, context: Context, neighbours: int) -> Scene:
    """Match each view's best candidates, and those along a maximum spanning tree."""
    candidates = scene.candidates
    best = np.flatnonzero((rank_edges_by_node(candidates.pairs, candidates.score) < neighbours).any(1))
    tree = spanning_tree(len(scene.views), candidates.pairs, candidates.score)
    return match_pairs(scene, context, np.union1d(best, tree))


def match_pairs(scene: Scene, context: Context, rows: Array, effort: int = 0) -> Scene:
    """Match and verify the candidates at `rows`, unless that was done at this effort. Each keeps its best result."""
    candidates = scene.candidates
    rows = rows[(candidates.status[rows] == PairStatus.UNTRIED) | (candidates.effort[rows] < effort)]
    if not len(rows):
        return scene
    extract_ahead(scene, context, candidates.pairs[rows], np.full(len(rows), effort))
    tasks = (pair_arguments(scene, pair, effort) for pair in candidates.pairs[rows])
    results = context.map("matching", _summarize_pair, tasks, context.tool("matcher"))
    inliers, configuration, fundamental = map(np.array, zip(*results, strict=True))
    log.debug("matched %d pairs at effort %d: %d verified", len(rows), effort, np.count_nonzero(inliers))

    status = np.where(inliers > 0, PairStatus.VERIFIED, PairStatus.REJECTED)
    status[candidates.status[rows] == PairStatus.SUSPECTED] = PairStatus.SUSPECTED
    better = inliers >= candidates.inliers[rows]
    found = {"status": status, "inliers": inliers, "configuration": configuration, "fundamental": fundamental}
    found = {name: column[better] for name, column in found.items()}
    return scene.replace(candidates=candidates.assign(rows[better], effort=effort, **found))


def fetch_matches(scene: Scene, context: Context, candidates: Candidates) -> list[TwoViewGeometry]:
    """The verified matches of some candidates."""
    tasks = (pair_arguments(scene, *each) for each in zip(candidates.pairs, candidates.effort, strict=True))
    return context.map("matching", verified, tasks, context.tool("matcher"))


def score_pairs(scene: Scene, context: Context, batches: list[Array]) -> Scene:
    """Set the `trust` of candidates, asking the judge in batches of rows. A pair in several gets its lowest."""
    candidates, groups = scene.candidates, []
    for rows in batches:
        members, pairs = np.unique(candidates.pairs[rows], return_inverse=True)
        groups.append((scene.group(members).replace(pairs=pairs.reshape(-1, 2), effort=candidates.effort[rows]),))
    scores = np.full(len(candidates), np.nan)
    for rows, found in zip(batches, context.map("judging", Context.judge, groups, context.tool("judge")), strict=True):
        scores[rows] = np.fmin(scores[rows], found)
    return scene.replace(candidates=candidates.replace(confidence=np.nan_to_num(scores / (1 - scores + 1e-6))))


def pair_strength(candidates: Candidates) -> Array:
    """An order for candidates, from 0 to 2: by verified matches, and without any by retrieval and name order."""
    inliers, apart = candidates.inliers, np.diff(candidates.pairs)[:, 0]
    return np.where(inliers > 0, 1 + inliers / (inliers + 100), 0.7 * candidates.score + 0.29 / apart)


def extract_ahead(scene: Scene, context: Context, pairs: Array, efforts: Array) -> None:
    """Compute the features beyond effort 0 that some pairs need, so that no two workers wait for the same view."""
    needed = np.zeros(len(scene.views), int)
    np.maximum.at(needed, pairs, efforts[:, None])
    tasks = ((scene.views[view], needed[view]) for view in np.flatnonzero(needed))
    context.map("features", _extract, tasks, context.tool("features"))


def _summarize_pair(context: Context, first: View, second: View, cameras: Cameras, effort: int) -> tuple[object, ...]:
    geometry = verified(context, first, second, cameras, effort)
    return len(geometry), classify_pair(geometry, cameras), geometry.fundamental


def _extract(context: Context, view: View, effort: int) -> None:
    context.features(view, effort)
