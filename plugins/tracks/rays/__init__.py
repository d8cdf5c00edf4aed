"""The sparse ray field (GRF-Recon): a few confident rays of each keyframe, matched in its neighbours."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
import scipy
from annotated_types import Ge, Gt

from recon.core import Array, Context, LocalModel, Scene, Tracker, TrackKind, Tracks, View
from recon.geometry.arrays import indices_by
from recon.geometry.bundle import Bundle
from recon.geometry.poses import compose, invert
from recon.plugins.common.adjustment.keyframes import select_keyframes
from recon.plugins.common.images.reading import read_grey, read_mask, size_with_area
from recon.plugins.common.local_models.depth_grids import build_world_model, typical_depth
from recon.plugins.tracks.rays.matching import match_rays, sample_rays

_PIXELS = 500_000
_TIGHT = 1.0  # pixels
_MIN_PARALLAX = 1.0  # degrees
_MOST_LOOPS = 3
_BLOCK = 24  # keyframes a task


@dataclass(frozen=True)
class Rays(Tracker):
    """Samples rays by confidence and depth gradient, and matches them by point-to-ray distance, gradient and patch
    difference. Each track's first observation is its ray; the tracks are constraints, and are not exported."""

    needs = ("poses", "edges", "locals")
    gives = ("constraints",)

    count: Annotated[int, Ge(10)] = 100
    """Rays for each keyframe."""
    neighbours: Annotated[int, Ge(1)] = 2
    """Keyframes on each side in which to match them, besides those across a loop."""
    symmetry: Annotated[float, Gt(0)] = 5.0
    """The pixels within which matching back must return."""

    def run(self, scene: Scene, context: Context) -> Scene:
        keys, world, component = (
            np.flatnonzero(select_keyframes(scene)),
            build_world_model(scene),
            scene.poses.component,
        )
        loops = scene.edges.select(scene.edges.loop & (scene.edges.local >= 0))
        sides, heads = indices_by(loops.pairs[:, 0]), _ray_heads(scene)
        models, tasks = [], []
        for place, view in enumerate(keys.tolist()):
            near = keys[max(place - self.neighbours, 0) : place + self.neighbours + 1]
            near = near[(near != view) & (component[near] == component[view])]
            own = loops.select(sides.get(view, np.empty(0, int)))
            own = own.select(np.unique(own.pairs[:, 1], return_index=True)[1][:_MOST_LOOPS])
            own = own.select(~np.isin(own.pairs[:, 1], near))
            model = world.select(np.concatenate([[view], near, own.pairs[:, 1]]))
            # Across a loop the poses have drifted apart, so the loop's own model says where to look.
            for row, (pair, local) in enumerate(zip(own.pairs, own.local, strict=True), 1 + len(near)):
                loop = scene.locals[local].select(scene.locals[local].rows_of(pair))
                step = compose(loop.cam_from_local[1], invert(loop.cam_from_local[0]))
                step[:, 3] *= typical_depth(model.select([0])) / typical_depth(loop.select([0]))
                model.cam_from_local[row] = compose(step, model.cam_from_local[0])
            models.append(model.view)
            tasks.append(
                (self, [scene.views[v] for v in model.view], model, len(near), [heads.get(v) for v in model.view])
            )
        blocks = ((tasks[start : start + _BLOCK],) for start in range(0, len(tasks), _BLOCK))
        found = [tracks for block in context.map("matching rays", _match_block, blocks) for tracks in block]
        found = [tracks.replace(view=views[tracks.view]) for tracks, views in zip(found, models, strict=True)]
        return scene.with_tracks("rays", Tracks.concatenate([Tracks.empty(), *found]), TrackKind.RAY)


def _ray_heads(scene: Scene) -> dict[int, Array]:
    """The predicted rays of each view that has any."""
    return {v: m.rays[row] for m in scene.locals if m.rays is not None for row, v in enumerate(m.view.tolist())}


def _match_block(context: Context, keyframes: list[Any]) -> list[Tracks]:
    read = lru_cache(16)(read_grey)
    return [_match_keyframe(read, *each) for each in keyframes]


def _match_keyframe(
    read: Callable[..., Array],
    options: Rays,
    views: list[View],
    model: LocalModel,
    near: int,
    heads: list[Array | None],
) -> Tracks:
    """The rays of the first view. The next `near` views are posed with it, and the rest only roughly."""
    sizes = [size_with_area(view.size, _PIXELS) for view in views]
    images = [read(view, size) for view, size in zip(views, sizes, strict=True)]
    pixels = sample_rays(model, images[0], read_mask(views[0], sizes[0]), heads[0], options.count)
    xyz, label = model.lift(0, pixels)[0], np.arange(len(pixels))
    seen = [(label, 0 * label, pixels, np.full(len(label), 4 * sizes[0][0] / views[0].size[0]))]
    for row in range(1, len(views)):
        found, weight = match_rays(model.select([0, row]), (images[0], images[row]), pixels, xyz, options.symmetry)
        good = weight > 0
        seen.append((label[good], np.full(good.sum(), row), found[good], weight[good]))
    seen = [(a, b, _through_head(model, row, heads[row], c), d) for row, (a, b, c, d) in enumerate(seen)]
    tracks = Tracks.from_parts(seen).replace(name=label, xyz=xyz)

    # Where the rays meet closely at a good angle, that tells the depth better than the model does.
    bundle = Bundle(model.cam_from_local, np.arange(len(views)), model.cameras, tracks.observed(tracks.view <= near))
    met = bundle.triangulate(_TIGHT * views[0].size[0] / sizes[0][0]).filter_points(np.inf, _MIN_PARALLAX).tracks
    met = met.select(met.view[met.offsets[:-1]] == 0)
    xyz[met.name] = met.xyz
    precise = len(met) > len(bundle.tracks) / 3
    return tracks.observed(np.isin(tracks.point, met.name) | (not precise))


def _through_head(model: LocalModel, row: int, head: Array | None, pixels: Array) -> Array:
    """The pixels at which the camera has the rays that a network predicted for these pixels."""
    if head is None:
        return pixels
    cells = pixels / model.cameras.size[row] * head.shape[1::-1] - 0.5
    rays = [
        scipy.ndimage.map_coordinates(head[..., axis].astype(float), cells.T[::-1], order=1, mode="nearest")
        for axis in range(3)
    ]
    found = model.cameras.project(row, np.column_stack(rays))
    inner = ((cells >= 0) & (cells <= np.subtract(head.shape[1::-1], 1))).all(1) & np.isfinite(found[:, 0])
    return np.where(inner[:, None], found, pixels)
