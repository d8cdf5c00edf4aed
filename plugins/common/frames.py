"""Moving components into other frames, above all that of the poses which the user knows."""

import numpy as np
import scipy

from recon.core import Array, Poses, Scene, Views
from recon.geometry.adjustment import PosePriors
from recon.geometry.arrays import indices_by, norm
from recon.geometry.poses import (
    centres_of,
    fit_similarity,
    move_cameras,
    nearest_rotation,
    pose,
    rotate,
    rotation_angle,
    transform,
    transposed,
)

MAX_PRIOR_SIGMAS = 5.0
"""A pose that is further from its prior contradicts it."""
_NEIGHBOURS = 6  # the known views that each is compared with: near ones, so that the model's drift does not count
_MIN_AGREEING = 1 / 3  # of them
_MIN_CONFIRMED = 30  # observations of points that a third view sees, for the images to overrule a known pose
_TOLERANCE_MEDIANS = 5.0  # times the model's typical disagreement with the known poses, within the next two ranges
_ROTATION_TOLERANCE = np.radians([1, 10])
_POSITION_TOLERANCE = 0.02, 0.25  # of the distance to the points plus that to the neighbour
_MODEL_STD = 0.01  # of a model's rotations in radians, and of its centres as a fraction of their spread


def moved(scene: Scene, new_from_old: Array) -> Scene:
    """The scene with each component moved by its own similarity."""
    poses, tracks = scene.poses, scene.tracks
    cam_from_world = move_cameras(new_from_old[poses.component], poses.cam_from_world)
    xyz = transform(new_from_old[poses.component[tracks.view[tracks.offsets[:-1]]]], tracks.xyz)
    return scene.replace(poses=poses.replace(cam_from_world=cam_from_world), tracks=tracks.replace(xyz=xyz))


def in_known_frame(scene: Scene, triangulate: bool = False) -> Scene:
    """Move each component that has anchors into their frame, and put the fixed ones exactly at their known poses.

    The components whose anchors give a scale become one. With `triangulate`, points follow the views that had to move.
    """
    anchors, given, poses = find_anchors(scene), scene.views.known_pose, scene.poses
    if not anchors.any():
        return scene
    similarities = np.tile(np.eye(3, 4), (len(poses.models) + 1, 1, 1))
    for component, views in enumerate(poses.models):
        if len(own := views[anchors[views]]):
            similarities[component] = _align(poses.cam_from_world[own], given[own], scene.views.pose_doubt[own])
    scene = moved(scene, similarities)
    # A known pose also registers a view that nothing else could.
    exact = anchors & (~poses.posed | ~scene.views.pose_doubt.any(1))
    settled = np.allclose(scene.poses.cam_from_world[exact & poses.posed], given[exact & poses.posed], rtol=1e-9)
    label = np.where(anchors & ~poses.posed, len(similarities) + np.arange(len(given)), poses.component)
    cam_from_world = np.where(exact[:, None, None], given, scene.poses.cam_from_world)
    scene = scene.replace(poses=Poses.of(cam_from_world, join_anchored_parts(label, anchors, given)))
    return scene.with_bundle(scene.bundle.triangulated(np.inf)) if triangulate and not settled else scene


def find_anchors(scene: Scene) -> Array:
    """(views,) which have a known pose that the images do not contradict."""
    known, tracks = np.isfinite(scene.views.known_pose[:, 0, 0]), scene.tracks
    if not known.any():
        return known
    real = ~tracks.virtual[tracks.point]
    firm = known & (np.bincount(tracks.view, real & (tracks.lengths[tracks.point] > 2), len(known)) >= _MIN_CONFIRMED)
    distances = norm(tracks.xyz[tracks.point] - centres_of(scene.poses.cam_from_world)[tracks.view])
    anchors = known.copy()
    for views in scene.poses.models:
        if len(own := views[firm[views]]) > 1:
            distance = np.median(distances[real & np.isin(tracks.view, own)])
            poses, given, std = (
                scene.poses.cam_from_world[own],
                scene.views.known_pose[own],
                scene.views.pose_doubt[own],
            )
            anchors[own] = _agree_with_neighbours(poses, given, std, distance)
            if anchors[own].mean() < 0.5:  # then the rest agree by chance
                anchors[views] = False
    # If no pose that could be checked is right, those of the unregistered views are not either.
    return anchors if anchors[scene.poses.posed].any() or not firm.any() else np.zeros_like(known)


def pose_priors(views: Views, anchors: Array) -> PosePriors | None:
    """The known poses of the views that `anchors` masks, for an adjustment."""
    sigma = np.where(anchors[:, None], np.repeat(views.pose_doubt, 3, axis=1), np.inf)
    return PosePriors(views.known_pose, sigma) if anchors.any() else None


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


def _agree_with_neighbours(poses: Array, given: Array, std: Array, distance: float) -> Array:
    """(n,) which given poses lie as the model's do relative to their neighbours. `distance` is that to the points."""
    centres, goals, count = centres_of(poses), centres_of(given), min(_NEIGHBOURS, len(poses) - 1)
    near = scipy.spatial.KDTree(centres).query(centres, range(2, count + 2))[1]
    allowed = MAX_PRIOR_SIGMAS * np.hypot(std[:, None], std[near])

    offset = transposed(given[:, :, :3]) @ poses[:, :, :3]
    turned = np.radians(rotation_angle(offset[:, None], offset[near])) - allowed[..., 0]

    steps, given_steps = rotate(offset[:, None], centres[near] - centres[:, None]), goals[near] - goals[:, None]
    lengths, given_lengths = norm(steps), norm(given_steps)
    local_scale = np.median(given_lengths, axis=1) / np.maximum(np.median(lengths, axis=1), 1e-300)
    scale = np.median(np.column_stack([local_scale, local_scale[near]]), axis=1)[:, None]
    # A loose rotation leaves the direction of a step open, but not its length.
    swerve = norm(scale[..., None] * steps - given_steps) - allowed[..., 0] * given_lengths
    shifted = np.maximum(swerve, np.abs(scale * lengths - given_lengths)) - allowed[..., 1]
    shifted /= np.maximum(scale * (distance + lengths), 1e-300)

    def is_small(errors: Array, limits: Array | tuple[float, float]) -> Array:
        return errors <= np.clip(_TOLERANCE_MEDIANS * np.median(np.quantile(errors, _MIN_AGREEING, axis=1)), *limits)

    return (is_small(turned, _ROTATION_TOLERANCE) & is_small(shifted, _POSITION_TOLERANCE)).mean(1) >= _MIN_AGREEING
