"""Converting a network's predicted poses, focal lengths and depth into a local model."""

from dataclasses import dataclass

import numpy as np

from recon.core import Array, LocalModel
from recon.geometry.arrays import unit
from recon.geometry.poses import nearest_rotation, rotate
from recon.plugins.common.images.reading import read_mask
from recon.plugins.common.networks.framing import Canvas

_DEPTH_CELLS = (256, 256)  # the columns and rows of each view's depth grid
_RAY_CELLS = (24, 24)  # and of its ray grid
_MIN_FOCAL_DIAGONALS = 0.1  # a view whose focal length, in image diagonals, is outside this range is dropped
_MAX_FOCAL_DIAGONALS = 50
_FOCAL_FIT_STRIDE_PX = 7  # between the pixels to which a focal length is fitted


@dataclass(frozen=True)
class Prediction:
    """A network's output for the n images of a `Canvas`, in their order. `local_model` converts it.

    Everything refers to the canvas images as the network saw them: upright, resized and padded. Each map covers a whole
    canvas image, padding included, at any resolution. Camera frames are COLMAP's: x right, y down, z forward.
    """

    cam_from_local: Array
    """(n, 3, 4) or (n, 4, 4): world-to-camera poses [R | t], in any one frame and scale. NaN drops the view."""
    focal: Array
    """(n, 2): fx and fy, in canvas pixels. The principal point is not predicted."""
    depth: Array
    """(n, rows, columns): depth along z, in the poses' units. Values that are not finite and positive are ignored."""
    confidence: Array
    """(n, rows, columns): the confidence of each depth. It is positive, on any scale, and 0 where there is no depth."""
    rays: Array | None = None
    """(n, rows, columns, 4), if the network predicts rays: a direction in the camera's frame, then its confidence."""


def local_model(canvas: Canvas, found: Prediction, name: str) -> LocalModel:
    """Convert a prediction for a canvas's images into a model of its views, in their stored pixels and orientation.

    `found` is the network's output for `canvas.images()`, and `name` is the backbone's name for the report.

    The result's `view` holds rows of the canvas. Its cameras are the canvas's, with the predicted focal lengths. Its
    confidence runs from 0 to 1, and is 0 where a view is masked. A view is dropped if its pose is not finite, it has no
    valid depth, or its focal length is not between 0.1 and 50 image diagonals, so the model may be empty.

    A backbone for any network is:

        @dataclass(frozen=True)
        class MyNetwork(Backbone):
            learned = True

            def reconstruct(self, group: Group, context: Context) -> LocalModel | None:
                cameras = group.cameras.select(group.views.camera)
                canvas = Canvas(group.views, cameras, side=518, patch=14)
                poses, focal, depth, confidence = run_my_network(canvas.images())
                model = local_model(canvas, Prediction(poses, focal, depth, confidence), "my-network")
                return model if len(model) > 1 else None
    """
    focal = np.sqrt(np.abs(found.focal / canvas.scale).prod(1))
    depth, confidence, valid_cells = _resample_depth(canvas, found)
    rays = None if found.rays is None else _resample_rays(canvas, found.rays)
    poses = canvas.view_from_canvas @ np.nan_to_num(found.cam_from_local[:, :3].astype(float))
    poses[:, :, :3] = [nearest_rotation(matrix) for matrix in poses[:, :, :3]]

    diagonal = canvas.cameras.diagonal
    valid = np.isfinite(found.cam_from_local).all((1, 2)) & valid_cells.any((1, 2))
    valid &= (focal > _MIN_FOCAL_DIAGONALS * diagonal) & (focal < _MAX_FOCAL_DIAGONALS * diagonal)
    cameras = canvas.cameras.with_focal(np.where(valid, focal, 1))
    model = LocalModel(np.arange(len(poses)), poses, cameras, depth, confidence, name, rays=rays)
    return model.select(valid)


def fit_focal_lengths(points: Array) -> Array:
    """Fit a pinhole camera to each of (n, height, width, 3) point maps, given in their cameras' frames.

    Returns (n, 2): the least-squares fx and fy, in the maps' pixels.
    """
    height, width = points.shape[1:3]
    stride = _FOCAL_FIT_STRIDE_PX
    x = np.arange(width) - (width - 1) / 2
    y = np.arange(height) - (height - 1) / 2
    offsets = np.stack(np.meshgrid(x, y), axis=-1)[::stride, ::stride]
    slopes = (points[..., :2] / points[..., 2:])[:, ::stride, ::stride]
    slopes = slopes - slopes.mean((1, 2), keepdims=True)
    return (slopes * offsets).sum((1, 2)) / ((slopes**2).sum((1, 2)) + 1e-30)


def _resample_depth(canvas: Canvas, prediction: Prediction) -> tuple[Array, Array, Array]:
    """Grids of depth and confidence over the stored images, and a mask of their valid cells."""
    depth, valid = canvas.grids(prediction.depth, _DEPTH_CELLS)
    confidence, _ = canvas.grids(prediction.confidence, _DEPTH_CELLS)
    valid &= np.isfinite(depth) & (depth > 0)
    valid &= np.isfinite(confidence) & (confidence > 0)
    for row, view in enumerate(canvas.views):
        mask = read_mask(view, _DEPTH_CELLS)
        if mask is not None:
            valid[row] &= mask
    depth = np.where(valid, depth, 1).astype(np.float32)
    confidence = _normalize_confidence(confidence, valid).astype(np.float16)
    return depth, confidence, valid


def _resample_rays(canvas: Canvas, rays: Array) -> Array:
    """Grids of unit rays and their confidence over the stored images, in the views' camera frames."""
    rays, valid = canvas.grids(np.nan_to_num(rays), _RAY_CELLS)
    directions = rotate(canvas.view_from_canvas[:, None, None], unit(rays[..., :3]))
    confidence = _normalize_confidence(rays[..., 3], valid)
    return np.concatenate([directions, confidence[..., None]], axis=3).astype(np.float32)


def _normalize_confidence(confidence: Array, valid: Array) -> Array:
    """Map confidence to the range from 0 to 1, with its median at 0.8. Each network has a scale of its own."""
    confidence = np.where(valid, confidence, 0)
    midpoint = np.median(confidence[valid]) / 4 if valid.any() else 1
    return confidence / (confidence + midpoint + 1e-30)
