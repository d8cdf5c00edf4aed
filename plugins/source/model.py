"""Starting from a model that something else made."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from recon.core import Array, Cameras, Context, Edges, InputError, LocalModel, Poses, Scene, Tracks, View
from recon.geometry.arrays import indices_by, norm, spaced_indices
from recon.geometry.graphs import best_of_each_pair
from recon.geometry.orientation import orient_pixels, orient_size
from recon.geometry.poses import centres_of, transform
from recon.plugins.common.formats.colmap_reading import model_files, model_folder, read_model
from recon.plugins.common.formats.ply import read_points
from recon.plugins.common.local_models.covisibility import find_covisible_pairs
from recon.plugins.common.local_models.depth_grids import GRID_SIDE, fill_depth_grid, rasterize_depth, resample_grids
from recon.plugins.source.auto import Auto
from recon.plugins.source.depth_check import check_against_model
from recon.plugins.source.folder import model_inventory
from recon.plugins.source.sensors import match_views_by_name, model_rows, with_cameras

_DOUBT = 0.05
_SAME_LENS = 0.06  # the standard deviation of log focal lengths that a network's errors explain
_MOST_POINTS = 200_000
_CLOUDS = ("points.ply", "points3D.ply")


@dataclass(frozen=True)
class Model(Auto):
    """The images as for `auto`, with the poses, cameras and points of a COLMAP model. `--from` selects it."""

    gives = ("views", "cameras", "poses", "edges", "locals", "tracks")

    path: Path | None = None
    """The model. If it has no tracks, the points are those of a points.ply beside it."""

    def run(self, scene: Scene, context: Context) -> Scene:
        if self.path is None:
            raise InputError("source.model needs a model: give one with --from.")
        given, scene = read_model(self.path), self.read_views(context)
        rows, cameras, known = match_views_by_name(scene.views, given, self.path)
        if len(rows) < 2:
            raise InputError(f"Only one image of the scene is in {self.path}, and it takes two.")
        poses, label = Poses.unknown(len(scene.views)).fields().values()
        poses[rows], label[rows] = known, 0
        scene = _calibrated(scene, rows, cameras).replace(poses=Poses(poses, label), tracks=_tracks(scene, given))
        if len(rows) < len(label):
            scene = scene.noting("it is not in the model that the run started from", *np.flatnonzero(label))

        cameras = scene.cameras.select(scene.views.camera[rows])
        depth, confidence = rasterize_depth(scene.bundle)
        local = LocalModel(rows, known, cameras, depth[rows], confidence[rows], "--from")
        files = [file for name in _CLOUDS if (file := model_folder(self.path) / name).is_file()]
        cloud = read_points(files[0]) if files and not len(scene.tracks) else np.empty((0, 3))
        cloud = cloud[spaced_indices(len(cloud), _MOST_POINTS)]
        used = model_files(self.path) + (files[:1] if len(cloud) else [])
        scene = scene.replace(inputs=scene.inputs.updated(model_inventory(context, self.path, used)))
        seeds = context.map(
            "seeding depth", _seed, ((scene.views[v], local.select([i]), cloud) for i, v in enumerate(rows))
        )
        depth, confidence = map(np.stack, zip(*seeds, strict=True))
        # Where nothing is known, the scene is taken to be as far away as the cameras are spread.
        depth[~confidence.any((1, 2))] = np.median(depth[confidence > 0.5]) if confidence.any() else _spread(known)
        local = local.replace(depth=depth, confidence=confidence.astype(np.float16))
        near = find_covisible_pairs(local, [np.arange(len(rows))])
        near = near.select(best_of_each_pair(near.pairs, near.fraction))
        check_against_model(scene, context, local, near, has_points=bool(len(cloud) or len(scene.tracks)))
        return scene.replace(locals=(local,), edges=Edges.of(np.sort(rows[near.pairs], axis=1), near.fraction, 0))


def _spread(poses: Array) -> float:
    return float(norm(np.ptp(centres_of(poses), axis=0))) + 1e-9


def _calibrated(scene: Scene, rows: Array, cameras: Cameras) -> Scene:
    """With the model's intrinsics as priors. Where it has a camera for each photo of one sensor, they share one."""
    own, params = scene.cameras.select(scene.views.camera[rows]), cameras.params.copy()
    assumed = np.zeros(len(rows), bool)
    for members in indices_by(scene.views.camera[rows]).values():
        each_its_own = len(np.unique(params[members], axis=0)) > max(len(members) / 2, 1)
        if each_its_own and np.log(params[members, 0]).std() < _SAME_LENS and not params[members, 4:].any():
            params[members], assumed[members] = np.median(params[members], axis=0), own.assumed[members]
            if abs(np.log(params[members[0], 0] / params[members[0], 1])) < 0.02:
                params[members, :2] = params[members[0], :2].mean()
    model, free = np.where(cameras.fisheye, cameras.model, own.model), own.focal_std > 0
    cameras = Cameras(own.size, params, model, params, np.full(len(rows), _DOUBT), assumed)
    return with_cameras(scene, rows[free], cameras.select(free), ~scene.cameras.assumed[scene.views.camera])


def _tracks(scene: Scene, given: Scene) -> Tracks:
    """The model's tracks in the scene's views and their pixels."""
    theirs, view = model_rows(scene.views, given), np.full(len(given.views), -1)
    view[theirs[theirs >= 0]] = np.flatnonzero(theirs >= 0)
    tracks = given.tracks.observed(view[given.tracks.view] >= 0)
    pixels = tracks.pixels.copy()
    for row, own in indices_by(tracks.view).items():
        ours = scene.views[view[row]]
        stored = orient_size(ours.size, ours.exif_orientation)
        pixels[own] = orient_pixels(pixels[own] * stored / given.views.size[row], stored, ours.exif_orientation)
    return tracks.replace(view=view[tracks.view], pixels=pixels)


def _seed(context: Context, view: View, model: LocalModel, cloud: Array) -> tuple[Array, Array]:
    """A view's coarse depth: from its tracks, or else measured, or else the cloud's nearest points."""
    if model.confidence.any():
        return model.depth[0], model.confidence[0]
    if not len(cloud) and (measured := context.tool("depth").measured(view)):
        return fill_depth_grid(resample_grids(measured.depth * (measured.confidence > 0), (GRID_SIDE, GRID_SIDE)))
    local = transform(model.cam_from_local[0], cloud)
    pixels = model.cameras.project(0, local)
    inside, nearest = model.cameras.contains(0, pixels), np.full((GRID_SIDE, GRID_SIDE), np.inf, np.float32)
    cells, depth = (
        tuple((pixels[inside] / view.size * GRID_SIDE).astype(int).T[::-1]),
        local[inside, 2].astype(np.float32),
    )
    np.minimum.at(nearest, cells, depth)
    front = depth < 1.1 * nearest[cells]
    index = np.ravel_multi_index(cells, nearest.shape)[front]
    mean = np.bincount(index, depth[front], GRID_SIDE**2) / np.maximum(np.bincount(index, minlength=GRID_SIDE**2), 1)
    grid, confidence = fill_depth_grid(mean.reshape(GRID_SIDE, GRID_SIDE).astype(np.float32))
    return cv2.medianBlur(grid, 3), confidence
