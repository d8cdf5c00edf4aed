"""Making local models from points, and placing them in the world."""

from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np

from recon.core import Array, LocalModel, Scene
from recon.geometry.arrays import offsets_of, spaced_indices
from recon.geometry.bundle import Bundle
from recon.geometry.poses import align_cameras, move_cameras, rotation_angle, scale_of, transform, transposed

GRID_SIDE = 64
"""The side of a local model's depth grid."""
_REACH = 2.5  # the cells from a point at which the confidence is one half
_MAX_PARTNERS = 3  # through one view, a model is paired with the first that has it, and with the last few
_MIN_DENSE_CONFIDENCE = 0.6


def local_model_from_bundle(
    bundle: Bundle, backbone: str, keep_tracks: bool = False, side: int = GRID_SIDE
) -> LocalModel:
    """The views that see points. A pixel's depth is the nearest point's, with less confidence the farther that is."""
    views, tracks = np.flatnonzero(bundle.observation_counts), bundle.tracks
    depth, confidence = rasterize_depth(bundle, side)
    kept = tracks.replace(view=np.searchsorted(views, tracks.view)) if keep_tracks else None
    cameras = bundle.cameras.select(bundle.camera[views])
    poses = bundle.cam_from_world[views]
    return LocalModel(views, poses, cameras, depth[views], confidence[views], backbone, kept, triangulated=True)


def rasterize_depth(bundle: Bundle, side: int = GRID_SIDE) -> tuple[Array, Array]:
    """Grids of depth and confidence for every view of a bundle, from the points that it observes."""
    tracks, count = bundle.tracks, len(bundle.camera)
    order = np.lexsort((tracks.lengths[tracks.point], tracks.view))  # within a cell, the longest track wins
    view = tracks.view[order]
    z = transform(bundle.cam_from_world[view], tracks.xyz[tracks.point[order]])[:, 2]
    cells = np.clip(tracks.pixels[order] / bundle.cameras.size[bundle.camera[view]] * side, 0, side - 1).astype(int)
    depth, confidence = np.ones((count, side, side), np.float32), np.zeros((count, side, side), np.float16)
    starts = offsets_of(bundle.observation_counts)
    for row in np.flatnonzero(bundle.observation_counts):
        own, known = slice(starts[row], starts[row + 1]), np.zeros((side, side), np.float32)
        known[cells[own, 1], cells[own, 0]] = np.maximum(z[own], 1e-9)
        depth[row], confidence[row] = fill_depth_grid(known)
    return depth, confidence


def resample_grids(grids: Array, shape: tuple[int, ...]) -> Array:
    """Grids over an image, on the last two axes, with other numbers of rows and columns. Values are not mixed."""
    if grids.shape[-2:] == shape:
        return grids
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for new, old in zip(shape, grids.shape[-2:], strict=True)
    )
    return grids[..., rows[:, None], columns]


def coarsen_model(model: LocalModel) -> LocalModel:
    """With grids small enough for a Scene to hold thousands of."""
    if model.depth[0].size <= GRID_SIDE**2:
        return model
    depth, confidence = (resample_grids(grids, (GRID_SIDE, GRID_SIDE)) for grids in (model.depth, model.confidence))
    return model.replace(depth=depth, confidence=confidence)


def fill_depth_grid(known: Array) -> tuple[Array, Array]:
    """A grid of depths with each zero replaced by the nearest depth, and a confidence that falls with its distance."""
    if not known.any():
        return known + 1, known
    empty = (known == 0).astype(np.uint8)
    distance, nearest = cv2.distanceTransformWithLabels(empty, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    return known[known > 0][nearest - 1], 1 / (1 + (distance / _REACH) ** 2)


def confident_depths(model: LocalModel, rows: Array | slice = slice(None)) -> Array:
    """A sample of the depths that a model is sure of, or else surest of, in some of its rows."""
    depth, confidence = model.depth[rows, ::4, ::4], model.confidence[rows, ::4, ::4]
    return depth[confidence >= min(0.5, confidence.max())]


def typical_depth(model: LocalModel) -> float:
    """The median of a model's confident depths."""
    return float(np.median(confident_depths(model)))


def is_dense(model: LocalModel) -> bool:
    """Whether a model has depth all over its images, outside any mask, and not only near a few matches."""
    return bool(model.confidence.sum(dtype=float) > _MIN_DENSE_CONFIDENCE * np.count_nonzero(model.confidence))


def find_overlapping_models(models: Sequence[LocalModel]) -> dict[tuple[int, int], Array]:
    """For pairs of models that share views, the (2, n) rows of those views in each."""
    holders: dict[int, list[tuple[int, int]]] = defaultdict(list)
    shared: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    for index, model in enumerate(models):
        for row, view in enumerate(model.view.tolist()):
            for other, other_row in holders[view][:1] + holders[view][1:][-_MAX_PARTNERS:]:
                shared[other, index].append((other_row, row))
            holders[view].append((index, row))
    return {pair: np.array(rows).T for pair, rows in shared.items()}


def rotation_disagreement(first: Array, second: Array) -> float:
    """For the same views posed in two frames, the largest difference in degrees of a rotation between two of them."""
    frames = transposed(first[:, :, :3]) @ second[:, :, :3]
    return float(rotation_angle(frames[spaced_indices(len(frames), 30), None], frames).max(initial=0))


def transform_model(model: LocalModel, frame_from_local: Array) -> LocalModel:
    """With its poses and depth taken through a similarity, and without its tracks."""
    poses, scale = move_cameras(frame_from_local, model.cam_from_local), np.float32(scale_of(frame_from_local))
    return model.replace(cam_from_local=poses, depth=model.depth * scale, tracks=None)


def assign_views_to_models(scene: Scene, part: Array, label: Array) -> Array:
    """For each view, the local model of its component that has the most views on both sides of it, or -1.

    `part` and `label` are the components of the models and of the views.
    """
    owner, margins = np.full(len(label), -1), np.full(len(label), -1)
    for index, model in enumerate(scene.locals):
        margin = np.minimum(np.arange(len(model)), np.arange(len(model))[::-1])
        better = (margin > margins[model.view]) & (label[model.view] == part[index])
        owner[model.view[better]], margins[model.view[better]] = index, margin[better]
    return owner


def align_to_world(model: LocalModel, scene: Scene) -> Array | None:
    """The similarity that takes a local model into the component that holds most of it, if any holds two views."""
    component = scene.poses.component[model.view]
    inside = (component >= 0) & (
        component == np.bincount(component + 1)[1:].argmax() if component.max() >= 0 else False
    )
    if inside.sum() < 2:
        return None
    return align_cameras(model.cam_from_local[inside], scene.poses.cam_from_world[model.view[inside]])


def build_world_model(scene: Scene) -> LocalModel:
    """The whole scene as one local model with a row for every view: global poses, and depth in the world's units.

    Each cell's depth comes from the local model that is most confident of it, or from the scene's own points.
    """
    depth, confidence = rasterize_depth(scene.bundle)
    for model in scene.locals:
        if (similarity := align_to_world(model, scene)) is not None:
            own_depth, own = (
                resample_grids(grids, (GRID_SIDE, GRID_SIDE)) for grids in (model.depth, model.confidence)
            )
            better = (own >= confidence[model.view]) & scene.poses.posed[model.view, None, None]
            depth[model.view] = np.where(better, own_depth * scale_of(similarity), depth[model.view])
            confidence[model.view] = np.where(better, own, confidence[model.view])
    cameras = scene.cameras.select(scene.views.camera)
    return LocalModel(np.arange(len(depth)), scene.poses.cam_from_world, cameras, depth, confidence, "world")
