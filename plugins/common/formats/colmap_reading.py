"""Read a COLMAP model into a Scene, from its files or from pycolmap."""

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

_MAX_QUATERNION_NORM_ERROR = 0.1  # more than rounding explains, so the columns must contain something else
_MAX_MAGNITUDE = 1e15  # of any number in a model, so that it can be squared and summed without overflow
_MAX_SIDE_PX = 2**31 - 1  # of a camera's image
_GLOG_FATAL = 3  # the level at which pycolmap logs only what ends the process
# Fisheye models that are read as OPENCV_FISHEYE, each with the model whose order of parameters it has.
_FISHEYE_LAYOUTS = {"SIMPLE_RADIAL_FISHEYE": "SIMPLE_RADIAL", "RADIAL_FISHEYE": "RADIAL"}


def quiet_pycolmap() -> Any:
    """Import pycolmap, silence its log, and return the module."""
    import pycolmap

    pycolmap.logging.minloglevel = _GLOG_FATAL
    return pycolmap


def model_folder(path: Path) -> Path:
    """Return the first of `path`, its `0`, `sparse/0` and `sparse` that contains a model, or raise InputError."""
    for folder in (path, path / "0", path / "sparse" / "0", path / "sparse"):
        if (folder / "images.bin").is_file() or (folder / "images.txt").is_file():
            return folder
    raise InputError(f"{path} holds no COLMAP model: there is no images.bin or images.txt.")


def model_files(path: Path) -> list[Path]:
    """Return the cameras, images and points3D files of the model at or below `path`. Only the second surely exists."""
    folder = model_folder(path)
    preferred = ".bin" if (folder / "images.bin").is_file() else ".txt"
    files = []
    for name in ("cameras", "images", "points3D"):
        candidates = [folder / f"{name}{suffix}" for suffix in (preferred, ".bin", ".txt")]
        existing = [file for file in candidates if file.is_file()]
        files.append(existing[0] if existing else candidates[0])
    return files


def read_model(path: Path, tracks: bool = True) -> Scene:
    """Read the binary or text model at or below `path`, or raise InputError with what is wrong with it.

    The Scene has the registered images, their cameras and the points, each in the order of their ids. Its views have
    names but no files. It has no tracks if `tracks` is false or there is no points3D file.
    """
    cameras_file, images_file, points_file = model_files(path)
    images = sorted(_parse_file(images_file, parse_images), key=lambda image: image.id)
    if not images:
        raise InputError(f"The COLMAP model in {images_file.parent} has no registered image.")
    names = _image_names(images)
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{images_file} has {count} images named {name}.")
    cameras, camera_of_view = _read_cameras(cameras_file, images)
    scene = _build_scene(names, cameras, camera_of_view, _convert_poses(images_file, images))
    if tracks and points_file.is_file():
        scene = scene.replace(tracks=_read_tracks(points_file, images))
    return scene


def from_reconstruction(reconstruction: Any) -> Scene:
    """Convert a `pycolmap.Reconstruction` to a Scene like that of `read_model`."""
    images = [image for _, image in sorted(reconstruction.images.items()) if image.has_pose]
    camera_ids, camera_of_view = np.unique([image.camera_id for image in images], return_inverse=True)
    cameras = [_convert_pycolmap_camera(reconstruction.cameras[camera_id]) for camera_id in camera_ids.tolist()]
    cam_from_world = np.array([image.cam_from_world().matrix() for image in images])
    scene = _build_scene(_image_names(images), Cameras.concatenate(cameras), camera_of_view, cam_from_world)
    return scene.replace(tracks=_convert_pycolmap_tracks(reconstruction, images))


def _image_names(images: list[Any]) -> list[str]:
    """Return the images' names with forward slashes, even if the model was written on Windows."""
    return [image.name.replace("\\", "/") for image in images]


def _build_scene(names: list[str], cameras: Cameras, camera_of_view: Array, cam_from_world: Array) -> Scene:
    views = Views.listed(name=names, path=names, key=names, size=cameras.size[camera_of_view], camera=camera_of_view)
    poses = Poses(cam_from_world, component=np.zeros(len(names), np.int64))
    return Scene(views, cameras, poses=poses)


def _convert_pycolmap_camera(camera: Any) -> Cameras:
    size = camera.width, camera.height
    return _convert_camera(CameraRecord(camera.camera_id, camera.model.name, size, camera.params))


def _convert_pycolmap_tracks(reconstruction: Any, images: list[Any]) -> Tracks:
    observations = [
        (keypoint.point3D_id, view, *keypoint.xy)
        for view, image in enumerate(images)
        for keypoint in image.get_observation_points2D()
    ]
    table = np.array(observations, float).reshape(-1, 4)
    _, first_in_image = np.unique(table[:, :2], axis=0, return_index=True)  # COLMAP allows a point two in one image
    table = table[first_in_image]
    point_ids = table[:, 0].astype(np.int64)
    tracks = Tracks.from_labels(point_ids, table[:, 1], table[:, 2:], np.ones(len(table)), "model")
    xyz = [reconstruction.point3D(point_id).xyz for point_id in np.unique(point_ids).tolist()]
    return tracks.replace(xyz=np.array(xyz).reshape(-1, 3))


