"""Points from rays."""

import math

import numpy as np

from recon.geometry.arrays import Array, unit
from recon.geometry.jit import kernel


def triangulate(offsets: Array, origins: Array, rays: Array, max_error: Array | float) -> tuple[Array, Array]:
    """Intersect each track's unit rays, dropping the worst until all pass within `max_error` radians.

    Gives the points and which rays were kept. A track with fewer than two such rays keeps none.
    """
    points, kept = np.full((len(offsets) - 1, 3), np.nan), np.ones(len(rays), bool)
    _triangulate(offsets, np.ascontiguousarray(origins), rays, np.zeros(len(rays)) + max_error, points, kept)
    return points, kept


def triangulate_pairs(origins: Array, rays: Array, max_error: Array | float = np.inf) -> Array:
    """The points of tracks of two rays each, given as (n, 2, 3) arrays; NaN where they miss."""
    errors = np.broadcast_to(max_error, rays.shape[:2]).ravel()
    return triangulate(2 * np.arange(len(rays) + 1), origins.reshape(-1, 3), rays.reshape(-1, 3), errors)[0]


def triangulation_angles(offsets: Array, origins: Array, points: Array) -> Array:
    """About the widest angle at each point between two of its cameras, in degrees."""
    cosines = np.ones(len(points))
    _widest(offsets, unit(np.repeat(points, np.diff(offsets), axis=0) - origins), cosines)
    return np.degrees(np.arccos(np.clip(cosines, -1, 1)))


@kernel
def cholesky_inverse(
    xx: float, xy: float, xz: float, yy: float, yz: float, zz: float
) -> tuple[float, float, float, float, float, float]:
    """The rows of the lower triangular M for which M'M inverts a symmetric 3x3 matrix."""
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
    start: int, stop: int, origins: Array, rays: Array, kept: Array, near: tuple[float, float, float], weigh: bool
) -> tuple[float, float, float]:
    xx = xy = xz = yy = yz = zz = gx = gy = gz = 0.0
    for i in range(start, stop):
        if kept[i]:
            x, y, z = rays[i, 0], rays[i, 1], rays[i, 2]
            ox, oy, oz = origins[i, 0] - near[0], origins[i, 1] - near[1], origins[i, 2] - near[2]
            w = 1 / (ox * ox + oy * oy + oz * oz + 1e-30) if weigh else 1.0  # distances become angles
            along = x * ox + y * oy + z * oz
            xx, yy, zz = xx + w * (1 - x * x), yy + w * (1 - y * y), zz + w * (1 - z * z)
            xy, xz, yz = xy - w * x * y, xz - w * x * z, yz - w * y * z
            gx, gy, gz = gx + w * (ox - x * along), gy + w * (oy - y * along), gz + w * (oz - z * along)
    a, b, c, d, e, f = cholesky_inverse(xx, xy, xz, yy, yz, zz)
    p, q, r = a * gx, b * gx + c * gy, d * gx + e * gy + f * gz
    return near[0] + a * p + b * q + d * r, near[1] + c * q + e * r, near[2] + f * r


@kernel
def _triangulate(offsets: Array, origins: Array, rays: Array, max_error: Array, points: Array, kept: Array) -> None:
    for track in range(len(points)):
        start, stop = offsets[track], offsets[track + 1]
        found = False
        for _ in range(stop - start - 1):
            point = (origins[start, 0], origins[start, 1], origins[start, 2])
            for sweep in range(2):
                point = _intersect(start, stop, origins, rays, kept, point, sweep > 0)
            worst, worst_excess = -1, 1.0
            for i in range(start, stop):
                x, y, z = point[0] - origins[i, 0], point[1] - origins[i, 1], point[2] - origins[i, 2]
                cosine = (x * rays[i, 0] + y * rays[i, 1] + z * rays[i, 2]) / math.sqrt(x * x + y * y + z * z)
                excess = 2 * (1 - cosine) / max_error[i] ** 2 if cosine > 0 else np.inf
                if kept[i] and excess > worst_excess:
                    worst, worst_excess = i, excess
            if worst < 0:
                points[track, 0], points[track, 1], points[track, 2] = point
                found = True
                break
            kept[worst] = False
        if not found:
            for i in range(start, stop):
                kept[i] = False


@kernel
def _widest(offsets: Array, rays: Array, cosines: Array) -> None:
    # The ray farthest from the first, then the ray farthest from that one.
    for track in range(len(cosines)):
        farthest = offsets[track]
        for _ in range(2):
            j = farthest
            for i in range(offsets[track], offsets[track + 1]):
                cosine = rays[i, 0] * rays[j, 0] + rays[i, 1] * rays[j, 1] + rays[i, 2] * rays[j, 2]
                if cosine < cosines[track]:
                    farthest, cosines[track] = i, cosine


@kernel
def epipolar_errors(matches: Array, origins: Array, rays: Array, sigma: Array, errors: Array) -> None:
    """How far the two unit rays of each match are from meeting in front, in units of their expected errors `sigma`.

    This is Sampson's distance on the sphere. Rays that diverge come closest at infinity, where their angle counts.
    """
    for m in range(len(matches)):
        i, j = matches[m, 0], matches[m, 1]
        x, y, z = origins[j, 0] - origins[i, 0], origins[j, 1] - origins[i, 1], origins[j, 2] - origins[i, 2]
        ax, ay, az, bx, by, bz = rays[i, 0], rays[i, 1], rays[i, 2], rays[j, 0], rays[j, 1], rays[j, 2]
        first, second, cosine = x * ax + y * ay + z * az, x * bx + y * by + z * bz, ax * bx + ay * by + az * bz
        if first > cosine * second and cosine * first > second:  # both depths are positive
            volume = x * (ay * bz - az * by) + y * (az * bx - ax * bz) + z * (ax * by - ay * bx)
            square = x * x + y * y + z * z
            variance = (square - first * first) * sigma[j] ** 2 + (square - second * second) * sigma[i] ** 2
            errors[m] = abs(volume) / math.sqrt(variance)
        else:
            errors[m] = math.sqrt(abs(2 - 2 * cosine) / (sigma[i] ** 2 + sigma[j] ** 2))
