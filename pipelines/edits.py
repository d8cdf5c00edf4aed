"""Adopting the user's edits to the COLMAP models in an output folder's sparse/, so that later exports show them."""

from pathlib import Path

import numpy as np

from recon.core import Array, Cameras, InputError, Poses, Scene, Tracks
from recon.geometry.bundle import Bundle
from recon.pipelines.output import OutputFolder
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.common.results.models import Model
from recon.plugins.common.results.world_frames import forget_world_frames

MODEL_FOLDER = "sparse"
_MODEL_FILE_STEMS = ("cameras", "images", "points3D", "frames")  # since COLMAP 3.12, the poses are those in `frames`


def find_edited_models(scene: Scene, output: OutputFolder) -> list[Path]:
    """Return all the model folders in sparse/, in order, if recon wrote them and any has changed. Otherwise none."""
    files = [file for file in (output.path / MODEL_FOLDER).glob("*/*") if file.suffix in (".bin", ".txt")]
    numbered = {file.parent for file in files if file.stem == "images" and file.parent.name.isdecimal()}
    folders = sorted(numbered, key=lambda folder: int(folder.name))
    if not folders or output.is_foreign(MODEL_FOLDER):
        return []
    model_files = [file for file in files if file.parent in numbered and file.stem in _MODEL_FILE_STEMS]
    written_names = [str(index) for index in range(len(scene.poses.models))]
    has_same_folders = [folder.name for folder in folders] == written_names
    return [] if has_same_folders and output.are_unchanged(model_files) else folders


def adopt_models(scene: Scene, folders: list[Path]) -> Scene:
    """Replace the scene's poses, cameras and points by those of the COLMAP models in `folders`, one for each component.

    The assessment, the known poses and the description of the world frame are dropped, as they were of another model.
    """
    poses = Poses.unknown(len(scene.views))
    camera = scene.views.camera.copy()
    cameras = scene.cameras
    tracks = []
    for index, folder in enumerate(folders):
        rows, bundle = _read_edited_model(folder, scene, taken=poses.component >= 0)
        poses.cam_from_world[rows] = bundle.cam_from_world
        poses.component[rows] = index
        camera[rows] = bundle.camera + len(cameras)
        cameras = Cameras.concatenate([cameras, bundle.cameras])
        tracks.append(bundle.tracks.replace(view=rows[bundle.tracks.view]))

    removed = np.flatnonzero(scene.poses.posed & ~poses.posed)
    if len(removed):
        scene = scene.noting(f"it was removed from {MODEL_FOLDER}/", *removed)
    scene = scene.noting(f"This is the model in {MODEL_FOLDER}/, which was edited after the run.")

    used_cameras, camera = np.unique(camera, return_inverse=True)
    return forget_world_frames(scene).replace(
        views=scene.views.replace(camera=camera, known_pose=np.full_like(poses.cam_from_world, np.nan)),
        cameras=cameras.select(used_cameras),
        poses=poses,
        tracks=Tracks.concatenate(tracks),
        assessment=None,
    )


def _read_edited_model(folder: Path, scene: Scene, taken: Array) -> tuple[Array, Bundle]:
    """Return the view rows of a model's images, none of which may be `taken`, and its bundle in the views' pixels."""
    edited = read_model(folder)
    rows = _find_view_rows(scene, edited.views.name.tolist(), folder)
    if len(set(rows)) < len(rows) or taken[rows].any():
        raise InputError(f"{folder} repeats an image, but an export takes only one pose for each.")
    views = scene.views.select(rows)
    bundle = Model(views, edited.bundle).reorient(views.exif_orientation).bundle
    has_wrong_size = (bundle.cameras.size[bundle.camera] != views.size).any(1)
    if has_wrong_size.any():
        name = views.name[has_wrong_size][0]
        raise InputError(f"The camera of {name} in {folder} does not have the size of that image.")
    return rows, bundle


def _find_view_rows(scene: Scene, names: list[str], folder: Path) -> Array:
    row_of = {name.replace("\\", "/"): row for row, name in enumerate(scene.views.name.tolist())}
    added = set(names) - row_of.keys()
    if added:
        raise InputError(
            f"{folder} has the image {min(added)}, and the run did not. Start a new run from it with --from."
        )
    return np.array([row_of[name] for name in names])
