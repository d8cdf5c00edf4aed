"""Finding where the matches allow two different models, as repeated structure can make them."""

import numpy as np

from recon.core import Array, Candidates, Context, Scene
from recon.geometry.graphs import label_components, min_on_path, on_paths, spanning_tree, weighted_degrees
from recon.plugins.common.local_models.alignment import build_world_model
from recon.plugins.common.mapping.correspondences import MAX_CONTRADICTED
from recon.plugins.common.pairs.doppelgangers import suspect_doppelgangers
from recon.plugins.common.pairs.view_graph import STRONG_INLIERS, fetch_matches
from recon.plugins.common.verification.ray_errors import MAX_RAY_ERROR, NOISE_RAY_ERROR, measure_ray_errors

_MIN_CONTRADICTING_ERROR = 2 * MAX_RAY_ERROR  # of a strong pair that asks for another model
_MAX_NOISE_ERROR = 2 * NOISE_RAY_ERROR  # a pair with less always fits
_MAX_ERROR_RATIO = 10  # to the median error of the verified pairs, for a pair with more to fit
_MIN_CONTESTING_CONFIDENCE_RATIO = 0.7  # of a contradicting pair, to the weakest edge on the path that the model took
_MIN_SUBSTITUTE_CONFIDENCE_RATIO = 0.5  # of a pair that fits, to an inconsistent edge that it may stand in for


def find_ambiguous_views(scene: Scene, context: Context) -> Array:
    """(views,) mask the views that some confident pairs would put elsewhere."""
    if scene.candidates.verified.any() and not scene.candidates.confidence.any():  # no step has asked the judge
        scene = suspect_doppelgangers(scene, context)
    count = len(scene.views)
    relevant = (scene.candidates.confidence > 0) | scene.candidates.verified
    candidates = scene.candidates.select(relevant & scene.poses.together(scene.candidates.pairs))
    matched = candidates.inliers > 0
    if not matched.any():
        return np.zeros(count, bool)

    errors = np.zeros((2, len(candidates)))
    errors[:, matched] = _measure_errors(scene, context, candidates.select(matched))
    ray_errors = errors[0]
    contradicts = (candidates.inliers >= STRONG_INLIERS) & (errors.max(0) > _MIN_CONTRADICTING_ERROR)
    fits = ray_errors <= max(_MAX_NOISE_ERROR, _MAX_ERROR_RATIO * np.median(ray_errors[candidates.verified]))

    scored = candidates.confidence > 0
    return (
        _find_contradicted_views(count, candidates, contradicts | ~fits)
        | _find_contested_views(count, candidates.select(scored), contradicts[scored])
        | _find_beyond_inconsistent_edges(count, candidates.select(scored & matched), fits[scored & matched])
    )


def _measure_errors(scene: Scene, context: Context, candidates: Candidates) -> Array:
    """The pairs' ray and transfer errors against the final poses and points, without the local models' depth."""
    geometries = fetch_matches(scene, context, candidates)
    world = build_world_model(scene.replace(locals=()))
    return measure_ray_errors(world, candidates.pairs, geometries)


def _find_contradicted_views(count: int, candidates: Candidates, inconsistent: Array) -> Array:
    """Mask the views with too many of their verified matches in inconsistent pairs."""
    matches = np.where(candidates.verified, candidates.inliers, 0)
    total = weighted_degrees(count, candidates.pairs, matches)
    contradicted = weighted_degrees(count, candidates.pairs, np.where(inconsistent, matches, 0))
    return contradicted > MAX_CONTRADICTED * total


def _find_contested_views(count: int, candidates: Candidates, contradicts: Array) -> Array:
    """Mask the views that may be wrong because a pair contradicts the model, about as confidently as its edges.

    Any view on the path between that pair's views may be misplaced. Without them all, the largest part stands.
    """
    contradicting = candidates.select(contradicts)
    if not len(contradicting):
        return np.zeros(count, bool)
    consistent = candidates.select(~contradicts)
    tree = consistent.select(spanning_tree(count, consistent.pairs, consistent.confidence))
    weakest = min_on_path(count, tree.pairs, tree.confidence, contradicting.pairs, count)
    contesting = contradicting.pairs[contradicting.confidence > _MIN_CONTESTING_CONFIDENCE_RATIO * weakest]

    component = label_components(count, tree.pairs)
    path_views = tree.pairs[on_paths(count, tree.pairs, contesting)]
    part = label_components(count, tree.pairs[~np.isin(tree.pairs, path_views).any(1)])
    largest_part = np.full(count, count)
    np.minimum.at(largest_part, component, part)
    return part != largest_part[component]


def _find_beyond_inconsistent_edges(count: int, candidates: Candidates, fits: Array) -> Array:
    """Mask the smaller side of each spanning-tree edge that fits badly, unless a pair that fits can stand in for it.

    Tiles that were matched one tile along fit nearly, so they pass for a true pair until the model is adjusted.
    """
    flagged = np.zeros(count, bool)
    tree = spanning_tree(count, candidates.pairs, candidates.confidence)
    for edge in tree[~fits[tree]]:
        links = fits & (candidates.confidence > _MIN_SUBSTITUTE_CONFIDENCE_RATIO * candidates.confidence[edge])
        links[tree[tree != edge]] = True
        part = label_components(count, candidates.pairs[links])
        larger, smaller = np.sort(part[candidates.pairs[edge]])
        if smaller != larger:
            flagged |= part == smaller
    return flagged
