"""Which views share a camera, and what is known of cameras and poses beforehand."""

import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

import numpy as np
from annotated_types import Gt

from recon.core import Array, Cameras, InputError, Scene, Views
from recon.geometry.cameras import LAYOUTS, CameraModel, expand_params
from recon.geometry.orientation import (
    MIRRORED,
    compose_orientations,
    invert_orientation,
    orient_camera,
    orient_size,
    orientation_rotation,
)
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.common.images.undistortion import resize_camera
from recon.plugins.source.photos import Photo

Trust = Literal["fixed", "prior", "ignore"]
_EXIF_DOUBT = 0.05
_GIVEN_DOUBT = 0.02


@dataclass(frozen=True)
class Calibration:
    """The options of every source that reads the user's files."""

    cameras: Literal["auto", "shared", "folder", "each"] = "auto"
    """Which images of one size share a camera: those with the same EXIF data, all, those in a folder, or none."""
    camera_model: CameraModel = "auto"
    """The COLMAP camera model. `auto` adds distortion terms as the evidence asks; a fisheye must be named."""
    intrinsics: str = ""
    """The parameters of `camera_model` in COLMAP's order, with commas between. With `auto`: f, or fx,fy,cx,cy."""
    known: Path | None = None
    """A COLMAP model with the intrinsics and poses of some or all of the images, by name."""
    trust_intrinsics: Trust = "fixed"
    """How to treat the intrinsics from `intrinsics` or `known`."""
    trust_poses: Trust = "fixed"
    """How to treat the poses from `known`."""
    position_doubt: Annotated[float, Gt(0)] = 0.05
    """The standard deviation of a prior position, in the units of `known`."""
    rotation_doubt: Annotated[float, Gt(0)] = 1.0
    """The standard deviation of a prior rotation, in degrees."""

    def scene_of(self, names: list[str], paths: list[Path], photos: list[Photo]) -> Scene:
        """The views of some image files, with their cameras."""
        groups: dict[object, list[int]] = defaultdict(list)
        for index, (name, photo) in enumerate(zip(names, photos, strict=True)):
            label = {"auto": photo.device, "shared": "", "folder": PurePosixPath(name).parent, "each": name}
            groups[label[self.cameras], *sorted(photo.size)].append(index)
        turn, camera, cameras = np.ones(len(names), int), np.zeros(len(names), int), list[Cameras]()
        for members in groups.values():
            own = [photos[index] for index in members]
            turn[members], camera[members] = _turns(own), len(cameras)
            cameras.append(self._camera(own[0], int(turn[members[0]])))
        table = Cameras.concatenate(cameras)
        upright = [
            compose_orientations(invert_orientation(code), photo.orientation)
            for code, photo in zip(turn.tolist(), photos, strict=True)
        ]
        keys, gps = [photo.key for photo in photos], [photo.gps for photo in photos]
        views = Views.listed(
            names, paths, keys, table.size[camera], camera, exif_orientation=turn, upright=upright, gps=gps
        )
        if self.intrinsics and len({tuple(size) for size in table.size.tolist()}) > 1:
            raise InputError("The option `intrinsics` needs images of one size. For several cameras, use `known`.")
        scene = Scene(views, table)
        if not self.known:
            return scene
        identified = np.array([bool(photo.device) or self.cameras != "auto" for photo in photos])
        return self._with_known(scene, read_model(self.known, tracks=False), identified)

    def _camera(self, photo: Photo, turn: int) -> Cameras:
        size = orient_size(photo.size, turn)
        camera = Cameras.guessed(size, self.camera_model)
        if self.intrinsics and self.trust_intrinsics != "ignore":
            given = Cameras.known(photo.size, self._given_params(photo.size), self.camera_model, self._doubt)
            return orient_camera(given, turn if turn not in MIRRORED else 1).replace(size=camera.size)
        if photo.focal and not camera.fisheye[0]:
            params = camera.with_focal(np.array([photo.focal])).params[0]
            camera = Cameras.known(size, params, self.camera_model, _EXIF_DOUBT)
        return camera.replace(assumed=np.array([self.cameras == "auto" and not photo.focal]))

    @property
    def _doubt(self) -> float:
        return _GIVEN_DOUBT if self.trust_intrinsics == "prior" else 0.0

    def _given_params(self, size: tuple[int, int]) -> Array:
        model: str = self.camera_model
        try:
            values = [float(word) for word in self.intrinsics.replace(",", " ").split()]
        except ValueError:
            values = []
        if model == "auto":
            values += [size[0] / 2, size[1] / 2] * (len(values) == 1)
            model = "SIMPLE_PINHOLE" if len(values) == 3 else "PINHOLE"
        if len(values) == len(LAYOUTS[model]) and np.isfinite(values).all():
            params = expand_params(model, values)
            if (params[:2] > 0.05 * max(size)).all():
                return params
        raise InputError(
            f"`intrinsics` must be the {len(LAYOUTS[model])} numbers of the model {model}, with focal lengths in "
            f"pixels, not {self.intrinsics!r}."
        )

    def _with_known(self, scene: Scene, known: Scene, identified: Array) -> Scene:
        views, (rows, cameras, poses) = scene.views, match_views_by_name(scene.views, known, self.known)
        if self.trust_intrinsics != "ignore":
            scene = with_cameras(scene, rows, cameras.replace(focal_std=np.full(len(cameras), self._doubt)), identified)
        if self.trust_poses != "ignore":
            given, doubt = views.known_pose.copy(), views.pose_std.copy()
            given[rows] = poses
            doubt[rows] = np.multiply(
                [np.radians(self.rotation_doubt), self.position_doubt], self.trust_poses == "prior"
            )
            scene = scene.replace(views=scene.views.replace(known_pose=given, pose_std=doubt))
        return scene


