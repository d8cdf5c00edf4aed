"""The loops of bundle adjustment: residuals, analytic Jacobians and the Schur complement.

A view's unknowns are a rotation on the camera's side (3), its centre (3), then the intrinsics in the order
log focal, k1, cx, cy, log aspect, k2 and the last two distortion terms. A Jacobian may stop after k1.

The arrays, for m observations and a Jacobian of `width` 8 or 14:

- by view: `poses` (views, 3, 4), `params` (views, 8) and `fisheye` (views,), as in `Cameras`;
- by track: `xyz`, `normalized` and `offsets`, and by observation: `point`, `view`, `pixels` and `weight`, as in
  `Tracks`;
- `jacobian` (m, 2, width) and `residual` (m, 2), both weighted;
- `factors` (tracks, 6), from `cholesky_inverse`, and `whitened` (m, 2, 3), the point Jacobians times those factors;
- `by_view` (m,): the observations' indices, sorted by view.
"""

import math

from recon.geometry.arrays import Array
from recon.geometry.cameras import distort
from recon.geometry.jit import kernel
from recon.geometry.triangulation import cholesky_inverse

_BEHIND_CAMERA_RESIDUAL_PX = 1e4  # makes an outlier of a point behind its camera


@kernel
def _to_camera_frame(poses: Array, k: int, xyz: Array, p: int) -> tuple[float, float, float]:
    x = poses[k, 0, 0] * xyz[p, 0] + poses[k, 0, 1] * xyz[p, 1] + poses[k, 0, 2] * xyz[p, 2] + poses[k, 0, 3]
    y = poses[k, 1, 0] * xyz[p, 0] + poses[k, 1, 1] * xyz[p, 1] + poses[k, 1, 2] * xyz[p, 2] + poses[k, 1, 3]
    z = poses[k, 2, 0] * xyz[p, 0] + poses[k, 2, 1] * xyz[p, 1] + poses[k, 2, 2] * xyz[p, 2] + poses[k, 2, 3]
    return x, y, z


@kernel
def residuals(
    poses: Array,
    params: Array,
    fisheye: Array,
    xyz: Array,
    normalized: Array,
    point: Array,
    view: Array,
    pixels: Array,
    out: Array,
) -> None:
    """Write each projection minus its observation to the (m, 2) `out`, in the unit of `pixels`."""
    for i in range(len(view)):
        k, p = view[i], point[i]
        x, y, z = _to_camera_frame(poses, k, xyz, p)
        if normalized[p] and abs(z) > 1e-9:
            out[i, 0], out[i, 1] = x / z - pixels[i, 0], y / z - pixels[i, 1]
        elif z > 1e-9:
            u, v, _, _, _ = distort(x / z, y / z, fisheye[k], params[k, 4], params[k, 5], params[k, 6], params[k, 7])
            out[i, 0] = params[k, 0] * u + params[k, 2] - pixels[i, 0]
            out[i, 1] = params[k, 1] * v + params[k, 3] - pixels[i, 1]
        else:
            out[i, 0] = out[i, 1] = _BEHIND_CAMERA_RESIDUAL_PX


@kernel
def jacobians(
    poses: Array,
    params: Array,
    fisheye: Array,
    xyz: Array,
    normalized: Array,
    point: Array,
    view: Array,
    weight: Array,
    out: Array,
) -> None:
    """Write each residual's weighted derivative by its view's unknowns to the (m, 2, width) `out`.

    The derivative by the point is minus that by the view's centre.
    """
    for i in range(len(view)):
        k, p = view[i], point[i]
        x, y, z = _to_camera_frame(poses, k, xyz, p)
        w, inverse = (weight[i], 1 / z) if z > 1e-9 or (normalized[p] and z < -1e-9) else (0.0, 0.0)
        x, y = x * inverse, y * inverse
        u, v, ux, uy, vy = distort(x, y, fisheye[k], params[k, 4], params[k, 5], params[k, 6], params[k, 7])
        r2 = x * x + y * y
        gain = 1.0
        if normalized[p]:
            u, v, ux, uy, vy, gain = 0.0, 0.0, 1.0, 0.0, 1.0, 0.0
        elif fisheye[k]:
            radius = math.sqrt(r2) + 1e-12
            gain, r2 = math.atan(radius) / radius, math.atan(radius) ** 2
        for row in range(2):
            f, shift = (w, 0.0) if normalized[p] else (w * params[k, row], w)
            dx, dy, undistorted, distorted = (f * ux, f * uy, x, u) if row == 0 else (f * uy, f * vy, y, v)
            dz = -(dx * x + dy * y)
            out[i, row, 0], out[i, row, 1], out[i, row, 2] = dz * y - dy, dx - dz * x, dy * x - dx * y
            for c in range(3):
                out[i, row, 3 + c] = -inverse * (dx * poses[k, 0, c] + dy * poses[k, 1, c] + dz * poses[k, 2, c])
            radial = f * undistorted * gain * r2
            out[i, row, 6], out[i, row, 7] = f * distorted, radial
            if out.shape[2] > 8:
                out[i, row, 8], out[i, row, 9] = shift * (1 - row), shift * row
                out[i, row, 10], out[i, row, 11] = f * distorted * row, radial * r2
                if fisheye[k] or normalized[p]:
                    out[i, row, 12], out[i, row, 13] = radial * r2 * r2, radial * r2 * r2 * r2
                else:
                    out[i, row, 12 + row], out[i, row, 13 - row] = (
                        f * 2 * x * y,
                        f * (r2 + 2 * undistorted * undistorted),
                    )


