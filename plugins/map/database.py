"""Running one of pycolmap's mappers on recon's matches, through a COLMAP database.

A camera's or an image's id there is its row plus one, and an image's name is its row.
"""

import tempfile
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge

from recon.core import Array, Cameras, Context, Edges, Mapper, Poses, Scene, Tracks
from recon.geometry.adjustment import adjust
from recon.geometry.cameras import GUESSED_FOCAL_STD, compact_params
from recon.geometry.losses import Loss
from recon.geometry.problem import Adjustment
from recon.plugins.common.calibration.camera_models import required_intrinsics
from recon.plugins.common.formats.colmap_reading import from_reconstruction, quiet_pycolmap
from recon.plugins.common.local_models.covisibility import covisibility_from_matches
from recon.plugins.common.mapping.correspondences import Correspondences
from recon.plugins.common.pairs.view_graph import fetch_matches, match_best_candidates


@dataclass(frozen=True)
class ThroughDatabase(Mapper):
    """The base of the mappers that read a COLMAP database."""

    neighbours: Annotated[int, Ge(1)] = 10
    """The minimum number of candidate pairs to match for each view, counting those that the `graph` step matched."""

    @abstractmethod
    def solve(self, pycolmap: Any, database: Path, fixed: Array) -> dict[int, Any]:
        """Run the mapper, and return pycolmap's reconstructions by index. Files may be written beside the database.

        `fixed` (cameras,) masks those whose intrinsics are to stay as they are, in the order of their ids from 1.
        """

    def run(self, scene: Scene, context: Context) -> Scene:
        scene = match_best_candidates(scene, context, self.neighbours)
        matched = scene.candidates.select(scene.candidates.inliers > 0)
        correspondences = Correspondences.from_geometries(matched.pairs, fetch_matches(scene, context, matched))
        models = self._reconstruct(scene, correspondences)
        scene = scene.replace(edges=Edges.of(matched.pairs, covisibility_from_matches(matched.inliers)))
        scene = _adopt_models(scene, models)
        return _restore_fixed_intrinsics(scene)

    def _reconstruct(self, scene: Scene, correspondences: Correspondences) -> list[Scene]:
        """Run the mapper in a temporary folder, and return each of its models as a Scene."""
        if not len(correspondences.pairs):
            return []
        with tempfile.TemporaryDirectory() as folder:
            database = Path(folder) / "database.db"
            _write_database(database, scene, correspondences)
            models = self.solve(quiet_pycolmap(), database, scene.cameras.fixed)
        return [from_reconstruction(model) for model in models.values() if model.num_reg_images()]


def _write_database(path: Path, scene: Scene, correspondences: Correspondences) -> None:
    """Write the cameras, images, keypoints and matches, with COLMAP's own two-view geometry for each pair."""
    pycolmap = quiet_pycolmap()
    options = pycolmap.TwoViewGeometryOptions()
    options.ransac.random_seed = 0
    cameras = [_to_colmap_camera(pycolmap, scene.cameras, row) for row in range(len(scene.cameras))]
    view_cameras = [cameras[row] for row in scene.views.camera]
    keypoints, matches = _split_correspondences(correspondences, len(scene.views))

    with pycolmap.Database.open(path) as database, pycolmap.DatabaseTransaction(database):
        for camera in cameras:
            database.write_camera(camera, use_camera_id=True)
        for view, camera in enumerate(view_cameras):
            image = pycolmap.Image(name=str(view), camera_id=camera.camera_id, image_id=view + 1)
            database.write_image(image, use_image_id=True)
            database.write_keypoints(view + 1, keypoints[view].astype(np.float32))
        for (first, second), pair_matches in zip(correspondences.pairs.tolist(), matches, strict=True):
            database.write_matches(first + 1, second + 1, pair_matches)
            geometry = pycolmap.estimate_two_view_geometry(
                view_cameras[first], keypoints[first], view_cameras[second], keypoints[second], pair_matches, options
            )
            database.write_two_view_geometry(first + 1, second + 1, geometry)


def _to_colmap_camera(pycolmap: Any, cameras: Cameras, row: int) -> Any:
    requested = str(cameras.model[row])
    model, params = compact_params(cameras.params[row], "SIMPLE_RADIAL" if requested == "auto" else requested)
    width, height = cameras.size[row].tolist()
    camera = pycolmap.Camera(camera_id=row + 1, model=model, width=width, height=height, params=params)
    camera.has_prior_focal_length = bool(cameras.focal_std[row] < GUESSED_FOCAL_STD)
    return camera


def _split_correspondences(correspondences: Correspondences, view_count: int) -> tuple[list[Array], list[Array]]:
    """Each view's keypoints, and each pair's matches as indices into those."""
    view = correspondences.view
    first_keypoint = np.searchsorted(view, np.arange(view_count))
    keypoints = np.split(correspondences.pixels, first_keypoint[1:])
    matches = correspondences.matches - first_keypoint[view[correspondences.matches]]
    return keypoints, np.split(matches.astype(np.uint32), correspondences.offsets[1:-1])


def _adopt_models(scene: Scene, models: list[Scene]) -> Scene:
    """Give each view the pose, intrinsics and observations that it has in the largest model that registers it."""
    cam_from_world = np.full((len(scene.views), 3, 4), np.nan)
    component = np.full(len(scene.views), -1)
    view_params = scene.cameras.params[scene.views.camera]
    track_sets = [Tracks.empty()]
    smallest_first = sorted(models, key=lambda model: len(model.views))
    for index, model in enumerate(smallest_first):
        views = model.views.name.astype(int)
        cam_from_world[views] = model.poses.cam_from_world
        component[views] = index
        view_params[views] = model.cameras.params[model.views.camera]
        track_sets = [tracks.observed(~np.isin(tracks.view, views)) for tracks in track_sets]
        track_sets.append(model.tracks.replace(view=views[model.tracks.view]))
    scene = scene.replace(poses=Poses.of(cam_from_world, component))
    scene = scene.with_tracks("sift", Tracks.concatenate(track_sets))
    return _adopt_intrinsics(scene, view_params)


def _adopt_intrinsics(scene: Scene, view_params: Array) -> Scene:
    """Set the registered views' cameras. Each model calibrates by itself, so a free camera in several is split."""
    bundle = scene.bundle.split_cameras(scene.cameras.focal_std > 0, scene.poses.component.clip(0))
    registered = scene.poses.posed
    params = bundle.cameras.params.copy()
    params[bundle.camera[registered]] = view_params[registered]
    cameras = bundle.cameras.replace(params=params)
    return scene.with_bundle(bundle.replace(cameras=cameras))


def _restore_fixed_intrinsics(scene: Scene) -> Scene:
    """Where a mapper could not be told to fix a camera, put its intrinsics back and adjust the model to them."""
    cameras = scene.cameras
    changed = cameras.fixed & (cameras.params != cameras.prior).any(1)
    if not changed.any():
        return scene
    cameras = cameras.assign(changed, params=cameras.prior[changed])
    adjustment = Adjustment(required_intrinsics(cameras), Loss("huber"))
    bundle = adjust(scene.bundle.replace(cameras=cameras), adjustment)
    return scene.with_bundle(bundle)
