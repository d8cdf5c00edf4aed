"""Sub-pixel tracks: every observation moved to where the image best matches its track's reference patch."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Gt, Le

from recon.core import Array, Context, Refiner, Scene, View
from recon.geometry.arrays import norm, offsets_of, rank_within, unit
from recon.geometry.bundle import Bundle
from recon.geometry.patches import align_patches, cut_patches
from recon.geometry.poses import centres_of, rotate, transform
from recon.plugins.common.images import read_grey, size_with_area
from recon.plugins.common.results import VIRTUAL

_FLOOR = 0.15  # pixels: no alignment is trusted beyond this
_MAX_SHIFT = 6.0  # in expected keypoint errors


@dataclass(frozen=True)
class Patches(Refiner):
    """Aligns small affine patches along each track, and weighs each observation by how sharply it is placed."""

    megapixels: Annotated[float, Gt(0)] = 4.0
    """Larger images are shrunk to this for the alignment."""
    min_correlation: Annotated[float, Gt(0), Le(1)] = 0.75
    """An observation that matches worse keeps its keypoint's position."""

    def run(self, scene: Scene, context: Context) -> Scene:
        tracks, views = scene.tracks, [scene.views[row] for row in range(len(scene.views))]
        if not len(tracks):
            return scene
        sizes = [size_with_area(view.size, self.megapixels * 1e6) for view in views]
        zoom = (np.array(sizes) / scene.views.size)[tracks.view]
        warps, reference = _starting_warps(scene.bundle, zoom)
        is_reference = reference[tracks.point] == np.arange(len(tracks.view))
        real = ~np.isin(tracks.name, VIRTUAL)[tracks.point]

        def by_view(chosen: Array) -> list[tuple[int, Array]]:
            rows = np.flatnonzero(chosen)[np.argsort(tracks.view[chosen], kind="stable")]
            parts = np.split(rows, offsets_of(np.bincount(tracks.view[rows]))[1:-1])
            return [(view, part) for view, part in enumerate(parts) if len(part)]

        sources, targets = by_view(real & is_reference), by_view(real & ~is_reference)
        if not targets:
            return scene
        cut = context.map("cutting patches", _cut, ((views[v], sizes[v], warps[rows]) for v, rows in sources))
        patches = np.empty((len(tracks), cut[0].shape[1]), np.float16)
        patches[tracks.point[np.concatenate([rows for _, rows in sources])]] = np.concatenate(cut)
        tasks = ((views[v], sizes[v], patches[tracks.point[rows]], warps[rows]) for v, rows in targets)
        results = context.map("aligning patches", _align, tasks)
        moved, correlation, error = map(np.concatenate, zip(*results, strict=True))

        rows = np.concatenate([rows for _, rows in targets])
        shift = norm(moved[:, :, 2] / zoom[rows] - tracks.pixels[rows])
        good = (correlation > self.min_correlation) & (shift * tracks.weight[rows] < _MAX_SHIFT)
        rows, moved = rows[good], moved[good]
        pixels, weight = tracks.pixels.copy(), tracks.weight.copy()
        pixels[rows] = moved[:, :, 2] / zoom[rows]
        step = np.sqrt(np.abs(np.linalg.det(moved[:, :, :2])))
        weight[rows] = zoom[rows, 0] / np.hypot(error[good] * step, _FLOOR * np.maximum(step, 1))
        # The reference is as well placed as the best of those that were aligned to it.
        np.maximum.at(weight, reference[tracks.point[rows]], weight[rows] * step / _step(warps[reference[tracks.point[rows]]]))
        return scene.replace(tracks=tracks.replace(pixels=pixels, weight=weight))


def _step(warps: Array) -> Array:
    return np.sqrt(np.abs(np.linalg.det(warps[:, :, :2])))


def _starting_warps(bundle: Bundle, zoom: Array) -> tuple[Array, Array]:
    """Each observation's warp for a small plane that faces its track's cameras, and each track's reference."""
    tracks, camera = bundle.tracks, bundle.camera[bundle.tracks.view]
    poses, xyz = bundle.cam_from_world[tracks.view], tracks.xyz[tracks.point]
    towards = centres_of(bundle.cam_from_world)[tracks.view] - xyz
    normal = unit(np.column_stack([tracks.total(axis) for axis in unit(towards).T]))[tracks.point]
    resolution = bundle.cameras.focal[camera] * zoom[:, 0] / norm(towards)
    frontal = (unit(towards) * normal).sum(1)
    reference = np.flatnonzero(rank_within(tracks.point, frontal**8 * resolution**0.25) == 0)

    # One step of the patch is about a pixel in the reference, and more for a keypoint that is large.
    length = (np.clip(2 * zoom[:, 0] / tracks.weight, 1, 3) / resolution)[reference][tracks.point, None]
    across = unit(np.cross(poses[reference[tracks.point], 1, :3], normal))
    local = transform(poses, xyz)
    ends = [local + rotate(poses[:, :, :3], axis * length) for axis in (across, np.cross(normal, across))]
    centre, *tips = (bundle.cameras.project(camera, points) for points in (local, *ends))
    warps = np.stack([tips[0] - centre, tips[1] - centre, tracks.pixels], axis=2)
    return np.nan_to_num(warps) * zoom[:, :, None], reference


def _cut(context: Context, view: View, size: tuple[int, int], warps: Array) -> Array:
    return cut_patches(read_grey(view, size), warps).astype(np.float16)


def _align(context: Context, view: View, size: tuple[int, int], patches: Array, warps: Array) -> tuple[Array, ...]:
    return align_patches(read_grey(view, size), patches.astype(np.float32), warps)
