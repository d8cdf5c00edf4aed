"""Sub-pixel tracks: every observation moved to where the image best matches its track's reference patch."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Gt, Le

from recon.core import Array, Context, Refiner, Scene, Tracks, View
from recon.geometry.arrays import indices_by, norm, rank_within, unit
from recon.geometry.bundle import Bundle
from recon.geometry.patches import PATCH_SIZE, align_patches, cut_patches, patch_steps
from recon.geometry.poses import centres_of, rotate, transform
from recon.plugins.common.images.reading import read_grey, read_mask, size_with_area

_FLOOR = 0.15  # pixels: no alignment is trusted beyond this
_MIN_OTHER_CAMERA = 0.99  # correlation: another camera mostly means other light, and shadows then move a patch
_MAX_SHIFT = 6.0  # in expected keypoint errors


@dataclass(frozen=True)
class Patches(Refiner):
    """Aligns small affine patches along each track, and weighs each observation by how sharply it is placed."""

    changes = ("tracks",)

    megapixels: Annotated[float, Gt(0)] = 6.5
    """Larger images are shrunk to this for the alignment."""
    min_correlation: Annotated[float, Gt(0), Le(1)] = 0.95
    """An observation that matches worse, as under other light, keeps its keypoint's position."""

    def run(self, scene: Scene, context: Context) -> Scene:
        virtual = scene.tracks.virtual
        bundle = scene.bundle.replace(tracks=scene.tracks.select(~virtual))
        if not len(bundle.tracks):
            return scene
        sizes = [size_with_area(scene.views[row].size, self.megapixels * 1e6) for row in range(len(scene.views))]
        tracks = bundle.tracks
        zoom = (np.array(sizes) / scene.views.size)[tracks.view]
        reference, axes = _planes(bundle, zoom[:, 0])
        warps = _warps(bundle, axes) * zoom[:, :, None]

        def tasks(rows: Array) -> list[tuple[View, tuple[int, int], Array]]:
            return [(scene.views[v], sizes[v], rows[own]) for v, own in indices_by(tracks.view[rows]).items()]

        sources, targets = tasks(reference), tasks(np.setdiff1d(np.arange(len(zoom)), reference))
        patches = np.empty((len(tracks), PATCH_SIZE), np.float16)
        cutting = ((*each, warps[rows]) for *each, rows in sources)
        for (*_, rows), cut in zip(
            sources, context.stream("cutting patches", _cut, cutting, len(sources)), strict=True
        ):
            patches[tracks.point[rows]] = cut
        aligning = ((*each, patches[tracks.point[rows]], warps[rows]) for *each, rows in targets)
        found = context.stream("aligning", _align, aligning, len(targets))
        moved, correlation, error = map(np.concatenate, zip(*found, strict=True))

        rows, pixels, weight = (
            np.concatenate([rows for *_, rows in targets]),
            tracks.pixels.copy(),
            tracks.weight.copy(),
        )
        good = norm(moved[:, :, 2] / zoom[rows] - pixels[rows]) * weight[rows] < _MAX_SHIFT
        camera = bundle.camera[tracks.view]
        same_camera = camera[rows] == camera[reference[tracks.point[rows]]]
        good &= correlation > np.where(same_camera, self.min_correlation, max(self.min_correlation, _MIN_OTHER_CAMERA))
        rows, moved, step = rows[good], moved[good], patch_steps(moved[good])
        pixels[rows] = moved[:, :, 2] / zoom[rows]
        weight[rows] = zoom[rows, 0] / np.hypot(error[good] * step, _FLOOR * np.maximum(step, 1))
        # The reference is as well placed as the best of those that were aligned to it.
        own = reference[tracks.point[rows]]
        np.maximum.at(weight, own, weight[rows] * step / zoom[rows, 0] * zoom[own, 0] / patch_steps(warps[own]))
        aligned = tracks.replace(pixels=pixels, weight=weight)
        return scene.replace(tracks=Tracks.concatenate([aligned, scene.tracks.select(virtual)]))


def _planes(bundle: Bundle, zoom: Array) -> tuple[Array, Array]:
    """Each track's reference observation, and one step along each axis of a small plane that faces its cameras."""
    tracks = bundle.tracks
    towards = centres_of(bundle.cam_from_world)[tracks.view] - tracks.xyz[tracks.point]
    normal = unit(np.column_stack([tracks.total(axis) for axis in unit(towards).T]))
    resolution = bundle.cameras.focal[bundle.camera[tracks.view]] * zoom / norm(towards)
    frontal = (unit(towards) * normal[tracks.point]).sum(1)
    reference = np.flatnonzero(rank_within(tracks.point, frontal**8 * resolution**0.25) == 0)
    # A step is one pixel in the reference. A larger patch is less often flat, and that biases the intrinsics.
    length = 1 / resolution[reference]
    across = unit(np.cross(bundle.cam_from_world[tracks.view[reference], 1, :3], normal))
    return reference, np.stack([across, np.cross(normal, across)]) * length[:, None]


def _warps(bundle: Bundle, axes: Array) -> Array:
    """How each observation sees its point's plane, as a 2x3 matrix from steps to pixels."""
    tracks = bundle.tracks
    poses = bundle.cam_from_world[tracks.view]
    local = transform(poses, tracks.xyz[tracks.point])
    tips = (local + rotate(poses[:, :, :3], axis[tracks.point]) for axis in axes)
    centre, right, down = (bundle.cameras.project(bundle.camera[tracks.view], points) for points in (local, *tips))
    return np.nan_to_num(np.stack([right - centre, down - centre, tracks.pixels], axis=2))


def _cut(context: Context, view: View, size: tuple[int, int], warps: Array) -> Array:
    return cut_patches(read_grey(view, size), warps)


def _align(context: Context, view: View, size: tuple[int, int], patches: Array, warps: Array) -> tuple[Array, ...]:
    warps, correlation, error = align_patches(read_grey(view, size), patches, warps)
    cells = np.nan_to_num(warps[:, :, 2]).astype(int)
    usable = np.all((cells >= 2) & (cells < np.subtract(size, 2)), axis=1)
    if (mask := read_mask(view, size)) is not None:
        usable[usable] = mask[cells[usable, 1], cells[usable, 0]]
    return warps, correlation * usable, error
