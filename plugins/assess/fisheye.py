"""Whether a lens that nobody named is a fisheye."""

import logging

import numpy as np

from recon.geometry.adjustment import ASPECT, CX, CY, FOCAL, K1, K2, Adjustment, adjust
from recon.geometry.arrays import rank_within
from recon.geometry.bundle import Bundle
from recon.geometry.solver import Loss
from recon.plugins.common.adjustment.rounds import estimate_noise

log = logging.getLogger(__name__)

_MIN_BARREL = 0.15  # k1's share of the distortion at the image's corner, as a fraction of its distance from the centre
_MIN_GAIN = 0.5  # the fraction of the cost that a fisheye must save: with less, the polynomial has served well enough
_OBSERVATIONS = 150  # for each view


def looks_like_fisheye(bundle: Bundle) -> bool:
    """Whether the cameras with strong barrel distortion fit their points clearly better as fisheyes."""
    cameras, tracks = bundle.cameras, bundle.tracks
    suspect = (cameras.model == "auto") & ~cameras.fixed
    suspect &= cameras.params[:, 4] * (cameras.diagonal / 2 / cameras.focal) ** 2 < -_MIN_BARREL
    longest = suspect[bundle.camera[tracks.view]] & (
        rank_within(tracks.view, tracks.lengths[tracks.point]) < _OBSERVATIONS
    )
    if not longest.any():
        return False
    # To first order an angle is its tangent less a third of the tangent's cube, and k1 makes up for that.
    params = cameras.params.copy()
    params[suspect, 4] += 1 / 3
    params[suspect, 5:] = 0
    fisheyes = cameras.replace(params=params, prior=params, model=np.where(suspect, "OPENCV_FISHEYE", cameras.model))
    sample, loss = (
        bundle.replace(tracks=tracks.select(tracks.total(longest) > 0)),
        Loss("cauchy", 4 * estimate_noise(bundle)),
    )
    adjustment = Adjustment(suspect[:, None] & np.isin(np.arange(8), (FOCAL, ASPECT, CX, CY, K1, K2)), loss, 30, 1e-3)
    fits = [adjust(sample.replace(cameras=each), adjustment) for each in (cameras, fisheyes)]
    pinhole, fisheye = (loss.cost((each.errors * each.tracks.weight) ** 2).sum() for each in fits)
    log.debug("the distortion is strong, and a fisheye would save %.1f%% of the cost", 100 * (1 - fisheye / pinhole))
    return bool(fisheye < (1 - _MIN_GAIN) * pinhole)
