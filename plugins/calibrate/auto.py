"""Calibrating each camera once for the whole scene, from a few well-conditioned groups of views."""

import logging
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Array, Calibrator, Cameras, Context, PairConfiguration, Scene
from recon.geometry.estimation import focals_from_fundamentals
from recon.plugins.calibrate.evidence import Evidence
from recon.plugins.calibrate.groups import PhotoGroups, VideoChunks
from recon.plugins.calibrate.hypotheses import reconstruct_group

log = logging.getLogger(__name__)

_MIN_VIEWS = 4  # a camera with fewer is calibrated within each local model instead
_GROUPS_PER_BATCH = 2  # reconstructed in parallel, before the evidence is looked at again
_TARGET_FOCAL_STD = 0.01  # of a log focal length, for its camera to need no more groups
_MAX_FOCAL_STD = 0.03  # of a log focal length, for its camera to count as calibrated
_FULL_WEIGHT_INLIERS = 100  # the fundamental matrix of a pair with fewer counts for less


@dataclass(frozen=True)
class Auto(Calibrator):
    """Estimates each camera's intrinsics once for the whole scene. It reconstructs a few groups of photos, or chunks of
    a video, from several initial focal lengths each. Then it adjusts the best models together, and selects the camera
    model. Views get a camera each only if a shared one fits them badly."""

    group_size: Annotated[int, Ge(4)] = 14
    """The maximum number of photos in a group."""
    groups: Annotated[int, Ge(1)] = 12
    """The maximum number of groups to reconstruct. It stops earlier once the focal lengths are known to 1%."""

    def run(self, scene: Scene, context: Context) -> Scene:
        cameras = _estimate_focals_from_pairs(scene)
        view_counts = np.bincount(scene.views.camera, minlength=len(cameras))
        eligible = (view_counts >= _MIN_VIEWS) & ~cameras.fixed

        evidence = self._reconstruct_groups(scene, context, cameras, eligible)
        cameras = _calibrate_cameras(cameras, eligible & ~evidence.split, evidence)
        scene = _split_cameras(scene.replace(cameras=cameras), evidence)
        return scene.replace(cameras=_estimate_focals_from_pairs(scene))

    def _reconstruct_groups(self, scene: Scene, context: Context, cameras: Cameras, wanted: Array) -> Evidence:
        """Reconstruct batches of groups, until each wanted camera is known well enough or is to be split."""
        is_video = not len(scene.candidates)
        source = VideoChunks(len(scene.views), self.groups) if is_video else PhotoGroups(scene, self.group_size)
        evidence = Evidence(cameras)
        remaining = self.groups
        while remaining and wanted.any():
            batch = source.take(min(remaining, _GROUPS_PER_BATCH), wanted)
            if not batch:
                break
            remaining -= len(batch)
            tasks = ((scene.group(views, is_video), cameras, scene.views.camera[views]) for views in batch)
            for views, result in zip(batch, context.map("calibrating", reconstruct_group, tasks), strict=True):
                if result is not None:
                    model, rows = result
                    evidence.add(model, views[rows], scene.views.camera[views[rows]])
            wanted = wanted & (evidence.focal_std > _TARGET_FOCAL_STD) & ~evidence.split
        return evidence


def _estimate_focals_from_pairs(scene: Scene) -> Cameras:
    """Give each uncalibrated camera the focal length that the view graph's fundamental matrices suggest."""
    general = scene.candidates.select(scene.candidates.configuration == PairConfiguration.GENERAL)
    camera_pairs = scene.views.camera[general.pairs]
    weights = np.minimum(general.inliers / _FULL_WEIGHT_INLIERS, 1)
    focals = focals_from_fundamentals(scene.cameras, camera_pairs, general.fundamental, weights)
    return scene.cameras.with_focal(focals)


def _calibrate_cameras(cameras: Cameras, eligible: Array, evidence: Evidence) -> Cameras:
    """Set the intrinsics of the eligible cameras that the groups' models constrain, and mark them as calibrated."""
    if not evidence.models:
        return cameras
    params = evidence.adjust_models_together().params
    std = evidence.focal_std
    calibrated = eligible & (std < _MAX_FOCAL_STD)
    for row in np.flatnonzero(calibrated):
        log.debug("camera %d has a focal length of %.1f px, to %.1f%%", row, params[row, 0], 100 * std[row])
    return cameras.assign(calibrated, params=params[calibrated], calibrated=True)


def _split_cameras(scene: Scene, evidence: Evidence) -> Scene:
    """Give each view of the cameras that are to be split its own, calibrated if a group found its focal length."""
    split = evidence.split
    for row in np.flatnonzero(split):
        log.debug("camera %d is split: a focal length for each view explains the matches much better", row)
    measured = [view for view in evidence.view_focals if split[scene.views.camera[view]]]
    scene = scene.with_bundle(scene.bundle.split_cameras(split, np.arange(len(scene.views))))
    rows = scene.views.camera[measured]
    focals = scene.cameras.focal.copy()
    focals[rows] = [evidence.view_focals[view] for view in measured]
    return scene.replace(cameras=scene.cameras.with_focal(focals).assign(rows, calibrated=True))
