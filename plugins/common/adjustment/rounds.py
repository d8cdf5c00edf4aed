"""The rounds of adjustment, filtering and calibration that every bundle adjuster goes through."""

import logging
from collections.abc import Callable
from typing import Literal

import numpy as np

from recon.core import Array, Cameras, Poses, Scene, Tracks
from recon.geometry.adjustment import Adjustment, escape_bent_minimum
from recon.geometry.arrays import rank_within
from recon.geometry.bundle import Bundle
from recon.geometry.graphs import label_components
from recon.geometry.solver import Loss
from recon.plugins.common.adjustment.anchors import find_anchors
from recon.plugins.common.adjustment.known_poses import align_to_known_poses, join_anchored_parts, pose_priors
from recon.plugins.common.calibration.camera_models import required_intrinsics, select_camera_model
from recon.plugins.common.calibration.sharing import folder_labels, review_sharing

log = logging.getLogger(__name__)

Solver = Callable[[Bundle, Adjustment], Bundle]
RealLoss = Literal["cauchy", "huber"]

UNDONE = "{} made the model worse by its own evidence, and was undone."
TOO_FEW_POINTS = "too few points agree with its pose"
_MIN_OBSERVATIONS = 8
_MIN_TRIANGULATION_ANGLE_DEG = 0.3
_MAX_OBSERVATIONS, _MIN_QUOTA = 3_000_000, 500  # to adjust in all, and for each view
_MIN_REAL_OBSERVATIONS = 30  # of a view with virtual tracks: fewer are mostly false
_MAX_VIRTUAL_ERROR_SIGMAS = 5.0
_PREDICTED_FOCAL_STD = 0.1  # of the log focal length that the local models gave


def run_bundle_adjustment(scene: Scene, solve: Solver, iterations: int, loss: RealLoss = "cauchy") -> Scene:
    """Adjust with a loss that narrows as the errors fall, drop outliers, and review the calibration once."""
    if not len(scene.tracks):
        return scene
    scene = align_to_known_poses(scene)
    anchors = find_anchors(scene)
    chosen, priors, folder = _select_tracks(scene), pose_priors(scene.views, anchors), folder_labels(scene.views)
    start = scene.bundle.replace(cameras=_hold_predicted_focals(scene), tracks=scene.tracks.select(chosen))

    def settings(bundle: Bundle, free: Array, width: float, tolerance: float) -> Adjustment:
        typical = estimate_noise(bundle)
        # Huber never lets go of a false track, so it gives way to Cauchy for the narrowest rounds.
        huber = loss == "huber" and width > 2
        robust = Loss("huber", width * typical / 3) if huber else Loss("cauchy", width * typical)
        # The better the real tracks fit, the less a local model's guess may bend them and the intrinsics.
        virtual = min(2 * typical, 1) ** 2
        return Adjustment(free, robust, iterations, tolerance, priors=priors, virtual=virtual, name="bundle adjustment")

    def adjust(bundle: Bundle, free: Array, width: float, tolerance: float) -> Bundle:
        return solve(bundle, settings(bundle, free, width, tolerance))

    def run_final_rounds(bundle: Bundle) -> tuple[Bundle, Array]:
        bundle, free = select_camera_model(bundle, Loss("cauchy", 2 * estimate_noise(bundle)))
        for tolerance in (1e-3, 1e-4):
            bundle = remove_outliers(adjust(bundle, free, 2, tolerance), 8)
        return bundle, free

    def run_rounds(bundle: Bundle) -> Bundle:
        bundle = adjust(bundle, required_intrinsics(bundle.cameras), 4, 1e-2)
        bundle = review_sharing(bundle, folder, Loss("cauchy", 3 * estimate_noise(bundle)))
        bundle = remove_outliers(adjust(bundle, required_intrinsics(bundle.cameras), 3, 1e-2), 12)
        if not len(bundle.tracks):
            return bundle
        bundle, free = run_final_rounds(bundle)
        if unbent := escape_bent_minimum(bundle, settings(bundle, free, 4, 1e-3)):
            log.debug("the adjustment had stalled in a bent model, so the intrinsics are chosen again")
            bundle = run_final_rounds(unbent)[0]
        return bundle

    bundle, tracks = run_rounds(start), start.tracks
    # Where virtual tracks hold a view and few real ones survive, those are mostly false, and have only bent it.
    stray = np.isin(np.arange(len(start.camera)), tracks.view[~tracks.in_pixels])
    stray &= np.bincount(bundle.tracks.view, bundle.tracks.in_pixels, len(stray)) < _MIN_REAL_OBSERVATIONS
    if not (kept := ~tracks.in_pixels | ~stray[tracks.view]).all():
        bundle = run_rounds(start.replace(tracks=tracks.observed(kept)))
    if _is_worse(bundle, start):
        return scene.noting(UNDONE.format("Bundle adjustment"))
    if not chosen.all():
        rest = bundle.replace(tracks=scene.tracks.select(~chosen))
        rest = rest.triangulate(_max_error(bundle, 8) / rest.tracks.weight)
        rest = rest.filter_points(np.inf, _MIN_TRIANGULATION_ANGLE_DEG)
        bundle = bundle.replace(tracks=Tracks.concatenate([bundle.tracks, rest.tracks]))
    log.debug(
        "kept %d of %d tracks, with a median error of %.2f sigmas",
        len(bundle.tracks),
        len(chosen),
        estimate_noise(bundle),
    )
    given = scene.cameras.select(scene.views.camera[np.unique(bundle.camera, return_index=True)[1]])
    bundle = bundle.replace(cameras=given.replace(params=bundle.cameras.params))
    return unregister_weak_views(scene.with_bundle(bundle), anchors)


