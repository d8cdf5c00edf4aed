"""Find a scene's views in an existing COLMAP model, and take over its cameras and poses."""

import unicodedata
from collections import Counter, defaultdict
from pathlib import Path, PurePosixPath

import numpy as np

from recon.core import Array, Cameras, InputError, Scene, Views
from recon.geometry.orientation import invert_orientation, orient_camera, orient_size, orientation_rotation
from recon.plugins.common.images.undistortion import resize_camera
from recon.plugins.source.photos import EXIF_FOCAL_STD

_MAX_ASPECT_ERROR = 0.03  # relative, between an image and its camera in the model, which may be at another resolution

_Group = tuple[int, str | None]  # the views of one camera in one folder, or in any folder for None


def model_rows(views: Views, model: Scene) -> Array:
    """Return (views,) the row of each view in `model`, or -1.

    Views are matched by their whole name, or else by the name without folder and suffix if that is unique.
    """
    names = _normalize_names(views)
    model_names = _normalize_names(model.views)
    stems = [PurePosixPath(name).stem for name in names]
    model_stems = [PurePosixPath(name).stem for name in model_names]
    stem_counts = Counter(stems + model_stems)
    row_by_name = {name: row for row, name in enumerate(model_names)}
    row_by_stem = {stem: row for row, stem in enumerate(model_stems) if stem_counts[stem] == 2}
    rows = [row_by_name.get(name, row_by_stem.get(stem, -1)) for name, stem in zip(names, stems, strict=True)]
    return np.array(rows)


def match_views_by_name(views: Views, model: Scene, path: Path | None) -> tuple[Array, Cameras, Array]:
    """Find the views that `model` has, and convert its cameras and poses to those views' size and orientation.

    Returns the (n,) rows of the views, a camera for each, and (n, 3, 4) `cam_from_world`. Errors name `path`.
    """
    row_in_model = model_rows(views, model)
    rows = np.flatnonzero(row_in_model >= 0)
    if not len(rows):
        raise InputError(f"No image of the scene is in {path}, whose first is named {model.views.name[0]}.")
    cameras = []
    poses = []
    for row in rows:
        view = views[row]
        camera = model.cameras.select([model.views.camera[row_in_model[row]]])
        stored_size = orient_size(view.size, view.exif_orientation)
        scale_x, scale_y = np.divide(stored_size, camera.size[0])
        if abs(scale_x / scale_y - 1) > _MAX_ASPECT_ERROR:
            width, height = camera.size[0]
            raise InputError(f"{view.name} does not have the shape of its camera in {path}, {width} x {height}.")
        camera = orient_camera(resize_camera(camera, stored_size), view.exif_orientation)
        if (camera.params[:, :2] <= 0).any():
            raise InputError(f"{view.name} is stored mirrored or its focal length in {path} is not positive.")
        cameras.append(camera)
        stored_from_view = orientation_rotation(invert_orientation(view.exif_orientation))
        poses.append(stored_from_view.T @ model.poses.cam_from_world[row_in_model[row]])
    return rows, Cameras.concatenate(cameras), np.array(poses)


def assign_cameras(scene: Scene, rows: Array, cameras: Cameras, identified: Array) -> Scene:
    """Give each view in `rows` (n,) its row of `cameras`, and pass these on to the views that share their camera.

    Views that get equal cameras share one. `identified` (views,) is true where EXIF data or the user grouped the view.
    A view that was grouped by its size alone takes a camera only from its own folder.
    """
    rows, cameras = _extend_to_other_views(scene.views, rows, cameras, identified)
    intrinsics = np.hstack([cameras.size, cameras.params])
    _, distinct, index_in_distinct = np.unique(intrinsics, axis=0, return_index=True, return_inverse=True)
    all_cameras = Cameras.concatenate([scene.cameras, cameras.select(distinct)])

    camera_of_view = scene.views.camera.copy()
    camera_of_view[rows] = len(scene.cameras) + index_in_distinct
    used, camera_of_view = np.unique(camera_of_view, return_inverse=True)
    return scene.replace(views=scene.views.replace(camera=camera_of_view), cameras=all_cameras.select(used))


def _normalize_names(views: Views) -> list[str]:
    """macOS spells an accented letter as two characters, and most other systems as one."""
    return [unicodedata.normalize("NFC", name) for name in views.name.tolist()]


def _extend_to_other_views(views: Views, rows: Array, cameras: Cameras, identified: Array) -> tuple[Array, Cameras]:
    """Add the views outside `rows`, each with the camera given to its group in its folder, or else in any folder."""
    camera_of_view = views.camera.tolist()
    folders = [name.rpartition("/")[0] for name in views.name.tolist()]

    given: dict[_Group, list[int]] = defaultdict(list)
    for index, row in enumerate(rows.tolist()):
        given[camera_of_view[row], folders[row]].append(index)
        given[camera_of_view[row], None].append(index)

    others: dict[_Group, list[int]] = defaultdict(list)
    for row in np.setdiff1d(np.arange(len(views)), rows).tolist():
        group: _Group = camera_of_view[row], folders[row]
        if group not in given and identified[row]:
            group = camera_of_view[row], None
        others[group].append(row)

    all_rows = [rows]
    all_cameras = [cameras]
    for group, members in others.items():
        camera = _common_camera(cameras.select(given[group])) if group in given else None
        if camera is not None:
            all_rows.append(np.array(members))
            all_cameras.append(camera.select(np.zeros(len(members), int)))
    return np.concatenate(all_rows), Cameras.concatenate(all_cameras)


def _common_camera(cameras: Cameras) -> Cameras | None:
    """Return the camera if all are equal, their median as a prior if they are estimates of one, or else None."""
    first = cameras.select([0])
    if (cameras.params == first.params).all():
        return first
    if np.log(cameras.focal).std() > EXIF_FOCAL_STD or len(set(cameras.model.tolist())) > 1:
        return None
    return Cameras.known(first.size[0], np.median(cameras.params, axis=0), first.model[0], EXIF_FOCAL_STD)
