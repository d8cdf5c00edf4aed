"""Bringing in the views and the small models that clustering left apart."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import MAX_EFFORT, Array, Context, Linker, Scene
from recon.geometry.arrays import rank_within
from recon.geometry.graphs import best_ranks, pair_keys
from recon.plugins.common.grouping import Neighbours
from recon.plugins.common.merging import averaged
from recon.plugins.common.tracks import triangulated
from recon.plugins.common.verification import Checked, infer, with_models
from recon.plugins.common.viewgraph import matched, strength

_ROUNDS = 4
_MOST_VIEWS = 16  # of a model, when counting its tries
_BRIDGES = 3  # between two models in a round
_GROUP = 8


@dataclass(frozen=True)
class Rescue(Linker):
    """Matches across the gaps at the highest effort, and reconstructs around each pair that bridges one, with the
    lens as it is known by now. If no third view sees enough of a pair, its two views are tied in by their depth."""

    needs = ("poses", "locals", "edges")

    tries: Annotated[int, Ge(1)] = 6
    """Candidates to match for each view that is outside the largest model."""

    def run(self, scene: Scene, context: Context) -> Scene:
        tried = np.zeros(len(scene.candidates), bool)
        for attempt in range(_ROUNDS):
            count, pairs = len(scene.views), scene.candidates.pairs
            label = np.where(scene.poses.posed, scene.poses.component, count + np.arange(count))
            across = np.flatnonzero(label[pairs[:, 0]] != label[pairs[:, 1]])
            if not len(across):
                break
            if not attempt:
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
            if models:
                scene = averaged(with_models(scene, models))
                scene = scene.replace(
                    tracks=triangulated(scene, scene.tracks.observed(scene.poses.posed[scene.tracks.view]))
                )
        return scene


def _bridged(scene: Scene, context: Context, bridges: Array) -> tuple[Scene, list[Checked | None]]:
    """The scene with more matches, and local models that hold both views of some of these pairs."""
    linked = scene.candidates.select(scene.candidates.inliers > 0)
    neighbours = Neighbours(len(scene.views), linked.pairs, strength(linked))
    groups = [np.sort(neighbours.padded(pair, _GROUP)) for pair in bridges.tolist()]
    near = np.zeros(len(scene.candidates), bool)
    for pair, group in zip(bridges, groups, strict=True):
        near |= np.isin(scene.candidates.pairs, group).all(1) & np.isin(scene.candidates.pairs, pair).any(1)
    scene = matched(scene, context, near, MAX_EFFORT)

    known = np.bincount(scene.views.camera, scene.poses.posed, len(scene.cameras)) > 3
    trial = scene.replace(
        cameras=scene.cameras.replace(doubt=scene.cameras.doubt * ~known, assumed=scene.cameras.assumed & ~known)
    )
    results = infer(trial, context, groups)
    held = np.array(
        [bool(each and np.isin(pair, each.model.view).all()) for each, pair in zip(results, bridges, strict=True)], bool
    )
    alone = bridges[~held & known[scene.views.camera[bridges]].all(1)]
    return scene, [results[row] for row in np.flatnonzero(held)] + list(
        filter(None, infer(trial, context, list(alone)))
    )
