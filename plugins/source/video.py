"""The source that reads a video file."""

import contextlib
import json
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
from annotated_types import Gt

from recon.core import Context, InputError, Note, Scene
from recon.core.files import file_digest, link_file, write_atomically
from recon.core.inventory import Inventory
from recon.plugins.common.images.reading import encode_jpeg
from recon.plugins.source.base import FileSource
from recon.plugins.source.cameras import build_scene
from recon.plugins.source.decoding import Frame, VideoReader
from recon.plugins.source.frame_selection import select_frames
from recon.plugins.source.listing import Listing, inventory_names
from recon.plugins.source.photos import Photo
from recon.plugins.source.supported import check_view_count

_MAX_PENDING_FRAMES = 4  # decoded frames that wait in memory to be written, each on a thread of its own
_JPEG_QUALITY = 93
_INDEX_FILE = "frames.json"
_INDEX_VERSION = 2  # in the cache key, so that an index in another format is never read


class _FrameFile(NamedTuple):
    """A frame that was written to the cache."""

    name: str
    key: str
    size: tuple[int, int]
    time: float


class _Extraction(NamedTuple):
    """The content of the index file: the frames, and what `VideoReader.describe_damage` returned."""

    frames: list[_FrameFile]
    fraction: float
    damage: str


@dataclass(frozen=True)
class Video(FileSource):
    """Reads a video. Its frames are written upright to images/ in the output folder, named by their index."""

    frames: Literal["chosen", "all"] = "chosen"
    """Whether to choose the frames of a video by sharpness and parallax, or to take them all."""
    spacing: Annotated[float, Gt(0)] = 0.07
    """How far the image moves from one chosen frame to the next, as a fraction of its diagonal."""

    def read_views(self, context: Context, listing: Listing) -> Scene:
        """Make a view of each chosen frame of the listing's only video."""
        video = _only_video(context, listing)
        cache = context.scratch(file_digest(video), self.frames, self.spacing, _INDEX_VERSION)
        frames, fraction, damage = _load_extraction(cache) or self._extract_frames(video, cache)
        if len(frames) < 2:
            cause = f"is too damaged: {damage}" if damage else "is a single image, or its camera does not move"
            raise InputError(f"{video} {cause}. It takes two views.")

        names = [frame.name for frame in frames]
        paths = [context.staging / "images" / name for name in names]
        for path in paths:
            link_file(cache / path.name, path)
        photos = [Photo(frame.key, frame.size, device="video") for frame in frames]
        scene = build_scene(names, paths, photos, self)

        views = scene.views.replace(time=np.array([frame.time for frame in frames]))
        cameras = scene.cameras.replace(assumed=np.zeros(len(scene.cameras), bool))
        notes = (Note(f"{video.name} is damaged: {damage}."),) if damage else ()
        inputs = Inventory.of(inventory_names(context, listing.base, [video]), "video", damage, fraction)
        return Scene(views, cameras, notes=notes, inputs=inputs)

    def _extract_frames(self, video: Path, cache: Path) -> _Extraction:
        """Decode the video once, while other threads convert the chosen frames and write them to `cache`."""
        reader = VideoReader(video)
        frames = reader.frames()
        if self.frames == "chosen":
            frames = select_frames(frames, self.spacing)

        written = []
        pending: deque[Future[_FrameFile]] = deque()
        with ThreadPoolExecutor(_MAX_PENDING_FRAMES) as writers:
            for frame in frames:
                pending.append(writers.submit(_write_frame, frame, cache))
                if len(pending) > _MAX_PENDING_FRAMES:
                    written.append(pending.popleft().result())
                    check_view_count(len(written), video)
            written += [future.result() for future in pending]

        fraction, damage = reader.describe_damage()
        extraction = _Extraction(written, fraction, damage)
        index = json.dumps(extraction._asdict())
        write_atomically(cache / _INDEX_FILE, index.encode())
        return extraction


def _only_video(context: Context, listing: Listing) -> Path:
    if len(listing.videos) != 1:
        raise InputError(f"{context.input} holds {len(listing.videos)} videos. Name the one to reconstruct.")
    video = listing.videos[0]
    if not video.is_file():  # reading a pipe would never end
        raise InputError(f"Cannot read {video} as a video: it is not a regular file.")
    return video


def _write_frame(frame: Frame, folder: Path) -> _FrameFile:
    path = folder / f"{frame.index:06d}.jpg"
    pixels = frame.to_rgb()
    write_atomically(path, encode_jpeg(pixels, _JPEG_QUALITY))
    height, width, _ = pixels.shape
    return _FrameFile(path.name, file_digest(path), (width, height), frame.time)


def _load_extraction(cache: Path) -> _Extraction | None:
    """Load what an earlier run extracted, provided that all of its frames are intact."""
    with contextlib.suppress(OSError, ValueError):
        index = json.loads((cache / _INDEX_FILE).read_bytes())
        frames = [_FrameFile(name, key, (width, height), time) for name, key, (width, height), time in index["frames"]]
        if all(file_digest(cache / frame.name) == frame.key for frame in frames):
            return _Extraction(frames, index["fraction"], index["damage"])
    return None
