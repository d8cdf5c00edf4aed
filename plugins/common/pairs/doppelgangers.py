"""Telling the pairs that may show repeated structure from those that hold the scene together."""

import logging

import numpy as np

from recon.core import Array, Candidates, Context, PairStatus, Scene
from recon.geometry.graphs import least_on_path, spanning_tree
from recon.plugins.common.pairs.partition import partition_forest
from recon.plugins.common.pairs.view_graph import pair_strength, score_pairs

log = logging.getLogger(__name__)

CLUSTER_SIZE, OVERLAP = 48, 5
"""The views that the judge sees at a time, and those that neighbouring clusters share."""
_MAX_HOPS = 3  # along the tree, between the views of a pair that is not suspected
_RIVAL_FRACTION = 0.8  # of the matches along the tree, with which a pair could overrule it
_ORDERED_FRACTION = 0.7  # of the views that match the next by name, for the names to tell the order of capture
_ORDER_ODDS = 8.0


def suspect_doppelgangers(scene: Scene, context: Context, size: int = CLUSTER_SIZE, overlap: int = OVERLAP) -> Scene:
    """Have the matched pairs judged, and suspect those that the tree of the most trusted ones speaks against."""
    scene = _judge_pairs(scene, context, size, overlap)
    count, candidates = len(scene.views), scene.candidates
    pairs, inliers, trust = candidates.pairs, candidates.inliers, candidates.confidence
    tree = spanning_tree(count, pairs, confidence_weights(candidates))

    # A doppelganger is far apart along the tree, or has the matches to overrule it without the trust.
    tree_inliers = least_on_path(count, pairs[tree], inliers[tree], pairs, _MAX_HOPS)
    tree_trust = least_on_path(count, pairs[tree], trust[tree], pairs, _MAX_HOPS)
    rival = (inliers > _RIVAL_FRACTION * tree_inliers) & (trust < tree_trust / 2)
    suspected = candidates.verified & (np.isnan(tree_inliers) | rival)
    log.debug("%d of %d verified pairs may be doppelgangers", suspected.sum(), candidates.verified.sum())
    return scene.replace(candidates=candidates.assign(suspected, status=PairStatus.SUSPECTED))


def confidence_weights(candidates: Candidates) -> Array:
    """(m,) weights for a spanning tree: the judged pairs by their trust, and below them the rest by their strength."""
    return np.where(candidates.confidence > 0, 1 + candidates.confidence, 0.5 * pair_strength(candidates))


def _judge_pairs(scene: Scene, context: Context, size: int, overlap: int) -> Scene:
    """Have each matched pair judged, cluster by cluster along a first tree of the most matches."""
    count, candidates, weights = len(scene.views), scene.candidates, pair_strength(scene.candidates)
    pairs, matched = candidates.pairs, candidates.inliers > 0
    tree = spanning_tree(count, pairs, weights)
    clusters = partition_forest(count, pairs[tree], weights[tree], size, overlap)
    batches = [rows[matched[rows]] for rows in map(candidates.rows_around, clusters) if matched[rows].any()]
    scene = score_pairs(scene, context, batches)

    following = np.diff(pairs)[:, 0] == 1
    matches_next = (following & matched).sum() > _ORDERED_FRACTION * (count - 1)
    if not matches_next or following[tree].mean() <= _ORDERED_FRACTION / 2:
        return scene
    log.debug("nearly every view matches the next by name, so the names are taken for the order of capture")
    trust = scene.candidates.confidence * np.where(following, _ORDER_ODDS, 1)
    return scene.replace(candidates=scene.candidates.replace(confidence=trust))