@kernel
def factor_points(offsets: Array, jacobian: Array, damping: float, factors: Array, whitened: Array) -> None:
    """Factor each point's damped 3x3 system into `factors`, and write its point Jacobians to `whitened`."""
    for p in range(len(offsets) - 1):
        xx = xy = xz = yy = yz = zz = 0.0
        for i in range(offsets[p], offsets[p + 1]):
            for row in range(2):
                x, y, z = jacobian[i, row, 3], jacobian[i, row, 4], jacobian[i, row, 5]
                xx, xy, xz, yy, yz, zz = xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z, zz + z * z
        ridge = (damping + 1e-9) * (xx + yy + zz) / 3 + 1e-30
        a, b, c, d, e, f = cholesky_inverse(xx + ridge, xy, xz, yy + ridge, yz, zz + ridge)
        factors[p, 0], factors[p, 1], factors[p, 2], factors[p, 3], factors[p, 4], factors[p, 5] = a, b, c, d, e, f
        for i in range(offsets[p], offsets[p + 1]):
            for row in range(2):
                x, y, z = -jacobian[i, row, 3], -jacobian[i, row, 4], -jacobian[i, row, 5]
                whitened[i, row, 0], whitened[i, row, 1] = a * x, b * x + c * y
                whitened[i, row, 2] = d * x + e * y + f * z


@kernel
def block_pattern(offsets: Array, point: Array, view: Array, by_view: Array, marks: Array, pairs: Array) -> int:
    """Count the pairs of views (a, b >= a) that share a point, and write as many as fit to the (k, 2) `pairs`.

    `marks` is (views,) scratch space, filled with -1.
    """
    count = 0
    for i in by_view:
        for j in range(offsets[point[i]], offsets[point[i] + 1]):
            if view[j] >= view[i] and marks[view[j]] != view[i]:
                marks[view[j]] = view[i]
                if count < len(pairs):
                    pairs[count, 0], pairs[count, 1] = view[i], view[j]
                count += 1
    return count


@kernel
def eliminate_points(
    offsets: Array,
    point: Array,
    view: Array,
    by_view: Array,
    pairs: Array,
    slots: Array,
    jacobian: Array,
    whitened: Array,
    residual: Array,
    unknowns: tuple[int, ...],
    blocks: Array,
    gradient: Array,
) -> None:
    """Add the Schur complement to the (k, width, width) `blocks`, and its gradient to the (views, width) `gradient`.

    There is a block for each of the (k, 2) `pairs` from `block_pattern`, and the diagonal ones are halved. Without
    pairs, only the gradient is computed. `slots` is (views,) scratch space. Of `unknowns`, only the length `width` is
    read: as part of the tuple's type, it lets the compiler unroll the block's loops.
    """
    listed = 0
    for i in by_view:
        k = view[i]
        while listed < len(pairs) and pairs[listed, 0] == k:
            slots[pairs[listed, 1]] = listed
            listed += 1
        left, right = residual[i, 0], residual[i, 1]
        for j in range(offsets[point[i]], offsets[point[i] + 1]):
            a = b = c = d = 0.0
            for axis in range(3):
                a -= whitened[i, 0, axis] * whitened[j, 0, axis]
                b -= whitened[i, 0, axis] * whitened[j, 1, axis]
                c -= whitened[i, 1, axis] * whitened[j, 0, axis]
                d -= whitened[i, 1, axis] * whitened[j, 1, axis]
            left += a * residual[j, 0] + b * residual[j, 1]
            right += c * residual[j, 0] + d * residual[j, 1]
            if view[j] < k or not len(pairs):
                continue
            if j == i:
                a, b, c, d = (a + 1) / 2, b / 2, c / 2, (d + 1) / 2
            slot = slots[view[j]]
            for row in range(len(unknowns)):
                first = jacobian[i, 0, row] * a + jacobian[i, 1, row] * c
                second = jacobian[i, 0, row] * b + jacobian[i, 1, row] * d
                for column in range(len(unknowns)):
                    blocks[slot, row, column] += first * jacobian[j, 0, column] + second * jacobian[j, 1, column]
        for row in range(len(unknowns)):
            gradient[k, row] += jacobian[i, 0, row] * left + jacobian[i, 1, row] * right


@kernel
def move_points(
    offsets: Array,
    view: Array,
    jacobian: Array,
    whitened: Array,
    residual: Array,
    factors: Array,
    step: Array,
    xyz: Array,
) -> None:
    """Back-substitute: move each point of `xyz` to its optimum, given the views' (views, width) `step`."""
    for p in range(len(xyz)):
        x = y = z = 0.0
        for i in range(offsets[p], offsets[p + 1]):
            for row in range(2):
                left = residual[i, row]
                for column in range(jacobian.shape[2]):
                    left += jacobian[i, row, column] * step[view[i], column]
                x, y, z = x + whitened[i, row, 0] * left, y + whitened[i, row, 1] * left, z + whitened[i, row, 2] * left
        xyz[p, 0] -= factors[p, 0] * x + factors[p, 1] * y + factors[p, 3] * z
        xyz[p, 1] -= factors[p, 2] * y + factors[p, 4] * z
        xyz[p, 2] -= factors[p, 5] * z
