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
from recon.core.files import file_digest, link_file, write_atomically
from recon.core.inventory import Inventory
from recon.plugins.common.images.reading import encode_jpeg
from recon.plugins.source.decoding import Frame, VideoReader
from recon.plugins.source.depth_check import check_against_matches
from recon.plugins.source.folder import Masked
from recon.plugins.source.listing import Listing, input_names, refuse_too_many
from recon.plugins.source.photos import Photo
from recon.plugins.source.selection import sharp_and_spaced

_WAITING = 4  # decoded frames
_EXTRACTION_FORMAT = 2  # frames that an earlier version left in the cache say nothing of damage


@dataclass(frozen=True)
class Video(Masked):
    """The frames of a video, written upright to images/ in the output folder and named by their index."""

    frames: Literal["chosen", "all"] = "chosen"
    """Whether to choose a video's frames by sharpness and parallax, or to take them all."""
    spacing: Annotated[float, Gt(0)] = 0.07
    """How far the image moves between chosen frames, as a share of its diagonal."""

    def run(self, scene: Scene, context: Context) -> Scene:
        return check_against_matches(self.read_video(context, self.list_files(context)), context)

    def read_video(self, context: Context, files: Listing) -> Scene:
        """The views of the one video among some files."""
        if len(files.videos) != 1:
            raise InputError(f"{context.input} holds {len(files.videos)} videos. Name the one to reconstruct.")
        (video,) = files.videos
        if not video.is_file():  # reading a pipe would never end
            raise InputError(f"Cannot read {video} as a video: it is not a regular file.")
        folder = context.scratch(file_digest(video), self.frames, self.spacing, _EXTRACTION_FORMAT)
        listing = _extracted_before(folder) or self._extract(video, folder)
        damage = listing["damage"]
        if len(listing["frames"]) < 2:
            cause = f"is too damaged: {damage}" if damage else "is a single image, or its camera does not move"
            raise InputError(f"{video} {cause}. It takes two views.")
        names, keys, sizes, times = map(list, zip(*listing["frames"], strict=True))
        paths = [context.staging / "images" / name for name in names]
        for path in paths:
            link_file(folder / path.name, path)
        photos = [Photo(key, tuple(size), device="video") for key, size in zip(keys, sizes, strict=True)]
        scene = self.scene_of(names, paths, photos)
        cameras = scene.cameras.replace(assumed=np.zeros(len(scene.cameras), bool))
        inputs = Inventory.of(input_names(context, files.base, [video]), "video", damage, listing["fraction"])
        notes = (Note(f"{video.name} is damaged: {damage}."),) if damage else ()
        scene = Scene(scene.views.replace(time=np.array(times)), cameras, notes=notes, inputs=inputs)
        return self.with_companions(scene, context, files)

    def _extract(self, video: Path, folder: Path) -> dict[str, Any]:
        """Decode once, while other threads convert and write."""
        listing: dict[str, Any] = {"frames": []}
        reader, waiting = VideoReader(video), deque[Future[Any]]()
        frames = reader.frames()
        with ThreadPoolExecutor(_WAITING) as writers:
            for frame in frames if self.frames == "all" else sharp_and_spaced(frames, self.spacing):
                waiting.append(writers.submit(_write, frame, folder))
                if len(waiting) > _WAITING:
                    listing["frames"].append(waiting.popleft().result())
                    refuse_too_many(len(listing["frames"]), video)
            listing["frames"] += [future.result() for future in waiting]
        listing["fraction"], listing["damage"] = reader.describe_damage()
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
