"""The rounds of adjustment, filtering and calibration that every bundle adjuster goes through."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from recon.core import Array, Poses, Scene, Tracks
from recon.geometry.adjustment import Adjustment, PosePriors, intrinsics_vector
from recon.geometry.arrays import rank_within
from recon.geometry.bundle import Bundle
from recon.geometry.graphs import components
from recon.geometry.solver import Loss
from recon.plugins.common.calibration import evidenced_intrinsics, required_intrinsics, sharing_is_doubtful
from recon.plugins.common.frames import in_known_frame

Solver = Callable[[Bundle, Adjustment], Bundle]
RealLoss = Literal["cauchy", "huber"]

MIN_OBSERVATIONS = 8
UNDONE = "{} made the model worse by its own evidence, and was undone."
_MIN_PARALLAX = 0.3  # degrees
_MOST_OBSERVATIONS, _LEAST_QUOTA = 3_000_000, 500
_HANDFUL = 30
_DEFIED = 5.0  # in expected errors
_MIN_ZOOM_GAIN = 0.15  # blur and a rolling shutter make separate cameras gain less than this


def refined(scene: Scene, solve: Solver, iterations: int, loss: RealLoss = "cauchy") -> Scene:
    """Adjust with a loss that narrows as the errors fall, drop outliers, and free the intrinsics that need it."""
    if not len(scene.tracks):
        return scene
    scene = in_known_frame(scene)
    enough = _enough_tracks(scene)
    start, priors = scene.bundle.replace(tracks=scene.tracks.select(enough)), _pose_priors(scene)

    def adjusted(bundle: Bundle, free: Array, width: float, tolerance: float) -> Bundle:
        typical = noise(bundle)
        # Huber never lets go of a false track, so it gives way to Cauchy for the narrowest rounds.
        robust = (
            Loss("huber", width * typical / 3) if loss == "huber" and width > 2 else Loss("cauchy", width * typical)
        )
        # The better the real tracks fit, the less a local model's guess may bend them, and with them the lens.
        virtual = min(2 * typical, 1) ** 2
        return solve(bundle, Adjustment(free, robust, iterations, tolerance, priors=priors, virtual=virtual))

    bundle, tracks = _rounds(start, adjusted), start.tracks
    # Where virtual tracks hold a view and few real ones survive, those are mostly false, and have only bent it.
    stray = np.isin(np.arange(len(start.camera)), tracks.view[~tracks.in_pixels])
    stray &= np.bincount(bundle.tracks.view, bundle.tracks.in_pixels, len(stray)) < _HANDFUL
    if not (kept := ~tracks.in_pixels | ~stray[tracks.view]).all():
        bundle = _rounds(start.replace(tracks=tracks.observed(kept)), adjusted)
    if _is_worse(bundle, start):
        return scene.noting(UNDONE.format("Bundle adjustment"))
    if not enough.all():
        rest = bundle.replace(tracks=scene.tracks.select(~enough))
        rest = rest.triangulated(_tolerance(bundle, 8) / rest.tracks.weight).filtered(np.inf, _MIN_PARALLAX)
        bundle = bundle.replace(tracks=Tracks.concatenate([bundle.tracks, rest.tracks]))
    return without_weak_views(scene.with_bundle(bundle))


def _enough_tracks(scene: Scene) -> Array:
    """Which tracks to adjust. In a large scene, each view's longest tell the poses as well as all would."""
    tracks = scene.tracks
    if len(tracks.view) <= _MOST_OBSERVATIONS:
        return np.ones(len(tracks), bool)
    merit = np.minimum(tracks.lengths, 6) + 2 * np.random.default_rng(0).random(len(tracks))
    quota = max(_MOST_OBSERVATIONS // (2 * len(scene.views)), _LEAST_QUOTA)
    return (tracks.total(rank_within(tracks.view, merit[tracks.point]) < quota) > 0) | tracks.imagined


def _rounds(bundle: Bundle, adjusted: Callable[[Bundle, Array, float, float], Bundle]) -> Bundle:
    bundle = adjusted(bundle, required_intrinsics(bundle), 4, 1e-2)
    if (doubtful := sharing_is_doubtful(bundle, Loss("cauchy", 3 * noise(bundle)), _MIN_ZOOM_GAIN)).any():
        bundle = bundle.split_cameras(doubtful)
    bundle = without_outliers(adjusted(bundle, required_intrinsics(bundle), 3, 1e-2), 12)
    if not len(bundle.tracks):
        return bundle
    free = evidenced_intrinsics(bundle, Loss("cauchy", 2 * noise(bundle)))
    bundle = adjusted(_at_priors(bundle, ~free), free, 2, 1e-3)
    return without_outliers(adjusted(without_outliers(bundle, 8), free, 2, 1e-4), 8)


def noise(bundle: Bundle) -> float:
    """The typical weighted error. Tracks of two views fit too easily to count, unless they are nearly all."""
    tracks = bundle.tracks
    errors, seen = bundle.errors * tracks.weight, tracks.in_pixels
    long = seen & (tracks.lengths[tracks.point] > 2)
    return max(float(np.median(errors[long if long.sum() > 50 else seen])), 0.05) if seen.any() else 1.0


def without_outliers(bundle: Bundle, times_noise: float) -> Bundle:
    """Less the observations far above the noise, and the points too distant to place."""
    return bundle.filtered(_tolerance(bundle, times_noise) / bundle.tracks.weight, _MIN_PARALLAX)


def _tolerance(bundle: Bundle, times_noise: float) -> float:
    return max(times_noise * noise(bundle), 2)


def without_weak_views(scene: Scene) -> Scene:
    """Less the views that too few points hold, and split where no point ties two parts together."""
    tracks, label = scene.tracks, scene.poses.component.copy()
    known = np.isfinite(scene.views.known_pose[:, 0, 0])
    while (weak := (label >= 0) & ~known & (np.bincount(tracks.view, minlength=len(label)) < MIN_OBSERVATIONS)).any():
        scene = scene.noting("too few points agree with its pose", *np.flatnonzero(weak))
        label[weak] = -1
        tracks = tracks.observed(label[tracks.view] >= 0)
    anchors = np.flatnonzero(known & (label >= 0))
    ties = np.column_stack([tracks.view[tracks.offsets[:-1]][tracks.point], tracks.view])
    parts = components(len(label), np.concatenate([ties, np.column_stack([anchors[1:], anchors[:-1]])]))
    return scene.replace(poses=Poses.of(scene.poses.cam_from_world, np.where(label >= 0, parts, -1)), tracks=tracks)


def _is_worse(after: Bundle, before: Bundle) -> bool:
    """Whether the points fit worse, or most views now defy the local models that their virtual tracks stand for."""
    if noise(after) > 1.5 * max(noise(before), 1):
        return True
    now, then = (np.sum((b.errors * b.tracks.weight > _DEFIED) & ~b.tracks.in_pixels) for b in (after, before))
    return int(now) - int(then) > 0.5 * before.tracks.lengths[before.tracks.imagined].sum()


def _at_priors(bundle: Bundle, which: Array) -> Bundle:
    """With some intrinsics, given as a mask in the order of adjustment, back at their priors."""
    cameras = bundle.cameras
    _, k1, cx, cy, aspect, k2, d3, d4 = np.where(
        which, intrinsics_vector(cameras.prior), intrinsics_vector(cameras.params)
    ).T
    fx = cameras.focal
    fy = np.where(cameras.doubt > 0, fx * np.exp(aspect), cameras.params[:, 1])
    return bundle.replace(cameras=cameras.replace(params=np.column_stack([fx, fy, cx, cy, k1, k2, d3, d4])))


def _pose_priors(scene: Scene) -> PosePriors | None:
    known = np.isfinite(scene.views.known_pose[:, 0, 0])
    sigma = np.where(known[:, None], np.repeat(scene.views.pose_doubt, 3, axis=1), np.inf)
    return PosePriors(scene.views.known_pose, sigma) if known.any() else None
