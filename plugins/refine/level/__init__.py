"""Aligning each model with gravity, and with GPS, georegistering it in metres."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recon.core import Array, Context, Refiner, Scene
from recon.geometry.arrays import spaced_indices
from recon.geometry.poses import centres_of, nearest_rotation, pose, similarity_between, transform
from recon.plugins.common.adjustment.anchors import find_anchors
from recon.plugins.common.adjustment.known_poses import align_to_known_poses, fixes_scale, transform_components
from recon.plugins.common.results.wording import list_names
from recon.plugins.common.results.world_frames import WORLD_FRAMES_KEY
from recon.plugins.refine.level.cues import gather_cues
from recon.plugins.refine.level.gps import fit_gps
from recon.plugins.refine.level.search import find_up

_MAX_DEPTH_VIEWS = 30  # whose depth maps are read to find a model's scale
_HEADING_WEIGHT = 1e-6  # so small that the heading only settles what the up direction leaves open

_NO_GPS_SCALE = "The GPS positions are too few, too close or too scattered to give a scale."
_GPS_OUTLIERS = "The GPS positions of {} disagree with the others, and were not used."
_TILT_OPEN = (
    "The tilt of model {} is open: a direction {:.0f} degrees from its z axis could also be up. Photos from more "
    "directions, or a second flight line, would settle it."
)


class _Alignment(NamedTuple):
    """A model's similarity into its new frame, that frame as the report describes it, and notes for the user."""

    similarity: Array
    report: dict[str, object]
    notes: list[str]


@dataclass(frozen=True)
class Level(Refiner):
    """Rotates each model so that z is up. With GPS, x is east, y is north and the unit is the metre. Otherwise, with
    `--depth`, the unit is that of the depth maps. A model with known poses stays in their frame."""

    needs = ("poses",)
    changes = ("views", "poses", "tracks")
    stays_when_replaced = True  # the frame is the same whatever refines the model

    gps: bool = True
    """Whether to use the photos' GPS positions, and write the origin's to report.json. If false, none is stored."""

    def run(self, scene: Scene, context: Context) -> Scene:
        if not self.gps:
            no_gps = np.full_like(scene.views.gps, np.nan)
            scene = scene.replace(views=scene.views.replace(gps=no_gps))
        scene = align_to_known_poses(scene, triangulate=True)
        anchors = find_anchors(scene)
        alignments = []
        for index, views in enumerate(scene.poses.models):
            if anchors[views].any():
                alignment = _keep_known_frame(scene, context, views, views[anchors[views]])
            else:
                alignment = _level_model(scene, context, index, views)
            for note in alignment.notes:
                scene = scene.noting(note)
            alignments.append(alignment)

        similarities = [alignment.similarity for alignment in alignments]
        similarities.append(np.eye(3, 4))  # for the unregistered views
        scene = transform_components(scene, np.array(similarities))
        return scene.replace(extras={**scene.extras, WORLD_FRAMES_KEY: [alignment.report for alignment in alignments]})


def _keep_known_frame(scene: Scene, context: Context, views: Array, anchors: Array) -> _Alignment:
    """Stay in the known poses' frame. If they share one centre, scale about it by depth or GPS where possible."""
    if fixes_scale(scene.views.known_pose[anchors]):
        return _Alignment(np.eye(3, 4), {"frame": "as given"}, [])
    poses = scene.poses.cam_from_world
    gps = fit_gps(centres_of(poses[views]), scene.views.gps[views])
    scale = _scale_from_depth(scene, context, views)
    if scale is None and gps:
        scale = gps.scale
    if scale is None:
        return _Alignment(np.eye(3, 4), {"frame": "as given, at an arbitrary scale"}, [])
    pivot = centres_of(poses[anchors[0]])
    return _Alignment(pose(scale * np.eye(3), (1 - scale) * pivot), {"frame": "as given"}, [])


def _level_model(scene: Scene, context: Context, index: int, views: Array) -> _Alignment:
    """Find a model's up direction, and then its heading, scale and origin from GPS, or else its scale from depth."""
    poses = scene.poses.cam_from_world[views]
    gps = fit_gps(centres_of(poses), scene.views.gps[views])
    cues = gather_cues(scene, views)

    def cost(ups: Array) -> Array:
        return cues.cost(ups) + gps.cost(ups) if gps else cues.cost(ups)

    up, ambiguity_deg = find_up(cost)
    notes = []
    if ambiguity_deg:
        notes.append(_TILT_OPEN.format(index, ambiguity_deg))

    report: dict[str, object]
    if gps:
        similarity = gps.align(up)
        outliers = scene.views.name[views[gps.outliers]].tolist()
        origin = dict(zip(("latitude", "longitude", "altitude"), gps.origin.tolist(), strict=True))
        report = {"frame": "east-north-up", "origin": origin, "gps_rms": gps.rms(similarity), "gps_outliers": outliers}
        if outliers:
            notes.append(_GPS_OUTLIERS.format(list_names(outliers)))
    else:
        scale = _scale_from_depth(scene, context, views)
        similarity = _align_with_gravity(poses, up) * (scale or 1)
        report = {"frame": "level, in the depth's unit" if scale else "level"}
        if np.isfinite(scene.views.gps[views, 0]).any():
            notes.append(_NO_GPS_SCALE)
    report["tilt_open"] = bool(ambiguity_deg)
    return _Alignment(similarity, report, notes)


def _scale_from_depth(scene: Scene, context: Context, views: Array) -> float | None:
    """The median ratio of the points' measured depth to their depth in the model, or None if no depth is measured."""
    tracks = scene.tracks
    ratios_by_view = [np.empty(0)]
    for view in views[spaced_indices(len(views), _MAX_DEPTH_VIEWS)]:
        depth_map = context.tool("depth").measured(scene.views[view])
        if not depth_map:
            continue
        own = (tracks.view == view) & ~tracks.virtual[tracks.point]
        model_depth = transform(scene.poses.cam_from_world[view], tracks.xyz[tracks.point[own]])[:, 2]
        measured_depth = depth_map.at(tracks.pixels[own] / scene.views.size[view])
        ratios_by_view.append(measured_depth / model_depth)
    ratios = np.concatenate(ratios_by_view)
    ratios = ratios[ratios > 0]
    return float(np.median(ratios)) if len(ratios) else None


def _align_with_gravity(poses: Array, up: Array) -> Array:
    """The rigid motion that takes `up` to z, the mean centre to the origin, and the first camera's right toward x."""
    first_right = poses[0, 0, :3]
    rotation = nearest_rotation(np.outer([0, 0, 1], up) + _HEADING_WEIGHT * np.outer([1, 0, 0], first_right))
    return similarity_between(rotation, centres_of(poses), np.zeros((1, 3)))
