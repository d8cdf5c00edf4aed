"""Checking local models against themselves, against the pairs' matches, and against each other."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from recon.core import Array, Context, Edges, Group, LocalModel, PairStatus, Scene
from recon.geometry.arrays import Record, spaced_indices
from recon.geometry.graphs import adjacency, best_path_products, find_pair_rows, label_components, pairs_apart
from recon.geometry.poses import centres_of, rotate, transposed
from recon.geometry.triangulation import triangulate_pairs
from recon.plugins.common.local_models.depth_grids import coarsen_model, find_overlapping_models, rotation_disagreement
from recon.plugins.common.pairs.two_view_geometry import TwoViewGeometry, group_matches
from recon.plugins.common.pairs.view_graph import fetch_matches

log = logging.getLogger(__name__)

MAX_RAY_ERROR = 0.05
"""The largest median error of a true pair's matches under rough poses, as a fraction of the image diagonal."""
NOISE_RAY_ERROR = 0.001
"""An error that small is keypoint noise: no further inference would improve on it."""
MIN_COVISIBILITY = 0.05
_MAX_ROUND_TRIP_ERROR = 0.015  # of the image diagonal
_MIN_CONFIDENCE = 0.3  # of a depth that is used
_COVISIBILITY_MATCHES = 100  # the matches that two wholly covisible views are worth
_MAX_DISAGREEMENT_DEG = 8.0  # between the rotations that two local models give their common views
_SAMPLES = 12  # along each side of an image


@dataclass(frozen=True, eq=False)
class VerifiedLocalModel(Record):
    """A local model, and the pairs of its views that were verified to overlap."""

    model: LocalModel
    pairs: Array
    """(m, 2) views, numbered as `model.view` is."""
    weight: Array
    """(m,) their covisibility."""
    error: float
    """The median ray error of the pairs that have matches; infinite without any."""


def sample_pixels(model: LocalModel) -> Array:
    """(views, n, 2) a coarse grid of pixels for each row of a model."""
    steps = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
    return np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2) * model.cameras.size[:, None]


def measure_covisibility(model: LocalModel, pairs: Array, tolerance: float = _MAX_ROUND_TRIP_ERROR) -> Array:
    """For ordered pairs of rows, the fraction of the first's pixels that go to the second and back by both depths."""
    pixels, rows = sample_pixels(model), np.arange(len(model))[:, None]
    points, confidence = model.lift(rows, pixels)
    usable = (confidence >= _MIN_CONFIDENCE)[pairs[:, 0]]
    first, second = pairs[:, :1], pairs[:, 1:]
    returned, confidence = model.lift(second, np.nan_to_num(model.project(second, points[pairs[:, 0]]), nan=-1))
    close = model.reprojection_error(first, returned, pixels[pairs[:, 0]]) < tolerance
    return (close & (confidence >= _MIN_CONFIDENCE) & usable).sum(1) / np.maximum(usable.sum(1), 20)


def measure_ray_errors(model: LocalModel, pairs: Array, geometries: list[TwoViewGeometry]) -> Array:
    """(2, n) the median reprojection errors of the matches of n pairs of rows, as fractions of the image diagonal.

    The first row is ray verification: the error of the rays' midpoint. A repeated facade can pass that, as its false
    matches lie along epipolar lines. So the second is the transfer error through the model's depth.
    """
    if not geometries:
        return np.empty((2, 0))
    pixels = np.stack([each.pixels[np.resize(spaced_indices(len(each), 48), 48)] for each in geometries]).astype(float)
    rows = np.broadcast_to(pairs[:, None, :], pixels.shape[:3])
    rays = rotate(transposed(model.cam_from_local[rows, :, :3]), model.cameras.rays(rows, pixels))
    origins = centres_of(model.cam_from_local)[rows]
    midpoints = triangulate_pairs(origins.reshape(-1, 2, 3), rays.reshape(-1, 2, 3)).reshape(len(pairs), -1, 1, 3)
    horizon = origins + 1e9 * rays[:, :, ::-1]  # rays that are parallel, or nearly so, meet there
    by_rays = np.minimum(
        model.reprojection_error(rows, midpoints, pixels), model.reprojection_error(rows, horizon, pixels)
    ).max(2)
    points, confidence = model.lift(rows, pixels)
    by_depth = model.reprojection_error(rows[..., ::-1], points, pixels[:, :, ::-1])
    by_depth = np.where(confidence >= _MIN_CONFIDENCE, by_depth, np.inf).min(2)
    return np.median([by_rays, np.where(np.isfinite(by_depth), by_depth, by_rays)], axis=2)


def confirm_suspected_pairs(scene: Scene, context: Context, world: LocalModel) -> Scene:
    """Verify the suspected doppelgangers whose matches fit the poses and depth of `world`, a row for each view."""
    candidates = scene.candidates
    rows = np.flatnonzero((candidates.status == PairStatus.SUSPECTED) & scene.poses.together(candidates.pairs))
    errors = measure_ray_errors(world, candidates.pairs[rows], fetch_matches(scene, context, candidates.select(rows)))
    confirmed = rows[errors.max(0) <= MAX_RAY_ERROR]
    if len(rows):
        log.debug("the poses confirm %d of %d suspected doppelgangers as true pairs", len(confirmed), len(rows))
    return scene.replace(candidates=candidates.assign(confirmed, status=PairStatus.VERIFIED))


