"""Working on a few frames of a video, and letting the rest follow."""

from collections.abc import Callable

import numpy as np

from recon.core import Array, Scene
from recon.geometry.adjustment import resected
from recon.geometry.arrays import norm
from recon.geometry.poses import centres_of, compose, fill_poses, invert, rotation_angle
from recon.geometry.solver import Loss
from recon.plugins.common.adjusting import noise, remove_outliers
from recon.plugins.common.local_models import typical_depth

_SPACING = 0.12  # in radians of turning, plus travel over depth


def keyframes(scene: Scene) -> Array:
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


def through_keyframes(scene: Scene, refine: Callable[[Scene], Scene]) -> Scene:
    """Refine the keyframes and their points. The other frames move along, and are then fitted to those points."""
    chosen, tracks = keyframes(scene), scene.tracks
    numbered = tracks.replace(name=np.where(tracks.virtual, tracks.name, np.arange(len(tracks))))
    few = scene.poses.replace(component=np.where(chosen, scene.poses.component, -1))
    result = refine(scene.replace(poses=few, tracks=numbered.observed(chosen[tracks.view])))
    if not result.poses.posed.any():
        return scene

    # Each frame keeps its offset from the path through the keyframes.
    before, held = scene.poses.cam_from_world, result.poses.posed
    path = fill_poses(np.where(held[:, None, None], before, np.nan))
    poses = compose(compose(before, invert(path)), fill_poses(result.poses.cam_from_world))
    real = result.tracks.select(~result.tracks.virtual)
    whole = tracks.select(np.isin(np.arange(len(tracks)), real.name.astype(int))).replace(xyz=real.xyz)
    bundle = result.bundle.replace(cam_from_world=poses, tracks=whole.observed(~held[whole.view], min_views=1))
    poses = resected(bundle, Loss("cauchy", 4 * noise(result.bundle)), 5).cam_from_world
    bundle = remove_outliers(bundle.replace(cam_from_world=poses, tracks=whole), 8)
    return scene.with_bundle(bundle)
