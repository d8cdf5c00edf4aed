"""Triangulating points from rays. Track i has the rays `offsets[i]:offsets[i + 1]`."""

import math

import numpy as np

from recon.geometry.arrays import Array
from recon.geometry.jit import as_kernel_array, kernel


def triangulate(offsets: Array, origins: Array, rays: Array, max_error: Array | float) -> tuple[Array, Array]:
    """Triangulate n tracks, dropping each one's worst ray until the others pass within `max_error` of its point.

    `offsets` is (n + 1,). `origins` and the unit `rays` are (m, 3). `max_error` is in radians: one value, or (m,).
    Returns the (n, 3) points and the (m,) inlier mask. A track with fewer than two inliers has none, and a NaN point.
    """
    points = np.full((len(offsets) - 1, 3), np.nan)
    inliers = np.ones(len(rays), bool)
    max_errors = np.full(len(rays), max_error, np.float64)
    _triangulate(offsets, np.ascontiguousarray(origins), rays, max_errors, points, inliers)
    return points, inliers


def triangulate_pairs(origins: Array, rays: Array, max_error: Array | float = np.inf) -> Array:
    """Triangulate (n, 3) points from (n, 2, 3) origins and unit rays.

    A point is NaN if it is behind an origin, or if a ray's error exceeds `max_error`: radians, broadcast to (n, 2).
    """
    offsets = 2 * np.arange(len(rays) + 1)
    max_errors = np.broadcast_to(max_error, rays.shape[:2]).ravel()
    points, _ = triangulate(offsets, origins.reshape(-1, 3), rays.reshape(-1, 3), max_errors)
    return points


def triangulation_angles(offsets: Array, view: Array, centres: Array, points: Array) -> Array:
    """Return, in degrees, about the widest angle at each of (n, 3) points between two of the views that see it.

    `view` is (m,) rows of the (views, 3) `centres`.
    """
    cosines = np.ones(len(points))
    rays = np.empty((np.diff(offsets).max(initial=0), 3))
    _find_min_cosines(offsets, view, as_kernel_array(centres), as_kernel_array(points), rays, cosines)
    return np.degrees(np.arccos(cosines.clip(-1, 1)))


@kernel
def move_rays_to_world(cam_from_world: Array, view: Array, origins: Array, rays: Array) -> None:
    """Rotate (m, 3) rays from their views' frames to the world in place, and write their (m, 3) origins."""
    for i in range(len(view)):
        pose = cam_from_world[view[i]]
        x, y, z = rays[i, 0], rays[i, 1], rays[i, 2]
        for axis in range(3):
            rays[i, axis] = pose[0, axis] * x + pose[1, axis] * y + pose[2, axis] * z
            origins[i, axis] = -(pose[0, axis] * pose[0, 3] + pose[1, axis] * pose[1, 3] + pose[2, axis] * pose[2, 3])


@kernel
def cholesky_inverse(
    xx: float, xy: float, xz: float, yy: float, yz: float, zz: float
) -> tuple[float, float, float, float, float, float]:
    """Invert the Cholesky factor of a symmetric 3x3 matrix, which is given by its upper triangle.

    Returns, row by row, the six entries of the lower triangular M for which M'M is the matrix's inverse.
    """
    floor = 1e-14 * (xx + yy + zz) + 1e-300
    a = 1 / math.sqrt(max(xx, floor))
    l10, l20 = xy * a, xz * a
    c = 1 / math.sqrt(max(yy - l10 * l10, floor))
    l21 = (yz - l20 * l10) * c
    f = 1 / math.sqrt(max(zz - l20 * l20 - l21 * l21, floor))
    b = -l10 * a * c
    return a, b, c, -(l20 * a + l21 * b) * f, -l21 * c * f, f


@kernel
def _intersect(
    start: int, stop: int, origins: Array, rays: Array, inliers: Array, near: tuple[float, float, float], angular: bool
) -> tuple[float, float, float]:
    """Find the point closest to the inlier rays: by distance, or if `angular`, by angle as seen at `near`."""
    xx = xy = xz = yy = yz = zz = gx = gy = gz = 0.0
    for i in range(start, stop):
        if inliers[i]:
            x, y, z = rays[i, 0], rays[i, 1], rays[i, 2]
            ox, oy, oz = origins[i, 0] - near[0], origins[i, 1] - near[1], origins[i, 2] - near[2]
            w = 1 / (ox * ox + oy * oy + oz * oz + 1e-30) if angular else 1.0
            along = x * ox + y * oy + z * oz
            xx, yy, zz = xx + w * (1 - x * x), yy + w * (1 - y * y), zz + w * (1 - z * z)
            xy, xz, yz = xy - w * x * y, xz - w * x * z, yz - w * y * z
            gx, gy, gz = gx + w * (ox - x * along), gy + w * (oy - y * along), gz + w * (oz - z * along)
    a, b, c, d, e, f = cholesky_inverse(xx, xy, xz, yy, yz, zz)
    p, q, r = a * gx, b * gx + c * gy, d * gx + e * gy + f * gz
    return near[0] + a * p + b * q + d * r, near[1] + c * q + e * r, near[2] + f * r


