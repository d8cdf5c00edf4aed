"""Reconstructing consecutive frames: tracks, a model of the keyframes, then a pose for each frame between them."""

import itertools
import math

import numpy as np

from recon.core import Array, Context, Group, Tracks
from recon.geometry.adjustment import refine_poses
from recon.geometry.arrays import indices_by, norm
from recon.geometry.bundle import Bundle
from recon.geometry.graphs import pairs_apart
from recon.geometry.losses import Loss
from recon.geometry.poses import fill_poses
from recon.plugins.common.mapping.correspondences import Correspondences
from recon.plugins.common.mapping.incremental import MATCHES_PER_PAIR, reconstruct_incrementally
from recon.plugins.common.mapping.klt import track_points
from recon.plugins.common.mapping.refinement import adjust_model
from recon.plugins.common.pairs.two_view_geometry import MIN_INLIERS, TwoViewGeometry, group_matches

# With these three defaults, calibration and reconstruction share their tracking through the cache.
CHUNK_SIZE = 60
"""The default number of frames in a chunk."""
CHUNK_OVERLAP = 10
"""The default minimum number of frames that consecutive chunks have in common."""
TRACKED_POINTS = 600
"""The default number of points that KLT follows at a time."""

_PAIR_GAPS = 1, 2, 4  # between the keyframes that are paired, and between the frames matched where tracking is lost

# Tracking is lost at a step from one frame to the next if fewer points survive it than either of these.
_MIN_SURVIVING_FRACTION = 0.35
_MIN_SURVIVING_POINTS = 3 * MIN_INLIERS
_LOST_MARGIN_FRAMES = 2  # matched on each side of such a step too, to reach points that are triangulated already

_KEYFRAME_MOTION_DIAGONALS = 0.03  # the median motion of the points since the last keyframe that makes a new one
_LAST_FRAME_MOTION_FRACTION = 1 / 8  # of that motion, which is enough for the last frame
_KEYFRAME_OVERLAP_FRACTION = 0.65  # a frame with less of the last keyframe's points is a keyframe
_BROKEN_OVERLAP_FRACTION = _KEYFRAME_OVERLAP_FRACTION / 2  # with less, the frame before it is one too

_MAX_ERROR_SIGMAS = 5.0  # of a tracked observation
_MIN_TRIANGULATION_ANGLE_DEG = 0.3  # of a point, among the keyframes
_KEYFRAME_ITERATIONS = 10  # of the adjustment of the keyframes to all their tracks
_FRAME_POSE_LOSS = Loss("cauchy", 3.0)  # wide, as the frames between keyframes start from interpolated poses
_MIN_INLIER_FRACTION = 0.5  # of a registered frame's observations


def reconstruct_frames(group: Group, context: Context, points: int) -> Bundle | None:
    """Reconstruct the longest stretch of a group's frames that holds together, tracking `points` points at a time.

    The model has a pose for every frame, but only the registered ones have observations. It is None on failure.
    """
    tracks = track_frames(context, group, points)
    model = _reconstruct_keyframes(tracks, group)
    if model is None or not len(model.tracks):
        return None
    return _register_frames(model)


def split_into_chunks(count: int, size: int = CHUNK_SIZE, overlap: int = CHUNK_OVERLAP) -> list[Array]:
    """Cover `count` frames with evenly spaced chunks of `size` that overlap by at least `overlap`, as frame indices."""
    last_start = max(count - size, 0)
    chunk_count = math.ceil(last_start / (size - overlap)) + 1
    starts = np.linspace(0, last_start, chunk_count).astype(int)
    return [np.arange(start, min(start + size, count)) for start in starts]


def track_frames(context: Context, group: Group, points: int = TRACKED_POINTS) -> Tracks:
    """Track `points` points at a time through a group's frames by KLT, and match descriptors where that is lost.

    The tracks have no points yet, and their `view` is a row of the group.
    """
    count = len(group.views)
    frames = [group.views[row] for row in range(count)]
    tracks = context.remember(track_points, frames, points)

    pairs = _find_pairs_around_losses(tracks, count)
    if not len(pairs):
        return tracks
    geometries = group_matches(context, group.replace(pairs=pairs, effort=np.zeros(len(pairs))))
    matched = Correspondences.from_geometries(pairs, geometries).join_into_tracks()
    return Tracks.concatenate([tracks, matched.select(matched.lengths > 1)])


def match_keyframes(tracks: Tracks, group: Group) -> tuple[Array, Correspondences]:
    """Choose keyframes from a group's tracks, and turn the tracks into matches between nearby keyframes.

    Returns the (n,) keyframes as rows of the group, and their correspondences, in which they are views 0 to n - 1.
    """
    observations = indices_by(tracks.view)
    min_motion_px = _KEYFRAME_MOTION_DIAGONALS * group.cameras.diagonal.max()
    keyframes = _choose_keyframes(tracks, observations, min_motion_px)
    pairs = pairs_apart(len(keyframes), _PAIR_GAPS)
    geometries = [
        _match_by_track(tracks, observations[first], observations[second]) for first, second in keyframes[pairs]
    ]
    correspondences = Correspondences.from_geometries(pairs, geometries)
    return keyframes, correspondences.select(correspondences.lengths >= MIN_INLIERS)


