"""Sub-pixel refinement: each observation moves to where its image best matches the track's reference patch."""

import itertools
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Gt, Le

from recon.core import Array, Cameras, Context, Refiner, Scene, Tracks, View
from recon.geometry.arrays import Table, norm, unit
from recon.geometry.bundle import Bundle
from recon.geometry.labels import group_by_label, mask_best_in_runs
from recon.geometry.patches import PATCH_SIZE, align_patches, cut_patches, patch_steps
from recon.geometry.poses import centres_of, transform
from recon.plugins.common.images.reading import read_grey, read_mask, size_with_area

_MIN_STD_PX = 0.15  # no alignment is taken to be more accurate
_MIN_CROSS_CAMERA_CORRELATION = 0.99  # another camera mostly means other light, and shadows then move a patch
_MAX_SHIFT_SIGMAS = 6.0  # an alignment that ends further from its keypoint is rejected
_MIN_BORDER_DISTANCE_PX = 2  # so is one that ends closer to the image's border
# A track's reference maximises the product of these powers of the viewing angle's cosine and of the resolution.
_FRONTALITY_EXPONENT = 8
_RESOLUTION_EXPONENT = 0.25


@dataclass(frozen=True)
class _ViewPatches:
    """Some observations in one view, with what it takes to predict how their patches look there."""

    view: View
    size: tuple[int, int]
    """The size at which the image is read."""
    camera: Cameras
    cam_from_world: Array
    pixels: Array
    frames: Array
    """(n, 3, 3) each patch's centre in the world, and the points one step from it along its x and its y."""

    @property
    def scale(self) -> Array:
        return np.divide(self.size, self.view.size)

    def predict_warps(self) -> Array:
        """The (n, 2, 3) warps from steps to the pixels of the image as it is read."""
        projected = self.camera.project(0, transform(self.cam_from_world, self.frames.reshape(-1, 3)))
        centre, along_x, along_y = projected.reshape(-1, 3, 2).swapaxes(0, 1)
        warps = np.stack([along_x - centre, along_y - centre, self.pixels], axis=2)
        warps[np.isnan(warps)] = 0
        return warps * self.scale[:, None]


@dataclass(frozen=True, eq=False)
class _Alignments(Table):
    """Where some observations' patches were found."""

    pixels: Array
    correlation: Array
    """Zero for a patch that ends at the border or on a masked pixel."""
    std_px: Array
    std_steps: Array


@dataclass(frozen=True)
class Patches(Refiner):
    """Refines observations to sub-pixel accuracy by aligning small affine patches along each track, and weights each
    observation by the accuracy of its alignment."""

    changes = ("tracks",)

    megapixels: Annotated[float, Gt(0)] = 6.5
    """Larger images are scaled down to this size for the alignment."""
    min_correlation: Annotated[float, Gt(0), Le(1)] = 0.95
    """An observation whose patch correlates less with the reference, as under other light, keeps its position."""

    def run(self, scene: Scene, context: Context) -> Scene:
        virtual = scene.tracks.virtual
        bundle = scene.bundle.replace(tracks=scene.tracks.select(~virtual))
        tracks = bundle.tracks
        if not len(tracks):
            return scene
        sizes = [size_with_area(scene.views[row].size, self.megapixels * 1e6) for row in range(len(scene.views))]
        references, frames, reference_step_px = _choose_reference_patches(bundle, np.divide(sizes, scene.views.size))
        is_reference = np.zeros(len(tracks.view), bool)
        is_reference[references] = True

        def describe(rows: Array) -> _ViewPatches:
            view = tracks.view[rows[0]]
            camera = bundle.cameras.select([bundle.camera[view]])
            own = tracks.pixels.take(rows, axis=0), frames.take(tracks.point[rows], axis=0)
            return _ViewPatches(scene.views[view], sizes[view], camera, bundle.cam_from_world[view], *own)

        patches = np.empty((len(tracks), PATCH_SIZE), np.uint16)
        sources = _split_by_view(tracks, is_reference)
        cut = context.stream("cutting patches", _cut_in_view, ((describe(rows),) for rows in sources), len(sources))
        for rows, found in zip(sources, cut, strict=True):
            patches[tracks.point[rows]] = found

        targets = _split_by_view(tracks, ~is_reference)
        tasks = ((describe(rows), patches.take(tracks.point[rows], axis=0)) for rows in targets)
        refined = tracks.replace(pixels=tracks.pixels.copy(), weight=tracks.weight.copy())
        for rows, aligned in zip(targets, context.stream("aligning", _align_in_view, tasks, len(targets)), strict=True):
            accepted = self._accept(bundle, rows, references, aligned)
            rows, aligned, point = rows[accepted], aligned.select(accepted), tracks.point[rows[accepted]]
            refined.pixels[rows] = aligned.pixels
            refined.weight[rows] = 1 / aligned.std_px
            # Measured in steps, a reference is as accurate as the best of the observations that are aligned to it.
            np.maximum.at(refined.weight, references[point], 1 / (aligned.std_steps * reference_step_px[point]))
        return scene.replace(tracks=Tracks.concatenate([refined, scene.tracks.select(virtual)]))

    def _accept(self, bundle: Bundle, rows: Array, references: Array, aligned: _Alignments) -> Array:
        """Mask the alignments of some observations that stay near their keypoints and correlate well."""
        tracks = bundle.tracks
        near = norm(aligned.pixels - tracks.pixels.take(rows, axis=0)) * tracks.weight[rows] < _MAX_SHIFT_SIGMAS
        reference_views = tracks.view[references[tracks.point[rows]]]
        same_camera = bundle.camera[tracks.view[rows]] == bundle.camera[reference_views]
        across_cameras = max(self.min_correlation, _MIN_CROSS_CAMERA_CORRELATION)
        return near & (aligned.correlation > np.where(same_camera, self.min_correlation, across_cameras))


