"""Reconnecting components with local models that span the gaps, within a budget."""

import logging
from collections.abc import Callable, Iterable

import numpy as np

from recon.core import Array, Context, Scene
from recon.geometry.graphs import label_components, largest_first, spanning_tree
from recon.plugins.common.local_models.averaging import label_model_components
from recon.plugins.common.pairs.neighbourhoods import Neighbours
from recon.plugins.common.pairs.partition import partition_forest
from recon.plugins.common.pairs.view_graph import pair_strength
from recon.plugins.common.verification.inference import (
    NOISE_RAY_ERROR,
    VerifiedLocalModel,
    infer,
    select_consistent_models,
    with_models,
)

log = logging.getLogger(__name__)

Proposer = Callable[[Scene, Array, int], tuple[Scene, list[Array]]]
"""From a scene, each view's component and the round: the scene with any new matches, and groups to reconstruct."""
_PADDING = 10  # views around the pairs that a group is to join
_NETWORK_PATIENCE = 4


def reconnect_components(
    scene: Scene, context: Context, propose: Proposer, patience: int, consecutive: bool = False
) -> Scene:
    """Add the local models of proposed groups that span components, until `patience` rounds in a row join nothing."""
    label, attempt, idle = _label_components(scene), 0, 0
    while label.any() and idle < patience:
        scene, groups = propose(scene, label, attempt)
        groups = list({group.tobytes(): group for group in groups}.values())
        joining = _select_joining(select_consistent_models(infer(scene, context, groups, consecutive)), label)
        if context.tool("backbone").uses_network(context) and not consecutive:
            joining = _keep_repeatable_joins(scene, context, joining, label)
        before = label.max()
        if joining:
            scene = with_models(scene, joining)
            label = _label_components(scene)
            log.debug("%d new local models leave %d parts of %d", len(joining), label.max() + 1, before + 1)
        attempt, idle = attempt + 1, 0 if label.max() < before else idle + 1
    return scene


def reconnect_local_models(scene: Scene, context: Context, size: int) -> Scene:
    """Tie a clusterer's models together with groups of up to `size` views, on the matches at hand.

    A network needs no matches, so it is also given the likeliest of the pairs that have none.
    """
    network, tried = context.tool("backbone").uses_network(context), np.zeros(len(scene.candidates), bool)
    count, pairs, strength = len(scene.views), scene.candidates.pairs, pair_strength(scene.candidates)
    usable = np.where(scene.candidates.inliers > 0, scene.candidates.verified, network)

    def propose(scene: Scene, label: Array, attempt: int) -> tuple[Scene, list[Array]]:
        across = np.flatnonzero((np.ptp(label[pairs], axis=1) > 0) & usable & ~tried)
        bridges = across[spanning_tree(count, label[pairs[across]], strength[across])]
        cores = partition_forest(count, pairs[bridges], strength[bridges], max(4, size // 2), 2)
        # The first groups take in the views around a gap. Later ones are filled with pairs that were never tried.
        graph, padding = (across, size) if attempt > 1 else (usable, _PADDING)
        neighbours = Neighbours(count, pairs[graph], strength[graph])
        groups = [np.sort(neighbours.padded(core.tolist(), min(size, len(core) + padding))) for core in cores]
        if attempt:
            tried[bridges] = True
        return scene, groups

    return reconnect_components(scene, context, propose, _NETWORK_PATIENCE if network else 1)


def _label_components(scene: Scene) -> Array:
    """Number the sets of views that the local models tie together, largest first. A view in none is a set alone."""
    label = label_model_components(scene)[1]
    return largest_first(np.where(label < 0, len(scene.locals) + np.arange(len(label)), label))


def _select_joining(results: Iterable[VerifiedLocalModel | None], label: Array) -> list[VerifiedLocalModel]:
    return [each for each in results if each and np.ptp(label[each.model.view])]


def _keep_repeatable_joins(
    scene: Scene, context: Context, joining: list[VerifiedLocalModel], label: Array
) -> list[VerifiedLocalModel]:
    """Run the backbone again on each join that neither matches nor the order of names speak for.

    A network poses unrelated views at random, so a false join seldom comes out twice.
    """
    supported, doubtful = [], []
    for each in joining:
        by_name = label_components(len(label), label[each.pairs[np.ptp(each.pairs, axis=1) == 1]])
        if each.error > NOISE_RAY_ERROR and np.ptp(by_name[label[each.model.view]]):
            doubtful.append(each.model.view)
        else:
            supported.append(each)
    return supported + _select_joining(infer(scene, context, doubtful), label)
