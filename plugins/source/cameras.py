"""Group photos into cameras, and give each camera and view the priors that EXIF data and the options provide."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

import numpy as np
from annotated_types import Gt

from recon.core import Array, Cameras, InputError, Scene, Views
from recon.geometry.cameras import LAYOUTS, CameraModel, expand_params
from recon.geometry.orientation import (
    IDENTITY,
    MIRRORED,
    ROTATE_COUNTERCLOCKWISE,
    compose_orientations,
    invert_orientation,
    orient_camera,
    orient_size,
)
from recon.plugins.common.formats.colmap_reading import read_model
from recon.plugins.source.known_views import assign_cameras, match_views_by_name
from recon.plugins.source.photos import EXIF_FOCAL_STD, Photo

Treatment = Literal["fixed", "prior", "ignore"]
"""What to do with values that the user gives."""

_GIVEN_FOCAL_STD = 0.02  # of the log focal length, when the user's intrinsics are a prior
_MIN_GIVEN_FOCAL_RATIO = 0.05  # to the longer side: a smaller focal length cannot have been given in pixels


@dataclass(frozen=True)
class CameraOptions:
    """The options on cameras and known poses that every source of the user's files has."""

    cameras: Literal["auto", "shared", "folder", "each"] = "auto"
    """Which images of the same size share a camera: those with the same EXIF data (`auto`), all of them (`shared`),
    those in the same folder (`folder`), or none (`each`)."""
    camera_model: CameraModel = "auto"
    """The COLMAP camera model. `auto` adds distortion terms where the data call for them, but never chooses a
    fisheye model: name that yourself."""
    intrinsics: str = ""
    """The parameters of `camera_model`, in COLMAP's order and separated by commas. If the model is `auto`, give f or
    fx,fy,cx,cy, in pixels."""
    known: Path | None = None
    """A COLMAP model with the intrinsics and poses of some or all of the images, which are matched by name."""
    trust_intrinsics: Treatment = "fixed"
    """Whether the intrinsics from `intrinsics` or `known` are kept fixed, refined from a prior, or ignored."""
    trust_poses: Treatment = "fixed"
    """Whether the poses from `known` are kept fixed, refined from a prior, or ignored."""
    position_doubt: Annotated[float, Gt(0)] = 0.05
    """The standard deviation of a prior position, in the units of `known`."""
    rotation_doubt: Annotated[float, Gt(0)] = 1.0
    """The standard deviation of a prior rotation, in degrees."""


def build_scene(names: list[str], paths: list[Path], photos: list[Photo], options: CameraOptions) -> Scene:
    """Return a scene with one view for each photo, in the given order, and the cameras that the views share."""
    orientations = np.ones(len(names), int)
    camera_of_view = np.zeros(len(names), int)
    group_cameras: list[Cameras] = []
    for members in _group_by_camera(names, photos, options.cameras):
        group = [photos[row] for row in members]
        codes = _orientations_to_sensor(group)
        orientations[members] = codes
        camera_of_view[members] = len(group_cameras)
        group_cameras.append(_initial_camera(group[0], codes[0], options))
    cameras = Cameras.concatenate(group_cameras)
    if options.intrinsics and len(np.unique(cameras.size, axis=0)) > 1:
        raise InputError("The option `intrinsics` needs images of one size. For several cameras, use `known`.")

    upright = [
        compose_orientations(invert_orientation(code), photo.orientation)
        for code, photo in zip(orientations.tolist(), photos, strict=True)
    ]
    views = Views.listed(
        name=names,
        path=paths,
        key=[photo.key for photo in photos],
        size=cameras.size[camera_of_view],
        camera=camera_of_view,
        exif_orientation=orientations,
        upright=upright,
        gps=[photo.gps for photo in photos],
    )
    scene = Scene(views, cameras)
    if not options.known:
        return scene
    identified = np.array([bool(photo.device) or options.cameras != "auto" for photo in photos])
    return _apply_known_model(scene, options.known, identified, options)


