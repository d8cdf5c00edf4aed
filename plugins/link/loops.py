"""Loop detection: finding where a video comes back to a place (GRF-Recon)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Lt

from recon.core import Array, Candidates, Context, InputError, Linker, Retriever, Scene, View
from recon.geometry.arrays import norm, rank_within, unit
from recon.geometry.poses import centres_of, compose, invert, rotation_angle, scale_of
from recon.plugins.common.images.reading import read_grey
from recon.plugins.common.local_models.alignment import align_to_world
from recon.plugins.common.local_models.depth_grids import typical_depth
from recon.plugins.common.pairs.view_graph import match_pairs
from recon.plugins.common.verification.checks import VerifiedLocalModel
from recon.plugins.common.verification.group_reconstruction import infer, with_models
from recon.plugins.common.verification.reconnection import crosses_components

_THUMBNAIL_SIZE_PX = 32, 24  # at which frames are compared to choose keyframes
_FRAMES_PER_TASK = 200  # among which one task chooses them
_CANDIDATES_PER_KEYFRAME = 2  # that are matched
_MIN_INLIERS = 30  # of a pair that may be a loop
_KEYFRAMES_PER_LOOP = 3  # a run of this many keeps only its best pair
_BASE_ROTATION_DRIFT_DEG = 5.0  # that any loop may close
_ROTATION_DRIFT_DEG_PER_DEPTH = 0.2  # that it may also close for each typical depth travelled


@dataclass(frozen=True)
class _Odometry:
    """How far the camera has travelled, with one value a frame."""

    distance: Array
    """Since the first frame, in the world's units."""
    distance_in_depths: Array
    """The same, with each step divided by the depth there."""
    depth: Array
    """The typical depth of the scene at that frame, in the world's units."""


@dataclass(frozen=True)
class Loops(Linker):
    """Detects loops in a video. It retrieves pairs of similar keyframes that are far apart in time, and reconstructs
    the views around each pair. The result counts as a loop if drift along the path between the two could explain how
    it differs from the poses. List the merge again after this step, so that the components which a loop joins become
    one model."""

    needs = ("poses", "locals")
    changes = ("locals",)

    retrieval: str = "vlad"
    """The `retrieve` stage that proposes the pairs, such as dino."""
    similarity: Annotated[float, Gt(0), Lt(1)] = 0.5
    """A frame becomes a keyframe when its thumbnail's correlation with the last keyframe's falls below this."""
    min_gap: Annotated[int, Ge(1)] = 100
    """The minimum number of frames between the ends of a loop."""
    drift: Annotated[float, Gt(0)] = 0.15
    """The largest error of position that a loop may close, as a fraction of the distance travelled."""

    def run(self, scene: Scene, context: Context) -> Scene:
        retriever = self._get_retriever(context)
        if len(scene.poses.models) < 2 and scene.poses.posed.sum() <= self.min_gap:
            return scene
        keyframes = self._select_keyframes(scene, context)
        pairs = self._retrieve_distant_pairs(scene, context, retriever, keyframes)
        pairs = _select_best_matched(scene, context, keyframes, pairs)
        results = _reconstruct_around_pairs(scene, context, keyframes, pairs)
        odometry = _measure_odometry(scene)
        loops = [
            result
            for result, pair in zip(results, pairs, strict=True)
            if result and self._is_plausible_loop(scene, odometry, result, pair)
        ]
        return self._add_loops(scene, loops)

    def _get_retriever(self, context: Context) -> Retriever:
        retriever = context.stage("retrieve", self.retrieval)
        assert isinstance(retriever, Retriever)
        if advice := retriever.missing():
            raise InputError(f"retrieve.{self.retrieval} is not installed. {advice}")
        return retriever

    def _select_keyframes(self, scene: Scene, context: Context) -> Array:
        """The registered frames that look distinct, and those on both sides of each change of component."""
        frames = np.flatnonzero(scene.poses.posed)
        blocks = [frames[start : start + _FRAMES_PER_TASK] for start in range(0, len(frames), _FRAMES_PER_TASK)]
        tasks = (([scene.views[frame] for frame in block], self.similarity) for block in blocks)
        rows_by_block = context.map("keyframes", _find_distinct_frames, tasks)
        distinct = np.concatenate([block[rows] for block, rows in zip(blocks, rows_by_block, strict=True)])
        changes = np.flatnonzero(np.diff(scene.poses.component[frames]))
        return np.unique(np.concatenate([distinct, frames[changes], frames[changes + 1]]))

    def _retrieve_distant_pairs(self, scene: Scene, context: Context, retriever: Retriever, keyframes: Array) -> Array:
        """Pair each keyframe with the most similar of the earlier ones that could close a loop."""
        candidates = retriever.find_pairs(scene.views.select(keyframes), scene.cameras, context)
        candidates = candidates.select(self._is_distant(scene, keyframes[candidates.pairs]))
        best = rank_within(candidates.pairs[:, 1], candidates.score) < _CANDIDATES_PER_KEYFRAME
        return keyframes[candidates.pairs[best]]

    def _is_distant(self, scene: Scene, pairs: Array) -> Array:
        """Mask the pairs of frames that are far apart in time, or in different components."""
        return (pairs[:, 1] - pairs[:, 0] >= self.min_gap) | crosses_components(pairs, scene.poses.component)

    def _is_plausible_loop(self, scene: Scene, odometry: _Odometry, loop: VerifiedLocalModel, pair: Array) -> bool:
        """Whether a model has both frames, and drift explains how its relative pose differs from the scene's."""
        if not np.isin(pair, loop.model.view).all():
            return False
        first, second = pair
        if scene.poses.component[first] != scene.poses.component[second]:
            return True
        measured = _relative_pose(loop.model.cam_from_local[loop.model.rows_of(pair)])
        expected = _relative_pose(scene.poses.cam_from_world[pair])
        depth = odometry.depth[first]
        translation_error = norm(expected[:, 3] - measured[:, 3] * depth / typical_depth(loop.model))
        rotation_error = rotation_angle(measured[:, :3], expected[:, :3])

        distance = odometry.distance[second] - odometry.distance[first]
        distance_in_depths = odometry.distance_in_depths[second] - odometry.distance_in_depths[first]
        max_translation_error = self.drift * (distance + depth)
        max_rotation_error = _BASE_ROTATION_DRIFT_DEG + _ROTATION_DRIFT_DEG_PER_DEPTH * distance_in_depths
        return bool(translation_error < max_translation_error and rotation_error < max_rotation_error)

    def _add_loops(self, scene: Scene, loops: list[VerifiedLocalModel]) -> Scene:
        """Add the models, and mark their edges between distant frames as loops."""
        first_new_model = len(scene.locals)
        scene = with_models(scene, loops)
        edges = scene.edges
        closes_loop = (edges.local >= first_new_model) & self._is_distant(scene, edges.pairs)
        return scene.replace(edges=edges.replace(loop=edges.loop | closes_loop))


