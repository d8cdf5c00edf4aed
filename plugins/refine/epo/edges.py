"""Extracting a view's Canny edges, with sub-pixel positions and depth."""

from dataclasses import dataclass

import cv2
import numpy as np
import scipy

from recon.core import Array, Cameras, Context, View
from recon.geometry.arrays import Record, unit
from recon.plugins.common.images.reading import read_grey, read_mask
from recon.plugins.common.images.undistortion import undistort_image
from recon.plugins.common.local_models.depth_grids import GRID_SIDE, resample_grids
from recon.plugins.common.local_models.depth_planning import DepthQuestion

X, Y, NORMAL_X, NORMAL_Y, CONTRAST, BRIGHTNESS = range(6)
"""The columns of a table of edges: the sub-pixel position, the gradient's direction and size, and the grey level."""

# Canny's high threshold is a percentile of the gradient's magnitude, within limits on Sobel's scale.
_HIGH_THRESHOLD_PERCENTILE = 70
_MIN_HIGH_THRESHOLD = 14.0
_MAX_HIGH_THRESHOLD = 100.0  # at a blur of one pixel
_LOW_THRESHOLD_FRACTION = 0.75  # of the high one
_FIXED_POINT_SCALE = 8  # Canny takes int16 gradients, so this keeps three bits of their fractions
_MIN_SIDE_PX = 8
_MAX_EDGES = 2**16 - 1  # so that their indices fit in uint16
_MAX_SUBPIXEL_SHIFT_PX = 0.7
_MAX_DISTANCE_PX = 1e3  # keeps the distance field of an image without edges small
_MIN_POINT_CONFIDENCE = 0.02  # of the depth at an edge point
_MIN_OCCLUDER_CONFIDENCE = 0.2  # of a depth that may hide another view's points
_MAX_FOREGROUND_DEPTH_RATIO = 0.95  # of a neighbouring pixel that counts as a nearer surface


@dataclass(frozen=True, eq=False)
class EdgeOptions(Record):
    """How to extract edges."""

    side: int
    """The image's long side, in pixels. An image is never enlarged."""
    max_points: int
    """The maximum number of edges that become points."""
    blur_px: float = 1.2
    """The standard deviation of the Gaussian blur before Canny."""


