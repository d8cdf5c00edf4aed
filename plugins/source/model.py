"""The source that starts from an existing COLMAP model."""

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
from recon.plugins.source.base import model_inventory
from recon.plugins.source.depth_check import check_depth_against_points, check_depth_against_poses
from recon.plugins.source.known_views import assign_cameras, match_views_by_name, model_rows

_PRIOR_FOCAL_STD = 0.05  # of the log focal length, for the model's intrinsics as a prior
_MAX_SHARED_FOCAL_STD = 0.06  # of the log focal lengths of one camera's views: a network's errors explain this much
_MAX_SQUARE_PIXEL_ERROR = 0.02  # of log(fx / fy): with less, a merged camera gets one focal length
_CLOUD_NAMES = ("points.ply", "points3D.ply")
_MAX_CLOUD_POINTS = 200_000  # bounds the work of projecting the cloud into every view
_MAX_FRONT_DEPTH_RATIO = 1.1  # to the nearest point in a grid cell: points farther back are occluded
_MIN_TYPICAL_CONFIDENCE = 0.5  # of the grid cells that give the scene's typical depth


@dataclass(frozen=True)
class Model(Auto):
    """Reads the images as `auto` does, and takes their poses, cameras and points from a COLMAP model. `--from` selects
    this source."""

    gives = ("views", "cameras", "poses", "edges", "locals", "tracks")

    path: Path | None = None
    """The folder of the COLMAP model. If the model has no tracks, the points are read from a points.ply there."""

    def run(self, scene: Scene, context: Context) -> Scene:
        if self.path is None:
            raise InputError("source.model needs a model: give one with --from.")
        given = read_model(self.path)
        scene = self.read_input(context)
        rows, cameras, poses = match_views_by_name(scene.views, given, self.path)
        if len(rows) < 2:
            raise InputError(f"Only one image of the scene is in {self.path}, and it takes two.")

        scene = _set_intrinsics_priors(scene, rows, cameras)
        scene = _set_poses(scene, rows, poses)
        scene = scene.replace(tracks=_convert_tracks(scene, given))
        cloud, used_files = _read_cloud(self.path, has_tracks=len(scene.tracks) > 0)
        inputs = scene.inputs.updated(model_inventory(context, self.path, used_files))

        model = _build_local_model(scene, context, rows, cloud)
        covisible = find_covisible_pairs(model, [np.arange(len(rows))])
        covisible = covisible.select(best_of_each_pair(covisible.pairs, covisible.fraction))
        if len(cloud) or len(scene.tracks):
            check_depth_against_points(scene, context, model)
        else:
            check_depth_against_poses(scene, model, covisible.pairs)
        edges = Edges.of(np.sort(rows[covisible.pairs], axis=1), covisible.fraction, local=0)
        return scene.replace(locals=(model,), edges=edges, inputs=inputs)


def _set_intrinsics_priors(scene: Scene, rows: Array, given: Cameras) -> Scene:
    """Use the model's cameras, one for each of `rows`, as priors for the intrinsics that the user has not fixed."""
    current = scene.cameras.select(scene.views.camera[rows])
    params = given.params.copy()
    assumed = np.zeros(len(rows), bool)
    for members in indices_by(scene.views.camera[rows]).values():
        if _are_estimates_of_one_camera(params[members]):
            params[members] = _merge_intrinsics(params[members])
            assumed[members] = current.assumed[members]
    priors = Cameras(
        size=current.size,
        params=params,
        model=np.where(given.fisheye, given.model, current.model),
        prior=params,
        focal_std=np.full(len(rows), _PRIOR_FOCAL_STD),
        assumed=assumed,
    )
    free = current.focal_std > 0
    identified = ~scene.cameras.assumed[scene.views.camera]
    return assign_cameras(scene, rows[free], priors.select(free), identified)


def _are_estimates_of_one_camera(params: Array) -> bool:
    """Whether most views have intrinsics of their own, all similar and without distortion, as a network gives them."""
    mostly_distinct = len(np.unique(params, axis=0)) > max(len(params) / 2, 1)
    return bool(mostly_distinct and np.log(params[:, 0]).std() < _MAX_SHARED_FOCAL_STD and not params[:, 4:].any())


def _merge_intrinsics(params: Array) -> Array:
    merged = np.median(params, axis=0)
    if abs(np.log(merged[0] / merged[1])) < _MAX_SQUARE_PIXEL_ERROR:
        merged[:2] = merged[:2].mean()
    return merged


def _set_poses(scene: Scene, rows: Array, cam_from_world: Array) -> Scene:
    """Register the views in `rows` as one component, and add a note on each other view."""
    poses = Poses.unknown(len(scene.views)).assign(rows, cam_from_world=cam_from_world, component=0)
    scene = scene.replace(poses=poses)
    unregistered = np.flatnonzero(~poses.posed)
    if len(unregistered):
        return scene.noting("it is not in the model that the run started from", *unregistered)
    return scene