def _find_pairs_around_losses(tracks: Tracks, count: int) -> Array:
    """The pairs of frames between which every step loses tracking, or is near one that does."""
    continues = np.diff(tracks.point) == 0
    surviving = np.bincount(tracks.view[:-1][continues], minlength=count)
    visible = np.bincount(tracks.view, minlength=count)
    lost = surviving < np.maximum(_MIN_SURVIVING_FRACTION * visible, _MIN_SURVIVING_POINTS)

    margin = _LOST_MARGIN_FRAMES
    near_loss = np.convolve(lost[:-1], np.ones(2 * margin + 1))[margin:-margin] > 0  # for each step
    near_loss_before = np.append(0, np.cumsum(near_loss))  # for each frame, the number of such steps up to it
    pairs = pairs_apart(count, _PAIR_GAPS)
    first, second = pairs.T
    return pairs[near_loss_before[second] - near_loss_before[first] == second - first]


def _choose_keyframes(tracks: Tracks, observations: dict[int, Array], min_motion_px: float) -> Array:
    """The first frame, and each at which the last keyframe's points have moved far enough, or many are lost."""
    frames = list(observations)
    keyframes = frames[:1]
    for previous, frame in itertools.pairwise(frames):
        in_keyframe = observations[keyframes[-1]]
        matches = _match_by_track(tracks, in_keyframe, observations[frame])
        overlap = len(matches) / len(in_keyframe)
        if overlap < _BROKEN_OVERLAP_FRACTION and previous != keyframes[-1]:
            keyframes.append(previous)
        if overlap < _KEYFRAME_OVERLAP_FRACTION:
            keyframes.append(frame)
            continue

        motion_px = np.median(norm(matches.pixels[:, 0] - matches.pixels[:, 1]))
        enough_px = _LAST_FRAME_MOTION_FRACTION * min_motion_px if frame == frames[-1] else min_motion_px
        if motion_px > enough_px:
            keyframes.append(frame)
    return np.array(keyframes, int)


def _match_by_track(tracks: Tracks, first: Array, second: Array) -> TwoViewGeometry:
    """Match two frames' observations that belong to the same track. The matches are not verified."""
    track, in_first, in_second = np.intersect1d(
        tracks.point[first], tracks.point[second], assume_unique=True, return_indices=True
    )
    observations = np.column_stack([first[in_first], second[in_second]])
    return TwoViewGeometry(
        matches=np.column_stack([track, track]),
        pixels=tracks.pixels[observations],
        sigma=1 / tracks.weight[observations],
        fundamental=np.zeros((3, 3)),
    )


def _reconstruct_keyframes(tracks: Tracks, group: Group) -> Bundle | None:
    """A model of all the frames and their tracks, in which only keyframes are registered."""
    camera = group.views.camera
    keyframes, correspondences = match_keyframes(tracks, group)
    rough = reconstruct_incrementally(correspondences.subsample(MATCHES_PER_PAIR), group.cameras, camera[keyframes])
    if rough is None:
        return None

    poses = np.full((len(camera), 3, 4), np.nan)
    poses[keyframes] = rough.cam_from_world
    model = _triangulate_from_keyframes(Bundle(poses, camera, rough.cameras, tracks))
    model = adjust_model(_keep_keyframe_observations(model), _KEYFRAME_ITERATIONS)
    return _triangulate_from_keyframes(model.replace(tracks=tracks))


def _triangulate_from_keyframes(model: Bundle) -> Bundle:
    """Keep the tracks that the registered keyframes can triangulate, with their observations in all the frames."""
    model = model.triangulate_from(model.registered, _MAX_ERROR_SIGMAS / model.tracks.weight)
    angles = _keep_keyframe_observations(model).triangulation_angles
    return model.replace(tracks=model.tracks.select(angles >= _MIN_TRIANGULATION_ANGLE_DEG))


def _keep_keyframe_observations(model: Bundle) -> Bundle:
    return model.replace(tracks=model.tracks.observed(model.registered[model.tracks.view]))


def _register_frames(model: Bundle) -> Bundle | None:
    """Interpolate the poses between keyframes and refine them. Keep the inliers of the frames that have enough."""
    tracks = model.tracks
    model = model.replace(cam_from_world=fill_poses(model.cam_from_world))
    model = refine_poses(model, _FRAME_POSE_LOSS)

    inliers = model.errors * tracks.weight < _MAX_ERROR_SIGMAS
    inlier_counts = np.bincount(tracks.view, inliers, len(model.camera))
    registered = inlier_counts >= np.maximum(MIN_INLIERS, _MIN_INLIER_FRACTION * model.observation_counts)
    if registered.sum() < 2:
        return None
    return model.replace(tracks=tracks.observed(inliers & registered[tracks.view]))
