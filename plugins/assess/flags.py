"""Flagging the views whose poses may be wrong, by the finished model's own evidence."""

import numpy as np

from recon.core import Array, Context, Scene, Tracks
from recon.geometry.arrays import norm
from recon.geometry.bundle import Bundle
from recon.geometry.graphs import label_components
from recon.geometry.poses import centres_of
from recon.plugins.assess.ambiguity import find_ambiguous_views
from recon.plugins.assess.priors import has_known_pose
from recon.plugins.assess.uncertainty import estimate_rotation_errors
from recon.plugins.common.adjustment.known_poses import pose_priors
from recon.plugins.common.results.models import real_bundle, view_errors

# The flags, as the report shows them.
MISFIT = "its known pose does not fit the images"
PURE_ROTATION = "the camera hardly moved"
BENT = "the lens's distortion is not pinned down, and may have bent the model here"
_NO_POINTS = "no point confirms it"
_AMBIGUOUS = "its matches allow another place, as with repeated structure"
_FEW_OBSERVATIONS = "few points hold it"
_NO_THIRD_VIEW = "no third view confirms its points"
_LARGE_ERROR = "its points fit badly"
_UNCERTAIN_ROTATION = "it is tied only loosely to the rest"
_CUT_OFF = "it is tied to the rest only through flagged views"

MAX_RELATIVE_ERROR = 0.002
"""The largest acceptable mean reprojection error of a view or a model, as a fraction of the image diagonal."""
_MIN_OBSERVATIONS = 30  # of a view
_MIN_THREE_VIEW_OBSERVATIONS = 15  # of a view, of points that at least three views see
_MAX_ROTATION_STD_DEG = 0.25  # no residual shows a bias that the poses have absorbed, so the true error is larger
_MAX_BEND_DEG = 2.0  # the estimate errs on the high side, and grows along any long path
_MIN_LINK_POINTS = 3  # that connect two views

# A model is a pure rotation if it falls short of both.
_MIN_TRIANGULATION_ANGLE_DEG = 3.5  # the median over its observations
_MIN_TRAVEL_FRACTION = 0.15  # of the median distance to its points


def flag_views(scene: Scene, context: Context, misfits: Array) -> Array:
    """(views,) the first reason why each registered view's pose may be wrong, or an empty string.

    `misfits` (views,) masks those that are not at their known poses.
    """
    bundle = real_bundle(scene)
    component = scene.poses.component
    registered = scene.poses.posed
    if not len(bundle.tracks):
        return np.where(registered, _NO_POINTS, "")

    anchors = has_known_pose(scene) & registered & ~misfits
    rotation_std, bend = estimate_rotation_errors(bundle, component, pose_priors(scene.views, anchors))
    max_errors = MAX_RELATIVE_ERROR * scene.cameras.diagonal[scene.views.camera]
    own_causes = {
        PURE_ROTATION: _find_pure_rotations(bundle, scene.poses.models),
        _AMBIGUOUS: find_ambiguous_views(scene, context),
        _FEW_OBSERVATIONS: bundle.observation_counts < _MIN_OBSERVATIONS,
        _NO_THIRD_VIEW: _find_unconfirmed_views(bundle.tracks, component),
        _LARGE_ERROR: view_errors(bundle) > max_errors,
        _UNCERTAIN_ROTATION: rotation_std > _MAX_ROTATION_STD_DEG,
        BENT: bend > _MAX_BEND_DEG,
    }
    # The images alone have registered a misfit, so it still connects other views.
    unreliable = registered & np.any(list(own_causes.values()), axis=0)
    cut_off = _find_cut_off_views(bundle.tracks, component, unreliable, anchors)
    causes = {MISFIT: misfits} | own_causes | {_CUT_OFF: cut_off}
    first_cause = np.select(list(causes.values()), list(causes), "")
    return np.where(registered, first_cause, "")


def _find_pure_rotations(bundle: Bundle, models: list[Array]) -> Array:
    """Mask the views of each model whose camera hardly moves."""
    mask = np.zeros(len(bundle.camera), bool)
    for views in models:
        mask[views] = _is_pure_rotation(bundle, views)
    return mask


def _is_pure_rotation(bundle: Bundle, views: Array) -> bool:
    tracks = bundle.tracks
    observations = np.isin(tracks.view, views)
    if not observations.any():
        return False
    points = tracks.point[observations]
    centres = centres_of(bundle.cam_from_world)
    distance = np.median(norm(tracks.xyz[points] - centres[tracks.view[observations]]))
    travel = 2 * np.sqrt(centres[views].var(0).sum())
    angle = np.median(bundle.triangulation_angles[points])
    return bool(angle < _MIN_TRIANGULATION_ANGLE_DEG and travel < _MIN_TRAVEL_FRACTION * distance)


def _find_unconfirmed_views(tracks: Tracks, component: Array) -> Array:
    """Mask the views with few points that three views see, in the models that have three views."""
    three_view_observations = np.bincount(tracks.view, tracks.lengths[tracks.point] > 2, len(component))
    model_size = np.bincount(component + 1)[component + 1]
    return (three_view_observations < _MIN_THREE_VIEW_OBSERVATIONS) & (model_size > 2)


def _find_cut_off_views(tracks: Tracks, component: Array, unreliable: Array, anchors: Array) -> Array:
    """Mask the views outside the largest part of each model that points and known poses connect by reliable views."""
    count = len(component)
    reliable = ~unreliable
    point_links = _link_by_points(tracks.observed(reliable[tracks.view]), count)
    anchor_links = _link_by_anchors(np.flatnonzero(anchors & reliable), component)
    part = label_components(count, np.vstack([point_links, anchor_links]))
    largest_part = np.full(component.max() + 2, count)  # the last entry is that of the unregistered views
    np.minimum.at(largest_part, component[reliable], part[reliable])
    return part != largest_part[component]


def _link_by_points(tracks: Tracks, view_count: int) -> Array:
    """The pairs of views that follow each other in enough tracks."""
    same_track = np.diff(tracks.point) == 0
    keys = tracks.view[:-1].astype(np.int64) * view_count + tracks.view[1:]
    keys, counts = np.unique(keys[same_track], return_counts=True)
    return np.column_stack(np.divmod(keys[counts >= _MIN_LINK_POINTS], view_count))


def _link_by_anchors(views: Array, component: Array) -> Array:
    """Pairs that chain together the views of each component, among some that have known poses."""
    views = views[np.argsort(component[views], kind="stable")]
    same_component = np.diff(component[views]) == 0
    return np.column_stack([views[:-1], views[1:]])[same_component]
