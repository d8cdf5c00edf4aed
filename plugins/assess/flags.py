"""Flagging the views whose poses may be wrong, by the finished model's own evidence."""

import numpy as np

from recon.core import Array, Context, Scene
from recon.geometry.arrays import norm
from recon.geometry.bundle import Bundle
from recon.geometry.graphs import label_components
from recon.geometry.poses import centres_of
from recon.plugins.assess.ambiguity import find_ambiguous_views
from recon.plugins.assess.uncertainty import estimate_rotation_errors
from recon.plugins.common.adjustment.known_poses import pose_priors
from recon.plugins.common.results.models import real_bundle, view_errors

PURE_ROTATION = "the camera hardly moved"
MISFIT = "its known pose does not fit the images"
BENT = "the lens's distortion is not pinned down, and may have bent the model here"
MAX_ERROR = 0.002  # the mean reprojection error, as a fraction of the image diagonal
_MIN_OBSERVATIONS = 30
_MIN_CONFIRMED = 15  # observations of points that a third view sees
_MAX_ROTATION_STD_DEG = 0.25  # no residual shows a bias that the poses have absorbed, so the true error is larger
_MAX_BEND_DEG = 2.0  # the estimate errs on the high side, and grows along any long path
_MIN_TRIANGULATION_ANGLE_DEG = 3.5
_MIN_TRAVEL = 0.15  # of the distance to the points


def flag_views(scene: Scene, context: Context, misfits: Array) -> Array:
    """(views,) why each registered view's pose may be wrong, or an empty string.

    `misfits` masks the views that are not at their known poses.
    """
    bundle, component = real_bundle(scene), scene.poses.component
    tracks, judged = bundle.tracks, scene.poses.posed
    if not len(tracks):
        return np.where(judged, "no point confirms it", "")
    rotating = np.array([*(_is_pure_rotation(bundle, views) for views in scene.poses.models), False])
    confirmed = np.bincount(tracks.view, tracks.lengths[tracks.point] > 2, len(component))
    has_third_view = np.bincount(component + 1)[component + 1] > 2
    anchors = np.isfinite(scene.views.known_pose[:, 0, 0]) & judged & ~misfits
    std, bend = estimate_rotation_errors(bundle, component, pose_priors(scene.views, anchors))
    causes = {
        PURE_ROTATION: rotating[component],
        "its matches allow another place, as with repeated structure": find_ambiguous_views(scene, context),
        "few points hold it": bundle.observation_counts < _MIN_OBSERVATIONS,
        "no third view confirms its points": (confirmed < _MIN_CONFIRMED) & has_third_view,
        "its points fit badly": view_errors(bundle) > MAX_ERROR * scene.cameras.diagonal[scene.views.camera],
        "it is tied only loosely to the rest": std > _MAX_ROTATION_STD_DEG,
        BENT: bend > _MAX_BEND_DEG,
    }
    flagged = judged & np.any(list(causes.values()), axis=0)
    causes["it is tied to the rest only through flagged views"] = _find_cut_off(bundle, component, flagged, anchors)
    causes = {MISFIT: misfits} | causes  # the images alone have posed these, so they still tie others on
    return np.where(judged, np.select(list(causes.values()), list(causes), ""), "")


def _is_pure_rotation(bundle: Bundle, views: Array) -> bool:
    tracks, centres = bundle.tracks, centres_of(bundle.cam_from_world)
    own = np.isin(tracks.view, views)
    if not own.any():
        return False
    distance = np.median(norm(tracks.xyz[tracks.point[own]] - centres[tracks.view[own]]))
    travel = 2 * np.sqrt(centres[views].var(0).sum())
    angle = np.median(bundle.triangulation_angles[tracks.point[own]])
    return bool(angle < _MIN_TRIANGULATION_ANGLE_DEG and travel < _MIN_TRAVEL * distance)


def _find_cut_off(bundle: Bundle, component: Array, flagged: Array, anchors: Array) -> Array:
    """The views outside the largest part of each model that points and anchors hold together without flagged views."""
    tracks = bundle.tracks.observed(~flagged[bundle.tracks.view])
    steps = np.column_stack([tracks.view[:-1], tracks.view[1:]])[np.diff(tracks.point) == 0]
    ties, counts = np.unique(steps @ [len(component), 1], return_counts=True)
    by_points = np.column_stack(np.divmod(ties[counts > 2], len(component)))
    held = np.flatnonzero(anchors & ~flagged)
    held = held[np.argsort(component[held], kind="stable")]
    by_anchors = np.column_stack([held[:-1], held[1:]])[np.diff(component[held]) == 0]
    part = label_components(len(component), np.vstack([by_points, by_anchors]))
    largest = np.full(component.max() + 2, len(component))
    np.minimum.at(largest, component[~flagged], part[~flagged])
    return part != largest[component]
