"""Selecting a video's keyframes, and refining the whole video through them."""

from collections.abc import Callable

import numpy as np

from recon.core import Array, Poses, Scene, Tracks
from recon.geometry.adjustment import refine_poses
from recon.geometry.arrays import indices_by, norm
from recon.geometry.bundle import Bundle
from recon.geometry.poses import centres_of, compose, fill_poses, invert, rotation_angle
from recon.plugins.common.adjustment.rounds import cauchy_loss, max_inlier_error, remove_outliers
from recon.plugins.common.local_models.depth_grids import typical_depth

_KEYFRAME_SPACING_RAD = 0.12  # the motion from one keyframe to the next: rotation, plus translation over depth
_LOSS_MEDIANS = 4  # the scale of the loss for the frames between keyframes, as a multiple of the keyframes' noise
_MAX_POSE_ITERATIONS = 5  # to fit those frames, which start close


def select_keyframes(scene: Scene) -> Array:
    """Return the (views,) mask of a video's keyframes.

    They are the registered frames that are evenly spaced in motion, begin or end a stretch of one component, or close
    a loop.
    """
    interval = np.floor(np.cumsum(_measure_motion(scene)) / _KEYFRAME_SPACING_RAD)
    keyframes = np.diff(interval, prepend=-1) > 0
    padded = np.pad(scene.poses.component, 1, constant_values=-1)
    previous, component, following = padded[:-2], padded[1:-1], padded[2:]
    keyframes |= (component != previous) | (component != following)
    keyframes[scene.edges.pairs[scene.edges.loop]] = True
    return keyframes & scene.poses.posed


def refine_through_keyframes(scene: Scene, refine: Callable[[Scene], Scene]) -> Scene:
    """Run `refine` on the keyframes and their points, move the other frames along, and fit those to the points."""
    refined = refine(_restrict_to_views(scene, select_keyframes(scene)))
    scene = scene.replace(notes=refined.notes)
    keyframes = refined.poses.posed
    if not keyframes.any():
        return scene

    poses = _move_with_keyframes(scene.poses.cam_from_world, refined.poses)
    component = _inherit_components(scene.poses.component, refined.poses.component)
    tracks = _confine_real_tracks(scene.tracks, component, keyframes)
    bundle = _fit_other_frames(refined.bundle, keyframes, poses, tracks)
    scene = scene.with_bundle(remove_outliers(bundle))
    return scene.replace(poses=Poses.of(scene.poses.cam_from_world, component))


def _measure_motion(scene: Scene) -> Array:
    """Each frame's motion from the one before, by the first local model that has both, or else a whole spacing."""
    motion = np.full(len(scene.views), _KEYFRAME_SPACING_RAD)
    for model in reversed(scene.locals):
        poses = model.cam_from_local
        steps = np.diff(centres_of(poses), axis=0)
        translation = norm(steps) / typical_depth(model)
        rotation = np.radians(rotation_angle(poses[1:, :, :3], poses[:-1, :, :3]))
        consecutive = np.diff(model.view) == 1
        motion[model.view[1:][consecutive]] = (translation + rotation)[consecutive]
    return motion


def _restrict_to_views(scene: Scene, keep: Array) -> Scene:
    """Unregister the views outside a mask, and drop their observations."""
    poses = scene.poses.replace(component=np.where(keep, scene.poses.component, -1))
    return scene.replace(poses=poses, tracks=scene.tracks.observed(keep[scene.tracks.view]))


def _move_with_keyframes(cam_from_world: Array, refined: Poses) -> Array:
    """Move every frame so that it keeps its offset from the path that is interpolated through the keyframes."""
    old_path = fill_poses(np.where(refined.posed[:, None, None], cam_from_world, np.nan))
    new_path = fill_poses(refined.cam_from_world)
    cam_from_path = compose(cam_from_world, invert(old_path))
    return compose(cam_from_path, new_path)


def _inherit_components(old_component: Array, keyframe_component: Array) -> Array:
    """Give each frame the new component of the nearest keyframe in its old component, or -1 if that has none."""
    component = np.full(len(old_component), -1)
    for frames in indices_by(old_component).values():
        keyframes = frames[keyframe_component[frames] >= 0]
        if len(keyframes):
            midpoints = (keyframes[:-1] + keyframes[1:]) / 2
            nearest = keyframes[np.searchsorted(midpoints, frames)]
            component[frames] = keyframe_component[nearest]
    return component


def _confine_real_tracks(tracks: Tracks, component: Array, keyframes: Array) -> Tracks:
    """Keep the real tracks that a keyframe observes, each with its observations in one such keyframe's component."""
    tracks = tracks.select(~tracks.virtual)
    observation_component = component[tracks.view]
    in_keyframe = keyframes[tracks.view]
    track_component = np.full(len(tracks), -1)
    track_component[tracks.point[in_keyframe]] = observation_component[in_keyframe]
    return tracks.observed((observation_component == track_component[tracks.point]) & (observation_component >= 0))


def _fit_other_frames(refined: Bundle, keyframes: Array, cam_from_world: Array, tracks: Tracks) -> Bundle:
    """Triangulate the tracks from the refined keyframes, and fit the poses of the other frames to those points."""
    bundle = refined.replace(cam_from_world=cam_from_world, tracks=tracks)
    bundle = bundle.triangulate_from(keyframes, max_inlier_error(refined) / tracks.weight)
    in_other_frames = bundle.tracks.observed(~keyframes[bundle.tracks.view], min_views=1)
    loss = cauchy_loss(refined, _LOSS_MEDIANS)
    fitted = refine_poses(bundle.replace(tracks=in_other_frames), loss, _MAX_POSE_ITERATIONS)
    return bundle.replace(cam_from_world=fitted.cam_from_world)
