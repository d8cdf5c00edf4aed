"""GEOSIFT (Preferred Networks, 2026): matching guided by the poses and depth that are already known."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Gt, Le

from recon.core import Array, Context, Features, LocalModel, PairStatus, Scene, Tracker, View
from recon.geometry.graphs import rank_edges_by_node
from recon.geometry.poses import compose, invert
from recon.plugins.common.local_models.alignment import build_world_model
from recon.plugins.common.pairs.two_view_geometry import TwoViewGeometry, pair_arguments, verified, verify_matches
from recon.plugins.common.pairs.view_graph import extract_ahead
from recon.plugins.common.tracks import build_tracks, edge_rows, match_history
from recon.plugins.tracks.geosift.search import match_near, transfer_pixels


@dataclass(frozen=True)
class Geosift(Tracker):
    """Projects each keypoint into a neighbouring view by its depth, and matches it only against the keypoints there.
    These guided matches are added to the plain ones, and joined into tracks."""

    neighbours: Annotated[int, Ge(1)] = 5
    """The number of edges to match for each view, besides those that are already matched."""
    nearest: Annotated[int, Ge(2)] = 16
    """The minimum number of keypoints around a projection that are compared."""
    ratio: Annotated[float, Gt(0), Le(1)] = 0.85
    """The largest ratio of the nearest descriptor's distance to the second nearest's."""
    max_distance: Annotated[float, Gt(0)] = 0.7
    """The largest distance between two descriptors of length 1."""

    def run(self, scene: Scene, context: Context) -> Scene:
        edges = scene.edges.select(edge_rows(scene))
        status, effort = match_history(scene, edges.pairs)
        view_effort = _choose_view_efforts(scene, edges.pairs, effort)
        among_best = (rank_edges_by_node(edges.pairs, edges.weight) < self.neighbours).any(1)
        chosen = np.flatnonzero((status == PairStatus.VERIFIED) | among_best)
        world = build_world_model(scene)

        def make_task(row: int) -> tuple[Geosift, tuple[View, View], int, LocalModel, Any]:
            pair = edges.pairs[row]
            source = scene.locals[edges.local[row]] if edges.local[row] >= 0 else world
            model = source.select([np.flatnonzero(source.view == view)[0] for view in pair])
            unguided = status[row] == PairStatus.UNTRIED and not model.confidence.any()  # as from a model of no points
            plain = pair_arguments(scene, pair, effort[row]) if status[row] == PairStatus.VERIFIED or unguided else None
            return self, (scene.views[pair[0]], scene.views[pair[1]]), int(view_effort[pair].min()), model, plain

        pairs = edges.pairs[chosen]
        extract_ahead(scene, context, pairs, view_effort[pairs].min(1))
        found = context.map("guided matching", _match_pair, map(make_task, chosen.tolist()), count=len(chosen))
        return scene.with_tracks("geosift", build_tracks(scene, pairs, found))

    def match_guided(self, first: Features, second: Features, model: LocalModel) -> Array:
        """(m, 2) matches between the features of the two views of `model`, from the one whose depth is better known."""
        if not len(first) or not len(second):
            return np.empty((0, 2), int)
        side = int(np.argmax(model.confidence.sum((1, 2), dtype=np.float32)))
        source, target = (second, first) if side else (first, second)
        expected = transfer_pixels(model, side, source.pixels)
        size = model.cameras.size[1 - side]
        matches = match_near(source, target, expected, size, self.nearest, self.ratio, self.max_distance)
        return matches[:, ::-1] if side else matches


def _choose_view_efforts(scene: Scene, pairs: Array, pair_efforts: Array) -> Array:
    """The effort of each view's features: the highest at which any of its pairs was matched.

    A camera with one photo is calibrated by that photo's points alone, so it gets more and finer ones.
    """
    has_one_view = (np.bincount(scene.views.camera) == 1) & ~scene.cameras.fixed
    efforts = has_one_view[scene.views.camera].astype(int)
    np.maximum.at(efforts, pairs, pair_efforts[:, None])
    return efforts


def _match_pair(
    context: Context, options: Geosift, views: tuple[View, View], effort: int, model: LocalModel, plain: Any
) -> TwoViewGeometry:
    """Verify a pair's guided matches together with its plain ones, if `plain` gives the arguments of `verified`."""
    first, second = context.features(views[0], effort), context.features(views[1], effort)
    matches = options.match_guided(first, second, model)
    if plain:
        matches = np.concatenate([matches, verified(context, *plain).matches])
    second_from_first = compose(model.cam_from_local[1], invert(model.cam_from_local[0]))
    return verify_matches(first, second, model.cameras, matches, second_from_first)
