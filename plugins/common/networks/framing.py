"""Views as networks want them: upright, without known distortion, and of one size. And the way back."""

from collections.abc import Sequence

import numpy as np

from recon.core import Array, Cameras, View, Views
from recon.geometry.orientation import (
    invert_orientation,
    orient_image,
    orient_pixels,
    orient_size,
    orientation_rotation,
)
from recon.plugins.common.images.reading import pixel_grid, read_colour
from recon.plugins.common.images.undistortion import undistort_image


class Canvas:
    """Images with a long side of about `side` and sides that are multiples of `patch`, centred on white.

    `cameras` has a row for each view. Pixels here, as everywhere, have their centres at halves.
    """

    def __init__(
        self, views: Views | Sequence[View], cameras: Cameras | None, side: int, patch: int, square: bool = False
    ) -> None:
        self.views = [views[row] for row in range(len(views))]
        self.cameras = cameras or Cameras.concatenate([Cameras.guessed(view.size) for view in self.views])
        self._upright = np.array([orient_size(view.size, view.upright) for view in self.views])
        self.sizes = (
            np.rint(self._upright / self._upright.max(1, keepdims=True) * (side // patch)).clip(1).astype(int) * patch
        )
        self.size = np.full(2, self.sizes.max()) if square else self.sizes.max(0)
        self.zoom, self.corner = self.sizes / self._upright, (self.size - self.sizes) // 2

    def images(self) -> Array:
        """(n, height, width, 3), 8-bit RGB."""
        images = np.full((len(self.views), *self.size[::-1], 3), 255, np.uint8)
        for row, (view, (width, height), (x, y)) in enumerate(
            zip(self.views, self.sizes.tolist(), self.corner, strict=True)
        ):
            image = undistort_image(
                read_colour(view, orient_size((width, height), view.upright)), self.cameras.select([row])
            )
            images[row, y : y + height, x : x + width] = orient_image(image, view.upright)
        return images

    def from_view(self, row: int, pixels: Array) -> Array:
        """Where (n, 2) pixels of a view are on its canvas."""
        view = self.views[row]
        return (
            orient_pixels(self.cameras.undistort(row, pixels), view.size, view.upright) * self.zoom[row]
            + self.corner[row]
        )

    def to_view(self, row: int, pixels: Array) -> Array:
        """The inverse of `from_view`."""
        view, params = self.views[row], self.cameras.params[row]
        flat = orient_pixels(
            (pixels - self.corner[row]) / self.zoom[row], tuple(self._upright[row]), invert_orientation(view.upright)
        )
        return self.cameras.project(row, np.column_stack([(flat - params[2:4]) / params[:2], np.ones(len(flat))]))

    def grids(self, maps: Array, cells: tuple[int, int]) -> tuple[Array, Array]:
        """Maps over the canvases, at any resolution, as (columns, rows) over the views; and where they have a value."""
        found, inside = [], []
        for row, view in enumerate(self.views):
            pixels = self.from_view(row, pixel_grid(view.size, cells).reshape(-1, 2)).reshape(*cells[::-1], 2)
            inside.append((np.abs(pixels - self.size / 2) < self.sizes[row] / 2).all(2))
            x, y = np.clip(pixels / self.size * maps.shape[2:0:-1], 0, np.subtract(maps.shape[2:0:-1], 1)).astype(int).T
            found.append(maps[row, y.T, x.T])
        return np.stack(found), np.stack(inside)

    @property
    def view_from_canvas(self) -> Array:
        """The rotation from each upright camera to the view's."""
        return np.array([orientation_rotation(view.upright).T for view in self.views])
