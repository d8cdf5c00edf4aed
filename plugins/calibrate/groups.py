"""Choosing the groups that calibrate the cameras, and reconstructing each under several hypotheses."""

import logging
from collections.abc import Iterator

import numpy as np

from recon.core import Array, Cameras, Context, Group, PairConfiguration, Scene
from recon.geometry.arrays import indices_by, spread
from recon.geometry.bundle import Bundle
from recon.plugins.common.grouping import Neighbours
from recon.plugins.common.mapping.correspondences import Correspondences, score_model
from recon.plugins.common.mapping.incremental import (
    MATCHES_PER_PAIR,
    agrees_with_pairs,
    polish_model,
    reconstruct_incrementally,
)
from recon.plugins.common.mapping.video import match_keyframes, split_into_chunks, track_frames
from recon.plugins.common.pairs import group_matches

log = logging.getLogger(__name__)

_START_FOCALS = 0.6, 1.1, 2.2  # times the guess from the image size: a wide, a normal and a long lens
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
    return (chunks[index] for index in np.random.default_rng(0).permutation(spread(len(chunks), count)))


def reconstruct_groups(scene: Scene, context: Context, groups: list[Array], video: bool) -> list[tuple[Array, Bundle]]:
    """The views and the best model of each group that gives one. A model may have split the scene's cameras."""
    gathered = context.map("matching", _gather, ((scene.group(views, video),) for views in groups))
    groups = [views[rows] for views, (rows, _) in zip(groups, gathered, strict=True)]
    cameras, tasks, owners = scene.cameras, [], []
    for index, views in enumerate(groups):
        for ratio in _START_FOCALS if cameras.guessed_focal[scene.views.camera[views]].any() else [1]:
            start = cameras.with_focal(cameras.focal * np.where(cameras.guessed_focal, ratio, 1))
            tasks.append((gathered[index][1], start, scene.views.camera[views]))
            owners.append(index)
    found, best = context.map("calibrating", _reconstruct, tasks), {}
    for index, own in indices_by(np.array(owners)).items():
        if model := max(filter(None, (found[row] for row in own)), key=score_model, default=None):
            best[index] = model
    tasks_again = ((gathered[index][1], model, cameras) for index, model in best.items())
    return list(
        zip((groups[index] for index in best), context.map("calibrating", _reconsider, tasks_again), strict=True)
    )


def _gather(context: Context, group: Group) -> tuple[Array, Correspondences]:
    """Some rows of a group, and the correspondences among them."""
    if group.consecutive:
        rows, correspondences = match_keyframes(track_frames(context, group), group)
        return rows, correspondences.thin(MATCHES_PER_PAIR)
    correspondences = Correspondences.of(group.pairs, group_matches(context, group))
    return np.arange(len(group.views)), correspondences.thin(MATCHES_PER_PAIR)


def _reconstruct(context: Context, correspondences: Correspondences, cameras: Cameras, camera: Array) -> Bundle | None:
    return reconstruct_incrementally(correspondences, cameras, camera, starts=1)


def _reconsider(context: Context, correspondences: Correspondences, model: Bundle, given: Cameras) -> Bundle:
    """Start again from a model's intrinsics if some pairs contradict it, and try it with a camera for each view."""
    if not agrees_with_pairs(correspondences, model):
        again = reconstruct_incrementally(correspondences, model.cameras, model.camera)
        model = max(model, again or model, key=score_model)
    if not given.assumed[model.camera].any():
        return model
    start = model.replace(cameras=given).split_cameras(given.assumed, np.arange(len(model.camera)))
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
