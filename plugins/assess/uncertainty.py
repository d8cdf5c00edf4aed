"""Estimating how far each view's rotation may be off, by a wild bootstrap of the finished model's residuals.

Each draw flips the signs of the residuals at random, and solves for the step that bundle adjustment would then take.
The residuals in one cell of an image flip together, as matches that slide along one edge err alike.
"""

import numpy as np

from recon.core import Array
from recon.geometry.bundle import Bundle
from recon.geometry.intrinsics import FOCAL, K1, free_intrinsics
from recon.geometry.poses import rotate, transposed
from recon.geometry.problem import Adjustment, PosePriors, Problem
from recon.plugins.common.calibration.camera_models import required_intrinsics

_DRAWS = 16  # of random signs
_CELLS_PER_SIDE = 4  # along the longer side of an image
_CHANCE_SIGMAS = 2.0  # a step of up to this many standard deviations is put down to noise


def estimate_rotation_errors(bundle: Bundle, component: Array, priors: PosePriors | None) -> tuple[Array, Array]:
    """Estimate two errors of each rotation against the rest of its (views,) `component`, both (views,) in degrees.

    The first is its standard deviation, with only the focal lengths free. The second is the bend that unmodelled or
    uncertain distortion may have left. With k1 and every estimated intrinsic free, that is the step which the real
    residuals ask for beyond chance, and at least the standard deviation where k1 is an estimate.
    """
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(component) * _CELLS_PER_SIDE**2, 1 + _DRAWS))
    signs[:, 0] = 1  # the first column is the real residuals

    focal_only = Adjustment(free_intrinsics(bundle.cameras, FOCAL), priors=priors)
    squared_steps = _squared_rotation_steps(bundle, component, focal_only, signs)
    rotation_std = np.sqrt(squared_steps[1:].mean(0))

    estimated = required_intrinsics(bundle.cameras)
    with_distortion = Adjustment(estimated | free_intrinsics(bundle.cameras, K1), priors=priors)
    squared_steps = _squared_rotation_steps(bundle, component, with_distortion, signs)
    real_step = np.sqrt(squared_steps[0])
    step_std = np.sqrt(squared_steps[1:].mean(0))
    min_bend = np.where(estimated[bundle.camera, K1], step_std, 0)
    return rotation_std, np.maximum(real_step - _CHANCE_SIGMAS * step_std, min_bend)


def _squared_rotation_steps(bundle: Bundle, component: Array, adjustment: Adjustment, signs: Array) -> Array:
    """For each column of signs, each view's rotation step less its component's median, in squared degrees."""
    steps = Problem(bundle, adjustment).pose_steps(bundle.parameters, _label_cells(bundle), signs)
    world_from_cam = transposed(np.nan_to_num(bundle.cam_from_world[:, :, :3]))
    rotations = rotate(world_from_cam, steps[..., :3])
    for label in range(component.max() + 1):
        inside = component == label
        rotations[:, inside] -= np.median(rotations[:, inside], axis=1, keepdims=True)
    return (np.degrees(rotations) ** 2).sum(2)


def _label_cells(bundle: Bundle) -> Array:
    """Number the image cell of each observation, across all views."""
    tracks = bundle.tracks
    longer_side = bundle.cameras.size[bundle.camera].max(1)
    position = tracks.pixels / longer_side[tracks.view, None] * _CELLS_PER_SIDE
    column, row = np.clip(position, 0, _CELLS_PER_SIDE - 1).astype(int).T
    return (tracks.view * _CELLS_PER_SIDE + row) * _CELLS_PER_SIDE + column
