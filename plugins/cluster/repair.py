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
    blind, seen = context.tool("backbone").uses_network(context), {group.tobytes() for group in tried}
    failed, parts = np.zeros(len(scene.candidates), bool), []
    for attempt in itertools.count() if blind else range(2):
        candidates, label = scene.candidates, _parts(scene)
        usable = np.where(candidates.inliers > 0, ~candidates.aside, blind)
        across = np.flatnonzero((np.ptp(label[candidates.pairs], axis=1) > 0) & usable & ~failed)
        parts.append(len(np.unique(label)))
        if not len(across) or parts[-1] >= min(parts[:-_PATIENCE], default=np.inf):
            break
        bridges = across[spanning_tree(label.max() + 1, label[candidates.pairs[across]], strength(candidates)[across])]
        # The first groups take in the views around a gap. Later ones are filled with pairs that were never tried.
        groups = _groups(scene, bridges, size, *((across, size) if attempt > 1 else (usable, _PADDING)))
        if attempt == 1:
            scene = _rematched(scene, context, bridges)
        else:
            groups = [group for group in groups if group.tobytes() not in seen]
        results = infer(scene, context, groups)
        joining = _joining(results, label)
        scene = with_models(scene, _confirmed(scene, context, joining, label) if blind else joining)
        if attempt:
            failed |= _tried(candidates.pairs, groups, results)
    return scene


def _parts(scene: Scene) -> Array:
    """A label for each view, shared by those that the local models tie together."""
    label = model_components(scene)[1]
    return np.where(label < 0, len(scene.locals) + np.arange(len(label)), label)


def _groups(scene: Scene, bridges: Array, size: int, graph: Array, padding: int) -> list[Array]:
    """Groups that cover the candidates in `bridges`, padded along those in `graph`."""
    count, pairs, weights = len(scene.views), scene.candidates.pairs, strength(scene.candidates)
    neighbours = Neighbours(count, pairs[graph], weights[graph])
    cores = overlapping_groups(count, pairs[bridges], weights[bridges], max(4, size // 2), 2)
    return [np.sort(neighbours.padded(core.tolist(), min(size, len(core) + padding))) for core in cores]


def _rematched(scene: Scene, context: Context, bridges: Array) -> Scene:
    """With finer matches for the best few candidates of each view at a bridge."""
    pairs = scene.candidates.pairs
    best = best_ranks(pairs, strength(scene.candidates)) < 4
    return matched(scene, context, np.any(np.isin(pairs, pairs[bridges]) & best, axis=1), 1)


def _tried(pairs: Array, groups: list[Array], results: list[Checked | None]) -> Array:
    """The pairs that these groups put to the test. Only a group's largest part comes back: the rest tells nothing."""
    tried = np.zeros(len(pairs), bool)
    for group, each in zip(groups, results, strict=True):
        tried |= np.isin(pairs, group).all(1) & np.isin(pairs, each.model.view if each else group).any(1)
    return tried


def _confirmed(scene: Scene, context: Context, joining: list[Checked], label: Array) -> list[Checked]:
    """Among unrelated views a network places some at random. Two blank walls may so coincide, but seldom twice."""
    doubted = [each for each in joining if _is_surprising(each, label)]
    again = infer(scene, context, [each.model.view for each in doubted])
    return [each for each in joining if each not in doubted] + _joining(again, label)


def _joining(results: list[Checked | None], label: Array) -> list[Checked]:
    return [each for each in results if each and np.ptp(label[each.model.view])]


def _is_surprising(checked: Checked, label: Array) -> bool:
    """Whether a model joins parts with neither matches that fit tightly nor the order of the names to speak for it."""
    following = checked.pairs[np.ptp(checked.pairs, axis=1) == 1]
    joined = components(label.max() + 1, label[following])
    return checked.miss > TIGHT and bool(np.ptp(joined[label[checked.model.view]]))
