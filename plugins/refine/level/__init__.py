"""Giving each model a level frame, and with GPS, metres and north."""

from dataclasses import dataclass

import numpy as np

from recon.core import Array, Context, Refiner, Scene
from recon.geometry.arrays import spaced_indices
from recon.geometry.poses import centres_of, nearest_rotation, pose, transform
from recon.plugins.common.adjustment.anchors import find_anchors
from recon.plugins.common.adjustment.known_poses import align_to_known_poses, fixes_scale, transform_components
from recon.plugins.common.results.wording import list_names
from recon.plugins.refine.level.cues import gather_cues
from recon.plugins.refine.level.gps import fit_gps
from recon.plugins.refine.level.search import find_up

_SAMPLED_VIEWS = 30
_NO_GPS_SCALE = "The GPS positions are too few, too close or too scattered to give a scale."
_GPS_OUTLIERS = "The GPS positions of {} disagree with the others, and were not used."
_TILT_OPEN = (
    "The tilt of model {} is open: a direction {:.0f} degrees from its z axis could also be up. Photos from more "
    "directions, or a second flight line, would settle it."
)


@dataclass(frozen=True)
class Level(Refiner):
    """Turns each model so that z is up. With GPS, x is east, y is north and the unit is the metre. Otherwise, with
    `--depth`, the unit is the depth's."""

    needs = ("poses",)
    changes = ("views", "poses", "tracks")

    gps: bool = True
    """Whether to use the photos' GPS positions. The origin's is then written to report.json. If not, none is kept."""

    def run(self, scene: Scene, context: Context) -> Scene:
        if not self.gps:
            scene = scene.replace(views=scene.views.replace(gps=np.full_like(scene.views.gps, np.nan)))
        scene = align_to_known_poses(scene, triangulate=True)
        anchors, similarities, frames = find_anchors(scene), [], []
        for index, views in enumerate(scene.poses.models):
            if anchors[views].any():
                similarity, frame, notes = _keep_known_frame(scene, context, views, views[anchors[views]])
            else:
                similarity, frame, notes = _level_model(scene, context, index, views)
            for note in notes:
                scene = scene.noting(note)
            similarities.append(similarity)
            frames.append(frame)
        return transform_components(scene, np.array([*similarities, np.eye(3, 4)])).replace(
            extras={**scene.extras, "level": frames}
        )


_Result = tuple[Array, dict[str, object], list[str]]
"""A model's similarity into its frame, that frame as the report describes it, and notes for the user."""


def _keep_known_frame(scene: Scene, context: Context, views: Array, anchors: Array) -> _Result:
    """Known poses set the frame. From one place they give no scale, which then comes from depth or GPS if it can."""
    poses = scene.poses.cam_from_world
    if fixes_scale(scene.views.known_pose[anchors]):
        return np.eye(3, 4), {"frame": "as given"}, []
    gps = fit_gps(centres_of(poses[views]), scene.views.gps[views])
    scale = _measured_scale(scene, context, views) or (gps.scale if gps else None)
    if scale is None:
        return np.eye(3, 4), {"frame": "as given, at an arbitrary scale"}, []
    return pose(scale * np.eye(3), (1 - scale) * centres_of(poses[anchors[0]])), {"frame": "as given"}, []


def _level_model(scene: Scene, context: Context, index: int, views: Array) -> _Result:
    poses = scene.poses.cam_from_world[views]
    gps, cues = fit_gps(centres_of(poses), scene.views.gps[views]), gather_cues(scene, views)
    up, rival_deg = find_up(lambda ups: cues.cost(ups) + (gps.cost(ups) if gps else 0))
    notes = [_TILT_OPEN.format(index, rival_deg)] if rival_deg else []
    frame: dict[str, object]
    if gps:
        similarity = gps.align(up)
        outliers = scene.views.name[views[gps.outliers]].tolist()
        origin = dict(zip(("latitude", "longitude", "altitude"), gps.origin.tolist(), strict=True))
        frame = {"frame": "east-north-up", "origin": origin, "gps_rms": gps.rms(similarity), "gps_outliers": outliers}
        if outliers:
            notes.append(_GPS_OUTLIERS.format(list_names(outliers)))
    else:
        scale = _measured_scale(scene, context, views)
        similarity = _turn_upright(poses, up) * (scale or 1)
        frame = {"frame": "level, in the depth's unit" if scale else "level"}
        if np.isfinite(scene.views.gps[views, 0]).any():
            notes.append(_NO_GPS_SCALE)
    return similarity, frame | {"tilt_open": bool(rival_deg)}, notes


def _measured_scale(scene: Scene, context: Context, views: Array) -> float | None:
    """The measured depth of some views' points over their depth in the model, if any depth is measured."""
    tracks, ratios = scene.tracks, [np.empty(0)]
    for view in views[spaced_indices(len(views), _SAMPLED_VIEWS)]:
        if found := context.tool("depth").measured(scene.views[view]):
            own = (tracks.view == view) & ~tracks.virtual[tracks.point]
            depth = transform(scene.poses.cam_from_world[view], tracks.xyz[tracks.point[own]])[:, 2]
            ratios.append(found.at(tracks.pixels[own] / scene.views.size[view]) / depth)
    known = np.concatenate(ratios)
    return float(np.median(known[known > 0])) if (known > 0).any() else None


def _turn_upright(poses: Array, up: Array) -> Array:
    """The rigid motion that takes `up` to z, the cameras' centre to the origin, and the first camera's right to x."""
    rotation = nearest_rotation(np.outer([0, 0, 1], up) + 1e-6 * np.outer([1, 0, 0], poses[0, 0, :3]))
    return pose(rotation, -rotation @ centres_of(poses).mean(0))
