"""How far each view's rotation may be off, by the finished model's own residuals."""

import numpy as np

from recon.core import Array
from recon.geometry.adjustment import FOCAL, K1, Adjustment, PosePriors, Problem, free_intrinsics
from recon.geometry.bundle import Bundle
from recon.geometry.poses import rotate, transposed
from recon.plugins.common.calibration.camera_models import required_intrinsics

_DRAWS = 16
_CHANCE_SIGMAS = 2.0
_CELLS = 4  # along the longer side of an image


def estimate_rotation_errors(bundle: Bundle, component: Array, priors: PosePriors | None) -> tuple[Array, Array]:
    """Two (views,) expected errors of each rotation against the rest of its model, in degrees.

    The first is the standard deviation with only the focal lengths free: the spread of the steps that an adjustment
    would take if the residuals had other signs. Those in one part of an image change together, as matches that slide
    along one edge err alike. The second is the bend that the lens may have left. With k1 and every estimated intrinsic
    free, it is the step that the real residuals ask for beyond chance, or that spread where k1 is an estimate.
    """
    tracks, cameras = bundle.tracks, bundle.cameras
    side = cameras.size[bundle.camera].max(1)[tracks.view, None]
    column, row = np.clip(tracks.pixels / side * _CELLS, 0, _CELLS - 1).astype(int).T
    cell, residuals = (tracks.view * _CELLS + row) * _CELLS + column, bundle.residuals * tracks.weight[:, None]
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (1 + _DRAWS, len(component) * _CELLS**2, 1))
    signs[0] = 1

    def squared_steps(free: Array) -> Array:
        problem = Problem(bundle, Adjustment(free, priors=priors))
        steps = problem.pose_steps(bundle, (residuals * each[cell] for each in signs))
        rotations = rotate(transposed(np.nan_to_num(bundle.cam_from_world[:, :, :3])), steps[..., :3])
        for label in range(component.max() + 1):
            rotations[:, component == label] -= np.median(rotations[:, component == label], axis=1, keepdims=True)
        return (np.degrees(rotations) ** 2).sum(2)

    by_focal = squared_steps(free_intrinsics(cameras, FOCAL))
    estimated = required_intrinsics(cameras)
    by_lens = squared_steps(estimated | free_intrinsics(cameras, K1))
    step, std = np.sqrt(by_lens[0]), np.sqrt(by_lens[1:].mean(0))
    bend = np.maximum(step - _CHANCE_SIGMAS * std, np.where(estimated[bundle.camera, K1], std, 0))
    return np.sqrt(by_focal[1:].mean(0)), bend