@kernel
def _triangulate(offsets: Array, origins: Array, rays: Array, max_error: Array, points: Array, inliers: Array) -> None:
    for track in range(len(points)):
        start, stop = offsets[track], offsets[track + 1]
        succeeded = False
        for _ in range(stop - start - 1):
            point = (origins[start, 0], origins[start, 1], origins[start, 2])
            for sweep in range(2):
                point = _intersect(start, stop, origins, rays, inliers, point, sweep > 0)
            worst = -1
            worst_excess = 1.0  # the squared ratio of the error to its maximum
            for i in range(start, stop):
                x, y, z = point[0] - origins[i, 0], point[1] - origins[i, 1], point[2] - origins[i, 2]
                cosine = (x * rays[i, 0] + y * rays[i, 1] + z * rays[i, 2]) / math.sqrt(x * x + y * y + z * z)
                excess = 2 * (1 - cosine) / max_error[i] ** 2 if cosine > 0 else np.inf
                if inliers[i] and excess > worst_excess:
                    worst = i
                    worst_excess = excess
            if worst < 0:
                points[track, 0], points[track, 1], points[track, 2] = point
                succeeded = True
                break
            inliers[worst] = False
        if not succeeded:
            for i in range(start, stop):
                inliers[i] = False


@kernel
def _find_min_cosines(offsets: Array, view: Array, centres: Array, points: Array, rays: Array, cosines: Array) -> None:
    """Find the ray farthest from each track's first, then the ray farthest from that one."""
    for track in range(len(cosines)):
        length = offsets[track + 1] - offsets[track]
        for n in range(length):
            centre = centres[view[offsets[track] + n]]
            x, y, z = points[track, 0] - centre[0], points[track, 1] - centre[1], points[track, 2] - centre[2]
            scale = 1 / math.sqrt(x * x + y * y + z * z + 1e-60)
            rays[n, 0], rays[n, 1], rays[n, 2] = x * scale, y * scale, z * scale
        farthest = 0
        for _ in range(2):
            j = farthest
            for n in range(length):
                cosine = rays[n, 0] * rays[j, 0] + rays[n, 1] * rays[j, 1] + rays[n, 2] * rays[j, 2]
                if cosine < cosines[track]:
                    farthest = n
                    cosines[track] = cosine


@kernel
def epipolar_errors(matches: Array, origins: Array, rays: Array, sigma: Array, errors: Array) -> None:
    """Write the epipolar error of each of (m, 2) matches between rays to the (m,) `errors`, in sigmas.

    `origins` and the unit `rays` are (k, 3), and `sigma` is their (k,) standard deviations in radians. The error is
    Sampson's distance on the sphere. Rays that diverge come closest at infinity, so their angle is the error.
    """
    for m in range(len(matches)):
        i, j = matches[m, 0], matches[m, 1]
        x, y, z = origins[j, 0] - origins[i, 0], origins[j, 1] - origins[i, 1], origins[j, 2] - origins[i, 2]
        ax, ay, az = rays[i, 0], rays[i, 1], rays[i, 2]
        bx, by, bz = rays[j, 0], rays[j, 1], rays[j, 2]
        along_a = x * ax + y * ay + z * az
        along_b = x * bx + y * by + z * bz
        cosine = ax * bx + ay * by + az * bz
        if along_a > cosine * along_b and cosine * along_a > along_b:  # both depths are positive
            volume = x * (ay * bz - az * by) + y * (az * bx - ax * bz) + z * (ax * by - ay * bx)
            baseline2 = x * x + y * y + z * z
            variance = (baseline2 - along_a * along_a) * sigma[j] ** 2 + (baseline2 - along_b * along_b) * sigma[i] ** 2
            errors[m] = abs(volume) / math.sqrt(variance)
        else:
            errors[m] = math.sqrt(abs(2 - 2 * cosine) / (sigma[i] ** 2 + sigma[j] ** 2))