def _convert_camera(camera: CameraRecord) -> Cameras:
    layout = _FISHEYE_LAYOUTS.get(camera.model, camera.model)
    if layout not in LAYOUTS:
        supported = ", ".join([*LAYOUTS, *_FISHEYE_LAYOUTS])
        raise InputError(f"recon has no camera model {camera.model}. It reads {supported}.")
    if len(camera.params) != len(LAYOUTS[layout]):
        raise InputError(f"{camera.model} has {len(LAYOUTS[layout])} parameters, not {len(camera.params)}.")
    model = "OPENCV_FISHEYE" if camera.model in _FISHEYE_LAYOUTS else camera.model
    return Cameras.known(camera.size, expand_params(layout, camera.params), model)


def _parse_file(path: Path, parse: Callable[[Path], Parsed]) -> Parsed:
    """Parse a file, and report any failure as an InputError that names it."""
    if not path.is_file():
        raise InputError(f"The COLMAP model in {path.parent} has no {path.name}.")
    try:
        return parse(path)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _all_finite(values: Array) -> bool:
    return bool((np.abs(values) < _MAX_MAGNITUDE).all())


def _read_cameras(path: Path, images: list[ImageRecord]) -> tuple[Cameras, Array]:
    """Read the cameras that the images use. Also returns each image's row among them."""
    records = _parse_file(path, parse_cameras)
    record_by_id = {record.id: record for record in records}
    if len(record_by_id) < len(records):
        raise InputError(f"{path} has two cameras with one id.")
    for image in images:
        if image.camera_id not in record_by_id:
            raise InputError(f"{path} has no camera {image.camera_id}, which {image.name} uses.")
    used_ids = sorted({image.camera_id for image in images})
    cameras = [_check_and_convert_camera(record_by_id[camera_id], path) for camera_id in used_ids]
    row_by_id = {camera_id: row for row, camera_id in enumerate(used_ids)}
    return Cameras.concatenate(cameras), np.array([row_by_id[image.camera_id] for image in images])


def _check_and_convert_camera(record: CameraRecord, path: Path) -> Cameras:
    prefix = f"Cannot use camera {record.id} of {path}"
    if not all(0 < side <= _MAX_SIDE_PX for side in record.size):
        raise InputError(f"{prefix}: its size is {record.size[0]} x {record.size[1]}.")
    try:
        camera = _convert_camera(record)
    except InputError as error:
        raise InputError(f"{prefix}: {error}") from None
    if not (_all_finite(record.params) and (camera.params[0, :2] > 0).all()):
        raise InputError(f"{prefix}: its focal length is not a positive number, or a parameter is not finite.")
    return camera


def _convert_poses(path: Path, images: list[ImageRecord]) -> Array:
    """Check the images' poses, and return them as (n, 3, 4) `cam_from_world`."""
    from scipy.spatial.transform import Rotation

    for image in images:
        if not _all_finite(image.pose):
            raise InputError(f"The pose of {image.name} in {path} is not finite.")
        length = np.linalg.norm(image.pose[:4])
        if abs(length - 1) > _MAX_QUATERNION_NORM_ERROR:
            raise InputError(
                f"The quaternion of {image.name} in {path} has the length {length:.3g}, not 1. "
                "A pose is QW QX QY QZ TX TY TZ."
            )
    values = np.array([image.pose for image in images])
    rotations = Rotation.from_quat(values[:, :4], scalar_first=True).as_matrix()
    return pose(rotations, values[:, 4:])


def _read_tracks(path: Path, images: list[ImageRecord]) -> Tracks:
    """Build tracks from the images' observations of the points that the points3D file has."""
    points = _parse_file(path, parse_points)
    if not _all_finite(points["xyz"]):
        raise InputError(f"A point in {path} is not finite.")
    observations = np.concatenate([image.observations for image in images])
    if not _all_finite(observations["pixel"]):
        raise InputError(f"A keypoint of the COLMAP model in {path.parent} is not finite.")

    point_ids, row_in_file = np.unique(points["id"], return_index=True)
    point = np.searchsorted(point_ids, observations["point"])
    view = np.repeat(np.arange(len(images)), [len(image.observations) for image in images])
    kept = np.flatnonzero(np.isin(observations["point"], point_ids))
    _, first_in_image = np.unique(point[kept] * len(images) + view[kept], return_index=True)
    kept = kept[first_in_image]  # COLMAP allows a point two observations in one image

    tracks = Tracks.from_labels(point[kept], view[kept], observations["pixel"][kept], np.ones(len(kept)), "model")
    observed_points = np.unique(point[kept])
    return tracks.replace(xyz=points["xyz"][row_in_file[observed_points]])
