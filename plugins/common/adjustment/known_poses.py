"""Moving components into other frames, above all that of the poses which the user knows."""

import numpy as np

from recon.core import Array, Poses, Scene, Views
from recon.geometry.adjustment import PosePriors
from recon.geometry.arrays import indices_by, norm
from recon.geometry.poses import (
    centres_of,
    fit_similarity,
    move_cameras,
    nearest_rotation,
    pose,
    rotation_angle,
    transform,
    transposed,
)
from recon.plugins.common.adjustment.anchors import MAX_PRIOR_SIGMAS, find_anchors

_TRIMMING_ROUNDS, _TRIMMING_MEDIANS = 3, 5.0
_MODEL_STD = 0.01  # of a model's rotations in radians, and of its centres as a fraction of their spread


def transform_components(scene: Scene, new_from_old: Array) -> Scene:
    """The scene with each component moved by its own similarity."""
    poses, tracks = scene.poses, scene.tracks
    cam_from_world = move_cameras(new_from_old[poses.component], poses.cam_from_world)
    xyz = transform(new_from_old[poses.component[tracks.view[tracks.offsets[:-1]]]], tracks.xyz)
    return scene.replace(poses=poses.replace(cam_from_world=cam_from_world), tracks=tracks.replace(xyz=xyz))


def align_to_known_poses(scene: Scene, triangulate: bool = False) -> Scene:
    """Move each component that has anchors into their frame, and put the fixed ones exactly at their known poses.

    The components whose anchors give a scale become one. With `triangulate`, points follow the views that had to move.
    """
    anchors, given, poses = find_anchors(scene), scene.views.known_pose, scene.poses
    if not anchors.any():
        return scene
    std = scene.views.pose_std
    similarities = np.tile(np.eye(3, 4), (len(poses.models) + 1, 1, 1))
    for component, views in enumerate(poses.models):
        if len(own := views[anchors[views]]):
            similarities[component] = _align_robustly(poses.cam_from_world[own], given[own], std[own])
    scene = transform_components(scene, similarities)
    # A known pose also registers a view that nothing else could.
    exact = anchors & (~poses.posed | ~std.any(1))
    settled = np.allclose(scene.poses.cam_from_world[exact & poses.posed], given[exact & poses.posed], rtol=1e-9)
    label = np.where(anchors & ~poses.posed, len(similarities) + np.arange(len(given)), poses.component)
    cam_from_world = np.where(exact[:, None, None], given, scene.poses.cam_from_world)
    scene = scene.replace(poses=Poses.of(cam_from_world, join_anchored_parts(label, anchors, given)))
    return scene.with_bundle(scene.bundle.triangulate(np.inf)) if triangulate and not settled else scene


def pose_priors(views: Views, anchors: Array) -> PosePriors | None:
    """The known poses of the views that `anchors` masks, for an adjustment."""
    sigma = np.where(anchors[:, None], np.repeat(views.pose_std, 3, axis=1), np.inf)
    return PosePriors(views.known_pose, sigma) if anchors.any() else None


def pose_errors(poses: Array, given: Array) -> Array:
    """(n, 2) the angles in radians and the distances between two sets of poses, as in `Views.pose_std`."""
    angles = np.radians(rotation_angle(poses[:, :, :3], given[:, :, :3]))
    return np.column_stack([angles, norm(centres_of(poses) - centres_of(given))])


def fixes_scale(cam_from_world: Array) -> bool:
    """Whether some poses stand in more than one place."""
    centres = centres_of(cam_from_world)
    return len(centres) > 1 and not np.allclose(centres, centres[0], rtol=1e-12, atol=1e-6)


def join_anchored_parts(label: Array, anchors: Array, given: Array) -> Array:
    """(views,) labels with one for all the parts whose place and scale the anchors' `given` poses fix."""
    sizes = np.bincount(label + 1)[label + 1]
    groups = indices_by(np.where(anchors, label, -1)).items()
    fixed = [part for part, own in groups if part >= 0 and (sizes[own[0]] == 1 or fixes_scale(given[own]))]
    return np.where(np.isin(label, fixed), label.max() + 1, label)


def _align_robustly(poses: Array, given: Array, std: Array) -> Array:
    """As `_align`, without the poses that fit far worse than most, as that of a misplaced view does."""
    similarity = _align(poses, given, std)
    for _ in range(_TRIMMING_ROUNDS):
        errors = pose_errors(move_cameras(similarity, poses), given)
        kept = (errors <= _TRIMMING_MEDIANS * np.median(errors, axis=0) + MAX_PRIOR_SIGMAS * std).all(1)
        similarity = _align(poses[kept], given[kept], std[kept])
    return similarity


def _align(poses: Array, given: Array, std: Array) -> Array:
    """The similarity from poses to the given ones, with rotations and centres weighed by their (n, 2) accuracy."""
    source, target = centres_of(poses), centres_of(given)
    rotation_weight = 1 / (std[:, 0] ** 2 + _MODEL_STD**2)
    evidence = np.tensordot(rotation_weight, transposed(given[:, :, :3]) @ poses[:, :, :3], 1)
    if not (fixes_scale(poses) and fixes_scale(given)):
        rotation = nearest_rotation(evidence)
        return pose(rotation, target.mean(0) - rotation @ source.mean(0))
    source_spread, target_spread = (np.sqrt(centres.var(0).sum()) for centres in (source, target))
    weight = 2 * target_spread / source_spread / (std[:, 1:] ** 2 + (_MODEL_STD * target_spread) ** 2)
    rotation = nearest_rotation(evidence + (weight * (target - target.mean(0))).T @ (source - source.mean(0)))
    similarity = fit_similarity(source, target, rotation)
    if np.linalg.det(similarity[:, :3]) > 0:
        return similarity
    linear = rotation * target_spread / source_spread  # the priors are too loose to show even the sign of the scale
    return pose(linear, target.mean(0) - linear @ source.mean(0))
