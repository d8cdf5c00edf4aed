"""Filling in the view graph: matching and verifying its pairs, fetching their matches, and scoring them."""

import logging

import numpy as np

from recon.core import Array, Cameras, Candidates, Context, Group, PairConfiguration, PairStatus, Scene, View
from recon.geometry.graphs import rank_edges_by_node, spanning_tree
from recon.plugins.common.pairs.two_view_geometry import TwoViewGeometry, classify_pair, pair_arguments, verified

log = logging.getLogger(__name__)

STRONG_INLIERS = 50
"""The minimum number of inlier matches of a strong pair."""
ENOUGH_INLIERS = 3 * STRONG_INLIERS
"""A pair with this many is not what a search for more matches is after."""

_HALF_STRENGTH_INLIERS = 100  # put a verified pair in the middle of its range of strengths
# The strength of a pair without inliers. The two weights add up to less than 1, the strength of any verified pair.
_RETRIEVAL_WEIGHT = 0.7
_NAME_ORDER_WEIGHT = 0.29


def match_best_candidates(scene: Scene, context: Context, neighbours: int) -> Scene:
    """Match each view's best `neighbours` candidates by retrieval score, and those along a maximum spanning tree."""
    candidates = scene.candidates
    ranks = rank_edges_by_node(candidates.pairs, candidates.score)
    best = np.flatnonzero((ranks < neighbours).any(1))
    tree = spanning_tree(len(scene.views), candidates.pairs, candidates.score)
    return match_pairs(scene, context, np.union1d(best, tree))


def match_pairs(scene: Scene, context: Context, rows: Array, effort: int = 0) -> Scene:
    """Match and verify the candidates at (n,) `rows`, and record the results in the scene's view graph.

    A pair is skipped if it has a result at this effort or a higher one. It keeps its earlier result if that has more
    inliers, and a suspected doppelganger stays suspected.
    """
    candidates = scene.candidates
    pending = (candidates.status[rows] == PairStatus.UNTRIED) | (candidates.effort[rows] < effort)
    rows = rows[pending]
    if not len(rows):
        return scene

    pairs = candidates.pairs[rows]
    extract_ahead(scene, context, pairs, np.full(len(rows), effort))
    tasks = (pair_arguments(scene, pair, effort) for pair in pairs)
    summaries = context.map("matching", _summarize_pair, tasks, context.tool("matcher"), count=len(rows))
    inliers, configuration, fundamental = map(np.array, zip(*summaries, strict=True))
    log.debug("matched %d pairs at effort %d: %d verified", len(rows), effort, np.count_nonzero(inliers))

    status = np.where(inliers > 0, PairStatus.VERIFIED, PairStatus.REJECTED)
    status[candidates.status[rows] == PairStatus.SUSPECTED] = PairStatus.SUSPECTED
    better = inliers >= candidates.inliers[rows]
    candidates = candidates.assign(
        rows[better],
        effort=effort,
        status=status[better],
        inliers=inliers[better],
        configuration=configuration[better],
        fundamental=fundamental[better],
    )
    return scene.replace(candidates=candidates)


def verify_pairs(scene: Scene, context: Context, pairs: Array, efforts: Array) -> list[TwoViewGeometry]:
    """Match and verify (n, 2) pairs of views at their (n,) efforts in parallel, and return a geometry for each.

    The pairs need not be candidates, and the view graph is not changed.
    """
    tasks = (pair_arguments(scene, pair, effort) for pair, effort in zip(pairs, efforts, strict=True))
    return context.map("matching", verified, tasks, context.tool("matcher"), count=len(pairs))


def fetch_matches(scene: Scene, context: Context, candidates: Candidates) -> list[TwoViewGeometry]:
    """Return the two-view geometry of each of some candidates, at the effort that the view graph records for it."""
    return verify_pairs(scene, context, candidates.pairs, candidates.effort)


def score_pairs(scene: Scene, context: Context, batches: list[Array]) -> Scene:
    """Ask the judge about batches of candidate rows, and set the `confidence` of all candidates.

    A score s becomes the confidence s / (1 - s). A pair in several batches gets its lowest, and a pair in none gets 0.
    """
    tasks = [(_group_of_candidates(scene, rows),) for rows in batches]
    answers = context.map("judging", Context.judge, tasks, context.tool("judge"))
    scores = np.full(len(scene.candidates), np.nan)
    for rows, answer in zip(batches, answers, strict=True):
        scores[rows] = np.fmin(scores[rows], answer)
    confidence = np.nan_to_num(scores / (1 - scores + 1e-6))
    return scene.replace(candidates=scene.candidates.replace(confidence=confidence))


def pair_strength(candidates: Candidates) -> Array:
    """(m,) weights by which to rank candidates.

    A pair with inliers gets from 1 to 2, by their number. Any other gets less than 1, by its retrieval score and by how
    close its views are in the order of their names.
    """
    inliers = candidates.inliers
    name_distance = candidates.pairs[:, 1] - candidates.pairs[:, 0]
    with_inliers = 1 + inliers / (inliers + _HALF_STRENGTH_INLIERS)
    without_inliers = _RETRIEVAL_WEIGHT * candidates.score + _NAME_ORDER_WEIGHT / name_distance
    return np.where(inliers > 0, with_inliers, without_inliers)


def extract_ahead(scene: Scene, context: Context, pairs: Array, efforts: Array) -> None:
    """Extract and cache the features beyond effort 0 that (n, 2) pairs need at their (n,) efforts.

    Matching would extract them too, but several workers would then wait for the same view.
    """
    view_effort = np.zeros(len(scene.views), int)
    np.maximum.at(view_effort, pairs, efforts[:, None])
    tasks = ((scene.views[view], view_effort[view]) for view in np.flatnonzero(view_effort))
    context.map("features", _extract_features, tasks, context.tool("features"))


def _group_of_candidates(scene: Scene, rows: Array) -> Group:
    """The views of some candidates, with exactly those candidates as their pairs."""
    views, pairs = np.unique(scene.candidates.pairs[rows], return_inverse=True)
    return scene.group(views).replace(pairs=pairs.reshape(-1, 2), effort=scene.candidates.effort[rows])


def _summarize_pair(
    context: Context, first: View, second: View, cameras: Cameras, effort: int
) -> tuple[int, PairConfiguration, Array]:
    """Verify a pair, and return only what the view graph records of it."""
    geometry = verified(context, first, second, cameras, effort)
    return len(geometry), classify_pair(geometry, cameras), geometry.fundamental


def _extract_features(context: Context, view: View, effort: int) -> None:
    context.features(view, effort)
