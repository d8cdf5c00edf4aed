"""Intrinsics: from points in a camera's frame to pixels, and from pixels back to rays."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from recon.geometry.arrays import Array, Table
from recon.geometry.jit import kernel

CameraModel = Literal["auto", "SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "OPENCV_FISHEYE"]
"""The name of a COLMAP camera model, or `auto` to select one from the data."""

LAYOUTS: dict[str, list[list[int]]] = {
    "SIMPLE_PINHOLE": [[0, 1], [2], [3]],
    "PINHOLE": [[0], [1], [2], [3]],
    "SIMPLE_RADIAL": [[0, 1], [2], [3], [4]],
    "RADIAL": [[0, 1], [2], [3], [4], [5]],
    "OPENCV": [[column] for column in range(8)],
    "OPENCV_FISHEYE": [[column] for column in range(8)],
}
"""For each parameter of each COLMAP model, the columns of `Cameras.params` that it sets. Simplest model first."""
GUESSED_FOCAL_STD = 0.7
"""The `focal_std` of a focal length that is only guessed from the image size."""

_GUESSED_FOCAL_DIAGONALS = 0.85  # the focal length of a typical camera, over its image diagonal
_GUESSED_FISHEYE_FOCAL_DIAGONALS = 0.36  # the same for a typical fisheye
_MIN_UNDISTORTED_RAY_Z = 0.1  # keeps the pinhole image of a ray near 90 degrees finite
_MAX_NEWTON_STEPS = 20  # to invert the distortion


@dataclass(frozen=True, eq=False)
class Cameras(Table):
    """The intrinsics of n cameras, one in each row.

    A camera's frame has x right, y down and z forward. The top-left pixel's centre is at (0.5, 0.5).
    """

    size: Array
    """(n, 2) int64: the image's width and height in pixels."""
    params: Array
    """(n, 8) float64: fx, fy, cx and cy in pixels, then OpenCV's k1, k2, p1 and p2, or k1 to k4 for a fisheye."""
    model: Array
    """(n,) str: the COLMAP camera model that the user asked for, or `auto` to select one from the data."""
    prior: Array
    """(n, 8) float64: `params` as they were known before the reconstruction."""
    focal_std: Array
    """(n,) float64: the standard deviation of the prior's log focal length. Zero fixes all the intrinsics."""
    assumed: Array
    """(n,) bool: whether it is only assumed that the camera's views share it, so that a later step may split it."""
    calibrated: Array = field(default_factory=lambda: np.empty(0, bool))
    """(n,) bool: whether `params` were estimated for the whole scene, so that local models keep them. Default: none."""

    def __post_init__(self) -> None:
        if not self.calibrated.size:
            object.__setattr__(self, "calibrated", np.zeros(np.shape(self.focal_std), bool))

    @classmethod
    def known(cls, size: Any, params: Any, model: str = "auto", focal_std: float = 0.0) -> Self:
        """Return a table of one camera whose prior is `params`. With the default `focal_std`, it is fixed.

        `size` is the width and height in pixels. `params` has the field's eight values, or its first four if there is
        no distortion.
        """
        row = np.zeros((1, 8))
        row[0, : len(params)] = params
        return cls(
            size=np.array([size], np.int64),
            params=row,
            model=np.array([model]),
            prior=row,
            focal_std=np.array([focal_std]),
            assumed=np.array([False]),
        )

    @classmethod
    def guessed(cls, size: Any, model: str = "auto") -> Self:
        """Return a table of one camera with a typical focal length for its `size`, the width and height in pixels."""
        diagonals = _GUESSED_FISHEYE_FOCAL_DIAGONALS if model == "OPENCV_FISHEYE" else _GUESSED_FOCAL_DIAGONALS
        focal = math.hypot(*size) * diagonals
        return cls.known(size, [focal, focal, size[0] / 2, size[1] / 2], model, GUESSED_FOCAL_STD)

    @property
    def fixed(self) -> Array:
        """(n,) bool: the cameras whose intrinsics must not change."""
        return self.focal_std == 0

    @property
    def fisheye(self) -> Array:
        """(n,) bool: the cameras that use the equidistant fisheye projection."""
        return self.model == "OPENCV_FISHEYE"

    @property
    def guessed_focal(self) -> Array:
        """(n,) bool: the cameras, other than fisheyes, whose focal length is only guessed from the image size."""
        return (self.focal_std >= GUESSED_FOCAL_STD) & ~self.calibrated & ~self.fisheye

    @property
    def focal(self) -> Array:
        """(n,) float64: the focal length along x, in pixels."""
        return self.params[:, 0]

    @property
    def diagonal(self) -> Array:
        """(n,) float64: the image diagonal, in pixels."""
        return np.hypot(*self.size.T)

    def with_focal(self, focal: Array) -> Self:
        """Return the cameras with (n,) other focal lengths along x, in pixels. The ratio of fy to fx is kept."""
        params = self.params.copy()
        params[:, :2] *= (focal / self.focal)[:, None]
        return self.replace(params=params)

    def project(self, camera: Any, points: Array) -> Array:
        """Project (..., 3) points of the camera's frame to (..., 2) pixels.

        `camera` is one row of the table, or (...,) rows. A point gives NaN if it is behind the camera, or so far off
        the axis that the distortion folds back.
        """
        pixels = np.empty((*points.shape[:-1], 2))
        rows, flat_points = _flatten(camera, points)
        _project(self.params, self.fisheye, rows, flat_points, pixels.reshape(-1, 2))
        return pixels

    def rays(self, camera: Any, pixels: Array) -> Array:
        """Unproject (..., 2) pixels to (..., 3) unit rays in the camera's frame. `camera` is as for `project`."""
        rays = np.empty((*pixels.shape[:-1], 3))
        rows, flat_pixels = _flatten(camera, pixels)
        _unproject(self.params, self.fisheye, rows, flat_pixels, rays.reshape(-1, 3))
        return rays

    def undistort(self, camera: int, pixels: Array) -> Array:
        """Map (m, 2) pixels of the camera in one row to the (m, 2) pixels of a pinhole with its fx, fy, cx and cy."""
        rays = self.rays(camera, pixels)
        normalized = rays[:, :2] / np.maximum(rays[:, 2:], _MIN_UNDISTORTED_RAY_Z)
        return normalized * self.params[camera, :2] + self.params[camera, 2:4]

    def contains(self, camera: Any, pixels: Array) -> Array:
        """Return the (...,) mask of the (..., 2) pixels inside the image. `camera` is one row, or (...,) rows."""
        inside = (pixels >= 0) & (pixels < self.size[camera])
        return inside[..., 0] & inside[..., 1]


