"""What tools are asked about, and what they answer."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from recon.core.views import Views
from recon.geometry.arrays import Array, Record, Table, norm
from recon.geometry.cameras import Cameras
from recon.geometry.poses import invert, transform
from recon.geometry.tracks import Tracks

MAX_EFFORT = 2
"""Features and matches come at efforts from 0, the cheapest, up to this."""


@dataclass(frozen=True, eq=False)
class Features(Table):
    """A view's keypoints. Those of one effort begin with all those of the effort below."""

    pixels: Array
    descriptors: Array
    """int8, a multiple of four to a row, from `recon.plugins.common.descriptors.quantized`."""
    scale: Array
    """The keypoint's diameter in pixels."""
    sigma: Array
    """The expected error of its position, in pixels."""
    site: Array
    """The first keypoint that marks the same spot, which may be itself."""


@dataclass(frozen=True, eq=False)
class Group(Record):
    """A few views that are likely to overlap."""

    views: Views
    cameras: Cameras
    pairs: Array
    """The pairs worth matching, as rows of `views`."""
    effort: Array
    """The effort at which to match each pair."""
    consecutive: bool = False
    """Whether the views are successive frames of a video."""


@dataclass(frozen=True, eq=False)
class DepthMap(Record):
    """Depth along z over a whole image, at any resolution."""

    depth: Array
    confidence: Array
    """From 0, where the depth means nothing, to 1."""

    def at(self, shares: Array) -> Array:
        """The depth at (n, 2) shares of the image's width and height; NaN where it is unknown."""
        rows, columns = np.clip(shares[:, ::-1] * self.depth.shape, 0, np.subtract(self.depth.shape, 1)).astype(int).T
        return np.where(self.confidence[rows, columns] > 0, self.depth[rows, columns], np.nan)


@dataclass(frozen=True, eq=False)
class LocalModel(Record):
    """Some views, posed in a frame and scale of their own. Every array has a row for each of them."""

    view: Array
    """Rows of the group's views as a backbone returns it, and of the scene's views inside a Scene."""
    cam_from_local: Array
    cameras: Cameras
    depth: Array
    """(n, rows, columns): depth along z on a grid that is stretched over each image."""
    confidence: Array
    backbone: str
    """What made it, for the report."""
    tracks: Tracks | None = None
    """Points in the local frame, if the backbone has any. Their `view` is a row of this model."""
    rays: Array | None = None
    """(n, rows, columns, 4), if the backbone predicts rays: each one in its camera's frame, and its confidence."""
    triangulated: bool = False
    """Whether its poses rest on matches, so that a model of all the matches can overrule it."""

    def __len__(self) -> int:
        return len(self.view)

    def select(self, rows: Any) -> Self:
        """Some of the views, without the tracks."""
        arrays = {name: getattr(self, name)[rows] for name in ("view", "cam_from_local", "depth", "confidence")}
        rays = None if self.rays is None else self.rays[rows]
        return self.replace(**arrays, cameras=self.cameras.select(rows), tracks=None, rays=rays)

    def rows_of(self, views: Array) -> Array:
        """The rows of some of its views."""
        order = np.argsort(self.view)
        return order[np.searchsorted(self.view, views, sorter=order)]

    def depth_at(self, row: Any, pixels: Array) -> tuple[Array, Array]:
        """Depth and confidence at pixels of one row, or of a row each. Outside the image the confidence is 0."""
        inside = self.cameras.contains(row, pixels)
        cells = np.where(inside[..., None], pixels / self.cameras.size[row] * self.depth.shape[:0:-1], 0).astype(int)
        index = row, cells[..., 1], cells[..., 0]
        return self.depth[index], self.confidence[index] * inside

    def lift(self, row: Any, pixels: Array) -> tuple[Array, Array]:
        """The points that pixels see, in the local frame, and their confidence."""
        depth, confidence = self.depth_at(row, pixels)
        rays = self.cameras.rays(row, pixels)
        return transform(invert(self.cam_from_local)[row], rays * (depth / rays[..., 2])[..., None]), confidence

    def project(self, row: Any, points: Array) -> Array:
        """The pixels of local points; NaN behind the camera."""
        return self.cameras.project(row, transform(self.cam_from_local[row], points))

    def reprojection_error(self, row: Any, points: Array, pixels: Array) -> Array:
        """How far points project from pixels, as a share of the image diagonal; 1 behind the camera."""
        return np.nan_to_num(norm(self.project(row, points) - pixels) / self.cameras.diagonal[row], nan=1.0)
