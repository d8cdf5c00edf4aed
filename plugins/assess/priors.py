"""How well the poses that the user knows fit the finished model."""

import numpy as np

from recon.core import Array, Scene
from recon.geometry.poses import invert
from recon.plugins.common.adjustment.anchors import MAX_PRIOR_SIGMAS, find_anchors
from recon.plugins.common.adjustment.known_poses import align_to_known_poses, pose_errors

_ROUNDING = 1e-5  # radians, or units of the known poses


def find_misfits(scene: Scene) -> Array:
    """(views,) which registered views have a known pose that the images contradict, or are too far from its prior."""
    given = scene.views.known_pose
    judged = np.isfinite(given[:, 0, 0]) & scene.poses.posed
    if not judged.any():
        return judged
    errors = pose_errors(align_to_known_poses(scene).poses.cam_from_world, given)
    return judged & (errors > MAX_PRIOR_SIGMAS * scene.views.pose_std + _ROUNDING).any(1)


def inverted_poses_fit(scene: Scene, misfits: Array) -> bool:
    """Whether most of the known poses are misfits, and would fit if they were read as camera-to-world."""
    judged = np.isfinite(scene.views.known_pose[:, 0, 0]) & scene.poses.posed
    if misfits.sum() <= judged.sum() / 2:
        return False
    inverted = scene.replace(views=scene.views.replace(known_pose=invert(scene.views.known_pose)))
    return bool(find_anchors(inverted)[judged].mean() > max(find_anchors(scene)[judged].mean(), 0.5))