def _convert_tracks(scene: Scene, given: Scene) -> Tracks:
    """Convert the model's tracks to the scene's view rows, and to those views' size and orientation."""
    row_in_model = model_rows(scene.views, given)
    in_model = row_in_model >= 0
    row_in_scene = np.full(len(given.views), -1)
    row_in_scene[row_in_model[in_model]] = np.flatnonzero(in_model)

    tracks = given.tracks.observed(row_in_scene[given.tracks.view] >= 0)
    pixels = tracks.pixels.copy()
    for row, observations in indices_by(tracks.view).items():
        view = scene.views[row_in_scene[row]]
        stored_size = orient_size(view.size, view.exif_orientation)
        stored_pixels = pixels[observations] * stored_size / given.views.size[row]
        pixels[observations] = orient_pixels(stored_pixels, stored_size, view.exif_orientation)
    return tracks.replace(view=row_in_scene[tracks.view], pixels=pixels)


def _read_cloud(path: Path, has_tracks: bool) -> tuple[Array, list[Path]]:
    """Read the (n, 3) point cloud beside a model that has no tracks. Also returns the model's files that are used."""
    files = model_files(path)
    cloud_files = [model_folder(path) / name for name in _CLOUD_NAMES]
    cloud_file = next((file for file in cloud_files if file.is_file()), None)
    if has_tracks or cloud_file is None:
        return np.empty((0, 3)), files
    cloud = read_points(cloud_file)
    if len(cloud):
        files.append(cloud_file)
    return cloud[spaced_indices(len(cloud), _MAX_CLOUD_POINTS)], files


def _build_local_model(scene: Scene, context: Context, rows: Array, cloud: Array) -> LocalModel:
    """Make one local model of the registered views, with a coarse depth grid for each."""
    poses = scene.poses.cam_from_world[rows]
    cameras = scene.cameras.select(scene.views.camera[rows])
    depth, confidence = rasterize_depth(scene.bundle)
    model = LocalModel(rows, poses, cameras, depth[rows], confidence[rows], "--from")

    tasks = [(scene.views[row], model.select([index]), cloud) for index, row in enumerate(rows)]
    grids = context.map("seeding depth", _seed_depth, tasks)
    depth = np.stack([view_depth for view_depth, _ in grids])
    confidence = np.stack([view_confidence for _, view_confidence in grids])

    if confidence.any():
        typical_depth = np.median(depth[confidence > _MIN_TYPICAL_CONFIDENCE])
    else:  # the scene is taken to be as far away as the cameras are spread
        extent = np.ptp(centres_of(poses), axis=0)
        typical_depth = float(norm(extent)) + 1e-9
    depth[~confidence.any((1, 2))] = typical_depth
    return model.replace(depth=depth, confidence=confidence.astype(np.float16))


def _seed_depth(context: Context, view: View, model: LocalModel, cloud: Array) -> tuple[Array, Array]:
    """Return a view's grids of depth and confidence: from its tracks, or else the cloud, or else measured depth."""
    if model.confidence.any():
        return model.depth[0], model.confidence[0]
    measured = None if len(cloud) else context.tool("depth").measured(view)
    if measured is not None:
        valid_depth = measured.depth * (measured.confidence > 0)
        return fill_depth_grid(resample_grids(valid_depth, (GRID_SIDE, GRID_SIDE)))
    depth, confidence = fill_depth_grid(_rasterize_cloud(view, model, cloud))
    return cv2.medianBlur(depth, 3), confidence


def _rasterize_cloud(view: View, model: LocalModel, cloud: Array) -> Array:
    """Return a grid with the mean depth of the unoccluded points in each cell, and 0 in the empty cells."""
    in_camera = transform(model.cam_from_local[0], cloud)
    pixels = model.cameras.project(0, in_camera)
    inside = model.cameras.contains(0, pixels)
    depth = in_camera[inside, 2].astype(np.float32)
    columns, rows = (pixels[inside] / view.size * GRID_SIDE).astype(int).T
    cells = rows * GRID_SIDE + columns

    nearest = np.full(GRID_SIDE**2, np.inf, np.float32)
    np.minimum.at(nearest, cells, depth)
    in_front = depth < _MAX_FRONT_DEPTH_RATIO * nearest[cells]
    totals = np.bincount(cells[in_front], depth[in_front], minlength=GRID_SIDE**2)
    counts = np.bincount(cells[in_front], minlength=GRID_SIDE**2)
    mean = totals / np.maximum(counts, 1)
    return mean.reshape(GRID_SIDE, GRID_SIDE).astype(np.float32)
