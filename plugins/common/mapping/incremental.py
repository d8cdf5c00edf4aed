"""Incremental reconstruction of a small group: an initial pair, registration, and a check against all the pairs."""

from collections.abc import Iterator

import numpy as np

from recon.core import Array, Cameras, Tracks
from recon.geometry.arrays import spaced_indices, unit
from recon.geometry.bundle import Bundle
from recon.geometry.poses import pose, rotate, transform
from recon.plugins.common.mapping.correspondences import MAX_ERROR_SIGMAS, Correspondences, score_model
from recon.plugins.common.mapping.registration import MIN_POINTS, adjust_model, register_views

MATCHES_PER_PAIR = 80
"""Enough to estimate poses from. The rest only add points."""
_PAIRS_COMPARED = 8
_STARTS_TRIED = 3
_ENOUGH_ANGLE_DEG = 12.0  # a wider triangulation angle makes an initial pair no better
_MIN_ANGLE_DEG = 1.0
_NARROW_DEG = 15.0  # the spread of a view's points below which depth reversal is tried
_MIN_AGREEMENT = 0.75
_MIN_MARGIN = 1.5  # observations: a view with a closer second pose is left to a larger model, or to a network


def reconstruct_incrementally(
    correspondences: Correspondences, cameras: Cameras, camera: Array, starts: int = _STARTS_TRIED
) -> Bundle | None:
    """The best model that grows from one of a few initial pairs. It stops at one that agrees with all the pairs."""
    empty = Bundle(np.full((len(camera), 3, 4), np.nan), camera, cameras, Tracks.empty())
    models = []
    for _, start in zip(range(starts), _find_initial_pairs(correspondences, empty), strict=False):
        model = polish_model(correspondences, register_views(correspondences, start, _MIN_MARGIN))
        if _is_narrow(model):
            twin = polish_model(correspondences, _reverse_depth(model), rough=True)
            model = max(model, twin, key=score_model)
        models.append(model)
        if agrees_with_pairs(correspondences, model):
            break
    return max((model for model in models if len(model.tracks) >= MIN_POINTS), key=score_model, default=None)


def agrees_with_pairs(correspondences: Correspondences, model: Bundle) -> bool:
    """Whether a model has all the views that its pairs reach, and most matches of each of those pairs fit it."""
    reached = model.registered[correspondences.pairs].any(1)
    return bool(reached.any() and (correspondences.agreement(model)[reached] > _MIN_AGREEMENT).all())


def polish_model(correspondences: Correspondences, model: Bundle, rough: bool = False) -> Bundle:
    """Triangulate and adjust twice, the first time with a wide tolerance. Views with too few points lose their pose."""
    for max_error in ((8 if rough else 2) * MAX_ERROR_SIGMAS, MAX_ERROR_SIGMAS):
        model = adjust_model(correspondences.triangulate(model, max_error)[0], 10)
    weak = model.observation_counts < MIN_POINTS
    poses = np.where(weak[:, None, None], np.nan, model.cam_from_world)
    return model.replace(cam_from_world=poses, tracks=model.tracks.observed(~weak[model.tracks.view]))


def _find_initial_pairs(correspondences: Correspondences, empty: Bundle) -> Iterator[Bundle]:
    """Two-view models, those with many points at a good triangulation angle first."""
    order = np.argsort(-correspondences.lengths, kind="stable")
    # The best-matched pairs of a dense capture have the smallest baselines, so look further down as well.
    places = spaced_indices(len(order), _PAIRS_COMPARED) ** 2 // max(len(order), 1)
    found = []
    for row in order[np.union1d(places, np.arange(min(len(order), _PAIRS_COMPARED // 2)))]:
        pair = correspondences.select(np.arange(len(order)) == row)
        model = _reconstruct_pair(pair, empty)
        angles = model.triangulation_angles[model.triangulation_angles > _MIN_ANGLE_DEG]
        if len(angles) >= max(MIN_POINTS, len(pair.matches) / 4):
            found.append((np.minimum(angles, _ENOUGH_ANGLE_DEG).sum(), model))
    for _, model in sorted(found, key=lambda each: -each[0]):
        yield model


def _reconstruct_pair(pair: Correspondences, empty: Bundle) -> Bundle:
    models = []
    for second_from_first in pair.relative_poses(empty):
        poses = empty.cam_from_world.copy()
        poses[pair.pairs[0]] = np.eye(3, 4), second_from_first
        models.append(empty.replace(cam_from_world=poses))
    return pair.triangulate(max(models, key=lambda model: np.nansum(1 / (1 + pair.errors(model) ** 2))))[0]


def _is_narrow(model: Bundle) -> bool:
    """Whether the views see their points within so small an angle that perspective hardly tells near from far."""
    if not len(model.tracks):
        return False
    rays = model.cameras.rays(model.camera[model.tracks.view], model.tracks.pixels)
    return bool(np.degrees(np.sqrt(rays.var(0).sum())) < _NARROW_DEG)


def _reverse_depth(model: Bundle) -> Bundle:
    """The poses from which the scene, turned inside out about its centre, looks the same but for perspective."""
    centre = np.median(model.tracks.xyz, axis=0)
    seen = transform(model.cam_from_world, centre)
    sight = unit(seen)
    rotations = (2 * sight[:, :, None] * sight[:, None] - np.eye(3)) @ model.cam_from_world[:, :, :3]
    return model.replace(cam_from_world=pose(rotations, seen - rotate(rotations, centre)))
