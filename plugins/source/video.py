"""A video file."""

import contextlib
import json
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Gt

from recon.core import Context, InputError, Note, Scene
from recon.plugins.common.files import file_digest, link_file, write_atomically
from recon.plugins.common.images import encode_jpeg
from recon.plugins.source.decoding import Frame, frames_of, sharp_and_spaced
from recon.plugins.source.folder import Masked
from recon.plugins.source.listing import find_videos, refuse_too_many
from recon.plugins.source.photos import Photo

_WAITING = 4  # decoded frames


@dataclass(frozen=True)
class Video(Masked):
    """The frames of a video, written upright to images/ in the output folder and named by their index."""

    frames: Literal["chosen", "all"] = "chosen"
    """Whether to choose a video's frames by sharpness and parallax, or to take them all."""
    spacing: Annotated[float, Gt(0)] = 0.07
    """How far the image moves between chosen frames, as a share of its diagonal."""

    def run(self, scene: Scene, context: Context) -> Scene:
        videos = find_videos(context.input, context.out) if context.input.is_dir() else [context.input]
        if len(videos) != 1:
            raise InputError(f"{context.input} holds {len(videos)} videos. Name the one to reconstruct.")
        folder = context.scratch(file_digest(videos[0]), self.frames, self.spacing)
        listing = _extracted_before(folder) or self._extract(videos[0], folder)
        if len(listing["frames"]) < 2:
            raise InputError(f"{videos[0]} is a single image, or its camera does not move. It takes two views.")
        names, keys, sizes, times = map(list, zip(*listing["frames"], strict=True))
        paths = [context.staging / "images" / name for name in names]
        for path in paths:
            link_file(folder / path.name, path)
        photos = [Photo(key, tuple(size), device="video") for key, size in zip(keys, sizes, strict=True)]
        scene = self.scene_of(names, paths, photos)
        cameras = scene.cameras.replace(assumed=np.zeros(len(scene.cameras), bool))
        scene = Scene(scene.views.replace(time=np.array(times)), cameras, notes=tuple(map(Note, listing["problems"])))
        return self.with_masks(scene, context, [videos[0].parent], [False] * len(names))

    def _extract(self, video: Path, folder: Path) -> dict[str, Any]:
        """Decode once, while other threads convert and write."""
        listing: dict[str, Any] = {"frames": [], "problems": []}
        frames, waiting = frames_of(video, listing["problems"]), deque[Future[Any]]()
        with ThreadPoolExecutor(_WAITING) as writers:
            for frame in frames if self.frames == "all" else sharp_and_spaced(frames, self.spacing):
                waiting.append(writers.submit(_write, frame, folder))
                if len(waiting) > _WAITING:
                    listing["frames"].append(waiting.popleft().result())
                    refuse_too_many(len(listing["frames"]), video)
            listing["frames"] += [future.result() for future in waiting]
        write_atomically(folder / "frames.json", json.dumps(listing).encode())
        return listing


def _write(frame: Frame, folder: Path) -> tuple[str, str, tuple[int, ...], float]:
    path, pixels = folder / f"{frame.index:06d}.jpg", frame.rgb()
    write_atomically(path, encode_jpeg(pixels, 93))
    return path.name, file_digest(path), pixels.shape[1::-1], frame.time


def _extracted_before(folder: Path) -> dict[str, Any] | None:
    with contextlib.suppress(OSError, ValueError):
        listing = json.loads((folder / "frames.json").read_bytes())
        if all(file_digest(folder / name) == key for name, key, *_ in listing["frames"]):
            return listing
    return None
