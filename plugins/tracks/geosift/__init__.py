"""GEOSIFT (Preferred Networks, 2026): matching guided by the poses and depth that are already known."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Le

from recon.core import Array, Cameras, Context, Features, LocalModel, PairStatus, Scene, Tracker, View
from recon.geometry.graphs import rank_edges_by_node
from recon.geometry.poses import compose, invert
from recon.plugins.common.local_models.alignment import build_world_model
from recon.plugins.common.pairs.two_view_geometry import TwoViewGeometry, pair_arguments, verified, verify_matches
from recon.plugins.common.pairs.view_graph import extract_ahead
from recon.plugins.common.tracks import build_tracks, edge_rows, match_history
from recon.plugins.tracks.geosift.search import match_near, transfer_pixels

_MAX_SMALL_SCENE_VIEWS = 64
_LARGE_SCENE_FRACTION = 2 / 3  # of the features: the smallest add short tracks, which so many views do not need
_MIN_SEARCHED_FEATURES = 2000  # a view with no more has none to spare


@dataclass(frozen=True)
class _Pair:
    """Two views to match."""

    views: tuple[View, View]
    effort: int
    fraction: float
    """The fraction of each view's features, the first and largest, that the guided search takes."""
    guide: LocalModel
    """The two views in the local model that verified them, or else in the world. Its depth guides the search."""
    cameras: Cameras
    second_from_first: Array | None
    """Their relative pose in the scene, which verifies the matches if it is accurate.

    None if a camera is not calibrated: the matches that could correct its focal length would be rejected.
    """
    plain: tuple[View, View, Cameras, int] | None
    """The arguments of `verified`, if the pair's plain matches are to be added."""


@dataclass(frozen=True)
class Geosift(Tracker):
    """Projects each keypoint into a neighbouring view by its depth, and matches it only against the keypoints there.
    These guided matches are added to the plain ones, and joined into tracks. In a scene of more than 64 views, the
    smallest third of the keypoints is not searched for, as long as 2,000 remain."""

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
        is_large = len(scene.views) > _MAX_SMALL_SCENE_VIEWS
        world = build_world_model(scene)
        is_calibrated = world.cameras.calibrated | world.cameras.fixed
        first, second = scene.poses.cam_from_world[edges.pairs.T]
        relative_poses = compose(second, invert(first))

        def make_task(row: int) -> tuple[Geosift, _Pair]:
            pair = edges.pairs[row]
            source = scene.locals[edges.local[row]] if edges.local[row] >= 0 else world
            guide = source.select([np.flatnonzero(source.view == view)[0] for view in pair])
            unguided = status[row] == PairStatus.UNTRIED and not guide.confidence.any()  # as from a model of no points
            has_plain = status[row] == PairStatus.VERIFIED or unguided
            return self, _Pair(
                views=(scene.views[pair[0]], scene.views[pair[1]]),
                effort=int(view_effort[pair].min()),
                fraction=_LARGE_SCENE_FRACTION if is_large and not view_effort[pair].min() else 1.0,
                guide=guide,
                cameras=world.cameras.select(pair),
                second_from_first=relative_poses[row] if is_calibrated[pair].all() else None,
                plain=pair_arguments(scene, pair, effort[row]) if has_plain else None,
            )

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


def _match_pair(context: Context, options: Geosift, pair: _Pair) -> TwoViewGeometry:
    first, second = (context.features(view, pair.effort) for view in pair.views)
    searched = [
        each.select(slice(max(round(pair.fraction * len(each)), _MIN_SEARCHED_FEATURES))) for each in (first, second)
    ]
    matches = options.match_guided(searched[0], searched[1], pair.guide)
    if pair.plain:
        matches = np.concatenate([matches, verified(context, *pair.plain).matches])
    return verify_matches(first, second, pair.cameras, matches, pair.second_from_first)
