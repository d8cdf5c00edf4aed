"""How far a finished model can be trusted, by its own evidence."""

from dataclasses import dataclass

import numpy as np

from recon.core import Array, Context, Scene
from recon.geometry.adjustment import Adjustment, Problem, free_intrinsics
from recon.geometry.arrays import norm
from recon.geometry.bundle import Bundle
from recon.geometry.poses import centres_of, rotate, transposed
from recon.plugins.common.ambiguity import unsettled_views
from recon.plugins.common.results import real_bundle

_FEW_POINTS, _FEW_CONFIRMED = 30, 15
_MAX_DOUBT = 0.25  # degrees. No residual shows a bias that the poses have absorbed: the true error is often far larger.
_MAX_ERROR = 0.002  # of the image diagonal
_MIN_PARALLAX = 3.5  # degrees
_MIN_TRAVEL = 0.15  # of the distance to the points
_DRAWS = 16
_CELLS = 4  # along the longer side of an image


@dataclass(frozen=True)
class Assessment:
    """Figures and flags, one for each view."""

    observations: Array
    error: Array
    """The mean reprojection error in pixels."""
    flags: list[str]
    """Why a view's pose may be wrong, or nothing."""
    only_turns: list[bool]
    """For each model, whether its camera moved too little for depth to be measured."""


def assess(scene: Scene, context: Context) -> Assessment:
    """Flag the views that their points hold loosely or fit badly."""
    bundle, count = real_bundle(scene), len(scene.views)
    tracks, observations = bundle.tracks, bundle.support
    error = np.bincount(tracks.view, bundle.errors, count) / np.maximum(observations, 1)
    given = np.isfinite(scene.views.known_pose[:, 0, 0])
    if not len(tracks):
        return Assessment(
            observations,
            error,
            np.where(scene.poses.posed & ~given, "no point confirms it", "").tolist(),
            [False] * len(scene.poses.models),
        )
    turns = [_only_turns(bundle, views) for views in scene.poses.models]
    doubt = _rotation_doubt(bundle, scene.poses.component)
    component, confirmed = scene.poses.component, np.bincount(tracks.view, tracks.lengths[tracks.point] > 2, count)
    causes = {
        "the camera hardly moved": np.array([*turns, False])[scene.poses.component],
        "its matches allow another place, as with repeated structure": unsettled_views(scene, context),
        "few points hold it": observations < _FEW_POINTS,
        "no third view confirms its points": (confirmed < _FEW_CONFIRMED)
        & (np.bincount(component + 1)[component + 1] > 2),
        "its points fit badly": error > _MAX_ERROR * scene.cameras.diagonal[scene.views.camera],
        "it is tied only loosely to the rest": doubt > _MAX_DOUBT,
    }
    flags = np.select(list(causes.values()), list(causes), "")
    return Assessment(observations, error, np.where(scene.poses.posed & ~given, flags, "").tolist(), turns)


def _only_turns(bundle: Bundle, views: Array) -> bool:
    tracks, centres = bundle.tracks, centres_of(bundle.cam_from_world)
    own = np.isin(tracks.view, views)
    if not own.any():
        return False
    distance = np.median(norm(tracks.xyz[tracks.point[own]] - centres[tracks.view[own]]))
    travel = 2 * np.sqrt(centres[views].var(0).sum())
    return bool(np.median(bundle.parallax[tracks.point[own]]) < _MIN_PARALLAX and travel < _MIN_TRAVEL * distance)


def _rotation_doubt(bundle: Bundle, component: Array) -> Array:
    """The standard deviation of each view's rotation against the rest of its model, in degrees, given the lenses.

    It is the spread of the steps that an adjustment would take if the residuals had other signs. Those in one part of
    an image change together: matches that slide along one edge err alike, and many tell no more than a few.
    """
    problem, tracks = Problem(bundle, Adjustment(free_intrinsics(bundle.cameras))), bundle.tracks
    side = bundle.cameras.size[bundle.camera].max(1)[tracks.view, None]
    column, row = np.clip(tracks.pixels / side * _CELLS, 0, _CELLS - 1).astype(int).T
    cell, residuals = (tracks.view * _CELLS + row) * _CELLS + column, bundle.residuals * tracks.weight[:, None]
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_DRAWS, len(component) * _CELLS**2, 1))
    steps = problem.pose_steps(bundle, (residuals * each[cell] for each in signs))
    turns = rotate(transposed(np.nan_to_num(bundle.cam_from_world[:, :, :3])), steps[..., :3])
    for label in range(component.max() + 1):
        turns[:, component == label] -= np.median(turns[:, component == label], axis=1, keepdims=True)
    return np.degrees(np.sqrt((turns**2).sum(2).mean(0)))
