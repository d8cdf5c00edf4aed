"""A dense point cloud."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt

from recon.core import Array, Context, Exporter, LocalModel, Scene
from recon.geometry.arrays import indices_by
from recon.geometry.poses import invert, transform
from recon.plugins.common.adjustment.keyframes import select_keyframes
from recon.plugins.common.formats.ply import ply_header, ply_vertices
from recon.plugins.common.images.reading import pixel_grid, read_colour, read_mask
from recon.plugins.common.local_models.covisibility import DepthQuestion, find_covisible_pairs, plan_depth_maps
from recon.plugins.common.local_models.depth_grids import build_world_model
from recon.plugins.common.results.models import split_into_models

_COMPARED = 6
_MIN_CONFIDENCE = 0.3


@dataclass(frozen=True)
class Dense(Exporter):
    """The depth tool's maps fused into coloured points, in dense/0.ply. Of a video, only keyframes are used."""

    agreeing: Annotated[int, Ge(0)] = 2
    """The other views whose depth must confirm a point."""
    tolerance: Annotated[float, Gt(0)] = 0.01
    """How far two depths may differ, as a share."""

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        (folder / "dense").mkdir()
        chosen, world = (
            select_keyframes(scene) if not len(scene.candidates) else scene.poses.posed,
            build_world_model(scene),
        )
        for index, (views, model) in enumerate(zip(scene.poses.models, split_into_models(scene), strict=True)):
            views, double = views[chosen[views]], model.far_origin is not None
            questions, pairs = plan_depth_maps(scene, [views]), find_covisible_pairs(world, [views]).best(_COMPARED)
            context.map("depth", _prepare, ((question,) for question in questions.values()), context.tool("depth"))
            tasks = [
                (self, [questions[v] for v in (view, *pairs[own, 1])]) for view, own in indices_by(pairs[:, 0]).items()
            ]
            with (folder / f"dense/{index}.ply").open("wb") as file:
                count = 0
                file.write(ply_header(count, double))
                for xyz, colours in context.stream("fusing", _fuse, tasks, len(tasks)):
                    file.write(ply_vertices(xyz, colours, double).tobytes())
                    count += len(xyz)
                file.seek(0)
                file.write(ply_header(count, double))


def _prepare(context: Context, question: DepthQuestion) -> None:
    context.depth(*question)


def _dense_model(context: Context, question: DepthQuestion) -> LocalModel:
    found = context.depth(*question)
    return question[1].select([0]).replace(depth=found.depth[None], confidence=found.confidence[None])


def _fuse(context: Context, options: Dense, questions: list[DepthQuestion]) -> tuple[Array, Array]:
    """The first view's confirmed points and their colours, less those that a nearer view will write."""
    view, own = questions[0][0][0], _dense_model(context, questions[0])
    size, sure = own.depth.shape[:0:-1], own.confidence[0] >= _MIN_CONFIDENCE
    if (usable := read_mask(view, (size[0], size[1]))) is not None:
        sure &= usable
    points = own.lift(0, pixel_grid(view.size, size)[sure])[0]
    depth, count, nearest = own.depth[0][sure], np.zeros(len(points), int), np.ones(len(points), bool)
    gain = np.zeros(len(points))
    for question in questions[1:]:
        other = _dense_model(context, question)
        local = transform(other.cam_from_local[0], points)
        theirs, confidence = other.depth_at(0, np.nan_to_num(other.cameras.project(0, local), nan=-1))
        excess = theirs / local[:, 2] - 1
        agree = (confidence >= _MIN_CONFIDENCE) & (np.abs(excess) < options.tolerance)
        count, gain, nearest = count + agree, gain + agree * excess, nearest & ~(agree & (theirs < 0.9 * depth))
    kept = nearest & (count >= min(options.agreeing, len(questions) - 1))
    local = transform(own.cam_from_local[0], points[kept]) * (1 + gain / (count + 1))[kept, None]
    return transform(invert(own.cam_from_local[0]), local), read_colour(view, (size[0], size[1]))[sure][kept]
