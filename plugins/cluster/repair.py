"""Trying again, in new groups, where the local models have failed to join views."""

import numpy as np

from recon.core import Array, Context, Scene
from recon.geometry.graphs import best_ranks, pair_keys, spanning_tree
from recon.plugins.cluster.partition import overlapping_groups
from recon.plugins.common.grouping import Neighbours
from recon.plugins.common.merging import model_components
from recon.plugins.common.verification import infer, with_models
from recon.plugins.common.viewgraph import matched, strength

_PADDING = 10  # views around the pairs that a group is to join


def repaired(scene: Scene, context: Context, size: int, tried: list[Array]) -> Scene:
    """With local models of up to `size` views across the gaps: on the matches at hand, then on finer ones.

    A network needs no matches, so it is also given the likeliest of the pairs that have none, for a few rounds.
    """
    count, blind, seen = len(scene.views), context.tool("backbone").uses_network(context), {g.tobytes() for g in tried}
    failed = np.empty(0, np.int64)
    for attempt, effort in enumerate((0, 1, 0, 0, 0) if blind else (0, 1)):
        candidates, label = scene.candidates, model_components(scene)[1]
        label = np.where(label < 0, len(scene.locals) + np.arange(count), label)
        usable = np.where(candidates.inliers > 0, ~candidates.aside, blind)
        part, weights = label[candidates.pairs], strength(candidates)
        across = np.flatnonzero((part[:, 0] != part[:, 1]) & usable & ~np.isin(pair_keys(candidates.pairs), failed))
        if not len(across):
            break
        bridges = across[spanning_tree(label.max() + 1, part[across], weights[across])]
        neighbours = Neighbours(count, candidates.pairs[usable], weights[usable])
        cores = overlapping_groups(count, candidates.pairs[bridges], weights[bridges], max(4, size // 2), 2)
        groups = [np.sort(neighbours.padded(core.tolist(), min(size, len(core) + _PADDING))) for core in cores]
        if effort:
            ends = np.isin(candidates.pairs, candidates.pairs[bridges])
            scene = matched(scene, context, np.any(ends & (best_ranks(candidates.pairs, weights) < 4), axis=1), effort)
        else:
            groups = [group for group in groups if group.tobytes() not in seen]
        results = infer(scene, context, groups)
        scene = with_models(scene, [each for each in results if each and len(set(label[each.model.view])) > 1])
        failed = np.append(failed, pair_keys(candidates.pairs[bridges])) if attempt else failed
    return scene
