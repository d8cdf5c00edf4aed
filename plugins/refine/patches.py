"""Sub-pixel refinement: each observation moves to where its image best matches the track's reference patch."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Gt, Le

from recon.core import Array, Context, Refiner, Scene, Tracks, View
from recon.geometry.arrays import Table, indices_by, norm, rank_within, unit
from recon.geometry.bundle import Bundle
from recon.geometry.patches import PATCH_SIZE, align_patches, cut_patches, patch_steps
from recon.geometry.poses import centres_of, rotate, transform
from recon.plugins.common.images.reading import read_grey, read_mask, size_with_area

_MIN_STD_PX = 0.15  # no alignment is taken to be more accurate
_MIN_CROSS_CAMERA_CORRELATION = 0.99  # another camera mostly means other light, and shadows then move a patch
_MAX_SHIFT_SIGMAS = 6.0  # an alignment that ends further from its keypoint is rejected
_MIN_BORDER_DISTANCE_PX = 2  # so is one that ends closer to the image's border
# A track's reference maximises the product of these powers of the viewing angle's cosine and of the resolution.
_FRONTALITY_EXPONENT = 8
_RESOLUTION_EXPONENT = 0.25


class _Batch(NamedTuple):
    """Some observations of one view, and the size at which its image is read."""

    view: View
    size: tuple[int, int]
    rows: Array


@dataclass(frozen=True, eq=False)
class _Alignments(Table):
    """The results of `align_patches`, for the observations in `row`."""

    row: Array
    warp: Array
    correlation: Array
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
        image_scale = (np.array(sizes) / scene.views.size)[tracks.view]  # for each observation, along x and y

        reference, axes = _choose_reference_patches(bundle, image_scale[:, 0])
        warps = _predict_warps(bundle, axes) * image_scale[:, :, None]
        others = np.setdiff1d(np.arange(len(tracks.view)), reference)
        patches = _cut_references(context, tracks, warps, _batch_by_view(scene, sizes, tracks, reference))
        alignments = _align_others(context, tracks, warps, patches, _batch_by_view(scene, sizes, tracks, others))

        alignments = alignments.select(self._accept(bundle, alignments, reference, image_scale))
        refined = _apply_alignments(tracks, alignments, reference, warps, image_scale)
        return scene.replace(tracks=Tracks.concatenate([refined, scene.tracks.select(virtual)]))

    def _accept(self, bundle: Bundle, alignments: _Alignments, reference: Array, image_scale: Array) -> Array:
        """Mask the alignments that stay near their keypoints and correlate well."""
        tracks = bundle.tracks
        rows = alignments.row
        shift = alignments.warp[:, :, 2] / image_scale[rows] - tracks.pixels[rows]
        near = norm(shift) * tracks.weight[rows] < _MAX_SHIFT_SIGMAS
        camera = bundle.camera[tracks.view]
        same_camera = camera[rows] == camera[reference[tracks.point[rows]]]
        across_cameras = max(self.min_correlation, _MIN_CROSS_CAMERA_CORRELATION)
        return near & (alignments.correlation > np.where(same_camera, self.min_correlation, across_cameras))


def _choose_reference_patches(bundle: Bundle, image_scale: Array) -> tuple[Array, Array]:
    """Return each track's reference observation, and the (2, tracks, 3) steps of a patch that faces its cameras."""
    tracks = bundle.tracks
    to_camera = centres_of(bundle.cam_from_world)[tracks.view] - tracks.xyz[tracks.point]
    directions = unit(to_camera)
    direction_sums = np.column_stack([tracks.total(coordinate) for coordinate in directions.T])
    normal = unit(direction_sums)
    frontality = (directions * normal[tracks.point]).sum(1)
    resolution = bundle.cameras.focal[bundle.camera[tracks.view]] * image_scale / norm(to_camera)
    score = frontality**_FRONTALITY_EXPONENT * resolution**_RESOLUTION_EXPONENT
    reference = np.flatnonzero(rank_within(tracks.point, score) == 0)

    # A step is one pixel in the reference. A larger patch is less often flat, and that biases the intrinsics.
    step_length = 1 / resolution[reference]
    camera_down = bundle.cam_from_world[tracks.view[reference], 1, :3]
    x_axis = unit(np.cross(camera_down, normal))
    y_axis = np.cross(normal, x_axis)
    return reference, np.stack([x_axis, y_axis]) * step_length[:, None]


