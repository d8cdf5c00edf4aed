"""Reprojection residuals and their analytic Jacobians, as kernels.

A pose's unknowns are a rotation on the camera's side (3) and its centre (3). A camera's are log focal, k1, cx, cy,
log aspect, k2 and the last two distortion terms. The derivative by a point is minus that by the view's centre.
"""

import math
from typing import NamedTuple

from recon.geometry.arrays import Array
from recon.geometry.cameras import distort
from recon.geometry.jit import kernel

Triple = tuple[float, float, float]

_MIN_DEPTH = 1e-9
_BEHIND_CAMERA_RESIDUAL_PX = 1e4  # makes an outlier of a point behind its camera


class Parameters(NamedTuple):
    """What bundle adjustment changes."""

    cam_from_world: Array
    """(views, 3, 4)"""
    params: Array
    """(cameras, 8) as in `Cameras`."""
    xyz: Array
    """(tracks, 3)"""


class Observations(NamedTuple):
    """What bundle adjustment leaves unchanged: the columns of these names in `Tracks`, `Bundle` and `Cameras`."""

    offsets: Array
    normalized: Array
    observer: Array
    """`Tracks.view`, which numba would take for a method."""
    pixels: Array
    weight: Array
    camera: Array
    fisheye: Array


@kernel
def to_camera_frame(poses: Array, k: int, point: Triple) -> Triple:
    """Take a point from the world to the frame of view k."""
    x, y, z = point
    return (
        poses[k, 0, 0] * x + poses[k, 0, 1] * y + poses[k, 0, 2] * z + poses[k, 0, 3],
        poses[k, 1, 0] * x + poses[k, 1, 1] * y + poses[k, 1, 2] * z + poses[k, 1, 3],
        poses[k, 2, 0] * x + poses[k, 2, 1] * y + poses[k, 2, 2] * z + poses[k, 2, 3],
    )


@kernel
def to_world_frame(poses: Array, k: int, point: Triple) -> Triple:
    """Take a point from the frame of view k to the world."""
    x, y, z = point[0] - poses[k, 0, 3], point[1] - poses[k, 1, 3], point[2] - poses[k, 2, 3]
    return (
        poses[k, 0, 0] * x + poses[k, 1, 0] * y + poses[k, 2, 0] * z,
        poses[k, 0, 1] * x + poses[k, 1, 1] * y + poses[k, 2, 1] * z,
        poses[k, 0, 2] * x + poses[k, 1, 2] * y + poses[k, 2, 2] * z,
    )


@kernel
def project_point(
    parameters: Parameters, observations: Observations, i: int, normalized: bool, point: Triple
) -> tuple[Triple, Triple, Triple]:
    """Project the point of observation i. Returns three triples.

    The first is its x / z, y / z and 1 / z in the camera's frame. The next two are for the image's x and y: the
    residual, and its derivatives by x / z and y / z. Those are zero for a real point behind the camera.
    """
    k = observations.observer[i]
    params, camera = parameters.params, observations.camera[k]
    x, y, z = to_camera_frame(parameters.cam_from_world, k, point)
    if not (z > _MIN_DEPTH or (normalized and z < -_MIN_DEPTH)):
        return (0.0, 0.0, 0.0), (_BEHIND_CAMERA_RESIDUAL_PX, 0.0, 0.0), (_BEHIND_CAMERA_RESIDUAL_PX, 0.0, 0.0)
    inverse = 1 / z
    x, y = x * inverse, y * inverse
    seen_x, seen_y = observations.pixels[i, 0], observations.pixels[i, 1]
    if normalized:
        return (x, y, inverse), (x - seen_x, 1.0, 0.0), (y - seen_y, 0.0, 1.0)
    distortion = params[camera, 4], params[camera, 5], params[camera, 6], params[camera, 7]
    u, v, ux, uy, vy = distort(x, y, observations.fisheye[camera], *distortion)
    fx, fy = params[camera, 0], params[camera, 1]
    along_x = fx * u + params[camera, 2] - seen_x, fx * ux, fx * uy
    along_y = fy * v + params[camera, 3] - seen_y, fy * uy, fy * vy
    return (x, y, inverse), along_x, along_y


