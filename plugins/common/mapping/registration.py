"""Growing a model: finding the next views and their 2D-3D correspondences, and registering them in rounds."""

from dataclasses import dataclass

import numpy as np

from recon.core import Array
from recon.geometry.arrays import spaced_indices
from recon.geometry.bundle import Bundle
from recon.plugins.common.mapping.correspondences import Correspondences
from recon.plugins.common.mapping.refinement import MAX_UNADJUSTED_ERROR_SIGMAS, adjust_growing_model
from recon.plugins.common.mapping.view_pose import MIN_POINTS, register_view

_WINDOW_VIEWS = 32  # in a larger model, only about this many, beside the unregistered views, are adjusted in a round
_ITERATIONS_PER_ROUND = 4  # of that adjustment

_GOOD_TRIANGULATION_ANGLE_DEG = 1.0  # gives a point its full quality of 1
_MIN_POINT_QUALITY = 0.05  # a point at no angle can still register a view that was taken from the same position
_MIN_QUALITY_FRACTION = 0.5  # of the median among a view's points, for a point to be used for its pose
_MAX_POSE_POINTS = 200  # enough to estimate a pose

_MAX_GROWTH_FRACTION = 0.5  # of the registered views: how many more a round may add
_MIN_VISIBILITY_FRACTION = 0.5  # of that of a round's first new view, for another to be tried in the same round
_MIN_RETRY_VISIBILITY_RATIO = 1.2  # to the visibility at which a view failed, for it to be tried again


@dataclass(frozen=True)
class _Correspondences2D3D:
    """Keypoints of unregistered views and the points that they are matched to, one correspondence a row."""

    view: Array
    keypoint: Array
    point: Array
    quality: Array
    """How well the point is triangulated, up to 1."""


def register_views(correspondences: Correspondences, model: Bundle, min_margin: float = 0.0) -> Bundle:
    """Register every view that can be reached from the registered views of `model`, and return the grown model.

    Each round triangulates and adjusts the model near its unregistered views, then adds those that see the most points.
    A view stays unregistered if a second pose comes within `min_margin` of the best one's `score_model`.
    The result's tracks are stale, so triangulate it again before using them.
    """
    failed_visibility = np.zeros(len(model.camera))  # at which each view was last tried in vain
    while True:
        active = _find_active_pairs(correspondences.pairs, model.registered)
        if not active.any():
            return model
        window = correspondences.select(active)
        fixed_views = _find_fixed_views(correspondences.pairs[~active], model.registered)
        model, track_of_keypoint = window.triangulate(model, MAX_UNADJUSTED_ERROR_SIGMAS)
        model = adjust_growing_model(model, _ITERATIONS_PER_ROUND, fixed_views)

        visible = _find_2d_3d_correspondences(window, model, track_of_keypoint)
        visibility = _score_next_views(visible, failed_visibility)
        grown, failed = _register_next_views(window, model, visible, visibility, min_margin)
        if grown is model:
            return model
        failed_visibility[failed] = visibility[failed]
        model = grown


def _find_active_pairs(pairs: Array, registered: Array) -> Array:
    """Mask the pairs of the views beside the unregistered ones, and of enough behind them to give wide baselines."""
    frontier = pairs[registered[pairs].sum(1) == 1]
    in_window = np.zeros_like(registered)
    in_window[frontier] = registered[frontier]
    while in_window.sum() < _WINDOW_VIEWS:
        neighbours = pairs[in_window[pairs].any(1)]
        outside = registered & ~in_window
        if not outside[neighbours].any():
            break
        in_window[neighbours] = registered[neighbours]
    return np.any(in_window[pairs], axis=1)


def _find_fixed_views(inactive_pairs: Array, registered: Array) -> Array:
    """The views that must not move, as they are tied to other registered views by pairs that are not adjusted."""
    return inactive_pairs[registered[inactive_pairs].all(1)].ravel()


def _find_2d_3d_correspondences(
    window: Correspondences, model: Bundle, track_of_keypoint: Array
) -> _Correspondences2D3D:
    """Follow each match from an unregistered view to the point of its other keypoint, if that has one."""
    keypoint, partner = np.vstack([window.matches, window.matches[:, ::-1]]).T
    point = track_of_keypoint[partner]
    found = (point >= 0) & ~model.registered[window.view[keypoint]]

    distinct = np.unique((keypoint[found] << 32) + point[found])
    keypoint, point = np.divmod(distinct, 1 << 32)
    quality = (model.triangulation_angles[point] / _GOOD_TRIANGULATION_ANGLE_DEG).clip(_MIN_POINT_QUALITY, 1)
    return _Correspondences2D3D(window.view[keypoint], keypoint, point, quality)


def _score_next_views(visible: _Correspondences2D3D, failed_visibility: Array) -> Array:
    """Each view's visibility, which is the total quality of the points that it sees; 0 if it is not worth trying."""
    count = len(failed_visibility)
    _, first_of_keypoint = np.unique(visible.keypoint, return_index=True)
    keypoint_counts = np.bincount(visible.view[first_of_keypoint], minlength=count)
    visibility = np.bincount(visible.view, visible.quality, count)
    visibility[keypoint_counts < MIN_POINTS] = 0
    visibility[visibility < _MIN_RETRY_VISIBILITY_RATIO * failed_visibility] = 0
    return visibility


def _register_next_views(
    window: Correspondences, model: Bundle, visible: _Correspondences2D3D, visibility: Array, min_margin: float
) -> tuple[Bundle, list[int]]:
    """Register one round's views, the best first. Return the model, itself if none was added, and the failures."""
    best_first = np.argsort(-visibility, kind="stable")[: np.count_nonzero(visibility)]
    max_added = int(_MAX_GROWTH_FRACTION * model.registered.sum())
    added: list[int] = []
    failed: list[int] = []
    for view in best_first.tolist():
        if added and visibility[view] < _MIN_VISIBILITY_FRACTION * visibility[added[0]]:
            break
        rows = _choose_pose_correspondences(visible, view)
        points = model.tracks.xyz[visible.point[rows]]
        grown = register_view(window, model, view, visible.keypoint[rows], points, min_margin)
        if grown is None:
            failed.append(view)
            continue
        model = grown
        added.append(view)
        if len(added) >= max_added:
            break
    return model, failed


def _choose_pose_correspondences(visible: _Correspondences2D3D, view: int) -> Array:
    """The rows from which to estimate a view's pose: an even sample of its better triangulated points."""
    rows = np.flatnonzero(visible.view == view)
    quality = visible.quality[rows]
    rows = rows[quality >= _MIN_QUALITY_FRACTION * np.median(quality)]
    return rows[spaced_indices(len(rows), _MAX_POSE_POINTS)]