def _group_by_camera(names: list[str], photos: list[Photo], sharing: str) -> list[list[int]]:
    """Return the rows of the photos that share each camera. Portrait and landscape count as one size."""
    groups: dict[object, list[int]] = defaultdict(list)
    for row, (name, photo) in enumerate(zip(names, photos, strict=True)):
        labels = {"auto": photo.device, "shared": "", "folder": PurePosixPath(name).parent, "each": name}
        groups[labels[sharing], min(photo.size), max(photo.size)].append(row)
    return list(groups.values())


def _orientations_to_sensor(photos: list[Photo]) -> list[int]:
    """Return the EXIF codes that bring one camera's photos into its sensor's frame, so that they share intrinsics.

    A camera stores every photo as the sensor saw it, and only tags which way is up. If the files were rotated
    afterwards, which shows in their sizes or in a mirroring tag, the upright images are the best guess at that frame.
    """
    stored_sizes = {photo.size for photo in photos}
    upright_sizes = [orient_size(photo.size, photo.orientation) for photo in photos]
    tags = {photo.orientation for photo in photos}
    tagged_without_device = not photos[0].device and len(tags) > 1 and len(set(upright_sizes)) == 1
    edited = len(stored_sizes) > 1 or not tags.isdisjoint(MIRRORED) or tagged_without_device
    if not edited:
        return [IDENTITY] * len(photos)
    usual_size = Counter(upright_sizes).most_common(1)[0][0]
    return [
        photo.orientation if size == usual_size else compose_orientations(photo.orientation, ROTATE_COUNTERCLOCKWISE)
        for photo, size in zip(photos, upright_sizes, strict=True)
    ]


def _initial_camera(photo: Photo, orientation: int, options: CameraOptions) -> Cameras:
    """Make a photo's camera from the given intrinsics, or else its EXIF focal length, or else its size alone."""
    size = orient_size(photo.size, orientation)
    camera = Cameras.guessed(size, options.camera_model)
    if options.intrinsics and options.trust_intrinsics != "ignore":
        params = _parse_intrinsics(options.intrinsics, options.camera_model, photo.size)
        given = Cameras.known(photo.size, params, options.camera_model, _given_focal_std(options))
        given = orient_camera(given, IDENTITY if orientation in MIRRORED else orientation)
        return given.replace(size=camera.size)
    if photo.focal and not camera.fisheye[0]:
        params = camera.with_focal(np.array([photo.focal])).params[0]
        camera = Cameras.known(size, params, options.camera_model, EXIF_FOCAL_STD)
    sharing_is_assumed = options.cameras == "auto" and not photo.focal
    return camera.replace(assumed=np.array([sharing_is_assumed]))


def _given_focal_std(options: CameraOptions) -> float:
    return _GIVEN_FOCAL_STD if options.trust_intrinsics == "prior" else 0.0


def _parse_intrinsics(text: str, model: str, size: tuple[int, int]) -> Array:
    """Parse the option `intrinsics` into a row of `Cameras.params`."""
    try:
        values = [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        values = []
    if model == "auto":
        if len(values) == 1:
            values += [size[0] / 2, size[1] / 2]
        model = "SIMPLE_PINHOLE" if len(values) == 3 else "PINHOLE"
    if len(values) == len(LAYOUTS[model]) and np.isfinite(values).all():
        params = expand_params(model, values)
        if (params[:2] > _MIN_GIVEN_FOCAL_RATIO * max(size)).all():
            return params
    raise InputError(
        f"`intrinsics` must be the {len(LAYOUTS[model])} numbers of the model {model}, with focal lengths in "
        f"pixels, not {text!r}."
    )


def _apply_known_model(scene: Scene, path: Path, identified: Array, options: CameraOptions) -> Scene:
    """Give the views that are in the COLMAP model at `path` its intrinsics and poses, fixed or as priors."""
    rows, cameras, poses = match_views_by_name(scene.views, read_model(path, tracks=False), path)
    if options.trust_intrinsics != "ignore":
        cameras = cameras.replace(focal_std=np.full(len(cameras), _given_focal_std(options)))
        scene = assign_cameras(scene, rows, cameras, identified)
    if options.trust_poses != "ignore":
        prior_std = [np.radians(options.rotation_doubt), options.position_doubt]
        pose_std = prior_std if options.trust_poses == "prior" else 0.0
        scene = scene.replace(views=scene.views.assign(rows, known_pose=poses, pose_std=pose_std))
    return scene