def model_rows(views: Views, model: Scene) -> Array:
    """The row of each view in a model, or -1: by whole name, or else by a unique name without folder and suffix."""
    # macOS spells an accented letter as two characters, and most other systems as one.
    names = [[unicodedata.normalize("NFC", name) for name in each.name.tolist()] for each in (views, model.views)]
    row = {name: index for index, name in enumerate(names[1])}
    stems = [[PurePosixPath(name).stem for name in each] for each in names]
    counts = Counter(stems[0] + stems[1])
    by_stem = {stem: index for index, stem in enumerate(stems[1]) if counts[stem] == 2}
    return np.array([row.get(n, by_stem.get(s, -1)) for n, s in zip(names[0], stems[0], strict=True)])


def match_views_by_name(views: Views, model: Scene, path: Path | None) -> tuple[Array, Cameras, Array]:
    """The views that a model has, with their cameras and poses from it, in the views' own pixels."""
    theirs = model_rows(views, model)
    rows = np.flatnonzero(theirs >= 0)
    if not len(rows):
        raise InputError(f"No image of the scene is in {path}, whose first is named {model.views.name[0]}.")
    cameras, poses = [], []
    for row in rows:
        view, camera = views[row], model.cameras.select([model.views.camera[theirs[row]]])
        zoom = np.divide(orient_size(view.size, view.exif_orientation), camera.size[0])
        if abs(zoom[0] / zoom[1] - 1) > 0.03:
            width, height = camera.size[0]
            raise InputError(f"{view.name} does not have the shape of its camera in {path}, {width} x {height}.")
        cameras.append(
            orient_camera(resize_camera(camera, orient_size(view.size, view.exif_orientation)), view.exif_orientation)
        )
        poses.append(
            orientation_rotation(invert_orientation(view.exif_orientation)).T @ model.poses.cam_from_world[theirs[row]]
        )
        if (cameras[-1].params[:, :2] <= 0).any():
            raise InputError(f"{view.name} is stored mirrored or its focal length in {path} is not positive.")
    return rows, Cameras.concatenate(cameras), np.array(poses)


def with_cameras(scene: Scene, rows: Array, cameras: Cameras, identified: Array) -> Scene:
    """With a camera given for each of some views, and for the others that share one with them.

    Views that are given equal cameras share one. `identified` tells for each view whether EXIF data or the user
    grouped it: if only its size did, it takes a camera from its own folder alone.
    """
    rows, cameras = _extend_to_other_views(scene.views, rows, cameras, identified)
    _, first, shared = np.unique(
        np.hstack([cameras.size, cameras.params]), axis=0, return_index=True, return_inverse=True
    )
    camera = scene.views.camera.copy()
    camera[rows] = len(scene.cameras) + shared
    used, camera = np.unique(camera, return_inverse=True)
    table = Cameras.concatenate([scene.cameras, cameras.select(first)]).select(used)
    return scene.replace(views=scene.views.replace(camera=camera), cameras=table)


def _extend_to_other_views(views: Views, rows: Array, cameras: Cameras, identified: Array) -> tuple[Array, Cameras]:
    """Add the views that have no camera given, each with that of its group in its folder, or else in any folder."""
    places = list(zip(views.camera.tolist(), (name.rpartition("/")[0] for name in views.name.tolist()), strict=True))
    given: dict[tuple[int, str | None], list[int]] = defaultdict(list)
    for index, row in enumerate(rows.tolist()):
        given[places[row]].append(index)
        given[places[row][0], None].append(index)
    takers: dict[tuple[int, str | None], list[int]] = defaultdict(list)
    for row in np.setdiff1d(np.arange(len(views)), rows).tolist():
        takers[places[row] if places[row] in given or not identified[row] else (places[row][0], None)].append(row)
    all_rows, all_cameras = [rows], [cameras]
    for place, members in takers.items():
        if place in given and (camera := _common_camera(cameras.select(given[place]))):
            all_rows.append(np.array(members))
            all_cameras.append(camera.select(np.zeros(len(members), int)))
    return np.concatenate(all_rows), Cameras.concatenate(all_cameras)


def _common_camera(cameras: Cameras) -> Cameras | None:
    """The camera that all are. If they are several estimates of one, their median as a prior; if they differ, None."""
    first = cameras.select([0])
    if (cameras.params == first.params).all():
        return first
    if np.log(cameras.focal).std() > _EXIF_DOUBT or len(set(cameras.model.tolist())) > 1:
        return None
    return Cameras.known(first.size[0], np.median(cameras.params, axis=0), first.model[0], _EXIF_DOUBT)


def _turns(photos: list[Photo]) -> list[int]:
    """The codes that bring the photos of one camera into one frame, the sensor's, so they can share its intrinsics.

    A camera stores every photo as the sensor saw it, and only tags how it was held. Where files were turned
    afterwards, which shows in their sizes or in a mirror, the upright images are the best guess at that frame.
    """
    stored = {photo.size for photo in photos}
    upright = [orient_size(photo.size, photo.orientation) for photo in photos]
    tags = {photo.orientation for photo in photos}
    edited = len(stored) > 1 or tags & set(MIRRORED) or (not photos[0].device and len(set(upright)) == 1 < len(tags))
    if not edited:
        return [1] * len(photos)
    usual = Counter(upright).most_common(1)[0][0]
    return [
        p.orientation if size == usual else compose_orientations(p.orientation, 8)
        for p, size in zip(photos, upright, strict=True)
    ]