def estimate_noise(bundle: Bundle) -> float:
    """The median weighted error. Tracks of two views fit too easily to count, unless they are nearly all."""
    tracks = bundle.tracks
    errors, seen = bundle.errors * tracks.weight, tracks.in_pixels
    long = seen & (tracks.lengths[tracks.point] > 2)
    return max(float(np.median(errors[long if long.sum() > 50 else seen])), 0.05) if seen.any() else 1.0


def remove_outliers(bundle: Bundle, times_noise: float) -> Bundle:
    """Drop the observations far above the noise, and the points too distant to triangulate."""
    return bundle.filter_points(_max_error(bundle, times_noise) / bundle.tracks.weight, _MIN_TRIANGULATION_ANGLE_DEG)


def unregister_weak_views(scene: Scene, anchors: Array) -> Scene:
    """Drop the views with too few observations, and split the model where nothing ties two parts together.

    `anchors` masks the views that their known poses hold.
    """
    tracks, label = scene.tracks, scene.poses.component.copy()
    while (
        weak := (label >= 0) & ~anchors & (np.bincount(tracks.view, minlength=len(label)) < _MIN_OBSERVATIONS)
    ).any():
        log.debug("unregistered for too few observations: %s", ", ".join(scene.views.name[weak]))
        scene = scene.noting(TOO_FEW_POINTS, *np.flatnonzero(weak))
        label[weak] = -1
        tracks = tracks.observed(label[tracks.view] >= 0)
    ties = np.column_stack([tracks.view[tracks.offsets[:-1]][tracks.point], tracks.view])
    parts = join_anchored_parts(
        np.where(label >= 0, label_components(len(label), ties), -1), anchors, scene.views.known_pose
    )
    return scene.replace(poses=Poses.of(scene.poses.cam_from_world, parts), tracks=tracks)


def _select_tracks(scene: Scene) -> Array:
    """Which tracks to adjust. In a large scene, each view's longest tell the poses as well as all would."""
    tracks = scene.tracks
    if len(tracks.view) <= _MAX_OBSERVATIONS:
        return np.ones(len(tracks), bool)
    merit = np.minimum(tracks.lengths, 6) + 2 * np.random.default_rng(0).random(len(tracks))
    quota = max(_MAX_OBSERVATIONS // (2 * len(scene.views)), _MIN_QUOTA)
    return (tracks.total(rank_within(tracks.view, merit[tracks.point]) < quota) > 0) | tracks.normalized


def _max_error(bundle: Bundle, times_noise: float) -> float:
    return max(times_noise * estimate_noise(bundle), 2)


def _is_worse(after: Bundle, before: Bundle) -> bool:
    """Whether the points fit worse, or most views now contradict the local models behind their virtual tracks."""
    if estimate_noise(after) > 1.5 * max(estimate_noise(before), 1):
        return True
    now, then = (
        int(np.sum((each.errors * each.tracks.weight > _MAX_VIRTUAL_ERROR_SIGMAS) & ~each.tracks.in_pixels))
        for each in (after, before)
    )
    return now - then > 0.5 * before.tracks.lengths[before.tracks.normalized].sum()


def _hold_predicted_focals(scene: Scene) -> Cameras:
    """Virtual tracks say nothing of intrinsics, so during adjustment their views keep near their focal lengths."""
    cameras, views = scene.cameras, scene.tracks.view[~scene.tracks.in_pixels]
    held = np.isin(np.arange(len(cameras)), scene.views.camera[views]) & (cameras.focal_std > _PREDICTED_FOCAL_STD)
    prior = cameras.prior.copy()
    prior[held, :2] = cameras.focal[held, None]
    return cameras.replace(prior=prior).assign(held, focal_std=_PREDICTED_FOCAL_STD)
