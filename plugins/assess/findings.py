"""Running every check on a finished model."""

import logging
from dataclasses import dataclass

import numpy as np

from recon.core import Array, Context, Scene
from recon.plugins.assess.fisheye import looks_like_fisheye
from recon.plugins.assess.flags import MAX_RELATIVE_ERROR, flag_views
from recon.plugins.assess.priors import find_misfits, inverted_poses_fit
from recon.plugins.common.results.diagnosis import explain_unregistered
from recon.plugins.common.results.models import real_bundle

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Findings:
    """What the checks found, from which the verdict and the advice follow."""

    flags: Array
    """(views,) why each view's pose may be wrong, or an empty string."""
    misfits: Array
    """(views,) which views are not at their known poses."""
    known_poses_inverted: bool
    """Whether the known poses would fit if they were read as camera-to-world."""
    image_count: int
    """The number of images, registered or not."""
    unregistered_count: int
    """The number of those that have no pose."""
    mean_error_px: float
    """The mean reprojection error, in pixels."""
    fits_badly: bool
    """Whether that error is too large for the size of the images."""
    maybe_fisheye: bool
    """Whether a fisheye camera model would fit clearly better."""


def examine_model(scene: Scene, context: Context) -> Findings:
    """Check each view of a finished model, and the model as a whole."""
    misfits = find_misfits(scene)
    flags = flag_views(scene, context, misfits)
    for cause in np.unique(flags[flags != ""]):
        log.debug("flagged because %s: %s", cause, ", ".join(scene.views.name[flags == cause]))

    bundle = real_bundle(scene)
    observation_count = max(len(bundle.tracks.view), 1)
    diagonals = bundle.cameras.diagonal[bundle.camera[bundle.tracks.view]]
    mean_relative_error = (bundle.errors / diagonals).sum() / observation_count
    unregistered_count = len(explain_unregistered(scene))
    return Findings(
        flags=flags,
        misfits=misfits,
        known_poses_inverted=inverted_poses_fit(scene, misfits),
        image_count=int(scene.poses.posed.sum()) + unregistered_count,
        unregistered_count=unregistered_count,
        mean_error_px=bundle.errors.sum() / observation_count,
        fits_badly=mean_relative_error > MAX_RELATIVE_ERROR,
        maybe_fisheye=looks_like_fisheye(bundle),
    )
