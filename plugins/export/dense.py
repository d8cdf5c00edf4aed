"""Exporting a dense point cloud, fused from the views' depth maps."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt

from recon.core import Array, Context, Exporter, LocalModel, Scene, View
from recon.geometry.arrays import indices_by
from recon.geometry.poses import invert, transform
from recon.plugins.common.adjustment.keyframes import select_keyframes
from recon.plugins.common.formats.ply import ply_header, ply_vertices
from recon.plugins.common.images.reading import pixel_grid, read_colour, read_mask
from recon.plugins.common.local_models.alignment import build_world_model
from recon.plugins.common.local_models.covisibility import find_covisible_pairs
from recon.plugins.common.local_models.depth_planning import DepthQuestion, plan_depth_maps
from recon.plugins.common.results.models import split_into_models

_COMPARED_NEIGHBOURS = 6  # the views that each depth map is checked against
_MAX_UNTHINNED_VIEWS = 100
_REDUNDANT_FRACTION = 0.85  # of a view's image
_MIN_DEPTH_CONFIDENCE = 0.3  # a depth with less neither gives a point nor confirms one
_NEARER_DEPTH_RATIO = 0.9  # a neighbour that sees a point at less than this times the depth writes it instead


@dataclass(frozen=True)
class Dense(Exporter):
    """Fuses the depth tool's maps into coloured points, in dense/0.ply. Of a video, only keyframes are used. Of over
    100 views, those that mostly repeat another are skipped."""

    agreeing: Annotated[int, Ge(0)] = 2
    """How many other views must confirm a point's depth."""
    tolerance: Annotated[float, Gt(0)] = 0.01
    """The largest difference between two depths that agree, as a fraction of the depth."""

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        (folder / "dense").mkdir()
        is_used = scene.poses.posed if len(scene.candidates) else select_keyframes(scene)
        world = build_world_model(scene)
        for index, (views, model) in enumerate(zip(scene.poses.models, split_into_models(scene), strict=True)):
            views = _drop_redundant_views(world, views[is_used[views]])
            batches = self._fuse_views(scene, world, views, context)
            _stream_to_ply(folder / f"dense/{index}.ply", batches, double=model.far_origin is not None)

    def _fuse_views(
        self, scene: Scene, world: LocalModel, views: Array, context: Context
    ) -> Iterable[tuple[Array, Array]]:
        """Estimate the views' depth maps, then give the confirmed points and colours of one view at a time."""
        questions = plan_depth_maps(scene, [views])
        pairs = find_covisible_pairs(world, [views]).best(_COMPARED_NEIGHBOURS)
        context.map("depth", _cache_depth, ((question,) for question in questions.values()), context.tool("depth"))
        tasks = []
        for view, rows in indices_by(pairs[:, 0]).items():
            neighbours = [questions[neighbour] for neighbour in pairs[rows, 1]]
            tasks.append((self, questions[view], neighbours))
        return context.stream("fusing", _fuse_view, tasks, len(tasks))


def _drop_redundant_views(world: LocalModel, views: Array) -> Array:
    """In a large model, drop each view that a view which is kept sees nearly all of."""
    if len(views) <= _MAX_UNTHINNED_VIEWS:
        return views
    covisible = find_covisible_pairs(world, [views])
    covered = covisible.pairs[covisible.fraction > _REDUNDANT_FRACTION]
    covering = indices_by(covered[:, 0])
    kept = np.zeros(len(world), bool)
    for view in views.tolist():
        kept[view] = not kept[covered[covering.get(view, []), 1]].any()
    return np.flatnonzero(kept) if kept.sum() > _COMPARED_NEIGHBOURS else views


def _stream_to_ply(path: Path, batches: Iterable[tuple[Array, Array]], double: bool) -> None:
    """Write batches of points and colours as they come, and then correct the count in the header."""
    with path.open("wb") as file:
        count = 0
        file.write(ply_header(count, double))
        for xyz, colours in batches:
            file.write(ply_vertices(xyz, colours, double).tobytes())
            count += len(xyz)
        file.seek(0)
        file.write(ply_header(count, double))


def _cache_depth(context: Context, question: DepthQuestion) -> None:
    context.depth(*question)


def _load_depth(context: Context, question: DepthQuestion) -> tuple[View, LocalModel]:
    """The question's first view, and a model of only that view with its full depth map."""
    views, model = question
    dense = context.depth(views, model)
    return views[0], model.select([0]).replace(depth=dense.depth[None], confidence=dense.confidence[None])


def _fuse_view(
    context: Context, options: Dense, question: DepthQuestion, neighbours: list[DepthQuestion]
) -> tuple[Array, Array]:
    """Return a view's confirmed points and their colours, except for those that a nearer neighbour will write."""
    view, model = _load_depth(context, question)
    height, width = model.depth.shape[1:]
    size = width, height
    is_valid = model.confidence[0] >= _MIN_DEPTH_CONFIDENCE
    mask = read_mask(view, size)
    if mask is not None:
        is_valid &= mask
    points, _ = model.lift(0, pixel_grid(view.size, size)[is_valid])
    depth = model.depth[0][is_valid]

    confirmations = np.zeros(len(points), int)
    total_difference = np.zeros(len(points))
    is_nearest = np.ones(len(points), bool)
    for neighbour in neighbours:
        _, neighbour_model = _load_depth(context, neighbour)
        neighbour_depth, difference, agrees = _compare_depths(points, neighbour_model, options.tolerance)
        confirmations += agrees
        total_difference += agrees * difference
        is_nearest &= ~(agrees & (neighbour_depth < _NEARER_DEPTH_RATIO * depth))
    kept = is_nearest & (confirmations >= min(options.agreeing, len(neighbours)))

    # Each point moves along its ray to the mean of the depths that agree, its own included.
    scale = 1 + total_difference / (confirmations + 1)
    cam_from_world = model.cam_from_local[0]
    in_camera = transform(cam_from_world, points[kept]) * scale[kept, None]
    colours = read_colour(view, size)[is_valid][kept]
    return transform(invert(cam_from_world), in_camera), colours


def _compare_depths(points: Array, model: LocalModel, tolerance: float) -> tuple[Array, Array, Array]:
    """Where points project into a one-view model: its depth, the relative difference from theirs, and if they agree."""
    in_camera = transform(model.cam_from_local[0], points)
    pixels = np.nan_to_num(model.cameras.project(0, in_camera), nan=-1)
    depth, confidence = model.depth_at(0, pixels)
    difference = depth / in_camera[:, 2] - 1
    agrees = (confidence >= _MIN_DEPTH_CONFIDENCE) & (np.abs(difference) < tolerance)
    return depth, difference, agrees
