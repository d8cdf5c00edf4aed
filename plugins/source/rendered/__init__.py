"""A synthetic scene with true poses and depth."""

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
from recon.plugins.source.photos import Photo
from recon.plugins.source.rendered.drawing import draw, photographed
from recon.plugins.source.rendered.room import DISTANCE, Quads, furnish, walk
from recon.plugins.source.sensors import Calibration

Share = Annotated[float, Ge(0), Le(1)]


@dataclass(frozen=True)
class Rendered(Source):
    """Draws a walk through a textured room, into images/, depth/ (in millimetres) and truth/ of the output folder."""

    files = tuple(f"truth/{name}" for name in MODEL_FILES)
    makes_own_input = True

    views: Annotated[int, Ge(2), Le(50_000)] = 16
    """How many images."""
    width: Annotated[int, Ge(64), Le(10_000)] = 640
    """In pixels. The height is three quarters of it."""
    overlap: Annotated[float, Ge(0), Lt(1)] = 0.85
    """The share of the wall that one view has in common with the next."""
    loop: bool = False
    """Whether the walk ends where it began."""
    heading: float = 0.0
    """Degrees from facing the wall toward looking ahead."""
    blank: Share = 0.0
    """The share of the walk, at its end, where nothing has texture."""
    repeat: Share = 0.0
    """The share of the surfaces that are tiled with one pattern."""
    twins: bool = False
    """Whether two identical boxes stand near the two ends of the walk."""
    noise: Annotated[float, Ge(0)] = 2.0
    """Sensor noise, in grey levels."""
    blur: Annotated[float, Ge(0)] = 0.6
    """The lens's blur, in pixels."""
    exposure: Annotated[float, Ge(0)] = 0.2
    """The most that the log of the exposure varies."""
    quality: Annotated[int, Ge(1), Le(100)] = 90
    """JPEG quality."""
    seed: Annotated[int, Ge(0)] = 0
    """Another seed gives another room."""

    def run(self, scene: Scene, context: Context) -> Scene:
        folder, names = context.scratch(self), [f"{index:06d}.jpg" for index in range(self.views)]
        room, poses = self.layout()
        near = (room.select(np.linalg.norm(room.corner + pose[:, 3] @ pose[:, :3], axis=1) < 40) for pose in poses)
        tasks = ((self, quads, poses[i], i, folder / names[i]) for i, quads in enumerate(near))
        keys = context.map("rendering", _render, tasks, count=self.views)
        for name in names:
            link_file(folder / name, context.staging / "images" / name)
            link_file((folder / name).with_suffix(".png"), (context.staging / "depth" / name).with_suffix(".png"))
        truth = Bundle(poses, np.zeros(self.views, int), self.camera, Tracks.empty())
        write_model(context.staging / "truth", truth, np.array(names))
        size = self.width, 3 * self.width // 4
        paths = [context.staging / "images" / name for name in names]
        return Calibration().scene_of(names, paths, [Photo(key, size) for key in keys])

    @property
    def camera(self) -> Cameras:
        """The true camera."""
        size, focal = (self.width, 3 * self.width // 4), 0.9 * self.width
        return Cameras.known(size, [focal, focal, size[0] / 2, size[1] / 2])

    def layout(self) -> tuple[Quads, Array]:
        """The room, and the true `cam_from_world` of every view."""
        rng, step = np.random.default_rng(self.seed), (1 - self.overlap) * DISTANCE / 0.9
        poses, radius = walk(self.views, step, self.loop, self.heading, rng)
        span, margin = 2 * math.pi if self.loop else self.views * step / radius, DISTANCE / radius
        blank_from = span - self.blank * (span + 2 * margin * (self.blank == 1)) if self.blank else math.inf
        return furnish(radius, blank_from, self.repeat, span * np.array([0.1, 0.85] * self.twins), rng), poses

    def photograph(self, room: Quads, cam_from_world: Array, index: int) -> tuple[Array, Array]:
        """One view's 8-bit image and its depth in metres."""
        image, depth = draw(room, self.camera, cam_from_world)
        rng = np.random.default_rng([self.seed, index])
        return photographed(image, self.noise, self.blur, self.exposure, rng), depth


def _render(context: Context, options: Rendered, room: Quads, pose: Array, index: int, path: Path) -> str:
    if not path.exists():
        image, depth = options.photograph(room, pose, index)
        millimetres = np.round(depth * 1000).astype(np.uint16)
        write_atomically(path.with_suffix(".png"), cv2.imencode(".png", millimetres)[1].tobytes())
        write_atomically(path, encode_jpeg(image, options.quality))
    return file_digest(path)
