"""Taking over what the user has changed in an output folder's sparse/, as with COLMAP's own tools."""

from pathlib import Path

import numpy as np

from recon.core import Cameras, InputError, Poses, Scene, Tracks
from recon.pipelines.output import OutputFolder
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.common.results.models import Model

MODEL_FOLDER = "sparse"


def find_edited_models(scene: Scene, output: OutputFolder) -> list[Path]:
    """The models in sparse/, in order, if they are recon's and no longer as it wrote them. Otherwise none."""
    files = [file for file in (output.path / MODEL_FOLDER).glob("*/*") if file.suffix in (".bin", ".txt")]
    numbered = {file.parent for file in files if file.stem == "images" and file.parent.name.isdecimal()}
    folders = sorted(numbered, key=lambda folder: int(folder.name))
    if not folders or output.is_foreign(MODEL_FOLDER):
        return []
    parts = ("cameras", "images", "points3D", "frames")  # since COLMAP 3.12, the poses are those in `frames`
    is_intact = output.are_ours([file for file in files if file.parent in numbered and file.stem in parts])
    has_same_models = [folder.name for folder in folders] == [str(index) for index in range(len(scene.poses.models))]
    return [] if is_intact and has_same_models else folders


def adopt_models(scene: Scene, folders: list[Path]) -> Scene:
    """The scene with the poses, cameras and points of some COLMAP models, each as one component.

    The assessment, the known poses and what was said of the frame are dropped, as they were of another model.
    """
    unknown = Poses.unknown(len(scene.views))
    cam_from_world, component, camera = unknown.cam_from_world, unknown.component, scene.views.camera.copy()
    cameras, tracks = scene.cameras, []
    for index, folder in enumerate(folders):
        given = read_model(folder)
        rows = np.array(_find_rows(scene, given.views.name.tolist(), folder))
        if len(set(rows)) < len(rows) or (component[rows] >= 0).any():
            raise InputError(f"{folder} repeats an image, but an export takes only one pose for each.")
        views = scene.views.select(rows)
        bundle = Model(views, given.bundle).turned(views.exif_orientation).bundle
        for name in views.name[(bundle.cameras.size[bundle.camera] != views.size).any(1)]:
            raise InputError(f"The camera of {name} in {folder} does not have the size of that image.")
        cam_from_world[rows], component[rows], camera[rows] = bundle.cam_from_world, index, bundle.camera + len(cameras)
        cameras = Cameras.concatenate([cameras, bundle.cameras])
        tracks.append(bundle.tracks.replace(view=rows[bundle.tracks.view]))
    if len(removed := np.flatnonzero(scene.poses.posed & (component < 0))):
        scene = scene.noting(f"it was removed from {MODEL_FOLDER}/", *removed)
    used, camera = np.unique(camera, return_inverse=True)
    return scene.noting(f"This is the model in {MODEL_FOLDER}/, which was edited after the run.").replace(
        views=scene.views.replace(camera=camera, known_pose=np.full_like(cam_from_world, np.nan)),
        cameras=cameras.select(used),
        poses=Poses(cam_from_world, component),
        tracks=Tracks.concatenate(tracks),
        extras={name: value for name, value in scene.extras.items() if name != "level"},
        assessment=None,
    )


def _find_rows(scene: Scene, names: list[str], folder: Path) -> list[int]:
    rows = {name.replace("\\", "/"): row for row, name in enumerate(scene.views.name.tolist())}
    for name in sorted(set(names) - rows.keys()):
        raise InputError(f"{folder} has the image {name}, and the run did not. Start a new run from it with --from.")
    return [rows[name] for name in names]
