"""Incremental reconstruction of a small group: an initial pair, registration, and a check against all the pairs."""

import numpy as np

from recon.core import Array, Cameras, Tracks
from recon.geometry.arrays import spaced_indices, unit
from recon.geometry.bundle import Bundle
from recon.geometry.poses import pose, rotate, transform
from recon.plugins.common.mapping.correspondences import MAX_ERROR_SIGMAS, Correspondences, score_model
from recon.plugins.common.mapping.refinement import MAX_UNADJUSTED_ERROR_SIGMAS, adjust_model
from recon.plugins.common.mapping.registration import register_views
from recon.plugins.common.mapping.view_pose import MIN_POINTS

MATCHES_PER_PAIR = 80
"""The number of matches to subsample each pair to. It is enough to estimate poses, and more would only add points."""

_MAX_STARTS = 3  # initial pairs to grow a model from, by default
# The candidates for the initial pair. In a dense capture, those with the most matches have the smallest baselines.
_TOP_INITIAL_PAIRS = 4  # those with the most matches
_SPREAD_INITIAL_PAIRS = 8  # and these, from all over the ranking
_MIN_TRIANGULATION_ANGLE_DEG = 1.0  # for a point of an initial pair to count
_ENOUGH_TRIANGULATION_ANGLE_DEG = 12.0  # a wider angle makes such a point no better
_MIN_TRIANGULATED_FRACTION = 0.25  # of an initial pair's matches that must give such points

_MIN_MARGIN_OBSERVATIONS = 1.5  # a view with a closer second pose is left to a larger model, or to a network
_MAX_ROUGH_ERROR_SIGMAS = 8 * MAX_ERROR_SIGMAS  # to triangulate from poses that were not fitted to the matches
_POLISH_ITERATIONS = 10  # of each of the two adjustments
_NARROW_SPREAD_DEG = 15.0  # the standard deviation of the rays' directions below which depth reversal is tried
_MIN_AGREEMENT = 0.75  # the fraction of each pair's matches that must fit a model for it to be accepted at once


def reconstruct_incrementally(
    correspondences: Correspondences, cameras: Cameras, camera: Array, starts: int = _MAX_STARTS
) -> Bundle | None:
    """Grow a model from each of up to `starts` initial pairs, and return the best, or None if none has enough points.

    It stops at the first model that agrees with all the pairs. `camera` is (views,) each view's row in `cameras`.
    """
    no_poses = np.full((len(camera), 3, 4), np.nan)
    empty = Bundle(no_poses, camera, cameras, Tracks.empty())
    models = []
    for initial in _find_initial_pairs(correspondences, empty)[:starts]:
        model = register_views(correspondences, initial, _MIN_MARGIN_OBSERVATIONS)
        model = polish_model(correspondences, model)
        if _has_narrow_field_of_view(model):
            twin = polish_model(correspondences, _reverse_depth(model), rough=True)
            model = max(model, twin, key=score_model)
        if len(model.tracks) >= MIN_POINTS:
            models.append(model)
        if agrees_with_pairs(correspondences, model):
            break
    return max(models, key=score_model, default=None)


def agrees_with_pairs(correspondences: Correspondences, model: Bundle) -> bool:
    """Whether every pair that has a registered view has both registered, with most of its matches fitting the poses."""
    reached = model.registered[correspondences.pairs].any(1)
    if not reached.any():
        return False
    agreement = correspondences.agreement(model)[reached]
    return bool((agreement > _MIN_AGREEMENT).all())


def polish_model(correspondences: Correspondences, model: Bundle, rough: bool = False) -> Bundle:
    """Triangulate and adjust a model twice, then unregister the views that see too few points.

    The first pass has a wide tolerance, and a much wider one if the poses are only `rough`.
    """
    first_max_error = _MAX_ROUGH_ERROR_SIGMAS if rough else MAX_UNADJUSTED_ERROR_SIGMAS
    for max_error in (first_max_error, MAX_ERROR_SIGMAS):
        model, _ = correspondences.triangulate(model, max_error)
        model = adjust_model(model, _POLISH_ITERATIONS)

    weak = model.observation_counts < MIN_POINTS
    poses = np.where(weak[:, None, None], np.nan, model.cam_from_world)
    tracks = model.tracks.observed(~weak[model.tracks.view])
    return model.replace(cam_from_world=poses, tracks=tracks)


def _find_initial_pairs(correspondences: Correspondences, empty: Bundle) -> list[Bundle]:
    """Two-view models to start from, those with many points at a good triangulation angle first."""
    scored = []
    for row in _choose_initial_candidates(correspondences):
        pair = correspondences.select_pair(row)
        model = _reconstruct_pair(pair, empty)
        angles = model.triangulation_angles
        angles = angles[angles > _MIN_TRIANGULATION_ANGLE_DEG]
        if len(angles) >= max(MIN_POINTS, _MIN_TRIANGULATED_FRACTION * len(pair.matches)):
            score = np.minimum(angles, _ENOUGH_TRIANGULATION_ANGLE_DEG).sum()
            scored.append((score, model))
    scored.sort(key=lambda each: -each[0])
    return [model for _, model in scored]


def _choose_initial_candidates(correspondences: Correspondences) -> Array:
    """The rows of the pairs with the most matches, and of a few at quadratically growing ranks below them."""
    most_matches_first = np.argsort(-correspondences.lengths, kind="stable")
    count = len(most_matches_first)
    top_ranks = np.arange(min(count, _TOP_INITIAL_PAIRS))
    spread_ranks = spaced_indices(count, _SPREAD_INITIAL_PAIRS) ** 2 // max(count, 1)
    return most_matches_first[np.union1d(spread_ranks, top_ranks)]


def _reconstruct_pair(pair: Correspondences, empty: Bundle) -> Bundle:
    """Triangulate a single pair under the relative pose that fits its matches best."""
    first, second = pair.pairs[0]
    models = []
    for second_from_first in pair.estimate_relative_poses(empty):
        poses = empty.cam_from_world.copy()
        poses[first] = np.eye(3, 4)
        poses[second] = second_from_first
        models.append(empty.replace(cam_from_world=poses))

    def count_inliers(model: Bundle) -> float:
        return np.nansum(1 / (1 + pair.errors(model) ** 2))

    model, _ = pair.triangulate(max(models, key=count_inliers))
    return model


def _has_narrow_field_of_view(model: Bundle) -> bool:
    """Whether the views see their points within so small an angle that perspective hardly tells near from far."""
    if not len(model.tracks):
        return False
    rays = model.cameras.rays(model.camera[model.tracks.view], model.tracks.pixels)
    spread = np.sqrt(rays.var(0).sum())
    return bool(np.degrees(spread) < _NARROW_SPREAD_DEG)


def _reverse_depth(model: Bundle) -> Bundle:
    """The poses of the Necker reversal: the scene, mirrored through its centre, looks the same but for perspective."""
    centre = np.median(model.tracks.xyz, axis=0)
    centre_in_camera = transform(model.cam_from_world, centre)
    axes = unit(centre_in_camera)
    half_revolutions = 2 * axes[:, :, None] * axes[:, None] - np.eye(3)  # about each view's ray to the centre
    rotations = half_revolutions @ model.cam_from_world[:, :, :3]
    translations = centre_in_camera - rotate(rotations, centre)
    return model.replace(cam_from_world=pose(rotations, translations))
