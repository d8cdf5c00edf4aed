"""The points' side of bundle adjustment: each point's robust 3 x 3 system, and refitting it to fixed cameras."""

from typing import NamedTuple

from recon.geometry.arrays import Array
from recon.geometry.jit import kernel
from recon.geometry.losses import loss_slope
from recon.geometry.reprojection import (
    Observations,
    Parameters,
    Triple,
    derivative_by_point,
    project_point,
    to_camera_frame,
    to_world_frame,
)
from recon.geometry.triangulation import cholesky_inverse

_MIN_POINT_DAMPING = 1e-9

_Symmetric = tuple[float, float, float, float, float, float]  # xx, xy, xz, yy, yz, zz


class Weighting(NamedTuple):
    """The robust losses, as `loss_slope` takes them."""

    real_code: int
    real_scale: float
    virtual_code: int
    virtual_scale: float
    virtual_weight: float


@kernel
def refit_points(
    poses_before: Array,
    parameters: Parameters,
    observations: Observations,
    weighting: Weighting,
    tracks: tuple[int, int],
    damping: float,
    weights: Array,
    iterations: int,
) -> None:
    """Move a range of points in place, by Gauss-Newton steps with the cameras fixed.

    Each point first follows the view that sees it first, since the cameras of a long path can move far together. The
    first step has the `weights` from before the cameras moved, so to first order it is the back-substitution.
    Later ones weigh afresh: it is mostly the points that make a robust loss converge slowly.
    """
    xyz = parameters.xyz
    for track in range(*tracks):
        normalized = observations.normalized[track]
        point = xyz[track, 0], xyz[track, 1], xyz[track, 2]
        if observations.offsets[track] < observations.offsets[track + 1]:
            view = observations.observer[observations.offsets[track]]
            point = to_world_frame(parameters.cam_from_world, view, to_camera_frame(poses_before, view, point))
        for iteration in range(iterations):
            system = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
            gx = gy = gz = 0.0
            for i in range(observations.offsets[track], observations.offsets[track + 1]):
                position, along_x, along_y = project_point(parameters, observations, i, normalized, point)
                weight = weights[i]
                if iteration:
                    weight = robust_weight(weighting, normalized, observations.weight[i], along_x[0], along_y[0])
                for along in (along_x, along_y):
                    x, y, z = derivative_by_point(parameters.cam_from_world, observations.observer[i], position, along)
                    system = add_outer_product(system, (x, y, z), weight)
                    pull = weight * along[0]
                    gx, gy, gz = gx + pull * x, gy + pull * y, gz + pull * z
            a, b, c, d, e, f = factor_point(system, damping)
            p, q, r = a * gx, b * gx + c * gy, d * gx + e * gy + f * gz
            point = point[0] - (a * p + b * q + d * r), point[1] - (c * q + e * r), point[2] - f * r
        xyz[track, 0], xyz[track, 1], xyz[track, 2] = point


@kernel
def add_outer_product(system: _Symmetric, vector: Triple, weight: float) -> _Symmetric:
    """Add a weighted vector times its transpose to a point's system."""
    x, y, z = vector
    xx, xy, xz, yy, yz, zz = system
    wx, wy, wz = weight * x, weight * y, weight * z
    return xx + wx * x, xy + wx * y, xz + wx * z, yy + wy * y, yz + wy * z, zz + wz * z


@kernel
def factor_point(system: _Symmetric, damping: float) -> _Symmetric:
    """`cholesky_inverse` of a point's damped system."""
    xx, xy, xz, yy, yz, zz = system
    ridge = (damping + _MIN_POINT_DAMPING) * (xx + yy + zz) / 3 + 1e-30
    return cholesky_inverse(xx + ridge, xy, xz, yy + ridge, yz, zz + ridge)


@kernel
def robust_weight(weighting: Weighting, normalized: bool, weight: float, error_x: float, error_y: float) -> float:
    """The weight of an observation's squared residual, under its loss."""
    square = (error_x * error_x + error_y * error_y) * weight * weight
    if normalized:
        slope = weighting.virtual_weight * loss_slope(weighting.virtual_code, weighting.virtual_scale, square)
    else:
        slope = loss_slope(weighting.real_code, weighting.real_scale, square)
    return slope * weight * weight
