"""COLMAP models, from their files or from pycolmap."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array, Cameras, InputError, Poses, Scene, Tracks, Views
from recon.geometry.cameras import LAYOUTS, expand_params
from recon.geometry.poses import pose
from recon.plugins.common.formats.colmap_parsing import (
    CameraRecord,
    ImageRecord,
    Parsed,
    parse_cameras,
    parse_images,
    parse_points,
)

_MAX_QUATERNION_ERROR = 0.1  # of its length: more than rounding explains, so the columns hold something else
_MAX_MAGNITUDE = 1e15  # of any number in a model
_FISHEYES = {"SIMPLE_RADIAL_FISHEYE": "SIMPLE_RADIAL", "RADIAL_FISHEYE": "RADIAL"}


def quiet_pycolmap() -> Any:
    """The pycolmap module, imported only now, with its log silenced."""
    import pycolmap

    pycolmap.logging.minloglevel = 3
    return pycolmap


def model_folder(path: Path) -> Path:
    """The model at `path`, or the first one below it."""
    for folder in (path, path / "0", path / "sparse" / "0", path / "sparse"):
        if (folder / "images.bin").is_file() or (folder / "images.txt").is_file():
            return folder
    raise InputError(f"{path} holds no COLMAP model: there is no images.bin or images.txt.")


def model_files(path: Path) -> list[Path]:
    """The cameras, images and points3D files of the model at or below `path`. The last need not exist."""
    folder = model_folder(path)
    suffix = ".bin" if (folder / "images.bin").is_file() else ".txt"
    files = []
    for name in ("cameras", "images", "points3D"):
        options = [folder / f"{name}{each}" for each in (suffix, ".bin", ".txt")]
        files.append(next(filter(Path.is_file, options), options[0]))
    return files


def read_model(path: Path, tracks: bool = True) -> Scene:
    """The posed images, cameras and tracks of a binary or text model. The views have names, but no files.

    Images, cameras and points are in the order of their ids. Without a points3D file there are no tracks.
    """
    cameras_file, images_file, points_file = model_files(path)
    images = sorted(_parse(images_file, parse_images), key=lambda image: image.id)
    if not images:
        raise InputError(f"The COLMAP model in {images_file.parent} has no posed image.")
    names = [image.name.replace("\\", "/") for image in images]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{images_file} has {count} images named {name}.")
    cameras, camera = _read_cameras(cameras_file, images)
    views = Views.listed(names, names, names, cameras.size[camera], camera)
    scene = Scene(views, cameras, poses=Poses(_read_poses(images_file, images), np.zeros(len(images), np.int64)))
    return scene.replace(tracks=_read_tracks(points_file, images)) if tracks and points_file.is_file() else scene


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
    size = camera.width, camera.height
    return _convert_camera(CameraRecord(camera.camera_id, camera.model.name, size, camera.params))


def _convert_camera(camera: CameraRecord) -> Cameras:
    layout = _FISHEYES.get(camera.model, camera.model)
    if layout not in LAYOUTS:
        raise InputError(f"recon has no camera model {camera.model}. It reads {', '.join([*LAYOUTS, *_FISHEYES])}.")
    if len(camera.params) != len(LAYOUTS[layout]):
        raise InputError(f"{camera.model} has {len(LAYOUTS[layout])} parameters, not {len(camera.params)}.")
    model = "OPENCV_FISHEYE" if camera.model in _FISHEYES else camera.model
    return Cameras.known(camera.size, expand_params(layout, camera.params), model)


def _parse(path: Path, parse: Callable[[Path], Parsed]) -> Parsed:
    if not path.is_file():
        raise InputError(f"The COLMAP model in {path.parent} has no {path.name}.")
    try:
        return parse(path)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _is_finite(values: Array) -> bool:
    """Whether all are numbers that can be squared and summed without overflow."""
    return bool((np.abs(values) < _MAX_MAGNITUDE).all())


def _read_cameras(path: Path, images: list[ImageRecord]) -> tuple[Cameras, Array]:
    """The cameras that the images use, and each image's row among them."""
    records = _parse(path, parse_cameras)
    by_id = {record.id: record for record in records}
    if len(by_id) < len(records):
        raise InputError(f"{path} has two cameras with one id.")
    for image in images:
        if image.camera_id not in by_id:
            raise InputError(f"{path} has no camera {image.camera_id}, which {image.name} uses.")
    rows = {camera_id: row for row, camera_id in enumerate(sorted({image.camera_id for image in images}))}
    cameras = []
    for record in (by_id[camera_id] for camera_id in rows):
        where = f"Cannot use camera {record.id} of {path}"
        if not all(0 < side < 2**31 for side in record.size):
            raise InputError(f"{where}: its size is {record.size[0]} x {record.size[1]}.")
        try:
            cameras.append(_convert_camera(record))
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        if not (_is_finite(record.params) and (cameras[-1].params[0, :2] > 0).all()):
            raise InputError(f"{where}: its focal length is not a positive number, or a parameter is not finite.")
    return Cameras.concatenate(cameras), np.array([rows[image.camera_id] for image in images])


def _read_poses(path: Path, images: list[ImageRecord]) -> Array:
    from scipy.spatial.transform import Rotation

    for image in images:
        if not _is_finite(image.pose):
            raise InputError(f"The pose of {image.name} in {path} is not finite.")
        if abs((length := np.linalg.norm(image.pose[:4])) - 1) > _MAX_QUATERNION_ERROR:
            raise InputError(
                f"The quaternion of {image.name} in {path} has the length {length:.3g}, not 1. "
                "A pose is QW QX QY QZ TX TY TZ."
            )
    values = np.array([image.pose for image in images])
    return pose(Rotation.from_quat(values[:, :4], scalar_first=True).as_matrix(), values[:, 4:])


def _read_tracks(path: Path, images: list[ImageRecord]) -> Tracks:
    """The observations of the points that the points3D file has."""
    points = _parse(path, parse_points)
    if not _is_finite(points["xyz"]):
        raise InputError(f"A point in {path} is not finite.")
    seen = np.concatenate([image.observations for image in images])
    if not _is_finite(seen["pixel"]):
        raise InputError(f"A keypoint of the COLMAP model in {path.parent} is not finite.")
    view = np.repeat(np.arange(len(images)), [len(image.observations) for image in images])
    ids, first = np.unique(points["id"], return_index=True)
    rows = np.flatnonzero(np.isin(seen["point"], ids))
    point = np.searchsorted(ids, seen["point"])
    rows = rows[np.unique(point[rows] * len(images) + view[rows], return_index=True)[1]]  # one in each image
    tracks = Tracks.from_labels(point[rows], view[rows], seen["pixel"][rows], np.ones(len(rows)), "model")
    return tracks.replace(xyz=points["xyz"][first[np.unique(point[rows])]])
