"""Registering one view: its absolute pose from 2D-3D correspondences, checked against its 2D-2D matches.

A trial is the model with the view added at one possible pose.
"""

from dataclasses import dataclass

import numpy as np

from recon.core import Array, Cameras, Tracks
from recon.geometry.adjustment import adjust
from recon.geometry.arrays import norm
from recon.geometry.bundle import Bundle
from recon.geometry.estimation import fit_absolute_pose, fit_baseline
from recon.geometry.intrinsics import FOCAL, free_intrinsics
from recon.geometry.poses import compose, invert, rotation_angle, transform
from recon.geometry.problem import Adjustment
from recon.plugins.common.mapping.correspondences import Correspondences, score_model
from recon.plugins.common.mapping.refinement import LOSS, MAX_UNADJUSTED_ERROR_SIGMAS, adjust_growing_model

MIN_POINTS = 12
"""The minimum number of points that a registered view must see."""

_MAX_POSE_ERROR_SIGMAS = 12.0  # of an inlier; wide, as the points are often triangulated from two close views only
_MIN_INLIER_FRACTION = 0.15  # of the view's keypoints that are matched to points
_FOCAL_RATIOS = 1, 0.75, 1.33, 0.55, 1.8, 2.5  # to the guess, tried for a camera of which nothing is known yet
_REPROJECTION_ERROR_WEIGHT = 0.5  # in a trial's score, relative to an epipolar error

# An absolute pose is reliable by itself only if the view has all of these:
_MIN_RELIABLE_PAIRS = 3  # pairs with registered views,
_MANY_POINTS = 60  # or else points
_MIN_RELIABLE_POINT_FRACTION = 0.5  # points, relative to the matches of its best pair
_MIN_RELIABLE_AGREEMENT = 0.8  # the fraction of the matches that fit the pose, in each of those pairs

_MIN_DISTINCT_ROTATION_DEG = 2.0  # between two poses that adjustment would not bring together
_MIN_TIED_SCORE_FRACTION = 0.85  # of the best trial's score, for a distinct one to be tied with it
_TIE_BREAK_ITERATIONS = 8  # of the adjustment of each tied trial


@dataclass(frozen=True)
class _NewView:
    """The view to register, with its 2D-3D correspondences, one a row, and its 2D-2D matches."""

    view: int
    keypoints: Array
    pixels: Array
    weight: Array
    points: Array
    matches: Correspondences
    """Its pairs with registered views."""
    best_pair: Correspondences
    """The one of those with the most matches."""

    def reprojection_errors(self, trial: Bundle) -> Array:
        """The error of each 2D-3D correspondence, in sigmas."""
        in_camera = transform(trial.cam_from_world[self.view], self.points)
        projected = trial.cameras.project(trial.camera[self.view], in_camera)
        return norm(projected - self.pixels) * self.weight

    def score(self, trial: Bundle) -> float:
        """A soft count of the inliers among the 2D-3D correspondences and the best pair's matches."""
        reprojection_errors = _REPROJECTION_ERROR_WEIGHT * self.reprojection_errors(trial)
        errors = np.append(reprojection_errors, self.best_pair.errors(trial))
        return float(np.nansum(LOSS.slope(errors**2)))


def register_view(
    correspondences: Correspondences, model: Bundle, view: int, keypoints: Array, points: Array, min_margin: float
) -> Bundle | None:
    """Return the model with one more view registered, or None if no single pose fits the view's matches.

    `keypoints` is (n,) rows of `correspondences` in that view, and `points` the (n, 3) world points that they are
    matched to. Of two distinct poses, the better must lead by `min_margin` in `score_model`.
    """
    new = _gather_matches(correspondences, model, view, keypoints, points)
    trial = _estimate_absolute_pose(new, model)

    if not _is_reliable(new, trial):
        trials = [trial, *_estimate_poses_from_best_pair(new, trial)]
        trials.sort(key=new.score, reverse=True)
        trial = trials[0]
        tied = _find_tied_trial(new, trials)
        if tied is not None:
            trial, margin = _break_tie(correspondences, new, [trial, tied])
            if margin < min_margin:
                return None

    if _contradicts_best_pair(new, trial) or not _has_enough_inliers(new, trial):
        return None
    return trial


def _gather_matches(
    correspondences: Correspondences, model: Bundle, view: int, keypoints: Array, points: Array
) -> _NewView:
    pairs = correspondences.pairs
    matches = correspondences.select((pairs == view).any(1) & model.registered[pairs].any(1))
    return _NewView(
        view=view,
        keypoints=keypoints,
        pixels=correspondences.pixels[keypoints],
        weight=correspondences.weight[keypoints],
        points=points,
        matches=matches,
        best_pair=matches.select_pair(int(matches.lengths.argmax())),
    )


def _estimate_absolute_pose(new: _NewView, model: Bundle) -> Bundle:
    """Estimate the pose by RANSAC on the 2D-3D correspondences, with the focal length if nothing is known of it yet."""
    row = model.camera[new.view]
    initial = model.cameras.select([row])
    focal_is_unknown = initial.guessed_focal[0] and row not in model.camera[model.registered]
    if not focal_is_unknown:
        return _with_pose(model, new.view, _fit_pose(new, initial))

    trials = []
    for ratio in _FOCAL_RATIOS:
        camera = initial.with_focal(initial.focal * ratio)
        cam_from_world, camera = _refine_pose_and_focal(new, _fit_pose(new, camera), camera)
        trial = _with_pose(model, new.view, cam_from_world)
        trials.append(trial.replace(cameras=model.cameras.assign(row, params=camera.params[0])))
    return max(trials, key=new.score)


