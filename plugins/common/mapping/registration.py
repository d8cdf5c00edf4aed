"""Registering views to a model from 2D-3D matches."""

import numpy as np

from recon.core import Array, Cameras, Tracks
from recon.geometry.adjustment import FOCAL, K1, K2, Adjustment, PosePriors, adjust, free_intrinsics
from recon.geometry.arrays import norm, spaced_indices
from recon.geometry.bundle import Bundle
from recon.geometry.estimation import fit_absolute_pose, fit_baseline
from recon.geometry.poses import compose, invert, rotation_angle, transform
from recon.geometry.solver import Loss
from recon.plugins.common.mapping.correspondences import MAX_ERROR_SIGMAS, Correspondences, score_model

MIN_POINTS = 12
"""The fewest points that can pose a view."""
LOSS = Loss("cauchy", 1.5)
_MAX_POSE_ERROR_SIGMAS = 12.0  # the points that a new view sees are often placed by two close views only
_MIN_INLIER_FRACTION = 0.15
_MIN_PAIR_AGREEMENT = 0.8
_GOOD_TRIANGULATION_ANGLE_DEG = 1.0
_FOCAL_RATIOS = 1, 0.75, 1.33, 0.55, 1.8, 2.5  # tried for a camera of which nothing is known yet
_MIN_VIEWS_FOR_FOCAL = 5
_FEW_PAIRS = 2
_DISTINCT_DEG = 2.0  # between two poses that adjustment would not bring together
_TIE = 0.85  # of the best pose's score, for a rival to be adjusted too
_MAX_POINTS = 200  # to estimate a pose from
_RETRY_GROWTH = 1.2  # of its support, before a view that failed is tried again
_WINDOW = 32  # views: in a larger model, only those beside the unregistered ones are adjusted


