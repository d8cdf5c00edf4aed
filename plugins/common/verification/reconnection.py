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
from recon.plugins.common.verification.checks import VerifiedLocalModel, select_consistent_models
from recon.plugins.common.verification.group_reconstruction import infer, with_models
from recon.plugins.common.verification.ray_errors import NOISE_RAY_ERROR

log = logging.getLogger(__name__)

Proposer = Callable[[Scene, Array, int], tuple[Scene, list[Array]]]
"""Takes a scene, the (views,) component of each view and the number of the round, from 0. Returns the scene with any
new matches, and the groups to reconstruct as (n,) arrays of views."""

_MIN_CORE_VIEWS = 4  # the smallest limit on a core: the ends of the bridges that one group is to cover
_CORE_OVERLAP_VIEWS = 2  # between neighbouring cores
_MAX_PADDING_VIEWS = 10  # that the first rounds add around a core
_PADDED_ROUNDS = 2  # after these, groups are filled along untried pairs that cross the gaps
_NETWORK_PATIENCE_ROUNDS = 4  # a network may join views without matches, so it is worth more rounds than one


def reconnect_components(
    scene: Scene, context: Context, propose: Proposer, patience: int, consecutive: bool = False
) -> Scene:
    """Reconstruct the groups that `propose` gives, round after round, and add the models that join components.

    It stops when one component is left, or when `patience` rounds in a row have joined nothing. `consecutive` is as
    for `infer`.
    """
    component = _label_view_components(scene)
    attempt = 0
    idle_rounds = 0
    while component.any() and idle_rounds < patience:
        count_before = component.max() + 1
        scene, groups = propose(scene, component, attempt)
        results = infer(scene, context, _without_duplicates(groups), consecutive)
        joins = _select_joins(select_consistent_models(results), component)
        if context.tool("backbone").uses_network(context) and not consecutive:
            joins = _keep_repeatable_joins(scene, context, joins, component)
        if joins:
            scene = with_models(scene, joins)
            component = _label_view_components(scene)
            log.debug("%d new local models leave %d components of %d", len(joins), component.max() + 1, count_before)
        idle_rounds = 0 if component.max() + 1 < count_before else idle_rounds + 1
        attempt += 1
    return scene


def reconnect_local_models(scene: Scene, context: Context, size: int) -> Scene:
    """Connect a clusterer's local models with groups of up to `size` views, without matching any more pairs.

    A network needs no matches, so it is also given the likeliest of the pairs that have none.
    """
    uses_network = context.tool("backbone").uses_network(context)
    count = len(scene.views)
    pairs = scene.candidates.pairs
    strength = pair_strength(scene.candidates)
    usable = np.where(scene.candidates.inliers > 0, scene.candidates.verified, uses_network)
    tried = np.zeros(len(pairs), bool)
    max_core_size = max(_MIN_CORE_VIEWS, size // 2)

    def propose(scene: Scene, component: Array, attempt: int) -> tuple[Scene, list[Array]]:
        crossing = np.flatnonzero(crosses_components(pairs, component) & usable & ~tried)
        bridges = crossing[spanning_tree(count, component[pairs[crossing]], strength[crossing])]
        cores = partition_forest(count, pairs[bridges], strength[bridges], max_core_size, _CORE_OVERLAP_VIEWS)
        if attempt < _PADDED_ROUNDS:
            neighbours = Neighbours(count, pairs[usable], strength[usable])
            padding = _MAX_PADDING_VIEWS
        else:
            neighbours = Neighbours(count, pairs[crossing], strength[crossing])
            padding = size
        if attempt > 0:
            tried[bridges] = True
        return scene, [grow_group(neighbours, core.tolist(), min(size, len(core) + padding)) for core in cores]

    patience = _NETWORK_PATIENCE_ROUNDS if uses_network else 1
    return reconnect_components(scene, context, propose, patience)


def crosses_components(pairs: Array, component: Array) -> Array:
    """(m,) which of (m, 2) pairs have ends with different labels in the (n,) `component`."""
    return component[pairs[:, 0]] != component[pairs[:, 1]]


def verified_neighbours(scene: Scene) -> Neighbours:
    """The graph of the scene's verified pairs, weighted by their strength."""
    verified = scene.candidates.select(scene.candidates.verified)
    return Neighbours(len(scene.views), verified.pairs, pair_strength(verified))


def grow_group(neighbours: Neighbours, core: list[int], size: int) -> Array:
    """Add their best neighbours to the views `core`, up to `size` in all. Returns the (n,) views in rising order."""
    return np.sort(neighbours.grow_group(core, size))


def _label_view_components(scene: Scene) -> Array:
    """Label the sets of views that the local models connect, largest first. A view in no model is a set alone."""
    _, component = label_model_components(scene)
    unused_labels = len(scene.locals) + np.arange(len(component))
    return largest_first(np.where(component < 0, unused_labels, component))


def _without_duplicates(groups: list[Array]) -> list[Array]:
    by_content = {group.tobytes(): group for group in groups}
    return list(by_content.values())


def _select_joins(results: Iterable[VerifiedLocalModel | None], component: Array) -> list[VerifiedLocalModel]:
    """The models that have views of several components."""
    return [result for result in results if result and np.ptp(component[result.model.view]) > 0]


def _keep_repeatable_joins(
    scene: Scene, context: Context, joins: list[VerifiedLocalModel], component: Array
) -> list[VerifiedLocalModel]:
    """Run the backbone again on each join that neither matches nor the order of names confirm, and keep what recurs.

    A network poses unrelated views at random, so a false join seldom comes out twice.
    """
    confirmed = []
    groups_to_repeat = []
    for join in joins:
        if join.error > NOISE_RAY_ERROR and not _follows_name_order(join, component):
            groups_to_repeat.append(join.model.view)
        else:
            confirmed.append(join)
    return confirmed + _select_joins(infer(scene, context, groups_to_repeat), component)


def _follows_name_order(join: VerifiedLocalModel, component: Array) -> bool:
    """Whether a model's pairs of successive views are enough to connect all the components that it joins."""
    successive = join.pairs[np.ptp(join.pairs, axis=1) == 1]
    merged = label_components(len(component), component[successive])
    return bool(np.ptp(merged[component[join.model.view]]) == 0)