def _fit_pose(new: _NewView, camera: Cameras) -> Array:
    max_error_rad = _MAX_POSE_ERROR_SIGMAS / np.median(new.weight) / camera.focal[0]
    return fit_absolute_pose(camera.rays(0, new.pixels), new.points, max_error_rad)


def _refine_pose_and_focal(new: _NewView, cam_from_world: Array, camera: Cameras) -> tuple[Array, Cameras]:
    """Adjust the view by itself, with the points fixed."""
    label = np.arange(len(new.points))
    tracks = Tracks.from_labels(label, np.zeros_like(label), new.pixels, new.weight).replace(xyz=new.points)
    bundle = Bundle(cam_from_world[None], np.zeros(1, np.int64), camera, tracks)
    free = free_intrinsics(camera, FOCAL)
    bundle = adjust(bundle, Adjustment(free, LOSS, iterations=5, tolerance=1e-2, points=False))
    return bundle.cam_from_world[0], bundle.cameras


def _is_reliable(new: _NewView, trial: Bundle) -> bool:
    """Whether the pairs confirm an absolute pose. Few points, or points in a thin strip, fit wrong poses too."""
    if len(new.matches.pairs) < _MIN_RELIABLE_PAIRS and len(new.points) < _MANY_POINTS:
        return False
    if len(new.points) < _MIN_RELIABLE_POINT_FRACTION * len(new.best_pair.matches):
        return False
    return bool(new.matches.agreement(trial).min() >= _MIN_RELIABLE_AGREEMENT)


def _estimate_poses_from_best_pair(new: _NewView, trial: Bundle) -> list[Bundle]:
    """Make a trial of each relative pose of the best pair. The points then need only give the baseline's length."""
    first, second = new.best_pair.pairs[0]
    is_first = first == new.view
    partner_from_world = trial.cam_from_world[second if is_first else first]
    points_in_partner = transform(partner_from_world, new.points)
    rays = trial.cameras.rays(trial.camera[new.view], new.pixels)

    trials = []
    for second_from_first in new.best_pair.estimate_relative_poses(trial):
        view_from_partner = invert(second_from_first) if is_first else second_from_first
        view_from_partner = fit_baseline(view_from_partner, rays, points_in_partner)
        trials.append(_with_pose(trial, new.view, compose(view_from_partner, partner_from_world)))
    return trials


def _find_tied_trial(new: _NewView, best_first: list[Bundle]) -> Bundle | None:
    """The best trial with another rotation than the first's, if it scores nearly as high, as a plane's two poses do."""
    best, *others = best_first
    for other in others:
        if _are_distinct(new.view, other, best):
            return other if new.score(other) > _MIN_TIED_SCORE_FRACTION * new.score(best) else None
    return None


def _break_tie(correspondences: Correspondences, new: _NewView, trials: list[Bundle]) -> tuple[Bundle, float]:
    """Return the one of two trials that explains more of the nearby matches once it is adjusted, and its margin."""
    views = new.matches.pairs
    if len(views) == 1:  # two views of a plane fit both poses, so the partner's other views must decide
        pairs = correspondences.pairs
        views = pairs[np.isin(pairs, views).any(1) & trials[0].registered[pairs].all(1)]
    among_views = np.all(np.isin(correspondences.pairs, views), axis=1)
    nearby = correspondences.select(among_views)
    partners = np.setdiff1d(views, new.view)

    adjusted = []
    scores = []
    for trial in trials:
        model, _ = nearby.triangulate(trial, MAX_UNADJUSTED_ERROR_SIGMAS)
        model = adjust_growing_model(model, _TIE_BREAK_ITERATIONS, partners)
        model, _ = nearby.triangulate(model)
        adjusted.append(model)
        scores.append(score_model(model))

    winner = trials[int(np.argmax(scores))]
    if not _are_distinct(new.view, *adjusted):
        return winner, np.inf  # both led to one pose, so nothing is ambiguous
    return winner, abs(scores[0] - scores[1])


def _contradicts_best_pair(new: _NewView, trial: Bundle) -> bool:
    """Whether most matches of the best pair are outliers, as when the points are those of a repeated structure."""
    return bool(np.median(new.best_pair.errors(trial)) > _MAX_POSE_ERROR_SIGMAS)


def _has_enough_inliers(new: _NewView, trial: Bundle) -> bool:
    """Whether enough keypoints fit the pose. One that is matched to several points counts once."""
    inliers = new.reprojection_errors(trial) < _MAX_POSE_ERROR_SIGMAS
    inlier_count = len(np.unique(new.keypoints[inliers]))
    keypoint_count = len(np.unique(new.keypoints))
    return inlier_count >= max(MIN_POINTS, _MIN_INLIER_FRACTION * keypoint_count)


def _are_distinct(view: int, first: Bundle, second: Bundle) -> bool:
    angle = rotation_angle(first.cam_from_world[view, :, :3], second.cam_from_world[view, :, :3])
    return bool(angle > _MIN_DISTINCT_ROTATION_DEG)


def _with_pose(model: Bundle, view: int, cam_from_world: Array) -> Bundle:
    poses = model.cam_from_world.copy()
    poses[view] = cam_from_world
    return model.replace(cam_from_world=poses)