def _choose_reference_patches(bundle: Bundle, image_scale: Array) -> tuple[Array, Array, Array]:
    """Return each track's reference observation, the frame of a patch that faces its cameras, and its step in pixels.

    `image_scale` is (views, 2): the size at which each image is read, over its own.
    """
    tracks = bundle.tracks
    to_camera = centres_of(bundle.cam_from_world).take(tracks.view, axis=0) - tracks.xyz.take(tracks.point, axis=0)
    distance = norm(to_camera) + 1e-30
    normal = unit(np.column_stack([tracks.total(coordinate / distance) for coordinate in to_camera.T]))
    frontality = np.einsum("ij,ij->i", to_camera, normal.take(tracks.point, axis=0)) / distance
    resolution = (bundle.cameras.focal[bundle.camera] * image_scale[:, 0])[tracks.view] / distance
    score = np.abs(frontality) ** _FRONTALITY_EXPONENT * resolution**_RESOLUTION_EXPONENT
    references = np.flatnonzero(mask_best_in_runs(tracks.offsets, score, 1))

    # A step is one pixel in the reference. A larger patch is less often flat, and that biases the intrinsics.
    step = 1 / resolution[references, None]
    camera_down = bundle.cam_from_world[tracks.view[references], 1, :3]
    x_axis = unit(np.cross(camera_down, normal))
    y_axis = np.cross(normal, x_axis)
    frames = np.stack([tracks.xyz, tracks.xyz + step * x_axis, tracks.xyz + step * y_axis], axis=1)
    # The patch is tilted to the reference's line of sight, which shortens its step along one axis.
    step_px = np.sqrt(np.abs(frontality[references]) + 1e-9) / image_scale[tracks.view[references], 0]
    return references, frames, step_px


def _split_by_view(tracks: Tracks, chosen: Array) -> list[Array]:
    """The rows of the observations in a mask, for each view that has any."""
    rows = np.flatnonzero(chosen)
    order, offsets = group_by_label(tracks.view[rows])
    return [rows[order[start:stop]] for start, stop in itertools.pairwise(offsets)]


def _cut_in_view(context: Context, batch: _ViewPatches) -> Array:
    return cut_patches(read_grey(batch.view, batch.size), batch.predict_warps())


def _align_in_view(context: Context, batch: _ViewPatches, patches: Array) -> _Alignments:
    warps, correlation, std_steps = align_patches(read_grey(batch.view, batch.size), patches, batch.predict_warps())
    centres = warps[:, :, 2]
    inside = (centres >= _MIN_BORDER_DISTANCE_PX) & (centres < np.subtract(batch.size, _MIN_BORDER_DISTANCE_PX))
    usable = inside[:, 0] & inside[:, 1]
    mask = read_mask(batch.view, batch.size)
    if mask is not None:
        columns, rows = centres[usable].astype(int).T
        usable[usable] = mask[rows, columns]
    step_px = patch_steps(warps)
    std_px = np.hypot(std_steps * step_px, _MIN_STD_PX * np.maximum(step_px, 1))
    return _Alignments(centres / batch.scale, correlation * usable, std_px / batch.scale[0], std_px / step_px)
