"""Hierarchical global positioning (Preferred Networks, 2026): merge neighbours first, closing loops on the way."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Array, Context, Edges, LocalModel, Merger, Poses, Scene
from recon.geometry.arrays import norm
from recon.geometry.averaging import ScaleRatios
from recon.geometry.graphs import best_ranks, components, path_lengths, rows_in, spanning_tree
from recon.geometry.poses import centres_of, rotation_angle, transposed
from recon.plugins.common.grouping import Neighbours, covering_stars
from recon.plugins.common.local_models import typical_depth, world_model
from recon.plugins.common.merging import average_models, averaged, scale_ratios, with_averaged_intrinsics
from recon.plugins.common.pairs import pair_arguments, verified
from recon.plugins.common.verification import MAX_MISS, TIGHT, infer, match_misses, overlaps, with_models
from recon.plugins.common.viewgraph import STRONG, matched, strength

_DRIFT = 0.01  # of the way travelled
_MAX_TURN = 30.0  # degrees
_MIN_LIKENESS = 0.15  # a retrieval score below which a pair is not worth matching


@dataclass(frozen=True)
class Hierarchical(Merger):
    """Averages ever larger sets of local models. In each it verifies the pairs that no model holds, and adds models
    for those that disagree with the poses so far."""

    loop_size: Annotated[int, Ge(4)] = 12
    """The most views in a local graph made to close a loop."""
    neighbours: Annotated[int, Ge(1)] = 3
    """The most new pairs to verify for each view at each level."""

    def run(self, scene: Scene, context: Context) -> Scene:
        scene = with_averaged_intrinsics(scene)
        node, ratios = np.arange(len(scene.locals)), scale_ratios(scene.locals)
        examined = np.zeros(len(scene.candidates), bool)
        while len(links := _links(node, ratios)):
            node = components(node.max() + 1, links)[node]
            examined |= rows_in(scene.edges.pairs, scene.candidates.pairs) >= 0
            grown = node
            for label in np.flatnonzero(np.bincount(node) > 1):
                members, inside = np.flatnonzero(node == label), np.zeros(len(scene.views), bool)
                inside[np.concatenate([scene.locals[index].view for index in members])] = True
                unexamined = inside[scene.candidates.pairs].all(1) & ~examined
                examined |= unexamined
                scene = self._close_loops(scene, context, members, ratios, unexamined)
                grown = np.append(grown, np.full(len(scene.locals) - len(grown), label))
            if len(grown) > len(node):
                ratios = scale_ratios(scene.locals)
                node = _tied(grown, ratios)
        return averaged(scene)

    def _close_loops(self, scene: Scene, context: Context, members: Array, ratios: ScaleRatios, mask: Array) -> Scene:
        """Verify the candidates in `mask` against the average of some models."""
        candidates = scene.candidates
        rows = np.flatnonzero(
            mask & np.where(candidates.inliers < 0, candidates.score > _MIN_LIKENESS, candidates.inliers > 0)
        )
        if not len(rows):
            return scene
        views, poses = average_models(scene, members, ratios)
        part = Scene(
            scene.views.select(views),
            scene.cameras,
            locals=tuple(scene.locals[m].replace(view=np.searchsorted(views, scene.locals[m].view)) for m in members),
            poses=Poses(poses, np.zeros(len(views), int)),
        )
        world, pairs = world_model(part), np.searchsorted(views, candidates.pairs)
        rows = rows[(overlaps(world, pairs[rows], 3 * MAX_MISS) > 0) | (candidates.inliers[rows] > 0)]
        rows = rows[(best_ranks(pairs[rows], strength(candidates)[rows]) < self.neighbours).any(1)]
        scene = matched(scene, context, np.isin(np.arange(len(candidates)), rows), 0)
        candidates = scene.candidates
        rows = rows[candidates.inliers[rows] > 0]

        tasks = (pair_arguments(scene, candidates.pairs[row], candidates.effort[row]) for row in rows)
        by_rays, by_depth = match_misses(world, pairs[rows], context.map("verifying", verified, tasks))
        miss = np.maximum(by_rays, by_depth)
        true, far = miss <= MAX_MISS, (miss > MAX_MISS) & (candidates.inliers[rows] >= STRONG)
        if far.any():  # drift grows along the way between two views, and a look-alike's miss does not
            ties = np.searchsorted(views, scene.edges.pairs[np.isin(scene.edges.local, members)])
            steps = norm(np.diff(centres_of(poses)[ties], axis=1))[:, 0] / typical_depth(world)
            true[far] = miss[far] <= MAX_MISS + _DRIFT * path_lengths(len(views), ties, steps, pairs[rows[far]])
        edges = Edges.of(candidates.pairs[rows[true]], overlaps(world, pairs[rows[true]], MAX_MISS), loop=True)
        scene = scene.replace(edges=Edges.concatenate([scene.edges, edges]))

        # New local graphs hold only verified pairs, so a look-alike that was just refused cannot enter one.
        gaps = candidates.pairs[rows[true & ((by_rays > TIGHT) | (by_depth > 10 * TIGHT))]]
        known = rows_in(scene.edges.pairs, candidates.pairs) >= 0
        scene = scene.replace(candidates=candidates.replace(aside=candidates.aside & ~known))
        trusted = scene.replace(candidates=scene.candidates.select(known))
        neighbours = Neighbours.of(trusted)
        groups = [
            np.sort(neighbours.padded(star, self.loop_size)) for star in covering_stars(gaps, self.loop_size // 2)
        ]
        return with_models(
            scene, [each for each in infer(trusted, context, groups) if each and _fits(each.model, views, poses)]
        )


def _fits(model: LocalModel, views: Array, poses: Array) -> bool:
    """Whether drift can explain how a new model's rotations differ from those of some views so far."""
    _, here, there = np.intersect1d(model.view, views, return_indices=True)
    turns = transposed(poses[there, :, :3]) @ model.cam_from_local[here, :, :3]
    return bool(rotation_angle(turns[:, None], turns).max(initial=0) < _MAX_TURN)


def _links(node: Array, ratios: ScaleRatios) -> Array:
    """Each node with the neighbour that it shares most with: one round of building a maximum spanning tree."""
    ends = node[ratios.pairs]
    across = np.flatnonzero(ends[:, 0] != ends[:, 1])
    tree = across[spanning_tree(node.max(initial=0) + 1, ends[across], ratios.weight[across])]
    return ends[tree[(best_ranks(ends[tree], ratios.weight[tree]) == 0).any(1)]]


def _tied(node: Array, ratios: ScaleRatios) -> Array:
    """The nodes, split wherever no scale ratio ties their models together."""
    return components(len(node), ratios.pairs[node[ratios.pairs[:, 0]] == node[ratios.pairs[:, 1]]])
