"""Checking a local model against itself and against feature matches, before it is trusted."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from recon.core import Array, Context, Edges, Group, LocalModel, Scene
from recon.geometry.arrays import Record, spread
from recon.geometry.graphs import adjacency, best_path_products, components, pairs_apart, rows_in
from recon.geometry.poses import centres_of, rotate, transposed
from recon.geometry.triangulation import triangulate_pairs
from recon.plugins.common.local_models import coarsened
from recon.plugins.common.pairs import Verified, group_matches

MAX_MISS = 0.05
"""The most that a true pair's matches may miss by, in the median, as a share of the image diagonal."""
TIGHT = 0.001
"""A miss that small is keypoint noise: no further inference would improve on it."""
MIN_COVISIBILITY = 0.05
_ROUND_TRIP = 0.015
_SURE = 0.3
_CREDIT = 100  # the matches that two wholly covisible views are worth
_SAMPLES = 12  # along each side of an image


@dataclass(frozen=True, eq=False)
class Checked(Record):
    """A local model and what was verified of it, with views as rows of the group."""

    model: LocalModel
    pairs: Array
    weight: Array
    miss: float
    """The median miss of the pairs that have matches; infinite without any."""


def sample_pixels(model: LocalModel) -> Array:
    """A coarse grid of pixels for each row."""
    steps = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
    return np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2) * model.cameras.size[:, None]


def overlaps(model: LocalModel, pairs: Array, tolerance: float = _ROUND_TRIP) -> Array:
    """For ordered pairs of rows, the share of the first's pixels that go to the second and back through both depths."""
    pixels, rows = sample_pixels(model), np.arange(len(model))[:, None]
    points, confidence = model.lift(rows, pixels)
    sure = confidence >= _SURE
    first, second = pairs[:, :1], pairs[:, 1:]
    returned, confidence = model.lift(second, np.nan_to_num(model.project(second, points[pairs[:, 0]]), nan=-1))
    close = model.miss(first, returned, pixels[pairs[:, 0]]) < tolerance
    return (close & (confidence >= _SURE) & sure[pairs[:, 0]]).sum(1) / np.maximum(sure.sum(1), 20)[pairs[:, 0]]


def match_misses(model: LocalModel, pairs: Array, found: list[Verified]) -> tuple[Array, Array]:
    """How far each pair's matches miss, in the median, as a share of the diagonal.

    The first figure is ray verification: the miss of the rays' midpoint. A repeated facade can pass that, as
    its false matches lie along epipolar lines. So the second is the miss when sent through the model's depth.
    """
    if not found:
        return np.empty(0), np.empty(0)
    pixels = np.stack([each.pixels[np.resize(spread(len(each), 48), 48)] for each in found]).astype(float)
    rows = np.broadcast_to(pairs[:, None, :], pixels.shape[:3])
    rays = rotate(transposed(model.cam_from_local[rows, :, :3]), model.cameras.rays(rows, pixels))
    origins = centres_of(model.cam_from_local)[rows]
    midpoints = triangulate_pairs(origins.reshape(-1, 2, 3), rays.reshape(-1, 2, 3)).reshape(len(pairs), -1, 1, 3)
    horizon = origins + 1e9 * rays[:, :, ::-1]  # rays that are parallel, or nearly so, meet there
    by_rays = np.minimum(model.miss(rows, midpoints, pixels), model.miss(rows, horizon, pixels)).max(2)
    points, confidence = model.lift(rows, pixels)
    by_depth = np.where(confidence >= _SURE, model.miss(rows[..., ::-1], points, pixels[:, :, ::-1]), np.inf).min(2)
    return np.median(by_rays, axis=1), np.median(np.where(np.isfinite(by_depth), by_depth, by_rays), axis=1)


