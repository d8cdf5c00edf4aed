"""The rounds of adjustment, filtering and calibration that every bundle adjuster goes through."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from recon.core import Array, Cameras, Poses, Scene, Tracks
from recon.geometry.adjustment import escape_bent_minimum
from recon.geometry.arrays import rank_within
from recon.geometry.bundle import Bundle
from recon.geometry.graphs import label_components
from recon.geometry.losses import Loss
from recon.geometry.problem import Adjustment, PosePriors
from recon.plugins.common.adjustment.anchors import find_anchors
from recon.plugins.common.adjustment.known_poses import align_to_known_poses, join_anchored_parts, pose_priors
from recon.plugins.common.calibration.camera_models import required_intrinsics, select_camera_model
from recon.plugins.common.calibration.sharing import folder_labels, review_sharing

log = logging.getLogger(__name__)

Solver = Callable[[Bundle, Adjustment], Bundle]
"""A function that runs one bundle adjustment, as `recon.geometry.adjustment.adjust` does."""
RealLoss = Literal["cauchy", "huber"]
"""The losses that a user can choose for real tracks."""

UNDONE = "{} made the model worse by its own evidence, and was undone."
"""The note for a refinement that was discarded. It takes the refinement's name."""
TOO_FEW_POINTS = "too few points agree with its pose"
"""The note on a view that is unregistered for lack of observations."""

# An error in sigmas is a reprojection error times its observation's weight. The noise is the median of those, from
# `estimate_noise`, and a name that ends in MEDIANS is a multiple of it.
_MIN_NOISE_SIGMAS = 0.05  # keeps the losses from collapsing on exact data
_MIN_NOISE_SAMPLES = 50  # with no more observations in long tracks, those of two-view tracks count too

# The schedule: two coarse rounds, and then the final ones.
_FIRST_LOSS_MEDIANS = 4  # the scale of the loss in the first round
_SECOND_LOSS_MEDIANS = 3
_FINAL_LOSS_MEDIANS = 2
_HUBER_SCALE_DIVISOR = 3  # a Huber loss is this much narrower than the Cauchy loss that it replaces
_COARSE_TOLERANCE = 1e-2  # the fraction of the cost that a step must gain
_FINAL_TOLERANCES = (1e-3, 1e-4)  # one for each final round
_ESCAPE_TOLERANCE = 1e-3  # for the adjustment that follows an escape from a bent model
_FULL_VIRTUAL_WEIGHT_NOISE_SIGMAS = 0.5  # with less noise, virtual tracks lose weight

# Filtering.
_COARSE_MAX_ERROR_MEDIANS = 12  # an observation with a larger error is an outlier after the coarse rounds
_MAX_ERROR_MEDIANS = 8  # the same after a final round
_MIN_OUTLIER_ERROR_SIGMAS = 2  # a smaller error is no outlier, however low the noise
_MIN_TRIANGULATION_ANGLE_DEG = 0.3  # with less, a point's depth is unconstrained
_MIN_OBSERVATIONS = 8  # for a view to stay registered
_MIN_REAL_OBSERVATIONS = 30  # of a view with virtual tracks: fewer are mostly false

# Sampling the tracks of a large scene.
_MAX_OBSERVATIONS = 3_000_000  # with more, only a sample is adjusted
_MIN_TRACKS_PER_VIEW = 500  # that each view adds to the sample
_MAX_USEFUL_TRACK_LENGTH = 6  # a longer track is no more likely to be sampled
_TRACK_LENGTH_JITTER = 2  # the range of a random addition to the lengths, so that short tracks are sampled too

# When the result is worse than the input.
_MAX_NOISE_GROWTH = 1.5  # a factor on the noise before, or on one sigma if that is larger
_MAX_VIRTUAL_ERROR_SIGMAS = 5.0  # a virtual observation with a larger error contradicts its local model
_MAX_NEW_VIRTUAL_OUTLIER_FRACTION = 0.5  # of the virtual observations

_PREDICTED_FOCAL_STD = 0.1  # of the log focal length that the local models gave


def run_bundle_adjustment(scene: Scene, solve: Solver, iterations: int, loss: RealLoss = "cauchy") -> Scene:
    """Adjust a scene in rounds with a narrowing loss, dropping outliers and reviewing the calibration on the way.

    `iterations` is the maximum for each round. Returns the refined scene, in which weakly observed views are
    unregistered. If the result fits worse than the input, it is discarded, and a note says so.
    """
    if not len(scene.tracks):
        return scene
    scene = align_to_known_poses(scene)
    anchors = find_anchors(scene)
    rounds = _Rounds(solve, iterations, loss, pose_priors(scene.views, anchors), folder_labels(scene.views))
    sampled = _sample_tracks(scene)
    start = scene.bundle.replace(cameras=_constrain_predicted_focals(scene), tracks=scene.tracks.select(sampled))

    bundle = rounds.run(start)
    suspect = _find_suspect_observations(start, bundle)
    if suspect.any():
        bundle = rounds.run(start.replace(tracks=start.tracks.observed(~suspect)))
    if _is_worse(bundle, start):
        return scene.noting(UNDONE.format("Bundle adjustment"))

    if not sampled.all():
        bundle = _add_tracks(bundle, scene.tracks.select(~sampled))
    noise = estimate_noise(bundle)
    log.debug("kept %d of %d tracks, with a median error of %.2f sigmas", len(bundle.tracks), len(sampled), noise)
    bundle = _restore_camera_priors(bundle, scene)
    return unregister_weak_views(scene.with_bundle(bundle), anchors)


