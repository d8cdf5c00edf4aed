"""Detecting a fisheye lens whose camera model the user did not give."""

import logging

import numpy as np

from recon.core import Array, Cameras
from recon.geometry.adjustment import adjust
from recon.geometry.arrays import rank_within
from recon.geometry.bundle import Bundle
from recon.geometry.intrinsics import ASPECT, CX, CY, FOCAL, K1, K2, free_intrinsics
from recon.geometry.losses import Loss
from recon.geometry.problem import Adjustment
from recon.plugins.common.adjustment.rounds import estimate_noise

log = logging.getLogger(__name__)

_K1_PARAM = 4  # the column of k1 in a camera's parameters; the other distortion coefficients follow it
_MIN_BARREL_FRACTION = 0.15  # of its distance from the centre, by which k1 must pull in the image's corner
_MIN_SAVED_COST_FRACTION = 0.5  # if a fisheye saves less, the polynomial has served well enough

# The two trial adjustments.
_OBSERVATIONS_PER_VIEW = 150  # those of its longest tracks
_LOSS_SCALE_SIGMAS = 4  # of the Cauchy loss, in units of the model's noise
_MAX_ITERATIONS = 30
_TOLERANCE = 1e-3


def looks_like_fisheye(bundle: Bundle) -> bool:
    """Whether the cameras with strong barrel distortion fit their points clearly better as fisheyes."""
    tracks = bundle.tracks
    suspected = _find_barrel_cameras(bundle.cameras)
    longest = rank_within(tracks.view, tracks.lengths[tracks.point]) < _OBSERVATIONS_PER_VIEW
    sampled = longest & suspected[bundle.camera[tracks.view]]
    if not sampled.any():
        return False

    sample = bundle.replace(tracks=tracks.select(tracks.total(sampled) > 0))
    free = suspected[:, None] & free_intrinsics(bundle.cameras, FOCAL, ASPECT, CX, CY, K1, K2)
    loss = Loss("cauchy", _LOSS_SCALE_SIGMAS * estimate_noise(bundle))
    adjustment = Adjustment(free, loss, _MAX_ITERATIONS, _TOLERANCE)
    pinhole_cost = _cost_after_adjustment(sample, adjustment)
    fisheyes = _convert_to_fisheyes(bundle.cameras, suspected)
    fisheye_cost = _cost_after_adjustment(sample.replace(cameras=fisheyes), adjustment)
    saved_percent = 100 * (1 - fisheye_cost / pinhole_cost)
    log.debug("the distortion is strong, and a fisheye would save %.1f%% of the cost", saved_percent)
    return bool(fisheye_cost < (1 - _MIN_SAVED_COST_FRACTION) * pinhole_cost)


def _find_barrel_cameras(cameras: Cameras) -> Array:
    """Mask the free cameras with an automatic model and strong barrel distortion."""
    corner_radius = cameras.diagonal / 2 / cameras.focal
    corner_distortion = cameras.params[:, _K1_PARAM] * corner_radius**2
    return (cameras.model == "auto") & ~cameras.fixed & (corner_distortion < -_MIN_BARREL_FRACTION)


def _convert_to_fisheyes(cameras: Cameras, mask: Array) -> Cameras:
    """Replace some cameras by the fisheyes that match them near the image centre."""
    params = cameras.params.copy()
    # To first order an angle is its tangent less a third of the tangent's cube, and k1 makes up for that.
    params[mask, _K1_PARAM] += 1 / 3
    params[mask, _K1_PARAM + 1 :] = 0
    return cameras.replace(params=params, prior=params, model=np.where(mask, "OPENCV_FISHEYE", cameras.model))


def _cost_after_adjustment(bundle: Bundle, adjustment: Adjustment) -> float:
    adjusted = adjust(bundle, adjustment)
    errors = adjusted.errors * adjusted.tracks.weight
    return adjustment.loss.cost(errors**2).sum()
