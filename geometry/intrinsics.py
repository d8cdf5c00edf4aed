"""The intrinsics as bundle adjustment sees them: their order, their priors, and steps in them."""

import numpy as np

from recon.geometry.arrays import Array
from recon.geometry.cameras import Cameras
from recon.geometry.solver import MAX_LOG_STEP

FOCAL, K1, CX, CY, ASPECT, K2, D3, D4 = range(8)
"""The intrinsics in the order in which they are adjusted: the columns of a (cameras, 8) mask of free intrinsics.

`FOCAL` is log fx and `ASPECT` is log(fy / fx). `D3` and `D4` are OpenCV's p1 and p2, or k3 and k4 for a fisheye.
"""

# The standard deviations of the priors on the intrinsics.
_MIN_FOCAL_STD = 1e-6  # keeps the weight of a fixed focal length finite
_PRINCIPAL_POINT_STD_DIAGONALS = 0.01
_ASPECT_STD = 0.005
_RADIAL_STD = 0.1  # of k1 and k2
_TANGENTIAL_STD = 0.003  # of p1 and p2
_FISHEYE_HIGH_ORDER_STD = 0.02  # of k3 and k4


def free_intrinsics(cameras: Cameras, *columns: int) -> Array:
    """Return the (cameras, 8) mask that frees these columns, such as `FOCAL`, in every camera that is not fixed."""
    free = np.zeros((len(cameras), 8), bool)
    free[:, list(columns)] = ~cameras.fixed[:, None]
    return free


def intrinsics_vector(params: Array) -> Array:
    """Convert (cameras, 8) `Cameras.params` to the (cameras, 8) adjusted intrinsics, `FOCAL` to `D4`."""
    fx, fy, cx, cy, k1, k2, d3, d4 = params.T
    return np.stack([np.log(fx), k1, cx, cy, np.log(fy / fx), k2, d3, d4], axis=1)


def intrinsics_sigma(cameras: Cameras) -> Array:
    """Return the (cameras, 8) standard deviations of the priors, in the order and units of `intrinsics_vector`."""
    sigma = np.empty((len(cameras), 8))
    sigma[:, FOCAL] = np.maximum(cameras.focal_std, _MIN_FOCAL_STD)
    sigma[:, [CX, CY]] = _PRINCIPAL_POINT_STD_DIAGONALS * cameras.diagonal[:, None]
    sigma[:, ASPECT] = _ASPECT_STD
    sigma[:, [K1, K2]] = _RADIAL_STD
    sigma[:, D3:] = _TANGENTIAL_STD
    sigma[cameras.fisheye, D3:] = _FISHEYE_HIGH_ORDER_STD
    return sigma


def move_intrinsics(params: Array, step: Array) -> Array:
    """Return (cameras, 8) `Cameras.params` after a (cameras, 8) step in the adjusted intrinsics."""
    log_focal_steps = np.cumsum(step[:, [FOCAL, ASPECT]], axis=1).clip(-MAX_LOG_STEP, MAX_LOG_STEP)
    return np.hstack([params[:, :2] * np.exp(log_focal_steps), params[:, 2:] + step[:, [CX, CY, K1, K2, D3, D4]]])