def _find_distinct_frames(context: Context, views: list[View], max_similarity: float) -> list[int]:
    """The rows of the first view, and of each whose thumbnail differs enough from the last one chosen."""
    rows = []
    last_descriptor = None
    for row, view in enumerate(views):
        thumbnail = read_grey(view, _THUMBNAIL_SIZE_PX).astype(np.float32)
        thumbnail -= thumbnail.mean(1, keepdims=True)  # sky and ground are in every frame
        descriptor = unit(thumbnail.ravel())
        if last_descriptor is None or descriptor @ last_descriptor < max_similarity:
            rows.append(row)
            last_descriptor = descriptor
    return rows


def _select_best_matched(scene: Scene, context: Context, keyframes: Array, pairs: Array) -> Array:
    """Match some pairs of keyframes, and keep the best for each short run of keyframes."""
    matched = _match_new_pairs(scene, context, pairs)
    matched = matched.select(matched.inliers >= _MIN_INLIERS)
    run = np.searchsorted(keyframes, matched.pairs[:, 1]) // _KEYFRAMES_PER_LOOP
    return matched.pairs[rank_within(run, matched.inliers) == 0]


def _reconstruct_around_pairs(
    scene: Scene, context: Context, keyframes: Array, pairs: Array
) -> list[VerifiedLocalModel | None]:
    """Reconstruct each pair of keyframes with the keyframes before and after its ends, matching them exhaustively."""
    groups = []
    pairs_within = [np.empty((0, 2), int)]
    for ends in np.searchsorted(keyframes, pairs):
        rows = np.concatenate([ends - 1, ends, ends + 1]).clip(0, len(keyframes) - 1)
        group = np.unique(keyframes[rows])
        groups.append(group)
        pairs_within.append(group[np.column_stack(np.triu_indices(len(group), 1))])
    distinct_pairs = np.unique(np.concatenate(pairs_within), axis=0)
    matched = _match_new_pairs(scene, context, distinct_pairs)
    return infer(scene.replace(candidates=matched), context, groups)


def _match_new_pairs(scene: Scene, context: Context, pairs: Array) -> Candidates:
    """Match and verify pairs that need not be among the scene's candidates."""
    scene = scene.replace(candidates=Candidates.untried(pairs, np.ones(len(pairs))))
    return match_pairs(scene, context, np.arange(len(pairs))).candidates


def _measure_odometry(scene: Scene) -> _Odometry:
    depth = np.ones(len(scene.views))
    for model in scene.locals:
        world_from_local = align_to_world(model, scene)
        if world_from_local is not None:
            depth[model.view] = typical_depth(model) * scale_of(world_from_local)
    motion = np.diff(centres_of(scene.poses.cam_from_world), axis=0, prepend=np.nan)
    steps = np.nan_to_num(norm(motion))
    return _Odometry(np.cumsum(steps), np.cumsum(steps / (depth + 1e-30)), depth)


def _relative_pose(poses: Array) -> Array:
    """`second_from_first` of two cameras."""
    first, second = poses
    return compose(second, invert(first))
