"""A video's frames, upright, and how much of it could be read."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array, InputError
from recon.plugins.source.listing import explain_unusable_size, refuse_too_large

_MAX_STEP_FRAMES = 1.5  # from one frame to the next: in a damaged file, a longer step is a loss
_MAX_SHORTFALL_S = 0.1  # by which, with two frames more, a sound file may end before the duration in its header
_MAX_FRAMING_BYTES = 128  # between two blocks of a Matroska file
_TRANSPORT_PACKET_BYTES = 188, 192, 204


@dataclass(frozen=True)
class Frame:
    """One decoded frame, not yet converted."""

    index: int
    time: float
    picture: Any
    stretch: float
    """The width of a pixel over its height."""

    def rgb(self) -> Array:
        """As a player shows it: with square pixels, and turned by its rotation tag."""
        pixels = self.picture.to_ndarray(format="rgb24", width=round(self.picture.width * self.stretch))
        return np.ascontiguousarray(np.rot90(pixels, round(self.picture.rotation / 90)))


class VideoReader:
    """Decodes a video once. After damage it goes on from the next keyframe, as the frames up to that are smeared."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._count = 0  # of the frames so far, lost ones included
        self._interval = 1 / 30  # seconds from one frame to the next
        self._start = self._end = 0.0  # the times that the frames so far span
        self._announced_end: float | None = None  # None if the format has no header
        self._gaps: list[tuple[float, float]] = []  # the start and length of each lost stretch
        self._damaged = False
        self._cut_off = False  # whether the damage lasts to the end of the file

    def frames(self) -> Iterator[Frame]:
        """Every sound frame. Its index counts those that were lost before it."""
        import av

        try:
            # As a file, and with no protocol allowed, a playlist in disguise cannot make FFmpeg open anything else.
            with self.path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
                yield from self._decode(container)
        except (av.FFmpegError, OSError) as error:
            if not self._count:
                cause = error.strerror if self.path.stat().st_size else "it is empty"
                raise InputError(f"Cannot read {self.path} as a video: {cause}.") from None
            self._damaged = self._cut_off = True
        if not self._count:
            raise InputError(f"Cannot read {self.path} as a video: it has no frame that can be decoded.")

    def describe_damage(self) -> tuple[float, str]:
        """Once the frames are read: the fraction of the duration that they cover, and a clause on the rest, if any."""
        if not self._damaged:
            return 1.0, ""
        gaps, read = list(self._gaps), self._end - self._start - sum(length for _, length in self._gaps)
        if self._cut_off and self._announced_end:
            gaps.append((self._end, max(self._announced_end - self._end, 0)))
        total = read + max(sum(length for _, length in gaps), self._interval)
        if self._cut_off and not self._announced_end and not gaps:
            return read / total, f"it breaks off after {read:.1f} s, and its format does not say how long it was"
        where = f", with the first loss at {gaps[0][0] - self._start:.1f} s" if gaps else ""
        return read / total, f"{read:.1f} s of its {total:.1f} s could be read{where}"

    def _decode(self, container: Any) -> Iterator[Frame]:
        stream = self._open_stream(container)
        for picture in self._sound_pictures(container, stream):
            time = self._end if picture.time is None else picture.time
            if self._damaged and time - self._end > (_MAX_STEP_FRAMES - 1) * self._interval:
                self._gaps.append((self._end, time - self._end))
                self._count += round((time - self._end) / self._interval)
            yield Frame(self._count, time, picture, float(stream.sample_aspect_ratio or 1))
            self._count, self._end = self._count + 1, time + self._interval

    def _open_stream(self, container: Any) -> Any:
        """The video stream, checked, with what the header says of its timing."""
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise InputError(f"{self.path} has no video in it that can be decoded.")
        stream = container.streams.video[0]
        size = stream.codec_context.width, stream.codec_context.height
        refuse_too_large(size, self.path)
        if any(size) and (reason := explain_unusable_size(size)):
            raise InputError(f"Cannot use the video {self.path}: {reason}.")
        stream.codec_context.thread_type = "AUTO"
        self._interval = 1 / float(stream.guessed_rate or 30)
        self._start = self._end = float((stream.start_time or 0) * stream.time_base)
        if container.format.name == "avi":  # FFmpeg scales an AVI's duration down to the bytes that are there
            self._announced_end = float(stream.frames * stream.time_base)
        elif container.format.name not in ("mpegts", "mpeg"):
            duration = float(stream.duration * stream.time_base) if stream.duration else (container.duration or 0) / 1e6
            self._announced_end = min(self._start, 0) + duration
        return stream

    def _sound_pictures(self, container: Any, stream: Any) -> Iterator[Any]:
        """The decoded frames, less those from any that the decoder finds damaged up to the next keyframe."""
        import av

        smeared = False
        for packet in self._sound_packets(container, stream):
            try:
                pictures = packet.decode()
            except av.FFmpegError:
                smeared = self._damaged = True
                continue
            for picture in pictures:
                smeared = picture.is_corrupt or (smeared and not picture.key_frame)
                self._damaged |= smeared
                if not smeared:
                    yield picture
        self._cut_off |= smeared

    def _sound_packets(self, container: Any, stream: Any) -> Iterator[Any]:
        """The stream's packets, less those from any that the demuxer finds damaged up to the next keyframe."""
        matroska = "matroska" in container.format.name and "alpha_mode" not in stream.metadata
        skipping, jumped, read_to, end = False, False, 0, self._start
        for packet in container.demux():
            if matroska and packet.pos is not None:  # its demuxer steps over damage without a sign
                jumped |= bool(read_to) and packet.pos - read_to > _MAX_FRAMING_BYTES
                read_to = max(read_to, packet.pos) + packet.size
            stamp = packet.dts if packet.pts is None else packet.pts
            time = end if stamp is None else float(stamp * packet.time_base)
            if packet.stream is stream and not packet.size:  # this drains the decoder
                yield packet
            elif packet.stream is stream:
                hole, jumped = jumped and time - end > self._interval / 2, False
                skipping = packet.is_corrupt or ((skipping or hole) and not packet.is_keyframe)
                self._damaged |= skipping or hole
                if not skipping:
                    yield packet
            end = max(end, time + float((packet.duration or 0) * (packet.time_base or 0)))
        short = (self._announced_end or end) - end > _MAX_SHORTFALL_S + 2 * self._interval
        torn = container.format.name == "mpegts" and all(container.size % size for size in _TRANSPORT_PACKET_BYTES)
        self._cut_off = skipping or short or torn
        self._damaged |= self._cut_off
