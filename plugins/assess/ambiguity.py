"""Finding where the matches allow two different models, as repeated structure can make them."""

import numpy as np

from recon.core import Array, Candidates, Context, Scene
from recon.geometry.graphs import label_components, least_on_path, on_paths, spanning_tree
from recon.plugins.common.local_models.depth_grids import build_world_model
from recon.plugins.common.mapping.correspondences import MAX_CONTRADICTED
from recon.plugins.common.pairs.doppelgangers import suspect_doppelgangers
from recon.plugins.common.pairs.view_graph import STRONG_INLIERS, fetch_matches
from recon.plugins.common.verification.inference import MAX_RAY_ERROR, NOISE_RAY_ERROR, measure_ray_errors

_RIVAL_FRACTION = 0.7  # of the trust in the weakest edge of the path that the model took
_MAX_ERROR_RATIO = 10  # to the median error of the verified pairs
_SUBSTITUTE_FRACTION = 0.5  # of the trust in an inconsistent edge


def find_ambiguous_views(scene: Scene, context: Context) -> Array:
    """(views,) which views some trusted matches would put elsewhere."""
    if scene.candidates.verified.any() and not scene.candidates.confidence.any():  # no step has asked the judge
        scene = suspect_doppelgangers(scene, context)
    candidates, count = scene.candidates, len(scene.views)
    known = (candidates.confidence > 0) | candidates.verified
    pairs = candidates.select(known & scene.poses.together(candidates.pairs))
    matched, judged, errors = pairs.inliers > 0, pairs.confidence > 0, np.zeros((2, len(pairs)))
    if not matched.any():
        return np.zeros(count, bool)
    geometries = fetch_matches(scene, context, pairs.select(matched))
    errors[:, matched] = measure_ray_errors(
        build_world_model(scene.replace(locals=())), pairs.pairs[matched], geometries
    )
    contradicts = (pairs.inliers >= STRONG_INLIERS) & (errors.max(0) > 2 * MAX_RAY_ERROR)
    fits = errors[0] <= max(2 * NOISE_RAY_ERROR, _MAX_ERROR_RATIO * np.median(errors[0, pairs.verified]))
    against, total = (
        np.bincount(pairs.pairs.ravel(), np.repeat(pairs.inliers * pairs.verified * mask, 2), count)
        for mask in (contradicts | ~fits, True)
    )
    return (
        (against > MAX_CONTRADICTED * total)
        | _find_contested_views(count, pairs.select(judged), contradicts[judged])
        | _find_beyond_inconsistent_edges(count, pairs.select(judged & matched), fits[judged & matched])
    )


def _find_contested_views(count: int, judged: Candidates, contradicts: Array) -> Array:
    """The views that may be misplaced because a pair contradicts the model, and is about as trusted as its edges.

    Any edge on the path between that pair's views may be the false one. Without them all, the largest part stands.
    """
    edges, rivals = judged.select(~contradicts), judged.select(contradicts)
    edges = edges.select(spanning_tree(count, edges.pairs, edges.confidence))
    weakest = least_on_path(count, edges.pairs, edges.confidence, rivals.pairs, count if len(rivals) else 0)
    ends = rivals.pairs[rivals.confidence > _RIVAL_FRACTION * weakest]
    part = label_components(count, edges.pairs[~on_paths(count, edges.pairs, ends)])
    whole = label_components(count, edges.pairs)
    largest = np.full(count, count)
    np.minimum.at(largest, whole, part)
    return part != largest[whole]


def _find_beyond_inconsistent_edges(count: int, judged: Candidates, fits: Array) -> Array:
    """The smaller side of each most trusted pair that fits badly, unless a pair that fits can stand in for it.

    Tiles that were matched one tile along fit nearly, so they pass for a true pair until the model is adjusted.
    """
    flagged, tree = np.zeros(count, bool), spanning_tree(count, judged.pairs, judged.confidence)
    for edge in tree[~fits[tree]]:
        holds = fits & (judged.confidence > _SUBSTITUTE_FRACTION * judged.confidence[edge])
        holds[tree[tree != edge]] = True
        part = label_components(count, judged.pairs[holds])
        larger, smaller = np.sort(part[judged.pairs[edge]])
        flagged |= (part == smaller) & (smaller != larger)
    return flagged
