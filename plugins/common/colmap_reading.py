"""COLMAP models, read through pycolmap."""

from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Cameras, InputError, Poses, Scene, Tracks, Views
from recon.geometry.cameras import LAYOUTS, expand_params

_FISHEYES = {"SIMPLE_RADIAL_FISHEYE": "SIMPLE_RADIAL", "RADIAL_FISHEYE": "RADIAL"}


def quiet_pycolmap() -> Any:
    """The pycolmap module, imported only now, with its log silenced."""
    import pycolmap

    pycolmap.logging.minloglevel = 3
    return pycolmap


def pycolmap_message(error: Exception) -> str:
    """One of pycolmap's errors, without the place in its source."""
    return str(error).split("] ")[-1].strip()


def model_folder(path: Path) -> Path:
    """The model at `path`, or the first one below it."""
    for folder in (path, path / "0", path / "sparse" / "0", path / "sparse"):
        if (folder / "images.bin").is_file() or (folder / "images.txt").is_file():
            return folder
    raise InputError(f"{path} holds no COLMAP model: there is no images.bin or images.txt.")


def read_model(path: Path, tracks: bool = True) -> Scene:
    """The posed images, cameras and tracks of a binary or text model. The views have names, but no files."""
    folder = model_folder(path)
    try:
        reconstruction = quiet_pycolmap().Reconstruction(folder)
    except (ValueError, RuntimeError, IndexError, MemoryError) as error:
        raise InputError(f"Cannot read the COLMAP model in {folder}: {pycolmap_message(error)}") from None
    if not reconstruction.num_reg_images():
        raise InputError(f"The COLMAP model in {folder} has no posed image.")
    return from_reconstruction(reconstruction, tracks)


def from_reconstruction(reconstruction: Any, with_tracks: bool = True) -> Scene:
    """A pycolmap reconstruction, with images, cameras and points in the order of their ids."""
    images = [image for _, image in sorted(reconstruction.images.items()) if image.has_pose]
    ids, camera = np.unique([image.camera_id for image in images], return_inverse=True)
    cameras = Cameras.concatenate([read_camera(reconstruction.cameras[each]) for each in ids.tolist()])
    names = [image.name.replace("\\", "/") for image in images]
    views = Views.listed(names, names, names, cameras.size[camera], camera)
    observing = enumerate(images if with_tracks else [])
    seen = [(p.point3D_id, row, *p.xy) for row, image in observing for p in image.get_observation_points2D()]
    table = np.array(seen, float).reshape(-1, 4)
    table = table[np.unique(table[:, :2], axis=0, return_index=True)[1]]  # COLMAP allows two in one image
    tracks = Tracks.from_labels(table[:, 0].astype(np.int64), table[:, 1], table[:, 2:], np.ones(len(table)), "model")
    xyz = [reconstruction.point3D(each).xyz for each in np.unique(table[:, 0].astype(np.int64)).tolist()]
    poses = Poses(np.array([image.cam_from_world().matrix() for image in images]), np.zeros(len(images), np.int64))
    return Scene(views, cameras, poses=poses, tracks=tracks.replace(xyz=np.array(xyz).reshape(-1, 3)))


def read_camera(camera: Any) -> Cameras:
    """A pycolmap camera."""
    model, size = camera.model.name, (camera.width, camera.height)
    if model in _FISHEYES:
        return Cameras.known(size, expand_params(_FISHEYES[model], camera.params), "OPENCV_FISHEYE")
    if model not in LAYOUTS:
        raise InputError(f"recon has no camera model {model}. It reads {', '.join([*LAYOUTS, *_FISHEYES])}.")
    return Cameras.known(size, expand_params(model, camera.params), model)
