"""The depth grids of local models: making them from points, resampling them and summarizing them."""

import cv2
import numpy as np

from recon.core import Array, LocalModel
from recon.geometry.arrays import offsets_of
from recon.geometry.bundle import Bundle
from recon.geometry.poses import transform

GRID_SIDE = 64
"""The number of cells along each side of a local model's depth grid."""
_HALF_CONFIDENCE_CELLS = 2.5  # the distance from a point at which a filled-in depth has a confidence of one half
_MIN_SAMPLE_CONFIDENCE = 0.5  # of a depth that counts towards a model's typical depth
_SAMPLE_STRIDE_CELLS = 4  # between the depths that are sampled for it
_MIN_DENSE_CONFIDENCE = 0.6  # the mean confidence, outside any mask, above which a model is dense


def local_model_from_bundle(
    bundle: Bundle, backbone: str, keep_tracks: bool = False, side: int = GRID_SIDE
) -> LocalModel:
    """Make a local model of those views of a bundle that observe points, with (side, side) depth grids.

    `backbone` names its maker in the report. With `keep_tracks` the model keeps the bundle's points.
    """
    views = np.flatnonzero(bundle.observation_counts)
    depth, confidence = rasterize_depth(bundle, side)
    tracks = bundle.tracks.replace(view=np.searchsorted(views, bundle.tracks.view)) if keep_tracks else None
    return LocalModel(
        view=views,
        cam_from_local=bundle.cam_from_world[views],
        cameras=bundle.cameras.select(bundle.camera[views]),
        depth=depth[views],
        confidence=confidence[views],
        backbone=backbone,
        tracks=tracks,
        triangulated=True,
    )


def rasterize_depth(bundle: Bundle, side: int = GRID_SIDE) -> tuple[Array, Array]:
    """Draw the points that each view observes into its depth grid, and fill the cells between them.

    Returns float32 depth along z and float16 confidence, both (views, side, side). A view without points has a depth
    of 1 and a confidence of 0.
    """
    tracks = bundle.tracks
    order = np.lexsort((tracks.lengths[tracks.point], tracks.view))  # within a cell, the longest track wins
    view = tracks.view[order]
    z = transform(bundle.cam_from_world[view], tracks.xyz[tracks.point[order]])[:, 2]
    image_size = bundle.cameras.size[bundle.camera[view]]
    cells = np.clip(tracks.pixels[order] / image_size * side, 0, side - 1).astype(int)

    depth = np.ones((len(bundle.camera), side, side), np.float32)
    confidence = np.zeros(depth.shape, np.float16)
    starts = offsets_of(bundle.observation_counts)
    for row in np.flatnonzero(bundle.observation_counts):
        own = slice(starts[row], starts[row + 1])
        sparse = np.zeros((side, side), np.float32)
        sparse[cells[own, 1], cells[own, 0]] = np.maximum(z[own], 1e-9)
        depth[row], confidence[row] = fill_depth_grid(sparse)
    return depth, confidence


def fill_depth_grid(known: Array) -> tuple[Array, Array]:
    """Replace each zero of a (rows, columns) depth grid by the nearest depth.

    Returns that grid, and one of confidences that fall from 1 with the distance to a known cell.
    """
    if not known.any():
        return np.ones_like(known), known
    empty = (known == 0).astype(np.uint8)
    distance, nearest = cv2.distanceTransformWithLabels(empty, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    depth = known[known > 0][nearest - 1]
    confidence = 1 / (1 + (distance / _HALF_CONFIDENCE_CELLS) ** 2)
    return depth, confidence


def resample_grids(grids: Array, shape: tuple[int, ...]) -> Array:
    """Resample (..., rows, columns) grids to another (rows, columns), by nearest neighbour so that no depths mix."""
    if grids.shape[-2:] == shape:
        return grids
    rows = _nearest_cells(grids.shape[-2], shape[0])
    columns = _nearest_cells(grids.shape[-1], shape[1])
    return grids[..., rows[:, None], columns]


def standard_grids(model: LocalModel) -> tuple[Array, Array]:
    """A model's depth and confidence, both resampled to (views, GRID_SIDE, GRID_SIDE)."""
    shape = GRID_SIDE, GRID_SIDE
    return resample_grids(model.depth, shape), resample_grids(model.confidence, shape)


def coarsen_model(model: LocalModel) -> LocalModel:
    """Shrink a model's grids to at most `GRID_SIDE` squared cells, so that a Scene can store thousands of them."""
    if model.depth[0].size <= GRID_SIDE**2:
        return model
    depth, confidence = standard_grids(model)
    return model.replace(depth=depth, confidence=confidence)


def confident_depths(model: LocalModel, rows: Array | slice = slice(None)) -> Array:
    """(n,) a sample of the confident depths in some rows of a model, or of the most confident if none is."""
    sample = np.s_[rows, ::_SAMPLE_STRIDE_CELLS, ::_SAMPLE_STRIDE_CELLS]
    depth = model.depth[sample]
    confidence = model.confidence[sample]
    return depth[confidence >= min(_MIN_SAMPLE_CONFIDENCE, confidence.max())]


def typical_depth(model: LocalModel) -> float:
    """The median of a model's confident depths, in its own units."""
    return float(np.median(confident_depths(model)))


def is_dense(model: LocalModel) -> bool:
    """Whether a model has depth all over its images, outside any mask, and not only near a few matches."""
    return bool(model.confidence.sum(dtype=float) > _MIN_DENSE_CONFIDENCE * np.count_nonzero(model.confidence))


def _nearest_cells(old_count: int, new_count: int) -> Array:
    """Along one axis, the old cell that contains the centre of each new one."""
    return ((np.arange(new_count) + 0.5) * old_count / new_count).astype(int)
