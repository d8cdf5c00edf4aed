"""Working on a few frames of a video, and letting the rest follow."""

from collections.abc import Callable

import numpy as np

from recon.core import Array, Poses, Scene
from recon.geometry.adjustment import refine_poses
from recon.geometry.arrays import indices_by, norm
from recon.geometry.poses import centres_of, compose, fill_poses, invert, rotation_angle
from recon.geometry.solver import Loss
from recon.plugins.common.adjustment.rounds import estimate_noise, remove_outliers
from recon.plugins.common.local_models.depth_grids import typical_depth

_SPACING = 0.12  # in radians of turning, plus travel over depth


def select_keyframes(scene: Scene) -> Array:
    """Which posed views are evenly spaced in motion, as the local models see it, end a run or close a loop."""
    motion = np.full(len(scene.views), _SPACING)
    for model in scene.locals[::-1]:
        poses, following = model.cam_from_local, np.diff(model.view) == 1
        travel = norm(np.diff(centres_of(poses), axis=0)) / typical_depth(model)
        turning = np.radians(rotation_angle(poses[1:, :, :3], poses[:-1, :, :3]))
        motion[model.view[1:][following]] = (travel + turning)[following]
    chosen = np.diff(np.floor(np.cumsum(motion) / _SPACING), prepend=-1) > 0
    component = np.pad(scene.poses.component, 1, constant_values=-1)
    chosen |= (component[1:-1] != component[:-2]) | (component[1:-1] != component[2:])
    chosen[scene.edges.pairs[scene.edges.loop]] = True
    return chosen & scene.poses.posed


def refine_through_keyframes(scene: Scene, refine: Callable[[Scene], Scene]) -> Scene:
    """Refine the keyframes and their points. The other frames move along, and are then fitted to those points."""
    chosen, tracks = select_keyframes(scene), scene.tracks
    few = scene.poses.replace(component=np.where(chosen, scene.poses.component, -1))
    result = refine(scene.replace(poses=few, tracks=tracks.observed(chosen[tracks.view])))
    scene, refined = scene.replace(notes=result.notes), result.poses.posed
    if not refined.any():
        return scene

    # Each frame keeps its offset from the path through the keyframes.
    before = scene.poses.cam_from_world
    path = fill_poses(np.where(refined[:, None, None], before, np.nan))
    poses = compose(compose(before, invert(path)), fill_poses(result.poses.cam_from_world))
    label = _follow_keyframes(scene.poses.component, result.poses.component)
    real, loss = tracks.select(~tracks.virtual), Loss("cauchy", 4 * estimate_noise(result.bundle))
    home = np.full(len(real), -1)
    home[real.point[refined[real.view]]] = label[real.view[refined[real.view]]]
    real = real.observed((label[real.view] == home[real.point]) & (label[real.view] >= 0))

    bundle = result.bundle.replace(cam_from_world=poses, tracks=real)
    bundle = bundle.triangulate_from(refined, max(2 * loss.scale, 2) / real.weight)
    between = bundle.replace(tracks=bundle.tracks.observed(~refined[bundle.tracks.view], min_views=1))
    scene = scene.with_bundle(
        remove_outliers(bundle.replace(cam_from_world=refine_poses(between, loss, 5).cam_from_world), 8)
    )
    return scene.replace(poses=Poses.of(scene.poses.cam_from_world, label))


def _follow_keyframes(before: Array, keyframe_label: Array) -> Array:
    """Give each frame the component of the nearest keyframe that it shared one with `before`, or -1 without any."""
    label = np.full(len(before), -1)
    for frames in indices_by(before).values():
        if len(keys := frames[keyframe_label[frames] >= 0]):
            label[frames] = keyframe_label[keys[np.searchsorted((keys[:-1] + keys[1:]) / 2, frames)]]
    return label