@dataclass(frozen=True)
class _Rounds:
    """The schedule of adjustments, with the settings that all of them share."""

    solve: Solver
    iterations: int
    loss: RealLoss
    priors: PosePriors | None
    folders: Array

    def run(self, bundle: Bundle) -> Bundle:
        """Run the coarse rounds and the final ones, and repeat the final ones if they stalled in a bent model."""
        bundle = self._run_coarse_rounds(bundle)
        if not len(bundle.tracks):
            return bundle
        bundle, free = self._run_final_rounds(bundle)
        unbent = escape_bent_minimum(bundle, self._options(bundle, free, _FIRST_LOSS_MEDIANS, _ESCAPE_TOLERANCE))
        if unbent is not None:
            log.debug("the adjustment had stalled in a bent model, so the camera models are selected again")
            bundle, _ = self._run_final_rounds(unbent)
        return bundle

    def _run_coarse_rounds(self, bundle: Bundle) -> Bundle:
        """Adjust with only the required intrinsics free, and review once which views share a camera."""
        bundle = self._adjust(bundle, required_intrinsics(bundle.cameras), _FIRST_LOSS_MEDIANS, _COARSE_TOLERANCE)
        bundle = review_sharing(bundle, self.folders, cauchy_loss(bundle, _SECOND_LOSS_MEDIANS))
        bundle = self._adjust(bundle, required_intrinsics(bundle.cameras), _SECOND_LOSS_MEDIANS, _COARSE_TOLERANCE)
        return remove_outliers(bundle, _COARSE_MAX_ERROR_MEDIANS)

    def _run_final_rounds(self, bundle: Bundle) -> tuple[Bundle, Array]:
        """Select the camera models, then adjust and filter in turn. Also returns the mask of free intrinsics."""
        bundle, free = select_camera_model(bundle, cauchy_loss(bundle, _FINAL_LOSS_MEDIANS))
        for tolerance in _FINAL_TOLERANCES:
            bundle = self._adjust(bundle, free, _FINAL_LOSS_MEDIANS, tolerance)
            bundle = remove_outliers(bundle)
        return bundle, free

    def _adjust(self, bundle: Bundle, free: Array, loss_medians: float, tolerance: float) -> Bundle:
        return self.solve(bundle, self._options(bundle, free, loss_medians, tolerance))

    def _options(self, bundle: Bundle, free: Array, loss_medians: float, tolerance: float) -> Adjustment:
        noise = estimate_noise(bundle)
        # Huber never rejects a false track, so the final rounds always use Cauchy.
        if self.loss == "huber" and loss_medians > _FINAL_LOSS_MEDIANS:
            loss = Loss("huber", loss_medians * noise / _HUBER_SCALE_DIVISOR)
        else:
            loss = Loss("cauchy", loss_medians * noise)
        # The better the real tracks fit, the less a local model's prediction may bend them and the intrinsics.
        virtual_weight = min(noise / _FULL_VIRTUAL_WEIGHT_NOISE_SIGMAS, 1) ** 2
        return Adjustment(
            intrinsics=free,
            loss=loss,
            iterations=self.iterations,
            tolerance=tolerance,
            priors=self.priors,
            virtual_weight=virtual_weight,
            name="bundle adjustment",
        )


def estimate_noise(bundle: Bundle) -> float:
    """Return the median reprojection error in sigmas, or 1 if nothing is observed in pixels.

    Tracks of two views fit too easily, so they count only if there are hardly any longer ones.
    """
    tracks = bundle.tracks
    if not tracks.in_pixels.any():
        return 1.0
    in_long_track = tracks.in_pixels & (tracks.lengths[tracks.point] > 2)
    counted = in_long_track if in_long_track.sum() > _MIN_NOISE_SAMPLES else tracks.in_pixels
    errors = bundle.errors * tracks.weight
    return max(float(np.median(errors[counted])), _MIN_NOISE_SIGMAS)


def cauchy_loss(bundle: Bundle, scale_medians: float) -> Loss:
    """Return a Cauchy loss whose scale is this multiple of the bundle's noise."""
    return Loss("cauchy", scale_medians * estimate_noise(bundle))


def max_inlier_error(bundle: Bundle, max_error_medians: float = _MAX_ERROR_MEDIANS) -> float:
    """Return the error in sigmas above which an observation is an outlier: a multiple of the noise, with a floor."""
    return max(max_error_medians * estimate_noise(bundle), _MIN_OUTLIER_ERROR_SIGMAS)


def remove_outliers(bundle: Bundle, max_error_medians: float = _MAX_ERROR_MEDIANS) -> Bundle:
    """Drop the observations above `max_inlier_error`, and then the tracks with too small a triangulation angle."""
    max_error_px = max_inlier_error(bundle, max_error_medians) / bundle.tracks.weight
    return bundle.filter_points(max_error_px, _MIN_TRIANGULATION_ANGLE_DEG)