@dataclass(frozen=True, eq=False)
class EdgeMap(Record):
    """One view's edges in an undistorted, reduced copy of its image. Positions are relative to the principal point."""

    scale: Array
    """(2,): the copy's pixels per stored pixel, along x and y."""
    centre: Array
    """(2,): the principal point, in the copy's pixels."""
    edges: Array
    """(e, 6) float32: a row for each edge pixel, with the columns from `X` to `BRIGHTNESS`."""
    nearest: Array
    """(height, width) uint16: for each pixel, the row of the nearest edge."""
    points: Array
    """(p, 6) float64: the edges that are projected into other views, with the same columns."""
    depth: Array
    """(p,): each point's depth along z, in the world's units."""
    confidence: Array
    """(p,): the confidence of that depth, from 0 to 1."""
    surface: Array
    """A coarse grid of depth over the image, for testing occlusion. It is infinite where the confidence is low."""

    def distance_field(self) -> Array:
        """(height, width) float32: the exact distance from each pixel to the nearest edge pixel, in pixels."""
        off_edge = np.ones(self.nearest.shape, np.uint8)
        x, y = (self.edges[:, :2] + self.centre).astype(int).T
        off_edge[y, x] = 0
        distances = cv2.distanceTransform(off_edge, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        return np.minimum(distances, _MAX_DISTANCE_PX)


def extract_edges(context: Context, question: DepthQuestion, options: EdgeOptions) -> EdgeMap:
    """Extract the edges of a depth question's first view, and make points of a random subset of those with depth."""
    views, model = question
    view = views[0]
    camera = model.cameras.select([0])
    reduction = min(options.side / max(view.size), 1)
    width, height = (max(round(side * reduction), _MIN_SIDE_PX) for side in view.size)
    scale = np.divide((width, height), view.size)
    centre = camera.params[0, 2:4] * scale

    image = undistort_image(read_grey(view, (width, height)), camera).astype(np.float32)
    image = cv2.GaussianBlur(image, (0, 0), options.blur_px)
    gradient = np.stack([cv2.Sobel(image, -1, 1, 0), cv2.Sobel(image, -1, 0, 1)])
    magnitude = cv2.magnitude(*gradient)
    usable = _find_usable_pixels(view, camera, width, height)
    is_edge = _detect_edges(gradient, magnitude, usable, options.blur_px)
    pixels, normals = _locate_edges(is_edge, gradient, magnitude)
    edges = np.column_stack([pixels - centre, normals, magnitude[is_edge], image[is_edge]])

    depth_map = context.depth(*question)
    depth = undistort_image(depth_map.depth.astype(np.float32), camera, cv2.INTER_NEAREST)
    confidence = undistort_image(depth_map.confidence.astype(np.float32), camera, cv2.INTER_NEAREST)
    edge_depth = resample_grids(_foreground_depth(depth, confidence), is_edge.shape)[is_edge]
    edge_confidence = resample_grids(confidence, is_edge.shape)[is_edge]
    with_depth = np.flatnonzero(np.isfinite(edge_depth))
    shuffled = np.random.default_rng(0).permutation(len(with_depth))
    chosen = with_depth[np.sort(shuffled[: options.max_points])]

    return EdgeMap(
        scale=scale,
        centre=centre,
        edges=edges.astype(np.float32),
        nearest=_index_nearest_edges(is_edge),
        points=edges[chosen],
        depth=edge_depth[chosen].astype(float),
        confidence=edge_confidence[chosen].astype(float),
        surface=_occluding_surface(depth, confidence),
    )


def _find_usable_pixels(view: View, camera: Cameras, width: int, height: int) -> Array:
    """The pixels of the undistorted copy that are clear of the image's border and of its mask."""
    usable = np.pad(np.ones((height - 2, width - 2), np.uint8), 1)
    mask = read_mask(view, (width, height))
    if mask is not None:
        usable = usable & mask
    return cv2.erode(undistort_image(usable, camera), np.ones((5, 5), np.uint8)) > 0


def _detect_edges(gradient: Array, magnitude: Array, usable: Array, blur_px: float) -> Array:
    """A mask of the Canny edges among the usable pixels, or of the strongest if there are too many."""
    typical = np.percentile(magnitude[::3, ::3], _HIGH_THRESHOLD_PERCENTILE)
    high = _FIXED_POINT_SCALE * float(np.clip(typical, _MIN_HIGH_THRESHOLD, _MAX_HIGH_THRESHOLD / blur_px))
    dx, dy = (_FIXED_POINT_SCALE * gradient).astype(np.int16)
    is_edge = cv2.Canny(dx, dy, _LOW_THRESHOLD_FRACTION * high, high, L2gradient=True) > 0
    is_edge &= usable
    if is_edge.sum() > _MAX_EDGES:
        is_edge &= magnitude > np.sort(magnitude[is_edge])[-_MAX_EDGES]
    return is_edge


def _locate_edges(is_edge: Array, gradient: Array, magnitude: Array) -> tuple[Array, Array]:
    """Each edge's position, at the peak of a parabola through the magnitude across it, and its unit normal."""
    rows, columns = np.nonzero(is_edge)
    normals = unit(gradient[:, rows, columns].T)
    indices = np.column_stack([columns, rows]).astype(np.float32)
    before = scipy.ndimage.map_coordinates(magnitude, (indices - normals).T[::-1], order=1)
    after = scipy.ndimage.map_coordinates(magnitude, (indices + normals).T[::-1], order=1)
    curvature = 2 * magnitude[is_edge] - before - after
    shift = (after - before) / np.maximum(2 * curvature, 1e-3)
    shift = np.clip(shift, -_MAX_SUBPIXEL_SHIFT_PX, _MAX_SUBPIXEL_SHIFT_PX)
    return indices + 0.5 + shift[:, None] * normals, normals


def _index_nearest_edges(is_edge: Array) -> Array:
    off_edge = 1 - is_edge.view(np.uint8)
    _, labels = cv2.distanceTransformWithLabels(off_edge, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    return (labels - 1).clip(0).astype(np.uint16)


def _foreground_depth(depth: Array, confidence: Array) -> Array:
    """Depth in which an outline belongs to the nearer of the two surfaces that meet there. Infinite where unknown."""
    depth = np.where(confidence > _MIN_POINT_CONFIDENCE, depth, np.float32(np.inf))
    nearest = cv2.erode(depth, np.ones((3, 3), np.uint8))
    return np.where(nearest < _MAX_FOREGROUND_DEPTH_RATIO * depth, nearest, depth)


def _occluding_surface(depth: Array, confidence: Array) -> Array:
    """A coarse grid of the farthest depth around each pixel, so that a point is hidden only if it clearly is."""
    confident = np.where(confidence > _MIN_OCCLUDER_CONFIDENCE, depth, np.float32(np.inf))
    return resample_grids(cv2.dilate(confident, None), (GRID_SIDE, GRID_SIDE))
