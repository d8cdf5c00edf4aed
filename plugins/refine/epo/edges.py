"""A view's Canny edges, with their depth. Pixels are an undistorted, shrunken copy's, from its principal point."""

from dataclasses import dataclass

import cv2
import numpy as np
import scipy

from recon.core import Array, Context
from recon.geometry.arrays import Record, unit
from recon.plugins.common.images.reading import read_grey, read_mask
from recon.plugins.common.images.undistortion import undistort_image
from recon.plugins.common.local_models.covisibility import DepthQuestion
from recon.plugins.common.local_models.depth_grids import GRID_SIDE, resample_grids

_FAINT, _CLEAR = 14.0, 100.0  # the limits of the high threshold on Sobel's scale, the second at a blur of one pixel
_MOST_EDGES = 2**16 - 1
_MIN_CONFIDENCE = 0.02


@dataclass(frozen=True, eq=False)
class EdgeMap(Record):
    """The edges of one view at one size."""

    zoom: Array
    """Its pixels in one of the view's, along x and y."""
    centre: Array
    """The principal point."""
    edges: Array
    """A row for each edge pixel: its sub-pixel x and y, its unit gradient, the gradient's size, and its grey level."""
    nearest: Array
    """For each pixel, the row of the nearest edge."""
    points: Array
    """The edges that are sent into other views, with their depth and its confidence as two more columns."""
    surface: Array
    """A coarse grid of depth, which is infinite where unsure."""

    def distances(self) -> Array:
        """The exact distance from each pixel to the nearest edge pixel."""
        blank = np.ones(self.nearest.shape, np.uint8)
        blank[tuple((self.edges[:, :2] + self.centre).astype(int).T[::-1])] = 0
        return np.minimum(cv2.distanceTransform(blank, cv2.DIST_L2, cv2.DIST_MASK_PRECISE), 1e3)


def edge_map(context: Context, question: DepthQuestion, side: int, blur: float, count: int) -> EdgeMap:
    """The edges of the first view at a long side of `side` pixels, of which up to `count` become points."""
    view, camera, found = question[0][0], question[1].cameras.select([0]), context.depth(*question)
    width, height = (max(round(each * min(side / max(view.size), 1)), 8) for each in view.size)
    image = cv2.GaussianBlur(undistort_image(read_grey(view, (width, height)), camera).astype(np.float32), (0, 0), blur)
    gradient = np.stack([cv2.Sobel(image, -1, dx, 1 - dx) for dx in (1, 0)])
    size = cv2.magnitude(*gradient)
    high = 8 * float(np.clip(np.percentile(size[::3, ::3], 70), _FAINT, _CLEAR / blur))
    marked = cv2.Canny(*(8 * gradient).astype(np.int16), 0.75 * high, high, L2gradient=True) > 0
    mask = read_mask(view, (width, height))
    usable = undistort_image(
        np.pad(np.ones((height - 2, width - 2), np.uint8), 1) & (True if mask is None else mask), camera
    )
    marked &= cv2.erode(usable, np.ones((5, 5), np.uint8)) > 0
    if marked.sum() > _MOST_EDGES:
        marked &= size > np.sort(size[marked])[-_MOST_EDGES]

    rows, columns = np.nonzero(marked)
    normal, pixels = unit(gradient[:, rows, columns].T), np.column_stack([columns, rows]).astype(np.float32)
    before, after = (scipy.ndimage.map_coordinates(size, (pixels + way * normal).T[::-1], order=1) for way in (-1, 1))
    shift = np.clip((after - before) / np.maximum(2 * (2 * size[marked] - before - after), 1e-3), -0.7, 0.7)
    zoom = np.divide((width, height), view.size)
    centre = camera.params[0, 2:4] * zoom
    edges = np.column_stack([pixels + 0.5 + shift[:, None] * normal - centre, normal, size[marked], image[marked]])
    nearest = cv2.distanceTransformWithLabels(
        1 - marked.view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )[1]

    depth, confidence = (
        undistort_image(g.astype(np.float32), camera, cv2.INTER_NEAREST) for g in (found.depth, found.confidence)
    )
    depth = np.where(confidence > _MIN_CONFIDENCE, depth, np.float32(np.inf))
    # An outline belongs to the nearer of the two surfaces that meet at it.
    front = cv2.erode(depth, np.ones((3, 3), np.uint8))
    own = [
        resample_grids(each, marked.shape)[marked]
        for each in (np.where(front < 0.95 * depth, front, depth), confidence)
    ]
    points = np.column_stack([edges, *own])[np.isfinite(own[0])]
    points = points[np.sort(np.random.default_rng(0).permutation(len(points))[:count])]
    surface = resample_grids(
        cv2.dilate(np.where(confidence > 0.2, depth, np.float32(np.inf)), None), (GRID_SIDE, GRID_SIDE)
    )
    return EdgeMap(zoom, centre, edges.astype(np.float32), (nearest - 1).clip(0).astype(np.uint16), points, surface)
