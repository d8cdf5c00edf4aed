"""Giving each model a level frame, and with GPS, metres and north."""

from dataclasses import dataclass

import numpy as np

from recon.core import Array, Context, Refiner, Scene
from recon.geometry.arrays import norm, spread, unit
from recon.geometry.geodesy import to_east_north_up
from recon.geometry.orientation import roll
from recon.geometry.poses import centres_of, fit_similarity, nearest_rotation, pose, transform
from recon.plugins.common.frames import in_known_frame, moved

_MIN_SPREAD = 2.0  # metres: less than this is within GPS's own error
_MAX_MISFIT = 0.3  # of the spread
_SAMPLED_VIEWS = 30


@dataclass(frozen=True)
class Level(Refiner):
    """Turns each model so that z is up. With GPS, x is east, y is north and the unit is the metre. Otherwise, with
    `--depth`, the unit is the depth's."""

    needs = ("poses",)
    changes = ("poses", "tracks")

    gps: bool = True
    """Whether to use the photos' GPS positions. The origin's is then written to the report."""

    def run(self, scene: Scene, context: Context) -> Scene:
        scene = in_known_frame(scene)
        similarities, frames = [], []
        frame: dict[str, object]
        for views in scene.poses.models:
            poses, gps = scene.poses.cam_from_world[views], scene.views.gps[views]
            up = _up(np.array([roll(code) for code in scene.views.upright[views].tolist()]) @ poses[:, :, :3])
            located = np.isfinite(gps[:, 0]) & self.gps
            if np.isfinite(scene.views.known_pose[views, 0, 0]).sum() > 1:
                similarity, frame = np.eye(3, 4), {"frame": "as given"}
            elif located.sum() > 2 and (fit := _fit_gps(centres_of(poses[located]), gps[located], up)):
                similarity, frame = fit
            else:
                scale = _measured_scale(scene, context, views)
                similarity = _levelled(poses, up) * (scale or 1)
                frame = {"frame": "level, in the depth's unit" if scale else "level"}
                if located.any():
                    scene = scene.noting("The GPS positions are too few, too close or too scattered to give a scale.")
            similarities.append(similarity)
            frames.append(frame)
        return moved(scene, np.array([*similarities, np.eye(3, 4)])).replace(extras={**scene.extras, "level": frames})


def _up(rotations: Array) -> Array:
    """People hold a camera's x axis level, however they tilt it. Its y axis settles what that leaves open."""
    across = rotations[:, 0]
    return unit(np.linalg.solve(across.T @ across / len(across) + 0.02 * np.eye(3), -rotations[:, 1].sum(0) + 1e-9))


def _measured_scale(scene: Scene, context: Context, views: Array) -> float | None:
    """The measured depth of some views' points over their depth in the model, if any depth is measured."""
    tracks, ratios = scene.tracks, [np.empty(0)]
    for view in views[spread(len(views), _SAMPLED_VIEWS)]:
        if found := context.tool("depth").measured(scene.views[view]):
            own = (tracks.view == view) & ~tracks.virtual[tracks.point]
            depth = transform(scene.poses.cam_from_world[view], tracks.xyz[tracks.point[own]])[:, 2]
            ratios.append(found.at(tracks.pixels[own] / scene.views.size[view]) / depth)
    known = np.concatenate(ratios)
    return float(np.median(known[known > 0])) if (known > 0).any() else None


def _levelled(poses: Array, up: Array) -> Array:
    """With the cameras' centre at the origin, and x to the first camera's right."""
    rotation = nearest_rotation(np.outer([0, 0, 1], up) + 1e-6 * np.outer([1, 0, 0], poses[0, 0, :3]))
    return pose(rotation, -rotation @ centres_of(poses).mean(0))


def _fit_gps(centres: Array, gps: Array, up: Array) -> tuple[Array, dict[str, object]] | None:
    """The similarity into east-north-up metres about the most central position, if the positions support one."""
    heights = gps[np.isfinite(gps[:, 2]), 2]
    gps = np.where(np.isfinite(gps), gps, np.median(heights) if len(heights) else 0)
    target = to_east_north_up(gps, gps[0])
    origin = gps[norm(target - np.median(target, axis=0)).argmin()]
    target = to_east_north_up(gps, origin)
    kept, pull = norm(target) <= 5 * np.median(norm(target)), 0.0
    for _ in range(4):
        source, goal = centres[kept] - centres[kept].mean(0), target[kept] - target[kept].mean(0)
        # Positions along a line, or without heights, leave the tilt open: the cameras' own up direction then decides.
        covariance = goal.T @ source
        rotation = nearest_rotation(covariance + np.linalg.norm(covariance) * (pull + 1e-6) * np.outer([0, 0, 1], up))
        similarity = fit_similarity(centres[kept], target[kept], rotation)
        misses, extent = norm(transform(similarity, centres) - target), float(np.sqrt((goal**2).sum(1).mean()))
        misfit = float(np.median(misses))
        kept, pull = misses <= 4 * misfit + 1e-6, (misfit / max(extent, 1e-9) / 0.3) ** 2
    if extent < _MIN_SPREAD or misfit > _MAX_MISFIT * extent:
        return None
    place = dict(zip(("latitude", "longitude", "altitude"), origin.tolist(), strict=True))
    return similarity, {"frame": "east-north-up", "origin": place, "gps_rms": float(np.sqrt((misses**2).mean()))}
