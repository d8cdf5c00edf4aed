"""Finding where the matches allow two different models, as repeated structure can make them."""

import numpy as np

from recon.core import Array, Candidates, Context, Scene
from recon.geometry.graphs import least_on_path, spanning_tree
from recon.plugins.common.local_models import world_model
from recon.plugins.common.pairs import pair_arguments, verified
from recon.plugins.common.verification import MAX_MISS, match_misses
from recon.plugins.common.viewgraph import STRONG

_RIVAL = 0.7  # times the trust in the weakest link of the way that the model took


def contradictions(scene: Scene, context: Context, pairs: Candidates) -> Array:
    """How far the matches of some posed pairs miss, as a share of the image diagonal."""
    if not len(pairs):
        return np.empty(0)
    found = context.map(
        "verifying", verified, (pair_arguments(scene, *each) for each in zip(pairs.pairs, pairs.effort, strict=True))
    )
    return np.maximum(*match_misses(world_model(scene), pairs.pairs, found))


def unsettled_views(scene: Scene, context: Context) -> Array:
    """The views of each model that a pair contradicts which is about as trusted as the links it was built on."""
    count, component = len(scene.views), scene.poses.component
    judged = scene.candidates.select(
        (scene.candidates.trust > 0) & (np.ptp(component[scene.candidates.pairs], axis=1) == 0)
    )
    judged = judged.select(component[judged.pairs[:, 0]] >= 0)
    contradicts = judged.inliers >= STRONG
    contradicts[contradicts] = contradictions(scene, context, judged.select(contradicts)) > 2 * MAX_MISS
    links, rivals = judged.select(~contradicts), judged.select(contradicts)
    links = links.select(spanning_tree(count, links.pairs, links.trust))
    weakest = least_on_path(count, links.pairs, links.trust, rivals.pairs, count if len(rivals) else 0)
    # Any link on the way may be the false one, so no side of it is known to be right.
    return np.isin(component, component[rivals.pairs[rivals.trust > _RIVAL * weakest]])
