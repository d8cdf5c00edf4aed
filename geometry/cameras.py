"""Intrinsics: from points in a camera's frame to pixels, and back to rays."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from recon.geometry.arrays import Array, Table
from recon.geometry.jit import kernel

CameraModel = Literal["auto", "SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "OPENCV_FISHEYE"]

# For each of COLMAP's parameters, the columns of `Cameras.params` that it stands for. Simplest model first.
LAYOUTS: dict[str, list[list[int]]] = {
    "SIMPLE_PINHOLE": [[0, 1], [2], [3]],
    "PINHOLE": [[0], [1], [2], [3]],
    "SIMPLE_RADIAL": [[0, 1], [2], [3], [4]],
    "RADIAL": [[0, 1], [2], [3], [4], [5]],
    "OPENCV": [[column] for column in range(8)],
    "OPENCV_FISHEYE": [[column] for column in range(8)],
}
GUESSED_FOCAL_STD = 0.7
"""The `focal_std` of a focal length that is only a guess."""


@dataclass(frozen=True, eq=False)
class Cameras(Table):
    """One row a camera. The top-left pixel's centre is at (0.5, 0.5)."""

    size: Array
    """Width and height."""
    params: Array
    """fx, fy, cx, cy, then k1, k2, p1, p2, or k1 to k4 for a fisheye."""
    model: Array
    """The COLMAP model that the user asked for, or `auto` to let the evidence choose."""
    prior: Array
    """`params` as known before reconstruction."""
    focal_std: Array
    """The standard deviation of the prior's log focal length. Zero fixes all the intrinsics."""
    assumed: Array
    """Whether it is only an assumption that the camera's views share it."""
    calibrated: Array = field(default_factory=lambda: np.empty(0, bool))
    """Whether `params` were estimated for the whole scene, so that local models hold them. By default, none were."""

    def __post_init__(self) -> None:
        if not self.calibrated.size:
            object.__setattr__(self, "calibrated", np.zeros(np.shape(self.focal_std), bool))

    @classmethod
    def known(cls, size: Any, params: Any, model: str = "auto", focal_std: float = 0.0) -> Self:
        """One camera from eight parameters, or from the first four if it has no distortion."""
        row = np.zeros((1, 8))
        row[0, : len(params)] = params
        return cls(np.array([size], np.int64), row, np.array([model]), row, np.array([focal_std]), np.array([False]))

    @classmethod
    def guessed(cls, size: Any, model: str = "auto") -> Self:
        """One camera of which only the image size is known."""
        focal = math.hypot(*size) * (0.36 if model == "OPENCV_FISHEYE" else 0.85)
        return cls.known(size, [focal, focal, size[0] / 2, size[1] / 2], model, GUESSED_FOCAL_STD)

    @property
    def fixed(self) -> Array:
        """Which cameras have intrinsics that must not change."""
        return self.focal_std == 0

    @property
    def fisheye(self) -> Array:
        """Which cameras use the equidistant projection."""
        return self.model == "OPENCV_FISHEYE"

    @property
    def guessed_focal(self) -> Array:
        """Which cameras have a focal length that is only a guess from the image size."""
        return (self.focal_std >= GUESSED_FOCAL_STD) & ~self.calibrated & ~self.fisheye

    @property
    def focal(self) -> Array:
        """Focal length along x."""
        return self.params[:, 0]

    @property
    def diagonal(self) -> Array:
        """The image diagonal in pixels."""
        return np.hypot(*self.size.T)

    def with_focal(self, focal: Array) -> Self:
        """The same cameras zoomed to other focal lengths."""
        params = self.params.copy()
        params[:, :2] *= (focal / self.focal)[:, None]
        return self.replace(params=params)

    def project(self, camera: Any, points: Array) -> Array:
        """The pixels of points in the camera's frame; NaN behind it. `camera` is one row or one for each point."""
        pixels = np.empty((*points.shape[:-1], 2))
        _project(self.params, self.fisheye, *_flat(camera, points), pixels.reshape(-1, 2))
        return pixels

    def rays(self, camera: Any, pixels: Array) -> Array:
        """Unit directions through pixels, in the camera's frame."""
        rays = np.empty((*pixels.shape[:-1], 3))
        _unproject(self.params, self.fisheye, *_flat(camera, pixels), rays.reshape(-1, 3))
        return rays

    def undistort(self, camera: int, pixels: Array) -> Array:
        """Where pixels would be with the same focal length behind a perfect pinhole."""
        rays = self.rays(camera, pixels)
        return rays[:, :2] / np.maximum(rays[:, 2:], 0.1) * self.params[camera, :2] + self.params[camera, 2:4]

    def contains(self, camera: Any, pixels: Array) -> Array:
        """Which pixels lie inside the image."""
        inside = (pixels >= 0) & (pixels < self.size[camera])
        return inside[..., 0] & inside[..., 1]