def verify_local_model(context: Context, group: Group, model: LocalModel) -> VerifiedLocalModel | None:
    """Apply the covisibility filter and ray verification, and keep the largest part that holds together."""
    count = len(model)
    edges = pairs_apart(count, (1, 3, 9)) if group.consecutive else np.column_stack(np.triu_indices(count, 1))
    covisibility = np.maximum(measure_covisibility(model, edges), measure_covisibility(model, edges[:, ::-1]))

    row = np.full(len(group.views), -1)
    row[model.view] = np.arange(count)
    found = group_matches(context, group)
    matched = [i for i, each in enumerate(found) if len(each) and (row[group.pairs[i]] >= 0).all()]
    pairs = row[group.pairs[matched]]
    errors = measure_ray_errors(model, pairs, [found[i] for i in matched])
    agree = errors.max(0) <= MAX_RAY_ERROR
    # Matches vote on the model, on each view and on each edge. Blank walls yield a few false ones along their
    # straight edges, so it takes more than a few to overrule what the depths agree on.
    votes = np.array([len(found[i]) for i in matched]) * np.where(agree, 2.0, -1.0)
    credit, view_credit = _COVISIBILITY_MATCHES * covisibility, np.zeros(count)
    np.maximum.at(view_credit, edges, credit[:, None])
    if votes.sum() + view_credit.max() < 0:
        return None
    upheld = np.bincount(pairs.ravel(), np.repeat(votes, 2), count) + view_credit >= 0
    on_edge = np.append(votes, 0)[find_pair_rows(pairs, edges)]
    accepted = (on_edge > 0) | ((covisibility >= MIN_COVISIBILITY) & upheld[edges].all(1) & (on_edge + credit > 0))

    kept = label_components(count, edges[accepted]) == 0
    accepted &= kept[edges[:, 0]]
    edges, weight = edges[accepted], covisibility[accepted]
    if not len(edges):
        return None
    if not group.consecutive:
        weight = best_path_products(adjacency(count, edges, weight).toarray())[tuple(edges.T)]
    error = float(np.median(errors[0, agree])) if agree.any() else np.inf
    whole = model if kept.all() else model.select(kept)
    return VerifiedLocalModel(whole, model.view[edges], np.maximum(weight, MIN_COVISIBILITY), error)


def infer(
    scene: Scene, context: Context, groups: list[Array], consecutive: bool = False
) -> list[VerifiedLocalModel | None]:
    """Reconstruct and verify each group of the scene's views. The results number their views as the scene does."""
    tasks = ((scene.group(members, consecutive),) for members in groups)
    results = context.map("reconstructing", _infer, tasks, context.tool("backbone"))
    if groups:
        sizes = sum(len(each.model) for each in results if each), sum(map(len, groups))
        log.debug(
            "%d of %d groups gave a model, with %d of their %d views", sum(map(bool, results)), len(groups), *sizes
        )
    return [
        each and each.replace(model=each.model.replace(view=members[each.model.view]), pairs=members[each.pairs])
        for members, each in zip(groups, results, strict=True)
    ]


def select_consistent_models(results: Iterable[VerifiedLocalModel | None]) -> list[VerifiedLocalModel]:
    """Drop each model that most of those it overlaps contradict. Of two that only contradict each other, the worse."""
    found = list(filter(None, results))
    balance = np.zeros(len(found))
    for (first, second), (here, there) in find_overlapping_models([each.model for each in found]).items():
        poses = found[first].model.cam_from_local[here], found[second].model.cam_from_local[there]
        if len(here) > 1 and rotation_disagreement(*poses) > _MAX_DISAGREEMENT_DEG:
            worse = found[first].error > found[second].error
            balance[[first, second]] -= worse, not worse
        elif len(here) > 1:
            balance[[first, second]] += 0.5
    if (balance < 0).any():
        log.debug("dropped %d of %d local models that their neighbours contradict", (balance < 0).sum(), len(found))
    return [each for each, keep in zip(found, balance >= 0, strict=True) if keep]


def with_models(scene: Scene, results: Iterable[VerifiedLocalModel | None]) -> Scene:
    """The scene with these local models and their edges added."""
    models, edges = list(scene.locals), [scene.edges]
    for each in filter(None, results):
        edges.append(Edges.of(np.sort(each.pairs, axis=1), each.weight, len(models)))
        models.append(each.model)
    return scene.replace(locals=tuple(models), edges=Edges.concatenate(edges))


def _infer(context: Context, group: Group) -> VerifiedLocalModel | None:
    model = context.reconstruct(group)
    return verify_local_model(context, group, coarsen_model(model)) if model else None
