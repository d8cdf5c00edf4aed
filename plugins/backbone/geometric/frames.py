"""Reconstructing consecutive frames: a model of the keyframes, then a pose for each frame between them."""

import itertools

import numpy as np

from recon.core import Array, Context, Group, Tracks
from recon.geometry.adjustment import FOCAL, K1, Adjustment, adjust, free_intrinsics, resected
from recon.geometry.arrays import indices_by, norm
from recon.geometry.bundle import Bundle
from recon.geometry.estimation import fit_fundamental
from recon.geometry.graphs import pairs_apart
from recon.geometry.poses import fill_poses
from recon.geometry.solver import Loss
from recon.plugins.backbone.geometric.following import follow_points
from recon.plugins.backbone.geometric.mapper import Keypoints
from recon.plugins.backbone.geometric.photos import best_model
from recon.plugins.common.pairs import MIN_INLIERS, Verified, gather_keypoints

_MOTION = 0.03  # of the image diagonal, between keyframes
_KEPT = 0.65  # the share of a keyframe's points that the next still has
_GAPS = 1, 2, 4
_LOSS = Loss("cauchy", 1.0)
_MAX_ERROR = 5.0  # in expected errors
_MIN_PARALLAX = 0.3  # degrees


def reconstruct_frames(group: Group, context: Context, points: int) -> Bundle | None:
    """The longest stretch of the frames that holds together."""
    views, cameras, camera = group.views, group.cameras, group.views.camera
    tracks = context.remember(None, follow_points, [views[row] for row in range(len(views))], points)
    rows = indices_by(tracks.view)
    keys = np.array(_keyframes(tracks, rows, _MOTION * cameras.diagonal.max()), int)
    pairs = pairs_apart(len(keys), _GAPS)
    unknown = bool(cameras.doubt.any())
    found = [_shared(tracks, rows[first], rows[second], unknown) for first, second in keys[pairs]]
    linked = [len(each) >= MIN_INLIERS for each in found]
    if not any(linked):
        return None
    pairs, found = pairs[linked], list(itertools.compress(found, linked))
    keypoints = Keypoints(*gather_keypoints(pairs, found))
    rough = best_model(keypoints, pairs, found, cameras, camera[keys], len(np.unique(pairs)))
    if rough is None:
        return None

    poses = np.full((len(views), 3, 4), np.nan)
    poses[keys[rough.support > 0]] = rough.cam_from_world[rough.support > 0]
    posed = np.isfinite(poses[:, 0, 0])
    chosen = posed[tracks.view] & (tracks.total(posed[tracks.view]) > min(2, posed.sum() - 1))[tracks.point]
    numbered = tracks.replace(name=np.arange(len(tracks)))
    bundle = Bundle(poses, camera, rough.cameras, numbered.observed(chosen))
    bundle = bundle.triangulated(_MAX_ERROR / bundle.tracks.weight).filtered(np.inf, _MIN_PARALLAX)
    bundle = adjust(bundle, Adjustment(free_intrinsics(cameras, FOCAL, K1), _LOSS, 10, 1e-3))
    bundle = bundle.filtered(_MAX_ERROR / bundle.tracks.weight, _MIN_PARALLAX)
    if not len(bundle.tracks):
        return None

    whole = tracks.select(np.isin(numbered.name, bundle.tracks.name)).replace(xyz=bundle.tracks.xyz)
    bundle = resected(Bundle(fill_poses(bundle.cam_from_world), camera, bundle.cameras, whole), Loss("cauchy", 3.0))
    fits = bundle.errors * whole.weight < _MAX_ERROR
    held = np.bincount(whole.view, fits, len(views)) >= np.maximum(MIN_INLIERS, 0.5 * bundle.support)
    return bundle.replace(tracks=whole.observed(fits & held[whole.view])) if held.sum() > 1 else None


def _keyframes(tracks: Tracks, rows: dict[int, Array], motion: float) -> list[int]:
    """The frames at which most points have moved far enough, or many are lost, and the last."""
    keys = list(rows)[:1]
    for before, frame in itertools.pairwise(rows):
        shared = _shared(tracks, rows[keys[-1]], rows[frame], False)
        if len(shared) < _KEPT / 2 * len(rows[keys[-1]]):
            keys += [before, frame] if before != keys[-1] else [frame]
            continue
        moved = np.median(norm(shared.pixels[:, 0] - shared.pixels[:, 1]))
        if moved > motion or len(shared) < _KEPT * len(rows[keys[-1]]) or (frame == max(rows) and moved > motion / 8):
            keys.append(frame)
    return keys


def _shared(tracks: Tracks, first: Array, second: Array, fit: bool) -> Verified:
    """The points that two frames' observations have in common, as matches. The matrix is zero without `fit`."""
    point, left, right = np.intersect1d(tracks.point[first], tracks.point[second], True, True)
    both = np.column_stack([first[left], second[right]])
    pixels, sigma = tracks.pixels[both], 1 / tracks.weight[both]
    matrix = fit_fundamental(pixels[:, 0], pixels[:, 1], 1.0, 200)[0] if fit else np.zeros((3, 3))
    return Verified(np.column_stack([point, point]), pixels, sigma, matrix)
