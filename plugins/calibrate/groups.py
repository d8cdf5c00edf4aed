"""Choosing the groups that calibrate the cameras, and reconstructing each under several hypotheses."""

import logging
from collections.abc import Iterator

import numpy as np

from recon.core import Array, Cameras, Context, Group, PairConfiguration, Scene
from recon.geometry.arrays import indices_by, spaced_indices
from recon.geometry.bundle import Bundle
from recon.plugins.common.mapping.correspondences import Correspondences, score_model
from recon.plugins.common.mapping.incremental import (
    MATCHES_PER_PAIR,
    agrees_with_pairs,
    polish_model,
    reconstruct_incrementally,
)
from recon.plugins.common.mapping.video import match_keyframes, split_into_chunks, track_frames
from recon.plugins.common.pairs.neighbourhoods import Neighbours
from recon.plugins.common.pairs.two_view_geometry import group_matches

log = logging.getLogger(__name__)

_START_FOCALS = 1.1, 2.2, 0.6  # times the guess from the image size: a normal, a long and a wide lens
_MAX_CONFIRMING_CHANGE = 0.05  # of the log focal length
_MIN_SPLIT_GAIN = 1.2  # in score; the whole model decides on finer differences between the views


def choose_groups(scene: Scene, wanted: Array, size: int) -> Iterator[Array]:
    """Groups around the views with the most matches in general pairs, while their cameras are still `wanted`."""
    pairs, count = scene.candidates.select(scene.candidates.verified), len(scene.views)
    weights = np.minimum(pairs.inliers, 300) * np.where(pairs.configuration == PairConfiguration.GENERAL, 1, 0.1)
    neighbours, used = Neighbours(count, pairs.pairs, weights), np.zeros(count, bool)
    merit = np.bincount(pairs.pairs.ravel(), np.repeat(weights, 2), count)
    for centre in np.argsort(-merit, kind="stable")[: np.count_nonzero(merit)].tolist():
        if not used[centre] and wanted[scene.views.camera[centre]]:
            group = np.sort(neighbours.spread_from(centre, size, set()))
            if used[group].mean() < 0.5:
                used[group] = True
                yield group


def choose_chunks(scene: Scene, count: int) -> Iterator[Array]:
    """Chunks from all over a video, in an order that spreads the first few too."""
    chunks = split_into_chunks(len(scene.views))
    return (chunks[index] for index in np.random.default_rng(0).permutation(spaced_indices(len(chunks), count)))


def reconstruct_group(
    context: Context, group: Group, views: Array, cameras: Cameras, camera: Array
) -> tuple[Array, Bundle] | None:
    """The views that were used of those in a group, and their best model, which may have split the cameras.

    `cameras` are the scene's, and `camera` is the row of each of the group's views. Several focal lengths are
    tried, until a model confirms its own.
    """
    rows, correspondences = _gather(context, group)
    camera, models = camera[rows], []
    focals = [np.where(cameras.guessed_focal, ratio * cameras.prior[:, 0], cameras.focal) for ratio in _START_FOCALS]
    for focal in [cameras.focal, *focals] if cameras.guessed_focal[camera].any() else [cameras.focal]:
        model = reconstruct_incrementally(correspondences, cameras.with_focal(focal), camera, starts=1)
        if model and _confirms(correspondences, model, focal):
            return views[rows], model
        models.append(model)
    model = max(filter(None, models), key=score_model, default=None)
    return (views[rows], _reconsider(correspondences, model, cameras)) if model else None


def _gather(context: Context, group: Group) -> tuple[Array, Correspondences]:
    """Some rows of a group, and the correspondences among them."""
    if group.consecutive:
        rows, correspondences = match_keyframes(track_frames(context, group), group)
        return rows, correspondences.thin(MATCHES_PER_PAIR)
    correspondences = Correspondences.of(group.pairs, group_matches(context, group))
    return np.arange(len(group.views)), correspondences.thin(MATCHES_PER_PAIR)


def _confirms(correspondences: Correspondences, model: Bundle, focal: Array) -> bool:
    """Whether a model has most views, kept the focal lengths, and fits the matches as well as their own pairs do."""
    change = np.abs(np.log(model.cameras.focal / focal)).max()
    excess = np.nanmedian(correspondences.errors(model) / correspondences.noise[correspondences.pair].clip(1e-9))
    return bool(model.registered.mean() > 0.5 and change < _MAX_CONFIRMING_CHANGE and excess < 1)


def _reconsider(correspondences: Correspondences, model: Bundle, given: Cameras) -> Bundle:
    """Start again from a model's intrinsics if some pairs contradict it, and try it with a camera for each view."""
    if not agrees_with_pairs(correspondences, model):
        again = reconstruct_incrementally(correspondences, model.cameras, model.camera)
        model = max(model, again or model, key=score_model)
    if not given.assumed[model.camera].any():
        return model
    guessed = given.with_focal(np.where(given.assumed, given.prior[:, 0], given.focal))
    start = model.replace(cameras=guessed).split_cameras(given.assumed, np.arange(len(model.camera)))
    separate = reconstruct_incrementally(correspondences, start.cameras, start.camera, starts=1)
    if separate is None or score_model(separate) <= score_model(model):
        return model
    # More freedom may only have led past a local minimum, so the shared camera gets these poses to start from too.
    params = model.cameras.params.copy()
    for row, own in indices_by(model.camera[separate.registered]).items():
        params[row] = np.median(separate.cameras.params[separate.camera[separate.registered][own]], axis=0)
    shared = model.replace(cam_from_world=separate.cam_from_world, cameras=given.replace(params=params))
    model = max(model, polish_model(correspondences, shared, rough=True), key=score_model)
    return separate if score_model(separate) > _MIN_SPLIT_GAIN * score_model(model) else model