def expand_params(model: str, values: Any) -> Array:
    """The eight parameters from those of a COLMAP model."""
    params = np.zeros(8)
    for columns, value in zip(LAYOUTS[model], values, strict=True):
        params[columns] = value
    return params


def compact_params(params: Array, model: str) -> tuple[str, Array]:
    """The first COLMAP model that holds the eight parameters exactly, trying `model` first, and its values."""
    for name in [model, *LAYOUTS] if model != "auto" else LAYOUTS:
        values = params[[columns[0] for columns in LAYOUTS[name]]]
        if np.array_equal(expand_params(name, values), params):
            return name, values
    raise ValueError(f"not a camera: {params}")


def _flat(camera: Any, values: Array) -> tuple[Array, Array]:
    rows = np.empty(values.shape[:-1], np.int64)
    rows[...] = camera
    return rows.ravel(), np.ascontiguousarray(values, np.float64).reshape(-1, values.shape[-1])


@kernel
def distort(
    x: float, y: float, fisheye: bool, a: float, b: float, c: float, d: float
) -> tuple[float, float, float, float, float]:
    """Distort a point of the plane z = 1. Gives u, v and the symmetric Jacobian's du/dx, du/dy and dv/dy."""
    r2 = x * x + y * y
    if fisheye:
        r2 = max(r2, 1e-16)
        radius = math.sqrt(r2)
        angle = math.atan(radius)
        t = angle * angle
        gain = angle * (1 + t * (a + t * (b + t * (c + t * d)))) / radius
        slope = ((1 + t * (3 * a + t * (5 * b + t * (7 * c + t * 9 * d)))) / (1 + r2) - gain) / r2
        return x * gain, y * gain, gain + slope * x * x, slope * x * y, gain + slope * y * y
    gain = 1 + r2 * (a + r2 * b)
    slope = 2 * a + 4 * b * r2
    return (
        x * gain + 2 * c * x * y + d * (r2 + 2 * x * x),
        y * gain + 2 * d * x * y + c * (r2 + 2 * y * y),
        gain + slope * x * x + 2 * c * y + 6 * d * x,
        slope * x * y + 2 * c * x + 2 * d * y,
        gain + slope * y * y + 2 * d * x + 6 * c * y,
    )


@kernel
def _project(params: Array, fisheye: Array, camera: Array, points: Array, pixels: Array) -> None:
    for i in range(len(points)):
        k, z = camera[i], points[i, 2]
        u, v, ux, _, vy = distort(
            points[i, 0] / z, points[i, 1] / z, fisheye[k], params[k, 4], params[k, 5], params[k, 6], params[k, 7]
        )
        if z > 1e-12 and ux > 0 and vy > 0:  # far off the axis a polynomial folds back into the image
            pixels[i, 0], pixels[i, 1] = params[k, 0] * u + params[k, 2], params[k, 1] * v + params[k, 3]
        else:
            pixels[i, 0] = pixels[i, 1] = np.nan


@kernel
def _unproject(params: Array, fisheye: Array, camera: Array, pixels: Array, rays: Array) -> None:
    for i in range(len(pixels)):
        k = camera[i]
        x = goal_u = (pixels[i, 0] - params[k, 2]) / params[k, 0]
        y = goal_v = (pixels[i, 1] - params[k, 3]) / params[k, 1]
        for _ in range(20):
            u, v, ux, uy, vy = distort(x, y, fisheye[k], params[k, 4], params[k, 5], params[k, 6], params[k, 7])
            du, dv, determinant = goal_u - u, goal_v - v, ux * vy - uy * uy
            if du * du + dv * dv < 1e-20 or not determinant > 1e-9:
                break
            x += (vy * du - uy * dv) / determinant
            y += (ux * dv - uy * du) / determinant
        length = math.sqrt(x * x + y * y + 1)
        rays[i, 0], rays[i, 1], rays[i, 2] = x / length, y / length, 1 / length
