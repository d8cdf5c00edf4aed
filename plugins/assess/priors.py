"""How well the poses that the user knows fit the finished model."""

import numpy as np

from recon.core import Array, Scene
from recon.geometry.poses import invert
from recon.plugins.common.adjustment.anchors import MAX_PRIOR_SIGMAS, find_anchors
from recon.plugins.common.adjustment.known_poses import align_to_known_poses, pose_errors

_ROUNDING_ERROR = 1e-5  # that even a fixed pose is allowed, in radians or in the units of the known poses
_MAJORITY_FRACTION = 0.5  # of the known poses, that must fail as given and fit when inverted


def has_known_pose(scene: Scene) -> Array:
    """(views,) mask the views whose pose the user gave."""
    return np.isfinite(scene.views.known_pose[:, 0, 0])


def find_misfits(scene: Scene) -> Array:
    """(views,) mask the registered views that are farther from their known poses than the priors allow."""
    comparable = has_known_pose(scene) & scene.poses.posed
    if not comparable.any():
        return comparable
    aligned = align_to_known_poses(scene)
    errors = pose_errors(aligned.poses.cam_from_world, scene.views.known_pose)
    max_errors = MAX_PRIOR_SIGMAS * scene.views.pose_std + _ROUNDING_ERROR
    return comparable & (errors > max_errors).any(1)


def inverted_poses_fit(scene: Scene, misfits: Array) -> bool:
    """Whether most known poses are among the (views,) `misfits`, and would fit if read as camera-to-world."""
    comparable = has_known_pose(scene) & scene.poses.posed
    if misfits.sum() <= _MAJORITY_FRACTION * comparable.sum():
        return False
    inverted_views = scene.views.replace(known_pose=invert(scene.views.known_pose))
    fraction_inverted = find_anchors(scene.replace(views=inverted_views))[comparable].mean()
    fraction_as_given = find_anchors(scene)[comparable].mean()
    return bool(fraction_inverted > max(fraction_as_given, _MAJORITY_FRACTION))
