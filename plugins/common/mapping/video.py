"""Reconstructing consecutive frames: a model of the keyframes, then a pose for each frame between them."""

import itertools

import numpy as np

from recon.core import Array, Context, Group, Tracks
from recon.geometry.adjustment import refine_poses
from recon.geometry.arrays import indices_by, norm
from recon.geometry.bundle import Bundle
from recon.geometry.graphs import pairs_apart
from recon.geometry.poses import fill_poses
from recon.geometry.solver import Loss
from recon.plugins.common.mapping.correspondences import Correspondences
from recon.plugins.common.mapping.incremental import MATCHES_PER_PAIR, reconstruct_incrementally
from recon.plugins.common.mapping.klt import track_points
from recon.plugins.common.mapping.registration import adjust_model
from recon.plugins.common.pairs.two_view_geometry import MIN_INLIERS, TwoViewGeometry, group_matches

CHUNK_SIZE, CHUNK_OVERLAP, TRACKED_POINTS = 60, 10, 600
"""The defaults of the stages that work on chunks. With them, calibration and reconstruction share their tracking."""
_KEYFRAME_MOTION = 0.03  # of the image diagonal
_KEYFRAME_FRACTION = 0.65  # of a keyframe's points that the next still has
_LOST_FRACTION = 0.35  # of a frame's points that the next still has
_GAPS = 1, 2, 4  # between the keyframes that are paired, and the frames that are matched where tracking is lost
_MAX_ERROR_SIGMAS = 5.0
_MIN_TRIANGULATION_ANGLE_DEG = 0.3


def split_into_chunks(count: int, size: int = CHUNK_SIZE, overlap: int = CHUNK_OVERLAP) -> list[Array]:
    """Evenly spaced runs of `size` frames that cover `count` frames, and share at least `overlap`."""
    last = max(count - size, 0)
    starts = np.linspace(0, last, -(-last // (size - overlap)) + 1).astype(int)
    return [np.arange(start, min(start + size, count)) for start in starts]


def track_frames(context: Context, group: Group, points: int = TRACKED_POINTS) -> Tracks:
    """Tracks through consecutive frames: by KLT, and by descriptor matching around the steps where that is lost."""
    count = len(group.views)
    tracks = context.remember(None, track_points, [group.views[row] for row in range(count)], points)
    continued = np.bincount(tracks.view[:-1][np.diff(tracks.point) == 0], minlength=count)
    lost = continued < np.maximum(_LOST_FRACTION * np.bincount(tracks.view, minlength=count), 3 * MIN_INLIERS)
    # Two more frames on each side let the matches reach points that are triangulated already.
    steps = np.cumsum(np.append(False, np.convolve(lost[:-1], np.ones(5))[2:-2] > 0))
    pairs = pairs_apart(count, _GAPS)
    pairs = pairs[np.diff(steps[pairs])[:, 0] == np.diff(pairs)[:, 0]]
    if not len(pairs):
        return tracks
    found = Correspondences.of(pairs, group_matches(context, group.replace(pairs=pairs, effort=np.zeros(len(pairs)))))
    matched = found.join()
    return Tracks.concatenate([tracks, matched.select(matched.lengths > 1)])


def match_keyframes(tracks: Tracks, group: Group) -> tuple[Array, Correspondences]:
    """The keyframes, and the correspondences that the tracks give among them, with a keyframe's place as its view."""
    observations = indices_by(tracks.view)
    keys = np.array(_choose_keyframes(tracks, observations, _KEYFRAME_MOTION * group.cameras.diagonal.max()), int)
    pairs = pairs_apart(len(keys), _GAPS)
    found = [_shared_points(tracks, observations[first], observations[second]) for first, second in keys[pairs]]
    correspondences = Correspondences.of(pairs, found)
    return keys, correspondences.select(correspondences.lengths >= MIN_INLIERS)


def reconstruct_frames(group: Group, context: Context, points: int) -> Bundle | None:
    """The longest stretch of the frames that holds together."""
    tracks, camera = track_frames(context, group, points), group.views.camera
    keys, correspondences = match_keyframes(tracks, group)
    rough = reconstruct_incrementally(correspondences.thin(MATCHES_PER_PAIR), group.cameras, camera[keys])
    if rough is None:
        return None

    poses = np.full((len(camera), 3, 4), np.nan)
    poses[keys] = rough.cam_from_world
    bundle = _triangulate_keyframes(Bundle(poses, camera, rough.cameras, tracks))
    bundle = adjust_model(bundle.replace(tracks=bundle.tracks.observed(bundle.registered[bundle.tracks.view])), 10)
    bundle = _triangulate_keyframes(bundle.replace(tracks=tracks))
    if not len(whole := bundle.tracks):
        return None

    bundle = refine_poses(bundle.replace(cam_from_world=fill_poses(bundle.cam_from_world)), Loss("cauchy", 3.0))
    fits = bundle.errors * whole.weight < _MAX_ERROR_SIGMAS
    registered = np.bincount(whole.view, fits, len(camera)) >= np.maximum(MIN_INLIERS, 0.5 * bundle.observation_counts)
    return bundle.replace(tracks=whole.observed(fits & registered[whole.view])) if registered.sum() > 1 else None


def _triangulate_keyframes(bundle: Bundle) -> Bundle:
    """The tracks that the registered frames see at an angle, with their observations in the other frames too."""
    bundle = bundle.triangulate_from(bundle.registered, _MAX_ERROR_SIGMAS / bundle.tracks.weight)
    seen = bundle.replace(tracks=bundle.tracks.observed(bundle.registered[bundle.tracks.view]))
    return bundle.replace(tracks=bundle.tracks.select(seen.triangulation_angles >= _MIN_TRIANGULATION_ANGLE_DEG))


def _choose_keyframes(tracks: Tracks, observations: dict[int, Array], motion: float) -> list[int]:
    """The frames at which most points have moved far enough, or many are lost, and the last."""
    keys = list(observations)[:1]
    for before, frame in itertools.pairwise(observations):
        shared = _shared_points(tracks, observations[keys[-1]], observations[frame])
        fraction = len(shared) / len(observations[keys[-1]])
        if fraction < _KEYFRAME_FRACTION / 2:
            keys += [before, frame] if before != keys[-1] else [frame]
            continue
        moved = np.median(norm(shared.pixels[:, 0] - shared.pixels[:, 1]))
        if moved > motion or fraction < _KEYFRAME_FRACTION or (frame == max(observations) and moved > motion / 8):
            keys.append(frame)
    return keys


def _shared_points(tracks: Tracks, first: Array, second: Array) -> TwoViewGeometry:
    """The points that two frames' observations have in common, as matches."""
    point, left, right = np.intersect1d(tracks.point[first], tracks.point[second], True, True)
    both = np.column_stack([first[left], second[right]])
    matches = np.column_stack([point, point])
    return TwoViewGeometry(matches, tracks.pixels[both], 1 / tracks.weight[both], np.zeros((3, 3)))