def check(context: Context, group: Group, model: LocalModel) -> Checked | None:
    """The covisibility filter and ray verification. Gives the largest part of the model that holds together."""
    count = len(model)
    edges = pairs_apart(count, (1, 3, 9)) if group.consecutive else np.column_stack(np.triu_indices(count, 1))
    direct = np.maximum(overlaps(model, edges), overlaps(model, edges[:, ::-1]))

    row = np.full(len(group.views), -1)
    row[model.view] = np.arange(count)
    found = group_matches(context, group)
    matched = [i for i, each in enumerate(found) if len(each) and (row[group.pairs[i]] >= 0).all()]
    pairs = row[group.pairs[matched]]
    by_rays, by_depth = match_misses(model, pairs, [found[i] for i in matched])
    agree = np.maximum(by_rays, by_depth) <= MAX_MISS
    # Matches vote on the model, on each view and on each edge. Blank walls yield a few false ones along their
    # straight edges, so it takes more than a few to overrule what the depths agree on.
    votes = np.array([len(found[i]) for i in matched]) * np.where(agree, 2.0, -1.0)
    credit, for_view = _CREDIT * direct, np.zeros(count)
    np.maximum.at(for_view, edges, credit[:, None])
    if votes.sum() + for_view.max() < 0:
        return None
    upheld = np.bincount(pairs.ravel(), np.repeat(votes, 2), count) + for_view >= 0
    on_edge = np.append(votes, 0)[rows_in(pairs, edges)]
    accepted = (on_edge > 0) | ((direct >= MIN_COVISIBILITY) & upheld[edges].all(1) & (on_edge + credit > 0))

    kept = components(count, edges[accepted]) == 0
    accepted &= kept[edges[:, 0]]
    edges, weight = edges[accepted], direct[accepted]
    if not len(edges):
        return None
    if not group.consecutive:
        weight = best_path_products(adjacency(count, edges, weight).toarray())[tuple(edges.T)]
    miss = float(np.median(by_rays[agree])) if agree.any() else np.inf
    whole = model if kept.all() else model.select(kept)
    return Checked(whole, model.view[edges], np.maximum(weight, MIN_COVISIBILITY), miss)


def infer(scene: Scene, context: Context, groups: list[Array], consecutive: bool = False) -> list[Checked | None]:
    """Each group of the scene's views reconstructed and checked, with views as rows of the scene."""
    tasks = ((scene.group(members, consecutive),) for members in groups)
    results = context.map("reconstructing", _infer, tasks, context.tool("backbone"))
    return [
        each and each.replace(model=each.model.replace(view=members[each.model.view]), pairs=members[each.pairs])
        for members, each in zip(groups, results, strict=True)
    ]


def judged(scene: Scene, context: Context, batches: list[Array]) -> Array:
    """The judge's score of each candidate, asked in batches of rows. One that is in several gets its lowest."""
    candidates, groups = scene.candidates, []
    for rows in batches:
        members, pairs = np.unique(candidates.pairs[rows], return_inverse=True)
        groups.append((scene.group(members).replace(pairs=pairs.reshape(-1, 2), effort=candidates.effort[rows]),))
    scores = np.full(len(candidates), np.nan)
    for rows, found in zip(batches, context.map("judging", Context.judge, groups, context.tool("judge")), strict=True):
        scores[rows] = np.fmin(scores[rows], found)
    return np.nan_to_num(scores)


def odds(scores: Array) -> Array:
    """A judge's scores as the candidates' `trust`."""
    return scores / (1 - scores + 1e-6)


def with_models(scene: Scene, results: Iterable[Checked | None]) -> Scene:
    """The scene with these local models and their edges added."""
    models, edges = list(scene.locals), [scene.edges]
    for each in filter(None, results):
        edges.append(Edges.of(np.sort(each.pairs, axis=1), each.weight, len(models)))
        models.append(each.model)
    return scene.replace(locals=tuple(models), edges=Edges.concatenate(edges))


def _infer(context: Context, group: Group) -> Checked | None:
    model = context.reconstruct(group)
    return check(context, group, coarsened(model)) if model else None
