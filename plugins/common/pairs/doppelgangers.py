"""Finding suspected doppelgangers: verified pairs that may show two copies of a repeated structure."""

import logging

import numpy as np

from recon.core import Array, Candidates, Context, PairStatus, Scene
from recon.geometry.graphs import min_on_path, spanning_tree
from recon.plugins.common.pairs.partition import partition_forest
from recon.plugins.common.pairs.view_graph import pair_strength, score_pairs

log = logging.getLogger(__name__)

CLUSTER_SIZE = 48
"""The default maximum number of views in a cluster, whose pairs the judge scores together."""
OVERLAP = 5
"""The default number of views that neighbouring clusters have in common."""

_MAX_TREE_HOPS = 3  # a pair whose views are farther apart along the spanning tree is suspected
# A closer pair is suspected if it has many inliers but little confidence, relative to the minima on its tree path.
_COMPETING_INLIER_FRACTION = 0.8
_LOW_CONFIDENCE_FRACTION = 0.5

# The names tell the order of capture if enough views match the next by name, and enough tree edges are such pairs.
_MIN_SEQUENTIAL_VIEW_FRACTION = 0.7
_MIN_SEQUENTIAL_TREE_FRACTION = 0.35
_SEQUENTIAL_CONFIDENCE_FACTOR = 8.0  # then favours the pairs of consecutive views


def suspect_doppelgangers(scene: Scene, context: Context, size: int = CLUSTER_SIZE, overlap: int = OVERLAP) -> Scene:
    """Score the matched pairs, and mark as `SUSPECTED` those that the tree of the most confident pairs speaks against.

    These are the pairs whose views lie far apart along that spanning tree, and those that have the inliers to overrule
    it without the confidence. The judge sees clusters of up to `size` views, which have `overlap` views in common.
    """
    scene = _score_matched_pairs(scene, context, size, overlap)
    count = len(scene.views)
    candidates = scene.candidates
    pairs = candidates.pairs

    tree = spanning_tree(count, pairs, confidence_weights(candidates))
    path_inliers = min_on_path(count, pairs[tree], candidates.inliers[tree], pairs, _MAX_TREE_HOPS)
    path_confidence = min_on_path(count, pairs[tree], candidates.confidence[tree], pairs, _MAX_TREE_HOPS)
    far_apart = np.isnan(path_inliers)
    many_inliers = candidates.inliers > _COMPETING_INLIER_FRACTION * path_inliers
    low_confidence = candidates.confidence < _LOW_CONFIDENCE_FRACTION * path_confidence

    suspected = candidates.verified & (far_apart | (many_inliers & low_confidence))
    log.debug("%d of %d verified pairs may be doppelgangers", suspected.sum(), candidates.verified.sum())
    return scene.replace(candidates=candidates.assign(suspected, status=PairStatus.SUSPECTED))


def confidence_weights(candidates: Candidates) -> Array:
    """(m,) weights for a spanning tree: above 1 for scored pairs, by confidence; below 1 for others, by strength."""
    return np.where(candidates.confidence > 0, 1 + candidates.confidence, 0.5 * pair_strength(candidates))


def _score_matched_pairs(scene: Scene, context: Context, size: int, overlap: int) -> Scene:
    """Set the confidence of each pair with inliers, cluster by cluster along a spanning tree of the strongest pairs."""
    count = len(scene.views)
    candidates = scene.candidates
    strength = pair_strength(candidates)
    tree = spanning_tree(count, candidates.pairs, strength)

    batches = []
    for cluster in partition_forest(count, candidates.pairs[tree], strength[tree], size, overlap):
        rows = candidates.rows_around(cluster)
        rows = rows[candidates.inliers[rows] > 0]
        if len(rows):
            batches.append(rows)
    scene = score_pairs(scene, context, batches)
    return _favour_sequential_pairs(scene, tree)


def _favour_sequential_pairs(scene: Scene, tree: Array) -> Scene:
    """Raise the confidence of views that are consecutive by name, if the names seem to be in the order of capture."""
    candidates = scene.candidates
    consecutive = candidates.pairs[:, 1] - candidates.pairs[:, 0] == 1
    matching_next = np.count_nonzero(consecutive & (candidates.inliers > 0))
    if matching_next <= _MIN_SEQUENTIAL_VIEW_FRACTION * (len(scene.views) - 1):
        return scene
    if consecutive[tree].mean() <= _MIN_SEQUENTIAL_TREE_FRACTION:
        return scene

    log.debug("nearly every view matches the next by name, so the names are taken for the order of capture")
    confidence = candidates.confidence * np.where(consecutive, _SEQUENTIAL_CONFIDENCE_FACTOR, 1)
    return scene.replace(candidates=candidates.replace(confidence=confidence))
