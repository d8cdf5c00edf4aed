"""Moving components into other coordinate frames, above all that of the poses which the user knows."""

import numpy as np

from recon.core import Array, Poses, Scene, Views
from recon.geometry.arrays import indices_by, norm
from recon.geometry.poses import (
    centres_of,
    fit_similarity,
    move_cameras,
    nearest_rotation,
    rotation_angle,
    similarity_between,
    transform,
    transposed,
)
from recon.geometry.problem import PosePriors
from recon.plugins.common.adjustment.anchors import MAX_PRIOR_SIGMAS, find_anchors

_TRIMMING_ROUNDS = 3  # of dropping outliers and aligning again
_MAX_ERROR_MEDIANS = 5.0  # a pose is an outlier if its error is larger, beyond what its prior allows
_MODEL_STD = 0.01  # of a model's rotations in radians, and of its centres as a fraction of their spread


def transform_components(scene: Scene, new_from_old: Array) -> Scene:
    """Move each component's poses and points by its own similarity.

    `new_from_old` is (components + 1, 3, 4). The last one is for the unregistered views, whose component is -1.
    """
    poses = scene.poses
    tracks = scene.tracks
    cam_from_world = move_cameras(new_from_old[poses.component], poses.cam_from_world)
    first_view = tracks.view[tracks.offsets[:-1]]
    xyz = transform(new_from_old[poses.component[first_view]], tracks.xyz)
    return scene.replace(poses=poses.replace(cam_from_world=cam_from_world), tracks=tracks.replace(xyz=xyz))


def align_to_known_poses(scene: Scene, triangulate: bool = False) -> Scene:
    """Move each component that has anchors into their frame, and put the fixed anchors exactly at their known poses.

    The components whose anchors give a scale become one. With `triangulate`, the points are triangulated again if a
    fixed anchor had to move.
    """
    anchors = find_anchors(scene)
    if not anchors.any():
        return scene
    known = scene.views.known_pose
    registered = scene.poses.posed
    similarities = _fit_component_similarities(scene, anchors)
    scene = transform_components(scene, similarities)
    aligned = scene.poses.cam_from_world

    # A known pose also registers a view that nothing else could, at first as a component of its own.
    newly_registered = anchors & ~registered
    unused_labels = len(similarities) + np.arange(len(known))
    label = np.where(newly_registered, unused_labels, scene.poses.component)
    fixed = anchors & registered & ~scene.views.pose_std.any(1)
    cam_from_world = np.where((fixed | newly_registered)[:, None, None], known, aligned)
    scene = scene.replace(poses=Poses.of(cam_from_world, join_anchored_parts(label, anchors, known)))

    if triangulate and not np.allclose(aligned[fixed], known[fixed], rtol=1e-9):
        return scene.with_bundle(scene.bundle.triangulate(np.inf))
    return scene


def pose_priors(views: Views, anchors: Array) -> PosePriors | None:
    """Return the known poses of the views in the (views,) mask `anchors` as priors, or None if there are none."""
    if not anchors.any():
        return None
    sigma = np.where(anchors[:, None], np.repeat(views.pose_std, 3, axis=1), np.inf)
    return PosePriors(views.known_pose, sigma)


def pose_errors(poses: Array, known: Array) -> Array:
    """Compare two sets of (n, 3, 4) poses. Returns (n, 2): the angle in radians, and the distance between centres."""
    angles = np.radians(rotation_angle(poses[:, :, :3], known[:, :, :3]))
    distances = norm(centres_of(poses) - centres_of(known))
    return np.column_stack([angles, distances])


def fixes_scale(cam_from_world: Array) -> bool:
    """Return whether (n, 3, 4) poses have more than one distinct centre, so that they define a scale."""
    centres = centres_of(cam_from_world)
    return len(centres) > 1 and not np.allclose(centres, centres[0], rtol=1e-12, atol=1e-6)


def join_anchored_parts(label: Array, anchors: Array, known: Array) -> Array:
    """Give one new label to all the parts whose position and scale are fixed by their anchors.

    `label` is each view's part, or -1, and `anchors` is a mask. Both are (views,), as is the result. `known` is the
    (views, 3, 4) known poses.
    """
    part_size = np.bincount(label + 1)[label + 1]
    anchors_by_part = indices_by(np.where(anchors, label, -1))
    anchors_by_part.pop(-1, None)
    fixed = [part for part, views in anchors_by_part.items() if part_size[views[0]] == 1 or fixes_scale(known[views])]
    return np.where(np.isin(label, fixed), label.max() + 1, label)


def _fit_component_similarities(scene: Scene, anchors: Array) -> Array:
    """The similarities for `transform_components`: onto each component's anchors, or the identity without any."""
    similarities = np.tile(np.eye(3, 4), (len(scene.poses.models) + 1, 1, 1))
    for component, views in enumerate(scene.poses.models):
        own = views[anchors[views]]
        if len(own):
            similarities[component] = _align_robustly(
                scene.poses.cam_from_world[own], scene.views.known_pose[own], scene.views.pose_std[own]
            )
    return similarities


def _align_robustly(poses: Array, known: Array, std: Array) -> Array:
    """As `_align`, without the poses that fit far worse than most, as that of a wrongly registered view does."""
    similarity = _align(poses, known, std)
    for _ in range(_TRIMMING_ROUNDS):
        errors = pose_errors(move_cameras(similarity, poses), known)
        max_errors = _MAX_ERROR_MEDIANS * np.median(errors, axis=0) + MAX_PRIOR_SIGMAS * std
        inliers = (errors <= max_errors).all(1)
        similarity = _align(poses[inliers], known[inliers], std[inliers])
    return similarity


def _align(poses: Array, known: Array, std: Array) -> Array:
    """Fit the similarity from poses to the known ones, with rotations and centres weighted by their (n, 2) `std`."""
    source, target = centres_of(poses), centres_of(known)
    rotation_weight = 1 / (std[:, 0] ** 2 + _MODEL_STD**2)
    from_rotations = np.tensordot(rotation_weight, transposed(known[:, :, :3]) @ poses[:, :, :3], 1)
    if not (fixes_scale(poses) and fixes_scale(known)):
        return similarity_between(nearest_rotation(from_rotations), source, target)

    source_spread = np.sqrt(source.var(0).sum())
    target_spread = np.sqrt(target.var(0).sum())
    centre_variance = std[:, 1:] ** 2 + (_MODEL_STD * target_spread) ** 2
    centre_weight = 2 * target_spread / source_spread / centre_variance
    from_centres = (centre_weight * (target - target.mean(0))).T @ (source - source.mean(0))
    rotation = nearest_rotation(from_rotations + from_centres)
    similarity = fit_similarity(source, target, rotation)
    if np.linalg.det(similarity[:, :3]) > 0:
        return similarity
    # The priors are too loose to show even the sign of the scale.
    return similarity_between(rotation * target_spread / source_spread, source, target)
