"""GEOSIFT (Preferred Networks, 2026): match a keypoint only against those near where the geometry sends it."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Gt, Le

from recon.core import Array, Context, Features, LocalModel, PairStatus, Scene, Tracker, View
from recon.geometry.arrays import offsets_of
from recon.geometry.graphs import rank_edges_by_node
from recon.geometry.jit import kernel
from recon.plugins.common.descriptors.matching import distinct
from recon.plugins.common.local_models.alignment import build_world_model
from recon.plugins.common.pairs.two_view_geometry import TwoViewGeometry, pair_arguments, verified, verify_matches
from recon.plugins.common.pairs.view_graph import extract_ahead
from recon.plugins.common.tracks import build_tracks, edge_rows, match_history

_MIN_CONFIDENCE = 0.05
_PER_CELL = 2.0


@dataclass(frozen=True)
class Geosift(Tracker):
    """Adds to the plain matches those found near each keypoint's projection, with a looser ratio test."""

    neighbours: Annotated[int, Ge(1)] = 5
    """Edges to match for each view, besides those already matched."""
    nearest: Annotated[int, Ge(2)] = 16
    """The least number of keypoints around a projection that are compared."""
    ratio: Annotated[float, Gt(0), Le(1)] = 0.85
    """The most that the nearest descriptor's distance may be of the second nearest."""
    max_distance: Annotated[float, Gt(0)] = 0.7
    """Between unit descriptors."""

    def run(self, scene: Scene, context: Context) -> Scene:
        edges, world = scene.edges.select(edge_rows(scene)), build_world_model(scene)
        status, effort = match_history(scene, edges.pairs)
        matched = status == PairStatus.VERIFIED
        chosen = np.flatnonzero(matched | (rank_edges_by_node(edges.pairs, edges.weight) < self.neighbours).any(1))
        # A camera with one photo is calibrated by that photo's points alone, so it gets more and finer ones.
        alone = (np.bincount(scene.views.camera) == 1) & ~scene.cameras.fixed
        view_effort = alone[scene.views.camera].astype(int)
        np.maximum.at(view_effort, edges.pairs, effort[:, None])

        def task(row: int) -> tuple["Geosift", tuple[View, View], int, LocalModel, Any]:
            pair, model = edges.pairs[row], scene.locals[edges.local[row]] if edges.local[row] >= 0 else world
            posed = model.select([np.flatnonzero(model.view == view)[0] for view in pair])
            blind = (
                status[row] == PairStatus.UNTRIED and not posed.confidence.any()
            )  # as from a model that has no points
            plain = pair_arguments(scene, pair, effort[row]) if matched[row] or blind else None
            return self, (scene.views[pair[0]], scene.views[pair[1]]), int(view_effort[pair].min()), posed, plain

        extract_ahead(scene, context, edges.pairs[chosen], view_effort[edges.pairs[chosen]].min(1))
        found = context.map("guided matching", _match_pair, map(task, chosen.tolist()), count=len(chosen))
        return scene.with_tracks("geosift", build_tracks(scene, edges.pairs[chosen], found))

    def guided(self, features: tuple[Features, Features], model: LocalModel) -> Array:
        """The matches between the two rows of `model` that are found from both sides."""
        forward, backward = (self._search(features[side], features[1 - side], model, side) for side in range(2))
        own = np.flatnonzero(forward >= 0)
        own = own[features[0].site[backward[forward[own]]] == features[0].site[own]]
        own = own[backward[forward[own]] >= 0]
        return np.column_stack([own, forward[own]])

    def _search(self, source: Features, target: Features, model: LocalModel, side: int) -> Array:
        """For each keypoint of `source`, its match in `target`, or -1."""
        points, confidence = model.lift(side, source.pixels)
        landing = model.project(1 - side, points)
        rows = np.flatnonzero((confidence > _MIN_CONFIDENCE) & model.cameras.contains(1 - side, landing))
        size = model.cameras.size[1 - side]
        cell = np.sqrt(_PER_CELL * size.prod() / max(len(target), 1))
        shape = (size / cell).astype(int) + 1
        cells = np.clip(target.pixels / cell, 0, shape - 1).astype(int) @ [1, shape[0]]
        order, starts = np.argsort(cells, kind="stable"), offsets_of(np.bincount(cells, minlength=shape.prod()))
        best = np.zeros((3, len(rows)), np.int32)
        around = (landing[rows] / cell).astype(np.int64)
        descriptors, sites = target.descriptors[order], target.site[order]
        _two_best_near(source.descriptors[rows], around, descriptors, sites, starts, shape[0], self.nearest, best)
        good = distinct(best[0], best[1], self.ratio, self.max_distance)
        found = np.full(len(source), -1)
        found[rows[good]] = order[best[2, good]]
        return found


def _match_pair(
    context: Context, options: Geosift, views: tuple[View, View], effort: int, model: LocalModel, plain: Any
) -> TwoViewGeometry:
    features = context.features(views[0], effort), context.features(views[1], effort)
    matches = options.guided(features, model) if len(features[0]) and len(features[1]) else np.empty((0, 2), int)
    if plain:
        matches = np.concatenate([matches, verified(context, *plain).matches])
    return verify_matches(*features, model.cameras, matches)


@kernel
def _two_best_near(
    queries: Array, around: Array, targets: Array, sites: Array, starts: Array, width: int, least: int, out: Array
) -> None:
    """The best two dot products, at different sites, in the smallest square of cells that holds `least` targets."""
    height = (len(starts) - 1) // width
    for q in range(len(queries)):
        left = right = top = bottom = 0
        for reach in range(1, 6):
            left, right = max(around[q, 0] - reach, 0), min(around[q, 0] + reach + 1, width)
            top, bottom = max(around[q, 1] - reach, 0), min(around[q, 1] + reach + 1, height)
            count = 0
            for y in range(top, bottom):
                count += starts[y * width + right] - starts[y * width + left]
            if count >= least:
                break
        best, second, winner = np.int32(0), np.int32(0), 0
        for y in range(top, bottom):
            for t in range(starts[y * width + left], starts[y * width + right]):
                product = np.int32(0)
                for d in range(queries.shape[1]):
                    product = np.int32(product + np.int32(queries[q, d]) * np.int32(targets[t, d]))
                if sites[t] != sites[winner]:
                    second = max(second, min(best, product))
                if product > best:
                    best, winner = product, t
        out[0, q], out[1, q], out[2, q] = best, second, winner