def register_views(correspondences: Correspondences, model: Bundle, min_margin: float = 0.0) -> Bundle:
    """Register every view that can be reached from those that have a pose in `model`. The tracks are left stale.

    Each round triangulates and adjusts what is there, then registers the views that see the most points.
    A view stays unregistered if a second pose comes within `min_margin` of the best one's `score_model`.
    """
    failed_with = np.zeros(len(model.camera))  # the support with which each view was last tried in vain
    while (near := _find_active_pairs(correspondences.pairs, model.registered)).any():
        registered, local = model.registered, correspondences.select(near)
        fixed = correspondences.pairs[~near & registered[correspondences.pairs].all(1)]
        model, track = local.triangulate(model, 2 * MAX_ERROR_SIGMAS)
        model = adjust_model(model, 4, fixed)

        own, other = np.vstack([local.matches, local.matches[:, ::-1]]).T
        wanted = (track[other] >= 0) & ~registered[local.view[own]]
        own, point = np.divmod(np.unique((own[wanted] << 32) + track[other[wanted]]), 1 << 32)
        # A point of no parallax still poses a view that was taken from the same place.
        quality = (model.triangulation_angles[point] / _GOOD_TRIANGULATION_ANGLE_DEG).clip(0.05, 1)
        seen = np.bincount(local.view[np.unique(own)], minlength=len(registered))
        counts = np.bincount(local.view[own], quality, len(registered))
        counts[(seen < MIN_POINTS) | (counts < _RETRY_GROWTH * failed_with)] = 0

        added: list[int] = []
        for view in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
            if added and (len(added) >= registered.sum() // 2 or counts[view] < counts[added[0]] / 2):
                break
            rows = np.flatnonzero(local.view[own] == view)
            rows = rows[quality[rows] >= np.median(quality[rows]) / 2]
            rows = rows[spaced_indices(len(rows), _MAX_POINTS)]
            if found := _register_view(local, model, view, own[rows], model.tracks.xyz[point[rows]], min_margin):
                model = found
                added.append(view)
            else:
                failed_with[view] = counts[view]
        if not added:
            break
    return model


def _find_active_pairs(pairs: Array, registered: Array) -> Array:
    """The pairs of the views beside the unregistered ones, and of enough behind them to give wide baselines."""
    frontier = registered[pairs].sum(1) == 1
    window = np.isin(np.arange(len(registered)), pairs[frontier]) & registered
    while window.sum() < _WINDOW:
        neighbours = pairs[np.any(window[pairs], axis=1)]
        if not (registered & ~window)[neighbours].any():
            break
        window[neighbours] = registered[neighbours]
    return np.any(window[pairs], axis=1)


def adjust_model(model: Bundle, iterations: int, fixed: Array | None = None) -> Bundle:
    """Adjust a model in the making, with those intrinsics of its uncalibrated cameras that enough views constrain.

    While it grows, `fixed` lists the views to hold, and their cameras with them.
    """
    cameras, views = model.cameras, np.bincount(model.camera[model.registered], minlength=len(model.cameras))
    # The first few views of a shared camera would lead its focal length astray, and the next are about to come.
    early = (views < _MIN_VIEWS_FOR_FOCAL) & (views > 1) & (fixed is not None)
    free = free_intrinsics(cameras, FOCAL) & ~early[:, None] & (views.sum() > 2)
    free |= free_intrinsics(cameras, K1) & (views > 2)[:, None]
    free |= free_intrinsics(cameras, K2) & (views >= _MIN_VIEWS_FOR_FOCAL)[:, None]
    free[cameras.calibrated] = False
    sigma = np.full((len(model.camera), 6), np.inf)
    if fixed is not None and len(fixed):
        sigma[fixed], free[model.camera[fixed]] = 0, False
    priors = None if sigma.all() else PosePriors(model.cam_from_world, sigma)
    return adjust(model, Adjustment(free, LOSS, iterations, 2e-3, priors=priors))


def _register_view(
    correspondences: Correspondences, model: Bundle, view: int, keypoints: Array, points: Array, min_margin: float
) -> Bundle | None:
    """The model with one more view, if enough of the points that its keypoints are matched to fit one pose."""
    pixels, weight, row = correspondences.pixels[keypoints], correspondences.weight[keypoints], model.camera[view]
    pairs, start = correspondences.pairs, model.cameras.select([row])
    unknown = start.guessed_focal[0] and row not in model.camera[model.registered]

    def errors(trial: Bundle) -> Array:
        return norm(trial.cameras.project(row, transform(trial.cam_from_world[view], points)) - pixels) * weight

    def place(pose: Array, camera: Cameras) -> Bundle:
        poses = model.cam_from_world.copy()
        poses[view] = pose
        return model.replace(cam_from_world=poses, cameras=model.cameras.assign(row, params=camera.params[0]))

    def estimate(camera: Cameras) -> Bundle:
        tolerance = _MAX_POSE_ERROR_SIGMAS / np.median(weight) / camera.focal[0]
        pose = fit_absolute_pose(camera.rays(0, pixels), points, tolerance)
        if not unknown:
            return place(pose, camera)
        label = np.arange(len(points))
        tracks = Tracks.from_labels(label, np.zeros_like(label), pixels, weight).replace(xyz=points)
        alone = Bundle(pose[None], np.zeros(1, np.int64), camera, tracks)
        alone = adjust(alone, Adjustment(free_intrinsics(camera, FOCAL), LOSS, 5, 1e-2, points=False))
        return place(alone.cam_from_world[0], alone.cameras)

    own = correspondences.select((pairs == view).any(1) & model.registered[pairs].any(1))
    pair = own.select(np.arange(len(own.pairs)) == own.lengths.argmax())

    def score(trial: Bundle) -> float:
        return float(np.nansum(LOSS.slope(np.append(errors(trial) / 2, pair.errors(trial)) ** 2)))

    trial = max((estimate(start.with_focal(start.focal * r)) for r in (_FOCAL_RATIOS if unknown else [1])), key=score)
    weak = len(own.pairs) <= _FEW_PAIRS or len(points) < own.lengths.max() / 2
    if weak or own.agreement(trial).min() < _MIN_PAIR_AGREEMENT:
        # Few points, or points in a thin strip, fit wrong poses too. Then the best pair may tell all but the scale.
        (first, second), camera = pair.pairs[0], trial.cameras.select([row])
        other = model.cam_from_world[second if first == view else first]
        rays, seen = camera.rays(0, pixels), transform(other, points)
        steps = [invert(step) if first == view else step for step in pair.relative_poses(trial)]
        poses = [compose(fit_baseline(step, rays, seen), other) for step in steps]
        trials = sorted([trial, *(place(pose, camera) for pose in poses)], key=score, reverse=True)
        rotations = np.array([each.cam_from_world[view, :, :3] for each in trials])
        trial, rival = trials[0], trials[np.argmax(rotation_angle(rotations, rotations[0]) > _DISTINCT_DEG)]
        if rival is not trial and score(rival) > _TIE * score(trial):  # as a plane's two poses do
            trial, margin = _break_tie(correspondences, (trial, rival), view, own.pairs)
            if margin < min_margin:
                return None
    if np.median(pair.errors(trial)) > _MAX_POSE_ERROR_SIGMAS:  # the points are those of a repeated pattern
        return None
    inliers = len(np.unique(keypoints[errors(trial) < _MAX_POSE_ERROR_SIGMAS]))
    return trial if inliers >= max(MIN_POINTS, _MIN_INLIER_FRACTION * len(np.unique(keypoints))) else None


def _break_tie(
    correspondences: Correspondences, trials: tuple[Bundle, Bundle], view: int, own_pairs: Array
) -> tuple[Bundle, float]:
    """The trial that explains more matches among a view and its partners once adjusted, and by what margin."""
    near = correspondences.select(np.all(np.isin(correspondences.pairs, own_pairs), axis=1))
    fixed = np.setdiff1d(own_pairs, view)
    adjusted = [adjust_model(near.triangulate(each, 2 * MAX_ERROR_SIGMAS)[0], 8, fixed) for each in trials]
    scores = [score_model(near.triangulate(each)[0]) for each in adjusted]
    distinct = rotation_angle(*(each.cam_from_world[view, :, :3] for each in adjusted)) > _DISTINCT_DEG
    return trials[int(np.argmax(scores))], float(np.ptp(scores)) if distinct else np.inf
