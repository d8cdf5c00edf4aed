"""Running one of pycolmap's mappers on recon's matches."""

import tempfile
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge

from recon.core import Array, Context, Edges, Mapper, Poses, Scene, Tracks
from recon.geometry.adjustment import Adjustment, adjust
from recon.geometry.cameras import GUESSED_FOCAL_STD, compact_params
from recon.geometry.solver import Loss
from recon.plugins.common.calibration.camera_models import required_intrinsics
from recon.plugins.common.formats.colmap_reading import from_reconstruction, quiet_pycolmap
from recon.plugins.common.mapping.correspondences import Correspondences
from recon.plugins.common.pairs.view_graph import fetch_matches, match_best_candidates


@dataclass(frozen=True)
class ThroughDatabase(Mapper):
    """A mapper that reads a COLMAP database."""

    neighbours: Annotated[int, Ge(1)] = 10
    """The fewest candidates to have matched for each view. Those that the `graph` step matched count."""

    @abstractmethod
    def solve(self, pycolmap: Any, database: Path, fixed: Array) -> dict[int, Any]:
        """The reconstructions. Files may be written beside the database.

        `fixed` masks the cameras whose intrinsics are to stay as they are, in the order of their ids from 1.
        """

    def run(self, scene: Scene, context: Context) -> Scene:
        scene = match_best_candidates(scene, context, self.neighbours)
        linked = scene.candidates.select(scene.candidates.inliers > 0)
        found = Correspondences.of(linked.pairs, fetch_matches(scene, context, linked))
        by_pair = np.split(found.matches - np.searchsorted(found.view, found.view[found.matches]), found.offsets[1:-1])
        keypoints = np.split(found.pixels, np.searchsorted(found.view, np.arange(1, len(scene.views))))
        with tempfile.TemporaryDirectory() as work:
            database = Path(work) / "database.db"
            _fill(database, scene, keypoints, linked.pairs, by_pair)
            models = self.solve(quiet_pycolmap(), database, scene.cameras.fixed).values() if len(linked) else []
        scene = scene.replace(edges=Edges.of(linked.pairs, linked.inliers / (linked.inliers + 100)))
        found_models = [from_reconstruction(model) for model in models if model.num_reg_images()]
        return _restore_fixed_intrinsics(_with_models(scene, found_models))


def _fill(path: Path, scene: Scene, keypoints: list[Array], pairs: Array, matches: list[Array]) -> None:
    pycolmap, cameras = quiet_pycolmap(), []
    options = pycolmap.TwoViewGeometryOptions()
    options.ransac.random_seed = 0
    with pycolmap.Database.open(path) as database, pycolmap.DatabaseTransaction(database):
        for row, (width, height) in enumerate(scene.cameras.size.tolist()):
            asked = str(scene.cameras.model[row])
            model, params = compact_params(scene.cameras.params[row], "SIMPLE_RADIAL" if asked == "auto" else asked)
            cameras.append(pycolmap.Camera(camera_id=row + 1, model=model, width=width, height=height, params=params))
            cameras[-1].has_prior_focal_length = bool(scene.cameras.focal_std[row] < GUESSED_FOCAL_STD)
            database.write_camera(cameras[-1], use_camera_id=True)
        for row, camera in enumerate(scene.views.camera.tolist()):
            image = pycolmap.Image(name=str(row), camera_id=camera + 1, image_id=row + 1)
            database.write_image(image, use_image_id=True)
            database.write_keypoints(row + 1, keypoints[row].astype(np.float32))
        for (first, second), own in zip(pairs.tolist(), matches, strict=False):
            sides = [part for row in (first, second) for part in (cameras[scene.views.camera[row]], keypoints[row])]
            database.write_matches(first + 1, second + 1, own.astype(np.uint32))
            geometry = pycolmap.estimate_two_view_geometry(*sides, own.astype(np.uint32), options)
            database.write_two_view_geometry(first + 1, second + 1, geometry)


def _with_models(scene: Scene, models: list[Scene]) -> Scene:
    """With each view posed by the largest model that has it, and with that model's intrinsics."""
    poses, label = Poses.unknown(len(scene.views)).fields().values()
    params, tracks = scene.cameras.params[scene.views.camera], [Tracks.empty()]
    for index, model in enumerate(sorted(models, key=lambda model: len(model.views))):
        rows = model.views.name.astype(int)
        poses[rows], label[rows] = model.poses.cam_from_world, index
        params[rows] = model.cameras.params[model.views.camera]
        tracks = [each.observed(~np.isin(each.view, rows)) for each in tracks]
        tracks.append(model.tracks.replace(view=rows[model.tracks.view]))
    scene = scene.replace(poses=Poses.of(poses, label))
    scene = scene.with_tracks("sift", Tracks.concatenate(tracks))
    # Each model calibrates a camera by itself, so a camera that is free and in several becomes one for each.
    bundle = scene.bundle.split_cameras(scene.cameras.focal_std > 0, scene.poses.component.clip(0))
    estimates = bundle.cameras.params.copy()
    estimates[bundle.camera[scene.poses.posed]] = params[scene.poses.posed]
    return scene.with_bundle(bundle.replace(cameras=bundle.cameras.replace(params=estimates)))


def _restore_fixed_intrinsics(scene: Scene) -> Scene:
    """Where a mapper could not be told to hold a fixed camera, put its intrinsics back and fit the model to them."""
    cameras = scene.cameras
    changed = (cameras.fixed) & (cameras.params != cameras.prior).any(1)
    if not changed.any():
        return scene
    bundle = scene.bundle.replace(cameras=cameras.assign(changed, params=cameras.prior[changed]))
    return scene.with_bundle(adjust(bundle, Adjustment(required_intrinsics(bundle.cameras), Loss("huber"))))
