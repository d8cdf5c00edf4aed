"""Moving components into other frames."""

import numpy as np

from recon.core import Array, Poses, Scene
from recon.geometry.poses import align_cameras, move_cameras, scale_of, transform


def moved(scene: Scene, new_from_old: Array) -> Scene:
    """The scene with each component moved by its own similarity."""
    poses, tracks = scene.poses, scene.tracks
    cam_from_world = move_cameras(new_from_old[poses.component], poses.cam_from_world)
    xyz = transform(new_from_old[poses.component[tracks.view[tracks.offsets[:-1]]]], tracks.xyz)
    return scene.replace(poses=poses.replace(cam_from_world=cam_from_world), tracks=tracks.replace(xyz=xyz))


def in_known_frame(scene: Scene) -> Scene:
    """With every component that has two known poses moved into their frame, where they all become one."""
    given, poses = scene.views.known_pose, scene.poses
    known = np.isfinite(given[:, 0, 0])
    if not known.any():
        return scene
    similarities, label = np.tile(np.eye(3, 4), (len(poses.models) + 1, 1, 1)), poses.component.copy()
    for component, views in enumerate(poses.models):
        anchors = views[known[views]]
        similarity = align_cameras(poses.cam_from_world[anchors], given[anchors]) if len(anchors) > 1 else None
        if similarity is not None and scale_of(similarity) > 0:
            similarities[component], label[views] = similarity, len(similarities)
    scene = moved(scene, similarities)
    # A known pose also places a view that nothing else could.
    placed = known & ((label < 0) | ((label == len(similarities)) & ~scene.views.pose_doubt.any(1)))
    label[placed] = len(similarities)
    return scene.replace(poses=Poses.of(np.where(placed[:, None, None], given, scene.poses.cam_from_world), label))