def unregister_weak_views(scene: Scene, anchors: Array) -> Scene:
    """Unregister the views with too few observations, and split each component into the parts that tracks connect.

    `anchors` is the (views,) mask of the views that their known poses constrain. They stay registered.
    """
    tracks = scene.tracks
    registered = scene.poses.component >= 0
    count = len(registered)
    while True:
        weak = registered & ~anchors & (np.bincount(tracks.view, minlength=count) < _MIN_OBSERVATIONS)
        if not weak.any():
            break
        log.debug("unregistered for too few observations: %s", ", ".join(scene.views.name[weak]))
        scene = scene.noting(TOO_FEW_POINTS, *np.flatnonzero(weak))
        registered &= ~weak
        tracks = tracks.observed(registered[tracks.view])

    first_view = tracks.view[tracks.offsets[:-1]]
    covisible_pairs = np.column_stack([first_view[tracks.point], tracks.view])
    parts = np.where(registered, label_components(count, covisible_pairs), -1)
    parts = join_anchored_parts(parts, anchors, scene.views.known_pose)
    return scene.replace(poses=Poses.of(scene.poses.cam_from_world, parts), tracks=tracks)


def _sample_tracks(scene: Scene) -> Array:
    """Mask the tracks to adjust. In a large scene, each view's longest constrain the poses as well as all would."""
    tracks = scene.tracks
    if len(tracks.view) <= _MAX_OBSERVATIONS:
        return np.ones(len(tracks), bool)
    jitter = _TRACK_LENGTH_JITTER * np.random.default_rng(0).random(len(tracks))
    score = np.minimum(tracks.lengths, _MAX_USEFUL_TRACK_LENGTH) + jitter
    tracks_per_view = max(_MAX_OBSERVATIONS // (2 * len(scene.views)), _MIN_TRACKS_PER_VIEW)
    among_best = rank_within(tracks.view, score[tracks.point]) < tracks_per_view
    return (tracks.total(among_best) > 0) | tracks.normalized


def _add_tracks(bundle: Bundle, tracks: Tracks) -> Bundle:
    """Triangulate and filter the tracks that were not sampled, and add them to the adjusted bundle."""
    added = bundle.replace(tracks=tracks).triangulate(max_inlier_error(bundle) / tracks.weight)
    added = added.filter_points(np.inf, _MIN_TRIANGULATION_ANGLE_DEG)
    return bundle.replace(tracks=Tracks.concatenate([bundle.tracks, added.tracks]))


def _find_suspect_observations(start: Bundle, adjusted: Bundle) -> Array:
    """Mask the real observations of `start` in views with virtual tracks where few survived: those are mostly false."""
    tracks = start.tracks
    count = len(start.camera)
    has_virtual = np.isin(np.arange(count), tracks.view[~tracks.in_pixels])
    survivors = np.bincount(adjusted.tracks.view, adjusted.tracks.in_pixels, count)
    suspect_views = has_virtual & (survivors < _MIN_REAL_OBSERVATIONS)
    return tracks.in_pixels & suspect_views[tracks.view]


def _is_worse(after: Bundle, before: Bundle) -> bool:
    """Whether the points fit worse, or most virtual observations now contradict their local models."""
    if estimate_noise(after) > _MAX_NOISE_GROWTH * max(estimate_noise(before), 1):
        return True
    new_outliers = _count_virtual_outliers(after) - _count_virtual_outliers(before)
    virtual_observations = before.tracks.lengths[before.tracks.normalized].sum()
    return new_outliers > _MAX_NEW_VIRTUAL_OUTLIER_FRACTION * virtual_observations


def _count_virtual_outliers(bundle: Bundle) -> int:
    outliers = bundle.errors * bundle.tracks.weight > _MAX_VIRTUAL_ERROR_SIGMAS
    return int(np.sum(outliers & ~bundle.tracks.in_pixels))


def _constrain_predicted_focals(scene: Scene) -> Cameras:
    """Put a prior at the present focal length of each camera with virtual tracks, which do not constrain intrinsics."""
    cameras = scene.cameras
    virtual_views = scene.tracks.view[~scene.tracks.in_pixels]
    has_virtual = np.isin(np.arange(len(cameras)), scene.views.camera[virtual_views])
    constrained = has_virtual & (cameras.focal_std > _PREDICTED_FOCAL_STD)
    prior = cameras.prior.copy()
    prior[constrained, :2] = cameras.focal[constrained, None]
    return cameras.replace(prior=prior).assign(constrained, focal_std=_PREDICTED_FOCAL_STD)


def _restore_camera_priors(bundle: Bundle, scene: Scene) -> Bundle:
    """Give each adjusted camera, which may have been split off, all but the `params` of its camera in the scene."""
    _, first_views = np.unique(bundle.camera, return_index=True)
    originals = scene.cameras.select(scene.views.camera[first_views])
    return bundle.replace(cameras=originals.replace(params=bundle.cameras.params))
