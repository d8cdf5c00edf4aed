"""The inputs and results of tools: features, groups of views, depth maps and local models."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from recon.core.views import Views
from recon.geometry.arrays import Array, Record, Table, norm
from recon.geometry.cameras import Cameras
from recon.geometry.poses import invert, transform
from recon.geometry.tracks import Tracks

MAX_EFFORT = 2
"""The highest effort. Features and matches come at efforts from 0, the cheapest, up to this.

Every view is matched at effort 0. Higher efforts are asked for only where the view graph comes out weak.
"""


@dataclass(frozen=True, eq=False)
class Features(Table):
    """A view's keypoints and descriptors, one row a keypoint.

    The features of one effort begin with all those of the effort below, so a row means the same at every effort.
    """

    pixels: Array
    """(n, 2) float32: x and y in the view at its full size. All lie inside the image."""
    descriptors: Array
    """(n, d) int8, with d a multiple of 4: unit vectors as `recon.plugins.common.descriptors.quantized` gives them.

    Unpack a binary descriptor, such as ORB's, to one value of plus or minus 1 / sqrt(d) for each bit.
    """
    scale: Array
    """(n,) float32: the keypoint's diameter, in pixels."""
    sigma: Array
    """(n,) float32: the standard deviation of its position, in pixels. It is positive."""
    site: Array
    """(n,) int32: the first row that marks the same image point, as when one keypoint has two orientations.

    Tracks are built from sites. If all keypoints are distinct, this is `np.arange(n)`.
    """


@dataclass(frozen=True, eq=False)
class Group(Record):
    """A few views that are likely to overlap, as a judge or a backbone gets them. `Scene.group` makes one."""

    views: Views
    """The views. Their `camera` column holds rows of this group's `cameras`."""
    cameras: Cameras
    """The cameras that the views use, with the best intrinsics known so far."""
    pairs: Array
    """(m, 2) int: the pairs worth matching, as rows of `views`."""
    effort: Array
    """(m,) int: the effort at which to match each pair."""
    consecutive: bool = False
    """Whether the views are successive frames of a video, in order."""


@dataclass(frozen=True, eq=False)
class DepthMap(Record):
    """A view's depth, on a grid of any resolution that is stretched over the whole image."""

    depth: Array
    """(rows, columns) float: depth along z."""
    confidence: Array
    """(rows, columns) float: from 0, where the depth is unknown, to 1."""

    def at(self, shares: Array) -> Array:
        """Look up the depth at (n, 2) fractions of the image's width and height. Returns (n,), NaN where unknown."""
        last_cell = np.subtract(self.depth.shape, 1)
        cells = np.clip(shares[:, ::-1] * self.depth.shape, 0, last_cell)
        rows, columns = cells.astype(int).T
        return np.where(self.confidence[rows, columns] > 0, self.depth[rows, columns], np.nan)


@dataclass(frozen=True, eq=False)
class LocalModel(Record):
    """The poses, cameras and coarse depth of n views, in a coordinate frame and scale of their own.

    Each array has one row for each view. In the methods, `row` is one such row, or an array of rows that broadcasts
    against the leading axes of the pixels or points.
    """

    view: Array
    """(n,) int: rows of the group's views as a backbone returns it, and of the scene's views inside a Scene."""
    cam_from_local: Array
    """(n, 3, 4) float64: each view's pose in the local frame."""
    cameras: Cameras
    """One camera for each of the n views, at the view's full size, also where views share a camera in the scene."""
    depth: Array
    """(n, rows, columns) float: depth along z, on a grid that is stretched over each image. It is positive all over."""
    confidence: Array
    """(n, rows, columns) float: from 0, where the depth is only a filler, to 1."""
    backbone: str
    """The name of what made the model, for the report."""
    tracks: Tracks | None = None
    """Points in the local frame, if the backbone has any. Their `view` holds rows of this model."""
    rays: Array | None = None
    """(n, rows, columns, 4) float32, if the backbone predicts rays: a unit direction in the camera's frame, then its
    confidence from 0 to 1. The grid may differ from that of `depth`."""
    triangulated: bool = False
    """Whether the poses rest on feature matches, so that a model of all the matches may overrule them."""

    def __len__(self) -> int:
        return len(self.view)

    def select(self, rows: Any) -> Self:
        """Return the rows picked by an index array or a mask, without the tracks."""
        return self.replace(
            view=self.view[rows],
            cam_from_local=self.cam_from_local[rows],
            cameras=self.cameras.select(rows),
            depth=self.depth[rows],
            confidence=self.confidence[rows],
            tracks=None,
            rays=None if self.rays is None else self.rays[rows],
        )

    def rows_of(self, views: Array) -> Array:
        """Find the row of each of `views`, an array of any shape whose values all occur in `view`."""
        order = np.argsort(self.view)
        return order[np.searchsorted(self.view, views, sorter=order)]

    def depth_at(self, row: Any, pixels: Array) -> tuple[Array, Array]:
        """Look up the depth and confidence, each (...), at (..., 2) pixels. Outside the image the confidence is 0."""
        inside = self.cameras.contains(row, pixels)
        _, height, width = self.depth.shape
        on_grid = pixels / self.cameras.size[row] * (width, height)
        cells = np.where(inside[..., None], on_grid, 0).astype(int)
        index = (row, cells[..., 1], cells[..., 0])
        return self.depth[index], self.confidence[index] * inside

    def lift(self, row: Any, pixels: Array) -> tuple[Array, Array]:
        """Back-project (..., 2) pixels by their depth. Returns (..., 3) local points and their (...) confidence."""
        depth, confidence = self.depth_at(row, pixels)
        rays = self.cameras.rays(row, pixels)
        in_camera = rays * (depth / rays[..., 2])[..., None]
        local_from_cam = invert(self.cam_from_local)[row]
        return transform(local_from_cam, in_camera), confidence

    def project(self, row: Any, points: Array) -> Array:
        """Project (..., 3) local points. Returns (..., 2) pixels, NaN for a point behind the camera."""
        return self.cameras.project(row, transform(self.cam_from_local[row], points))

    def reprojection_error(self, row: Any, points: Array, pixels: Array) -> Array:
        """Measure how far (..., 3) local points project from (..., 2) pixels.

        Returns (...) fractions of the image diagonal, 1 for a point behind the camera.
        """
        error_px = norm(self.project(row, points) - pixels)
        return np.nan_to_num(error_px / self.cameras.diagonal[row], nan=1.0)
