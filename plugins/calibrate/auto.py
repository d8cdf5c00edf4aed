"""One calibration of each camera for the whole scene, from a few well-conditioned groups."""

import logging
from dataclasses import dataclass
from itertools import islice
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Array, Calibrator, Cameras, Context, PairConfiguration, Scene, Tracks
from recon.geometry.adjustment import Adjustment, adjust
from recon.geometry.arrays import offsets_of
from recon.geometry.bundle import Bundle
from recon.geometry.estimation import focals_from_fundamentals
from recon.plugins.calibrate.groups import choose_chunks, choose_groups, reconstruct_group
from recon.plugins.common.calibration.camera_models import estimate_focal_std, required_intrinsics, select_camera_model
from recon.plugins.common.mapping.registration import LOSS

log = logging.getLogger(__name__)

_GROUPS_AT_ONCE = 2
_ENOUGH_STD, _MAX_STD = 0.01, 0.05  # of the log focal length: to ask no more groups, and to count as calibrated
_MAX_DISAGREEMENT = 0.15  # of a group's log focal length from the best-constrained group's
_MIN_VIEWS = 4  # of a camera: one with fewer is calibrated within each local model


@dataclass(frozen=True)
class Auto(Calibrator):
    """Reconstructs a few groups of photos, or chunks of a video, from several focal lengths each. The best models are
    adjusted together, and choose the camera model. Views get a camera each only if a shared one fits them badly."""

    group_size: Annotated[int, Ge(4)] = 14
    """The photos in a group."""
    groups: Annotated[int, Ge(1)] = 12
    """The most groups. It stops earlier once the focal lengths are known to 1%."""

    def run(self, scene: Scene, context: Context) -> Scene:
        cameras, video = _with_focals_from_pairs(scene).cameras, not len(scene.candidates)
        shared = (np.bincount(scene.views.camera, minlength=len(cameras)) >= _MIN_VIEWS) & ~cameras.fixed
        wanted, votes, models, weights = shared.copy(), np.zeros(len(cameras)), [], [np.zeros(len(cameras))]
        groups = choose_chunks(scene, self.groups) if video else choose_groups(scene, wanted, self.group_size)
        groups = islice(groups, self.groups)
        while wanted.any() and (batch := list(islice(groups, _GROUPS_AT_ONCE))):
            tasks = ((scene.group(views, video), views, cameras, scene.views.camera[views]) for views in batch)
            for views, model in filter(None, context.map("calibrating", reconstruct_group, tasks)):
                registered = np.bincount(scene.views.camera[views], model.registered, len(cameras))
                if len(model.cameras) > len(cameras):
                    votes += registered * cameras.assumed
                elif model.registered.sum() > 2:
                    votes -= registered
                    models.append(model)
                    weights.append(estimate_focal_std(model, LOSS).clip(1e-9) ** -2 * (registered > 0))
            wanted &= (np.sum(weights, axis=0) < _ENOUGH_STD**-2) & (votes <= 0)  # `choose_groups` sees this change

        split = votes > 0
        if models:
            std = np.sum(weights, axis=0).clip(1e-9) ** -0.5
            calibrated = shared & ~split & (std < _MAX_STD)
            params = _adjust_together(models, np.array(weights[1:])).params
            cameras = cameras.assign(calibrated, params=params[calibrated], calibrated=True)
            for row in np.flatnonzero(calibrated):
                log.debug("camera %d has a focal length of %.1f px, to %.1f%%", row, params[row, 0], 100 * std[row])
        for row in np.flatnonzero(split):
            log.debug("camera %d is split: a focal length for each view explains many more matches", row)
        bundle = scene.bundle.replace(cameras=cameras).split_cameras(split, np.arange(len(scene.views)))
        return _with_focals_from_pairs(scene.with_bundle(bundle))


def _with_focals_from_pairs(scene: Scene) -> Scene:
    """Give the cameras that are not calibrated the focal lengths that the fundamental matrices suggest."""
    general = scene.candidates.select(scene.candidates.configuration == PairConfiguration.GENERAL)
    pairs, weights = scene.views.camera[general.pairs], np.minimum(general.inliers / 100, 1)
    focals = focals_from_fundamentals(scene.cameras, pairs, general.fundamental, weights)
    return scene.replace(cameras=scene.cameras.with_focal(focals))


def _adjust_together(models: list[Bundle], weights: Array) -> Cameras:
    """The cameras that best fit the models that agree. `weights` is (models, cameras): one over each variance."""
    params = np.array([model.cameras.params for model in models])
    cameras = models[0].cameras.replace(params=params[weights.argmax(0), np.arange(weights.shape[1])])
    disagreement = [np.median(np.abs(np.log(m.cameras.focal / cameras.focal))[m.camera]) for m in models]
    models = [
        m for m, each in zip(models, disagreement, strict=True) if each <= max(_MAX_DISAGREEMENT, min(disagreement))
    ]
    starts = offsets_of([len(model.camera) for model in models])
    bundle = Bundle(
        np.concatenate([model.cam_from_world for model in models]),
        np.concatenate([model.camera for model in models]),
        cameras,
        Tracks.concatenate([m.tracks.replace(view=m.tracks.view + at) for m, at in zip(models, starts, strict=False)]),
    )
    bundle = adjust(bundle, Adjustment(required_intrinsics(cameras), LOSS, 10, 1e-3))
    bundle, free = select_camera_model(bundle, LOSS)
    return adjust(bundle, Adjustment(free, LOSS, 15, 1e-3, name="calibration")).cameras
