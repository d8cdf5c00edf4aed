"""The source that renders a synthetic scene, with true poses and depth."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
from annotated_types import Ge, Le, Lt

from recon.core import Array, Cameras, Context, Scene, Source, Tracks
from recon.core.files import file_digest, link_file, write_atomically
from recon.geometry.bundle import Bundle
from recon.plugins.common.formats.colmap_writing import MODEL_FILES, write_model
from recon.plugins.common.images.reading import encode_jpeg
from recon.plugins.source.cameras import CameraOptions, build_scene
from recon.plugins.source.photos import Photo
from recon.plugins.source.rendered.drawing import MAX_DISTANCE_M, draw, simulate_sensor
from recon.plugins.source.rendered.room import WALL_DISTANCE_M, Quads, build_camera_path, build_room
from recon.plugins.source.supported import MAX_VIEWS

_Fraction = Annotated[float, Ge(0), Le(1)]

_FOCAL_RATIO = 0.9  # of the focal length to the image width
_TWIN_POSITIONS = (0.1, 0.85)  # of the two identical boxes, as fractions of the walk


@dataclass(frozen=True)
class Rendered(Source):
    """Renders a walk through a textured room. It writes images/, depth/ (in millimetres) and the true model, truth/,
    to the output folder."""

    files = tuple(f"truth/{name}" for name in MODEL_FILES)
    makes_own_input = True

    views: Annotated[int, Ge(2), Le(MAX_VIEWS)] = 16
    """The number of images."""
    width: Annotated[int, Ge(64), Le(10_000)] = 640
    """The image width in pixels. The height is three quarters of it."""
    overlap: Annotated[float, Ge(0), Lt(1)] = 0.85
    """The fraction of the wall that each view has in common with the next."""
    loop: bool = False
    """Whether the walk ends where it began."""
    heading: float = 0.0
    """The viewing direction in degrees, from 0, which faces the wall, toward the direction of the walk."""
    blank: _Fraction = 0.0
    """The fraction of the walk, at its end, where nothing has texture."""
    repeat: _Fraction = 0.0
    """The fraction of the surfaces that are tiled with one repeating pattern."""
    twins: bool = False
    """Whether two identical boxes stand near the two ends of the walk."""
    noise: Annotated[float, Ge(0)] = 2.0
    """The standard deviation of the sensor noise, in grey levels."""
    blur: Annotated[float, Ge(0)] = 0.6
    """The standard deviation of the Gaussian blur, in pixels."""
    exposure: Annotated[float, Ge(0)] = 0.2
    """The largest change of the log exposure, up or down, in any image."""
    quality: Annotated[int, Ge(1), Le(100)] = 90
    """The JPEG quality."""
    seed: Annotated[int, Ge(0)] = 0
    """The random seed. Another seed gives another room."""

    def run(self, scene: Scene, context: Context) -> Scene:
        cache = context.scratch(self)
        names = [f"{index:06d}.jpg" for index in range(self.views)]
        room, poses = self.layout()
        tasks = [
            (self, _nearby_quads(room, pose), pose, index, cache / names[index]) for index, pose in enumerate(poses)
        ]
        keys = context.map("rendering", _render_view, tasks, count=self.views)

        paths = [context.staging / "images" / name for name in names]
        for path in paths:
            depth_name = path.with_suffix(".png").name
            link_file(cache / path.name, path)
            link_file(cache / depth_name, context.staging / "depth" / depth_name)
        truth = Bundle(poses, np.zeros(self.views, int), self.camera, Tracks.empty())
        write_model(context.staging / "truth", truth, np.array(names))
        photos = [Photo(key, self._image_size) for key in keys]
        return build_scene(names, paths, photos, CameraOptions())

    @property
    def _image_size(self) -> tuple[int, int]:
        return self.width, 3 * self.width // 4

    @property
    def camera(self) -> Cameras:
        """The true camera, a centred pinhole."""
        width, height = self._image_size
        focal = _FOCAL_RATIO * width
        return Cameras.known((width, height), [focal, focal, width / 2, height / 2])

    def layout(self) -> tuple[Quads, Array]:
        """Return the room, and the true (views, 3, 4) `cam_from_world`, in metres."""
        rng = np.random.default_rng(self.seed)
        step = (1 - self.overlap) * WALL_DISTANCE_M / _FOCAL_RATIO
        poses, radius = build_camera_path(self.views, step, self.loop, self.heading, rng)
        walk_angle = 2 * math.pi if self.loop else self.views * step / radius
        twin_angles = walk_angle * np.array(_TWIN_POSITIONS if self.twins else [])
        room = build_room(radius, self._first_blank_angle(walk_angle, radius), self.repeat, twin_angles, rng)
        return room, poses

    def photograph(self, room: Quads, cam_from_world: Array, index: int) -> tuple[Array, Array]:
        """Render one view from a (3, 4) pose. `index` seeds its noise and exposure.

        Returns (height, width, 3) uint8 RGB, and (height, width) depth along z in metres.
        """
        image, depth = draw(room, self.camera, cam_from_world)
        rng = np.random.default_rng([self.seed, index])
        return simulate_sensor(image, self.noise, self.blur, self.exposure, rng), depth

    def _first_blank_angle(self, walk_angle: float, radius: float) -> float:
        """Return the angle around the ring, in radians, from which the room has no texture."""
        if not self.blank:
            return math.inf
        extent = walk_angle
        if self.blank == 1:  # include what the first view sees behind the start
            extent += 2 * (WALL_DISTANCE_M / radius)
        return walk_angle - self.blank * extent


def _nearby_quads(room: Quads, cam_from_world: Array) -> Quads:
    """Select the quads within drawing distance, so that a task does not carry the whole room."""
    centre = -cam_from_world[:, 3] @ cam_from_world[:, :3]
    return room.select(np.linalg.norm(room.corner - centre, axis=1) < MAX_DISTANCE_M)


def _render_view(context: Context, source: Rendered, room: Quads, pose: Array, index: int, path: Path) -> str:
    """Write a view's JPEG to `path` and its depth beside it, unless they are cached. Returns the JPEG's digest."""
    if not path.exists():
        image, depth = source.photograph(room, pose, index)
        depth_mm = np.round(depth * 1000).astype(np.uint16)
        _, depth_png = cv2.imencode(".png", depth_mm)
        write_atomically(path.with_suffix(".png"), depth_png.tobytes())
        write_atomically(path, encode_jpeg(image, source.quality))
    return file_digest(path)
