"""Finding where the matches allow two different models, as repeated structure can make them."""

import numpy as np

from recon.core import Array, Candidates, Context, Scene
from recon.geometry.graphs import components, least_on_path, spanning_tree
from recon.plugins.common.local_models import world_model
from recon.plugins.common.pairs import pair_arguments, verified
from recon.plugins.common.verification import MAX_MISS, TIGHT, match_misses
from recon.plugins.common.viewgraph import STRONG

_RIVAL = 0.7  # times the trust in the weakest link of the way that the model took
_STRAINED = 10  # times the typical miss
_STAND_IN = 0.5  # times the trust in a strained link


def misses(scene: Scene, context: Context, pairs: Candidates) -> Array:
    """How far the matches of some posed pairs miss, by rays and by depth, as (2, n) shares of the image diagonal."""
    if not len(pairs):
        return np.empty((2, 0))
    found = context.map(
        "verifying", verified, (pair_arguments(scene, *each) for each in zip(pairs.pairs, pairs.effort, strict=True))
    )
    return np.array(match_misses(world_model(scene), pairs.pairs, found))


def unsettled_views(scene: Scene, context: Context) -> Array:
    """The views that some trusted matches would put elsewhere."""
    candidates = scene.candidates
    component = scene.poses.component[candidates.pairs]
    judged = candidates.select((candidates.trust > 0) & (np.ptp(component, axis=1) == 0) & (component[:, 0] >= 0))
    matched, found = judged.inliers > 0, np.zeros((2, len(judged)))
    found[:, matched] = misses(scene, context, judged.select(matched))
    contradicts = (judged.inliers >= STRONG) & (found.max(0) > 2 * MAX_MISS)
    rivalled = _rivalled(scene.poses.component, judged, contradicts)
    return rivalled | _strained(len(scene.views), judged.select(matched), found[0, matched])


def _rivalled(component: Array, judged: Candidates, contradicts: Array) -> Array:
    """The views of each model that a pair contradicts which is about as trusted as the links it was built on."""
    count, links, rivals = len(component), judged.select(~contradicts), judged.select(contradicts)
    links = links.select(spanning_tree(count, links.pairs, links.trust))
    weakest = least_on_path(count, links.pairs, links.trust, rivals.pairs, count if len(rivals) else 0)
    # Any link on the way may be the false one, so no side of it is known to be right.
    return np.isin(component, component[rivals.pairs[rivals.trust > _RIVAL * weakest]])


def _strained(count: int, judged: Candidates, by_rays: Array) -> Array:
    """The smaller side of each most trusted link that fits badly, unless a pair that fits can stand in for it.

    Tiles that were matched one tile along fit nearly, so they pass for a true link until the model is adjusted.
    """
    flagged, tree = np.zeros(count, bool), spanning_tree(count, judged.pairs, judged.trust)
    fits = by_rays <= max(2 * TIGHT, _STRAINED * np.median(by_rays[tree]) if len(tree) else 0)
    for link in tree[~fits[tree]]:
        holds = fits & (judged.trust > _STAND_IN * judged.trust[link])
        holds[tree[tree != link]] = True
        piece = components(count, judged.pairs[holds])
        larger, smaller = np.sort(piece[judged.pairs[link]])
        flagged |= (piece == smaller) & (smaller != larger)
    return flagged