def _predict_warps(bundle: Bundle, axes: Array) -> Array:
    """Project each track's patch into its views. Returns each observation's 2x3 warp from steps to pixels."""
    tracks = bundle.tracks
    camera = bundle.camera[tracks.view]
    poses = bundle.cam_from_world[tracks.view]
    centres = transform(poses, tracks.xyz[tracks.point])
    projected = bundle.cameras.project(camera, centres)
    steps = []
    for axis in axes:
        tips = centres + rotate(poses[:, :, :3], axis[tracks.point])
        steps.append(bundle.cameras.project(camera, tips) - projected)
    return np.nan_to_num(np.stack([*steps, tracks.pixels], axis=2))


def _batch_by_view(scene: Scene, sizes: list[tuple[int, int]], tracks: Tracks, rows: Array) -> list[_Batch]:
    by_view = indices_by(tracks.view[rows])
    return [_Batch(scene.views[view], sizes[view], rows[own]) for view, own in by_view.items()]


def _cut_references(context: Context, tracks: Tracks, warps: Array, batches: list[_Batch]) -> Array:
    """Cut each track's patch from its reference view."""
    patches = np.empty((len(tracks), PATCH_SIZE), np.float16)
    arguments = ((view, size, warps[rows]) for view, size, rows in batches)
    results = context.stream("cutting patches", _cut_in_view, arguments, len(batches))
    for batch, cut in zip(batches, results, strict=True):
        patches[tracks.point[batch.rows]] = cut
    return patches


def _align_others(context: Context, tracks: Tracks, warps: Array, patches: Array, batches: list[_Batch]) -> _Alignments:
    """Align each track's patch in its other views."""
    arguments = ((view, size, patches[tracks.point[rows]], warps[rows]) for view, size, rows in batches)
    results = context.stream("aligning", _align_in_view, arguments, len(batches))
    by_view = [_Alignments(batch.rows, *result) for batch, result in zip(batches, results, strict=True)]
    return _Alignments.concatenate(by_view)


def _apply_alignments(
    tracks: Tracks, alignments: _Alignments, reference: Array, initial_warps: Array, image_scale: Array
) -> Tracks:
    """Move the aligned observations, and weight them and their references by the accuracy reached."""
    rows = alignments.row
    pixels = tracks.pixels.copy()
    pixels[rows] = alignments.warp[:, :, 2] / image_scale[rows]

    scale = image_scale[:, 0]
    step_px = patch_steps(alignments.warp)
    std_px = np.hypot(alignments.std_steps * step_px, _MIN_STD_PX * np.maximum(step_px, 1))
    weight = tracks.weight.copy()
    weight[rows] = scale[rows] / std_px

    # Measured in steps, a reference is as accurate as the best of the observations that were aligned to it.
    references = reference[tracks.point[rows]]
    weight_per_step = weight[rows] * step_px / scale[rows]
    np.maximum.at(weight, references, weight_per_step * scale[references] / patch_steps(initial_warps[references]))
    return tracks.replace(pixels=pixels, weight=weight)


def _cut_in_view(context: Context, view: View, size: tuple[int, int], warps: Array) -> Array:
    return cut_patches(read_grey(view, size), warps)


def _align_in_view(
    context: Context, view: View, size: tuple[int, int], patches: Array, warps: Array
) -> tuple[Array, Array, Array]:
    """As `align_patches`, with a correlation of zero for a patch that ends at the border or on a masked pixel."""
    warps, correlation, std_steps = align_patches(read_grey(view, size), patches, warps)
    centres = np.nan_to_num(warps[:, :, 2]).astype(int)
    inside = (centres >= _MIN_BORDER_DISTANCE_PX) & (centres < np.subtract(size, _MIN_BORDER_DISTANCE_PX))
    usable = inside[:, 0] & inside[:, 1]
    mask = read_mask(view, size)
    if mask is not None:
        usable[usable] = mask[centres[usable, 1], centres[usable, 0]]
    return warps, correlation * usable, std_steps
