"""Flagging the views whose poses may be wrong, by the finished model's own evidence."""

import numpy as np

from recon.core import Array, Context, Scene
from recon.geometry.adjustment import FOCAL, Adjustment, Problem, free_intrinsics
from recon.geometry.arrays import norm
from recon.geometry.bundle import Bundle
from recon.geometry.graphs import components
from recon.geometry.poses import centres_of, rotate, transposed
from recon.plugins.assess.ambiguity import find_ambiguous_views
from recon.plugins.common.results import real_bundle, view_errors

PURE_ROTATION = "the camera hardly moved"
_MIN_OBSERVATIONS = 30
_MIN_CONFIRMED = 15  # observations of points that a third view sees
_MAX_ROTATION_STD_DEG = 0.25  # no residual shows a bias that the poses have absorbed, so the true error is larger
_MAX_ERROR = 0.002  # of the image diagonal
_MIN_TRIANGULATION_ANGLE_DEG = 3.5
_MIN_TRAVEL = 0.15  # of the distance to the points
_DRAWS = 16
_CELLS = 4  # along the longer side of an image


def flag_views(scene: Scene, context: Context) -> Array:
    """(views,) why each registered view's pose may be wrong, or an empty string."""
    bundle, component = real_bundle(scene), scene.poses.component
    tracks, judged = bundle.tracks, scene.poses.posed & np.isnan(scene.views.known_pose[:, 0, 0])
    if not len(tracks):
        return np.where(judged, "no point confirms it", "")
    rotating = np.array([*(_is_pure_rotation(bundle, views) for views in scene.poses.models), False])
    confirmed = np.bincount(tracks.view, tracks.lengths[tracks.point] > 2, len(component))
    has_third_view = np.bincount(component + 1)[component + 1] > 2
    causes = {
        PURE_ROTATION: rotating[component],
        "its matches allow another place, as with repeated structure": find_ambiguous_views(scene, context),
        "few points hold it": bundle.support < _MIN_OBSERVATIONS,
        "no third view confirms its points": (confirmed < _MIN_CONFIRMED) & has_third_view,
        "its points fit badly": view_errors(bundle) > _MAX_ERROR * scene.cameras.diagonal[scene.views.camera],
        "it is tied only loosely to the rest": _rotation_std(bundle, component) > _MAX_ROTATION_STD_DEG,
    }
    flagged = judged & np.any(list(causes.values()), axis=0)
    causes["it is tied to the rest only through flagged views"] = _find_cut_off(bundle, component, flagged)
    return np.where(judged, np.select(list(causes.values()), list(causes), ""), "")


def _is_pure_rotation(bundle: Bundle, views: Array) -> bool:
    tracks, centres = bundle.tracks, centres_of(bundle.cam_from_world)
    own = np.isin(tracks.view, views)
    if not own.any():
        return False
    distance = np.median(norm(tracks.xyz[tracks.point[own]] - centres[tracks.view[own]]))
    travel = 2 * np.sqrt(centres[views].var(0).sum())
    angle = np.median(bundle.parallax[tracks.point[own]])
    return bool(angle < _MIN_TRIANGULATION_ANGLE_DEG and travel < _MIN_TRAVEL * distance)


def _find_cut_off(bundle: Bundle, component: Array, flagged: Array) -> Array:
    """The views outside the largest part of each model that its points hold together without the flagged views."""
    tracks = bundle.tracks.observed(~flagged[bundle.tracks.view])
    steps = np.column_stack([tracks.view[:-1], tracks.view[1:]])[np.diff(tracks.point) == 0]
    ties, counts = np.unique(steps @ [len(component), 1], return_counts=True)
    part = components(len(component), np.column_stack(np.divmod(ties[counts > 2], len(component))))
    largest = np.full(component.max() + 2, len(component))
    np.minimum.at(largest, component[~flagged], part[~flagged])
    return part != largest[component]


def _rotation_std(bundle: Bundle, component: Array) -> Array:
    """The standard deviation of each view's rotation against the rest of its model, in degrees.

    It is the spread of the steps that an adjustment would take if the residuals had other signs. Those in one part of
    an image change together: matches that slide along one edge err alike, and many tell no more than a few.
    """
    problem, tracks = Problem(bundle, Adjustment(free_intrinsics(bundle.cameras, FOCAL))), bundle.tracks
    side = bundle.cameras.size[bundle.camera].max(1)[tracks.view, None]
    column, row = np.clip(tracks.pixels / side * _CELLS, 0, _CELLS - 1).astype(int).T
    cell, residuals = (tracks.view * _CELLS + row) * _CELLS + column, bundle.residuals * tracks.weight[:, None]
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_DRAWS, len(component) * _CELLS**2, 1))
    steps = problem.pose_steps(bundle, (residuals * each[cell] for each in signs))
    rotations = rotate(transposed(np.nan_to_num(bundle.cam_from_world[:, :, :3])), steps[..., :3])
    for label in range(component.max() + 1):
        rotations[:, component == label] -= np.median(rotations[:, component == label], axis=1, keepdims=True)
    return np.degrees(np.sqrt((rotations**2).sum(2).mean(0)))