def expand_params(model: str, values: Any) -> Array:
    """Convert the parameters of a COLMAP camera model to an (8,) row of `Cameras.params`."""
    params = np.zeros(8)
    for columns, value in zip(LAYOUTS[model], values, strict=True):
        params[columns] = value
    return params


def compact_params(params: Array, model: str) -> tuple[str, Array]:
    """Convert an (8,) row of `Cameras.params` to the name and the parameters of a COLMAP camera model.

    The model is `model` if that represents the row exactly, and otherwise the simplest one that does.
    """
    candidates = list(LAYOUTS) if model == "auto" else [model, *LAYOUTS]
    for name in candidates:
        values = params[[columns[0] for columns in LAYOUTS[name]]]
        if np.array_equal(expand_params(name, values), params):
            return name, values
    raise ValueError(f"not a camera: {params}")


def _flatten(camera: Any, values: Array) -> tuple[Array, Array]:
    """Flatten (..., d) values to (m, d) for a kernel, with the (m,) camera row of each."""
    rows = np.empty(values.shape[:-1], np.int64)
    rows[...] = camera
    return rows.ravel(), np.ascontiguousarray(values, np.float64).reshape(-1, values.shape[-1])


@kernel
def distort(
    x: float, y: float, fisheye: bool, k1: float, k2: float, d3: float, d4: float
) -> tuple[float, float, float, float, float]:
    """Distort normalized image coordinates. Returns u, v and the symmetric Jacobian's du/dx, du/dy and dv/dy.

    `d3` and `d4` are OpenCV's p1 and p2, or k3 and k4 for a fisheye.
    """
    r2 = x * x + y * y
    if fisheye:
        r2 = max(r2, 1e-16)
        radius = math.sqrt(r2)
        angle = math.atan(radius)
        t = angle * angle
        gain = angle * (1 + t * (k1 + t * (k2 + t * (d3 + t * d4)))) / radius
        slope = ((1 + t * (3 * k1 + t * (5 * k2 + t * (7 * d3 + t * 9 * d4)))) / (1 + r2) - gain) / r2
        return x * gain, y * gain, gain + slope * x * x, slope * x * y, gain + slope * y * y
    gain = 1 + r2 * (k1 + r2 * k2)
    slope = 2 * k1 + 4 * k2 * r2
    return (
        x * gain + 2 * d3 * x * y + d4 * (r2 + 2 * x * x),
        y * gain + 2 * d4 * x * y + d3 * (r2 + 2 * y * y),
        gain + slope * x * x + 2 * d3 * y + 6 * d4 * x,
        slope * x * y + 2 * d3 * x + 2 * d4 * y,
        gain + slope * y * y + 2 * d4 * x + 6 * d3 * y,
    )


@kernel
def _project(params: Array, fisheye: Array, camera: Array, points: Array, pixels: Array) -> None:
    for i in range(len(points)):
        k = camera[i]
        z = points[i, 2]
        x, y = points[i, 0] / z, points[i, 1] / z
        u, v, ux, _, vy = distort(x, y, fisheye[k], params[k, 4], params[k, 5], params[k, 6], params[k, 7])
        if z > 1e-12 and ux > 0 and vy > 0:  # far off the axis a polynomial folds back into the image
            pixels[i, 0], pixels[i, 1] = params[k, 0] * u + params[k, 2], params[k, 1] * v + params[k, 3]
        else:
            pixels[i, 0] = pixels[i, 1] = np.nan


@kernel
def _unproject(params: Array, fisheye: Array, camera: Array, pixels: Array, rays: Array) -> None:
    """Invert the distortion by Newton's method."""
    for i in range(len(pixels)):
        k = camera[i]
        x = target_u = (pixels[i, 0] - params[k, 2]) / params[k, 0]
        y = target_v = (pixels[i, 1] - params[k, 3]) / params[k, 1]
        for _ in range(_MAX_NEWTON_STEPS):
            u, v, ux, uy, vy = distort(x, y, fisheye[k], params[k, 4], params[k, 5], params[k, 6], params[k, 7])
            du, dv = target_u - u, target_v - v
            determinant = ux * vy - uy * uy
            if du * du + dv * dv < 1e-20 or not determinant > 1e-9:
                break
            x += (vy * du - uy * dv) / determinant
            y += (ux * dv - uy * du) / determinant
        length = math.sqrt(x * x + y * y + 1)
        rays[i, 0], rays[i, 1], rays[i, 2] = x / length, y / length, 1 / length