@kernel
def derivative_by_point(poses: Array, k: int, position: Triple, along: Triple) -> Triple:
    """The derivative of one residual by the point, from the triples of `project_point` in view k."""
    x, y, inverse = position
    dx, dy = along[1] * inverse, along[2] * inverse
    dz = -(dx * x + dy * y)
    return (
        dx * poses[k, 0, 0] + dy * poses[k, 1, 0] + dz * poses[k, 2, 0],
        dx * poses[k, 0, 1] + dy * poses[k, 1, 1] + dz * poses[k, 2, 1],
        dx * poses[k, 0, 2] + dy * poses[k, 1, 2] + dz * poses[k, 2, 2],
    )


@kernel
def derivative_by_rotation(position: Triple, along: Triple) -> Triple:
    """The derivative of one residual by the view's rotation, from the triples of `project_point`."""
    x, y, _ = position
    _, dx, dy = along
    dz = -(dx * x + dy * y)
    return dz * y - dy, dx - dz * x, dy * x - dx * y


@kernel
def write_intrinsics_derivatives(
    params: Array, camera: int, fisheye: bool, position: Triple, weight: float, out: Array
) -> None:
    """Write the weighted derivatives of a real observation's two residuals by the intrinsics to the (2, 8) `out`."""
    x, y, _ = position
    u, v, _, _, _ = distort(x, y, fisheye, params[camera, 4], params[camera, 5], params[camera, 6], params[camera, 7])
    r2 = x * x + y * y
    gain = 1.0
    if fisheye:
        radius = math.sqrt(r2) + 1e-12
        gain, r2 = math.atan(radius) / radius, math.atan(radius) ** 2
    for row in range(2):
        focal = weight * params[camera, row]
        undistorted, distorted = (x, u) if row == 0 else (y, v)
        radial = focal * undistorted * gain * r2
        out[row, 0] = focal * distorted
        out[row, 1] = radial
        out[row, 2] = weight * (1 - row)
        out[row, 3] = weight * row
        out[row, 4] = focal * distorted * row
        out[row, 5] = radial * r2
        if fisheye:
            out[row, 6] = radial * r2 * r2
            out[row, 7] = radial * r2 * r2 * r2
        else:
            out[row, 6 + row] = focal * 2 * x * y
            out[row, 7 - row] = focal * (r2 + 2 * undistorted * undistorted)


@kernel
def write_residuals(parameters: Parameters, observations: Observations, first: int, last: int, out: Array) -> None:
    """Write projection minus observation, for the tracks from `first` to before `last`, to the (m, 2) `out`."""
    for track in range(first, last):
        point = parameters.xyz[track, 0], parameters.xyz[track, 1], parameters.xyz[track, 2]
        for i in range(observations.offsets[track], observations.offsets[track + 1]):
            _, along_x, along_y = project_point(parameters, observations, i, observations.normalized[track], point)
            out[i, 0], out[i, 1] = along_x[0], along_y[0]


@kernel
def move_poses(poses: Array, steps: Array, out: Array) -> None:
    """Write the (views, 3, 4) poses after (views, 6) steps in their unknowns to `out`."""
    for k in range(len(poses)):
        x, y, z = steps[k, 0], steps[k, 1], steps[k, 2]
        angle = math.sqrt(x * x + y * y + z * z) + 1e-30
        sine = math.sin(angle) / angle
        versine = 2 * (math.sin(angle / 2) / angle) ** 2
        for column in range(4):
            a, b, c = poses[k, 0, column], poses[k, 1, column], poses[k, 2, column]
            if column == 3:  # the centre moves before the camera rotates about it
                for axis in range(3):
                    a -= poses[k, 0, axis] * steps[k, 3 + axis]
                    b -= poses[k, 1, axis] * steps[k, 3 + axis]
                    c -= poses[k, 2, axis] * steps[k, 3 + axis]
            # Rodrigues' formula.
            p, q, r = y * c - z * b, z * a - x * c, x * b - y * a
            out[k, 0, column] = a + sine * p + versine * (y * r - z * q)
            out[k, 1, column] = b + sine * q + versine * (z * p - x * r)
            out[k, 2, column] = c + sine * r + versine * (x * q - y * p)
