"""Preparing views as a network's input, and mapping pixels between that input and the stored images."""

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
    """A batch of n views as a network expects them: upright, undistorted, resized, and centred on white at one size.

    `cameras` has one row for each view, as from `group.cameras.select(group.views.camera)`. With None, the images are
    taken to have no distortion. Each image's long side becomes `side` pixels, rounded down to a multiple of `patch`,
    and its short side is rounded to the nearest multiple. The canvas is the smallest rectangle that holds every image,
    or with `square` the smallest square.

    Pixels are x and y, with the top-left pixel's centre at (0.5, 0.5), on the canvas as in a stored image.
    """

    views: list[View]
    """The views. A `row` is an index into this list."""
    cameras: Cameras
    """A camera for each view, in its stored pixels."""
    size: Array
    """(2,) int: the canvas's width and height, in pixels."""
    sizes: Array
    """(n, 2) int: each image's width and height on the canvas, without the padding."""
    corner: Array
    """(n, 2) int: x and y of each image's top-left corner on the canvas."""
    scale: Array
    """(n, 2): canvas pixels per pixel of the upright image, along x and y."""

    def __init__(
        self, views: Views | Sequence[View], cameras: Cameras | None, side: int, patch: int, square: bool = False
    ) -> None:
        self.views = [views[row] for row in range(len(views))]
        self.cameras = cameras or Cameras.concatenate([Cameras.guessed(view.size) for view in self.views])
        self._upright_sizes = np.array([orient_size(view.size, view.upright) for view in self.views])
        proportions = self._upright_sizes / self._upright_sizes.max(1, keepdims=True)
        patch_counts = np.rint(proportions * (side // patch)).clip(1).astype(int)
        self.sizes = patch_counts * patch
        self.size = np.full(2, self.sizes.max()) if square else self.sizes.max(0)
        self.scale = self.sizes / self._upright_sizes
        self.corner = (self.size - self.sizes) // 2

    def images(self) -> Array:
        """Read the views and draw them on the canvas. Returns (n, height, width, 3) uint8 RGB."""
        images = np.full((len(self.views), *self.size[::-1], 3), 255, np.uint8)
        for row, view in enumerate(self.views):
            width, height = self.sizes[row].tolist()
            x, y = self.corner[row]
            image = read_colour(view, orient_size((width, height), view.upright))
            image = undistort_image(image, self.cameras.select([row]))
            images[row, y : y + height, x : x + width] = orient_image(image, view.upright)
        return images

    def from_view(self, row: int, pixels: Array) -> Array:
        """Map (m, 2) pixels of one view's stored image to (m, 2) pixels of the canvas."""
        view = self.views[row]
        undistorted = self.cameras.undistort(row, pixels)
        upright = orient_pixels(undistorted, view.size, view.upright)
        return upright * self.scale[row] + self.corner[row]

    def to_view(self, row: int, pixels: Array) -> Array:
        """Map (m, 2) pixels of the canvas to (m, 2) pixels of one view's stored image: the inverse of `from_view`."""
        upright = (pixels - self.corner[row]) / self.scale[row]
        back_to_stored = invert_orientation(self.views[row].upright)
        undistorted = orient_pixels(upright, tuple(self._upright_sizes[row]), back_to_stored)
        params = self.cameras.params[row]
        normalized = (undistorted - params[2:4]) / params[:2]
        return self.cameras.project(row, np.column_stack([normalized, np.ones(len(normalized))]))

    def grids(self, maps: Array, cells: tuple[int, int]) -> tuple[Array, Array]:
        """Resample maps that cover the canvas onto grids that cover the stored images, by nearest neighbour.

        `maps` is (n, height, width, ...) at any resolution, and `cells` is the grids' (columns, rows). Returns the
        (n, rows, columns, ...) values, and an (n, rows, columns) mask of the cells that fall on the canvas's image.
        """
        map_size = maps.shape[2:0:-1]
        values = []
        inside = []
        for row, view in enumerate(self.views):
            cell_centres = pixel_grid(view.size, cells).reshape(-1, 2)
            pixels = self.from_view(row, cell_centres).reshape(*cells[::-1], 2)
            from_centre = np.abs(pixels - self.size / 2)
            inside.append((from_centre < self.sizes[row] / 2).all(2))
            nearest = np.clip(pixels / self.size * map_size, 0, np.subtract(map_size, 1)).astype(int)
            values.append(maps[row, nearest[..., 1], nearest[..., 0]])
        return np.stack(values), np.stack(inside)

    @property
    def view_from_canvas(self) -> Array:
        """(n, 3, 3): the rotation from each upright camera's frame to that of the stored image."""
        return np.array([orientation_rotation(view.upright).T for view in self.views])
