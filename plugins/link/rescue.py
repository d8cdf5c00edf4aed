"""Bringing in the views and the small models that clustering left apart."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import MAX_EFFORT, Array, Context, Linker, Merger, Scene
from recon.geometry.arrays import rank_within
from recon.geometry.estimation import homography_share
from recon.geometry.graphs import best_ranks, pair_keys, spanning_tree
from recon.plugins.common.ambiguity import misses
from recon.plugins.common.grouping import Neighbours
from recon.plugins.common.merging import averaged
from recon.plugins.common.pairs import pair_arguments, verified
from recon.plugins.common.tracks import match_history, triangulated
from recon.plugins.common.verification import MAX_MISS, Checked, infer, with_models
from recon.plugins.common.viewgraph import STRONG, matched, strength

_ROUNDS = 5
_CAUTIOUS_ROUNDS = 2  # before the pairs that were set aside may bridge a gap
_MOST_VIEWS = 16  # of a model, when counting its tries
_BRIDGES = 3  # between two models in a round
_GROUP = 8
_FLAT = 0.9


@dataclass(frozen=True)
class Rescue(Linker):
    """Matches across the gaps at the highest effort, and reconstructs around each pair that bridges one, with the
    lens as it is known by now. If no third view sees enough of a pair, its two views are tied in by their depth."""

    needs = ("poses", "locals", "edges")

    tries: Annotated[int, Ge(1)] = 6
    """Candidates to match for each view that is outside the largest model."""

    def run(self, scene: Scene, context: Context) -> Scene:
        tried, before = np.zeros(len(scene.candidates), bool), len(scene.locals)
        for attempt in range(_ROUNDS):
            count, pairs, aside = len(scene.views), scene.candidates.pairs, scene.candidates.aside
            label = np.where(scene.poses.posed, scene.poses.component, count + np.arange(count))
            apart = label[pairs[:, 0]] != label[pairs[:, 1]]
            if not apart.any():
                break
            if attempt == _CAUTIOUS_ROUNDS:
                aside = aside & ~apart
                scene = scene.replace(candidates=scene.candidates.replace(aside=aside))
            across = np.flatnonzero(apart & ~aside)
            if attempt in (0, _CAUTIOUS_ROUNDS):
                smaller = label[pairs[across]].max(1)
                tries = self.tries * np.bincount(label).clip(max=_MOST_VIEWS)[smaller]
                chosen = across[rank_within(smaller, strength(scene.candidates)[across]) < tries]
                scene = matched(scene, context, np.isin(np.arange(len(pairs)), chosen), MAX_EFFORT)
            inliers = scene.candidates.inliers
            across = across[(inliers[across] > 0) & ~tried[across]]
            across = across[rank_within(pair_keys(label[pairs[across]]), inliers[across]) < _BRIDGES]
            across = across[(best_ranks(label[pairs[across]], inliers[across]) < _BRIDGES).any(1)]
            tried[across] = True
            scene, models = _bridged(scene, context, pairs[across])
            if models and _defied(joined := averaged(with_models(scene, models)), context) <= _defied(scene, context):
                scene = joined
        if len(scene.locals) == before:
            return scene
        merger = context.stage("merge", "hierarchical")  # the new links may have closed loops
        assert isinstance(merger, Merger)
        scene = merger.run(scene, context)
        return scene.replace(tracks=triangulated(scene, scene.tracks.observed(scene.poses.posed[scene.tracks.view])))


def _defied(scene: Scene, context: Context) -> int:
    """How many of the most trusted pairs the poses contradict. A join through a look-alike raises it."""
    candidates, component = scene.candidates, scene.poses.component[scene.candidates.pairs]
    tree = spanning_tree(len(scene.views), candidates.pairs, candidates.trust)
    tree = tree[
        (np.ptp(component[tree], axis=1) == 0) & (component[tree, 0] >= 0) & (candidates.inliers[tree] >= STRONG)
    ]
    return int((misses(scene, context, candidates.select(tree)).max(0) > 3 * MAX_MISS).sum())


def _is_flat(scene: Scene, context: Context, pair: Array) -> bool:
    """Whether a pair's matches lie in one plane, which two different poses explain equally well."""
    found = verified(context, *pair_arguments(scene, pair, match_history(scene, pair[None])[1][0]))
    return homography_share(found.pixels[:, 0], found.pixels[:, 1], 4 * float(np.median(found.sigma))) > _FLAT


def _bridged(scene: Scene, context: Context, bridges: Array) -> tuple[Scene, list[Checked | None]]:
    """The scene with more matches, and local models that hold both views of some of these pairs."""
    linked = scene.candidates.select((scene.candidates.inliers > 0) & ~scene.candidates.aside)
    neighbours = Neighbours(len(scene.views), linked.pairs, strength(linked))
    groups = [np.sort(neighbours.padded(pair, _GROUP)) for pair in bridges.tolist()]
    near = np.zeros(len(scene.candidates), bool)
    for pair, group in zip(bridges, groups, strict=True):
        near |= np.isin(scene.candidates.pairs, group).all(1) & np.isin(scene.candidates.pairs, pair).any(1)
    scene = matched(scene, context, near & ~scene.candidates.aside, MAX_EFFORT)

    known = np.bincount(scene.views.camera, scene.poses.posed, len(scene.cameras)) > 3
    trial = scene.replace(
        cameras=scene.cameras.replace(doubt=scene.cameras.doubt * ~known, assumed=scene.cameras.assumed & ~known)
    )
    results = infer(trial, context, groups)
    held = np.array(
        [bool(each and np.isin(pair, each.model.view).all()) for each, pair in zip(results, bridges, strict=True)], bool
    )
    alone = [
        pair
        for pair in bridges[~held & known[scene.views.camera[bridges]].all(1)]
        if not _is_flat(scene, context, pair)
    ]
    return scene, [results[row] for row in np.flatnonzero(held)] + list(filter(None, infer(trial, context, alone)))
