"""Trying again, in new groups, where the local models have failed to join views."""

import itertools

import numpy as np

from recon.core import Array, Context, Scene
from recon.geometry.graphs import best_ranks, components, spanning_tree
from recon.plugins.cluster.partition import overlapping_groups
from recon.plugins.common.grouping import Neighbours
from recon.plugins.common.merging import model_components
from recon.plugins.common.verification import TIGHT, Checked, infer, with_models
from recon.plugins.common.viewgraph import matched, strength

_PADDING = 10  # views around the pairs that a group is to join
_PATIENCE = 4  # rounds in a row that join nothing


def repaired(scene: Scene, context: Context, size: int, tried: list[Array]) -> Scene:
    """With local models of up to `size` views across the gaps: on the matches at hand, then on finer ones.

    A network needs no matches, so it is also given the likeliest of the pairs that have none, while that helps.
    """
    count, blind, seen = len(scene.views), context.tool("backbone").uses_network(context), {g.tobytes() for g in tried}
    failed, parts = np.zeros(len(scene.candidates), bool), []
    for attempt in itertools.count() if blind else range(2):
        candidates, label = scene.candidates, model_components(scene)[1]
        label = np.where(label < 0, len(scene.locals) + np.arange(count), label)
        usable = np.where(candidates.inliers > 0, ~candidates.aside, blind)
        part, weights = label[candidates.pairs], strength(candidates)
        across = np.flatnonzero((part[:, 0] != part[:, 1]) & usable & ~failed)
        parts.append(len(np.unique(label)))
        if not len(across) or parts[-1] >= min(parts[:-_PATIENCE], default=np.inf):
            break
        bridges = across[spanning_tree(label.max() + 1, part[across], weights[across])]
        # The first groups take in the views around a gap. Later ones are filled with pairs that were never tried.
        graph, padding = (across, size) if attempt > 1 else (usable, _PADDING)
        neighbours = Neighbours(count, candidates.pairs[graph], weights[graph])
        cores = overlapping_groups(count, candidates.pairs[bridges], weights[bridges], max(4, size // 2), 2)
        groups = [np.sort(neighbours.padded(core.tolist(), min(size, len(core) + padding))) for core in cores]
        if attempt == 1:
            ends = np.isin(candidates.pairs, candidates.pairs[bridges])
            scene = matched(scene, context, np.any(ends & (best_ranks(candidates.pairs, weights) < 4), axis=1), 1)
        else:
            groups = [group for group in groups if group.tobytes() not in seen]
        results = infer(scene, context, groups)
        joining = _joining(results, label)
        # Among unrelated views a network places some at random. Two blank walls may so coincide, but seldom twice.
        doubted = [each for each in joining if blind and _is_surprising(each, label)]
        again = _joining(infer(scene, context, [each.model.view for each in doubted]), label)
        scene = with_models(scene, [each for each in joining if each not in doubted] + again)
        for group, each in zip(groups, results, strict=True) if attempt else ():
            # Only a group's largest part comes back, so nothing is known of the pairs outside it.
            judged = np.isin(candidates.pairs, each.model.view if each else group).any(1)
            failed |= judged & np.isin(candidates.pairs, group).all(1)
    return scene


def _joining(results: list[Checked | None], label: Array) -> list[Checked]:
    return [each for each in results if each and np.ptp(label[each.model.view])]


def _is_surprising(checked: Checked, label: Array) -> bool:
    """Whether a model joins parts with neither matches that fit tightly nor the order of the names to speak for it."""
    following = checked.pairs[np.ptp(checked.pairs, axis=1) == 1]
    joined = components(label.max() + 1, label[following])
    return checked.miss > TIGHT and bool(np.ptp(joined[label[checked.model.view]]))
