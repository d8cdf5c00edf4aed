"""Decode a video with PyAV, skipping its damaged stretches and measuring how much was lost."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from recon.core import Array, InputError
from recon.plugins.source.supported import check_pixel_count, explain_unusable_size

_DEFAULT_FRAME_RATE = 30  # per second, if FFmpeg cannot tell
_MAX_DELAY_FRAMES = 0.5  # in a damaged file, a frame that comes later than expected by more than this follows a loss
_MAX_SHORTFALL_S = 0.1  # an intact file may end this much before the duration in its header,
_MAX_SHORTFALL_FRAMES = 2  # and this many frames more
_MAX_MATROSKA_GAP_BYTES = 128  # between two blocks: a larger gap is damage that the demuxer has stepped over
_TRANSPORT_PACKET_BYTES = (188, 192, 204)  # an intact MPEG transport stream's size is a multiple of one of these


@dataclass(frozen=True)
class Frame:
    """One decoded frame, still in the video's own pixel format."""

    index: int
    """Its position in the video, counting lost frames too."""
    time: float
    """Its presentation time in seconds."""
    picture: Any
    """The `av.VideoFrame`."""
    pixel_aspect: float
    """The width of a pixel over its height."""

    def to_rgb(self) -> Array:
        """Return (height, width, 3) uint8 RGB as a player shows it: with square pixels, and its rotation applied."""
        width = round(self.picture.width * self.pixel_aspect)
        pixels = self.picture.to_ndarray(format="rgb24", width=width)
        quarter_turns = round(self.picture.rotation / 90)
        return np.ascontiguousarray(np.rot90(pixels, quarter_turns))


class _Gap(NamedTuple):
    """A lost stretch of the video, in seconds."""

    start: float
    length: float


class VideoReader:
    """Decodes a video once. After damage it resumes at the next keyframe, since the frames up to that are smeared."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._count = 0  # of the frames so far, lost ones included
        self._interval = 1 / _DEFAULT_FRAME_RATE  # seconds from one frame to the next
        self._start = 0.0  # the time at which the stream begins
        self._end = 0.0  # the time at which the last frame so far ends
        self._announced_end: float | None = None  # according to the header, if the format has one
        self._gaps: list[_Gap] = []
        self._damaged = False
        self._truncated = False  # whether the damage lasts to the end of the file

    def frames(self) -> Iterator[Frame]:
        """Yield every intact frame. Raises InputError if there is none."""
        import av

        try:
            # Opened as a file object, with no protocol allowed, a playlist in disguise cannot open anything else.
            with self.path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
                yield from self._decode(container)
        except (av.FFmpegError, OSError) as error:
            if not self._count:
                cause = error.strerror if self.path.stat().st_size else "it is empty"
                raise InputError(f"Cannot read {self.path} as a video: {cause}.") from None
            self._damaged = True
            self._truncated = True
        if not self._count:
            raise InputError(f"Cannot read {self.path} as a video: it has no frame that can be decoded.")

    def describe_damage(self) -> tuple[float, str]:
        """Return the fraction of the duration that was read, and a clause on the damage, which is empty if none.

        Call it once `frames` is exhausted.
        """
        if not self._damaged:
            return 1.0, ""
        gaps = list(self._gaps)
        read = self._end - self._start - sum(gap.length for gap in gaps)
        if self._truncated and self._announced_end:
            gaps.append(_Gap(self._end, max(self._announced_end - self._end, 0)))
        lost = sum(gap.length for gap in gaps)
        total = read + max(lost, self._interval)
        if self._truncated and not self._announced_end and not gaps:
            return read / total, f"it breaks off after {read:.1f} s, and its format does not say how long it was"
        first_loss = f", with the first loss at {gaps[0].start - self._start:.1f} s" if gaps else ""
        return read / total, f"{read:.1f} s of its {total:.1f} s could be read{first_loss}"

    def _decode(self, container: Any) -> Iterator[Frame]:
        stream = self._open_stream(container)
        self._read_timing(container, stream)
        for picture in self._intact_pictures(container, stream):
            time = self._end if picture.time is None else picture.time
            delay = time - self._end
            if self._damaged and delay > _MAX_DELAY_FRAMES * self._interval:
                self._gaps.append(_Gap(self._end, delay))
                self._count += round(delay / self._interval)
            yield Frame(self._count, time, picture, float(stream.sample_aspect_ratio or 1))
            self._count += 1
            self._end = time + self._interval

    def _open_stream(self, container: Any) -> Any:
        """Return the first video stream, or raise InputError if it cannot be decoded or has an unusable size."""
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise InputError(f"{self.path} has no video in it that can be decoded.")
        stream = container.streams.video[0]
        size = stream.codec_context.width, stream.codec_context.height  # zeros if the header does not say
        check_pixel_count(size, self.path)
        reason = explain_unusable_size(size)
        if reason and any(size):
            raise InputError(f"Cannot use the video {self.path}: {reason}.")
        stream.codec_context.thread_type = "AUTO"
        return stream

    def _read_timing(self, container: Any, stream: Any) -> None:
        """Take the frame rate, the start and the announced end from the header."""
        self._interval = 1 / float(stream.guessed_rate or _DEFAULT_FRAME_RATE)
        self._start = float((stream.start_time or 0) * stream.time_base)
        self._end = self._start
        if container.format.name == "avi":  # FFmpeg scales an AVI's duration down to the bytes that are there
            self._announced_end = float(stream.frames * stream.time_base)
        elif container.format.name not in ("mpegts", "mpeg"):  # these have no header
            duration = float(stream.duration * stream.time_base) if stream.duration else (container.duration or 0) / 1e6
            self._announced_end = min(self._start, 0) + duration

    def _intact_pictures(self, container: Any, stream: Any) -> Iterator[Any]:
        """Yield the decoded frames, skipping from any that the decoder finds damaged to the next keyframe."""
        import av

        skipping = False
        for packet in self._intact_packets(container, stream):
            try:
                pictures = packet.decode()
            except av.FFmpegError:
                skipping = True
                self._damaged = True
                continue
            for picture in pictures:
                skipping = picture.is_corrupt or (skipping and not picture.key_frame)
                self._damaged |= skipping
                if not skipping:
                    yield picture
        self._truncated |= skipping

    def _intact_packets(self, container: Any, stream: Any) -> Iterator[Any]:
        """Yield the stream's packets, skipping from any damage that demuxing reveals to the next keyframe."""
        # Matroska's demuxer steps over damage without a sign, so only the packets' byte positions show it.
        # An alpha channel is stored between the packets, and would look the same.
        watch_positions = "matroska" in container.format.name and "alpha_mode" not in stream.metadata
        bytes_read = 0
        bytes_were_skipped = False
        skipping = False
        end = self._start  # of the packets so far, of any stream
        for packet in container.demux():
            if watch_positions and packet.pos is not None:
                if bytes_read and packet.pos - bytes_read > _MAX_MATROSKA_GAP_BYTES:
                    bytes_were_skipped = True
                bytes_read = max(bytes_read, packet.pos) + packet.size
            timestamp = packet.dts if packet.pts is None else packet.pts
            time = end if timestamp is None else float(timestamp * packet.time_base)

            if packet.stream is stream and not packet.size:  # an empty packet drains the decoder
                yield packet
            elif packet.stream is stream:
                follows_loss = bytes_were_skipped and time - end > _MAX_DELAY_FRAMES * self._interval
                bytes_were_skipped = False
                needs_keyframe = skipping or follows_loss
                skipping = packet.is_corrupt or (needs_keyframe and not packet.is_keyframe)
                self._damaged |= skipping or follows_loss
                if not skipping:
                    yield packet
            duration = float((packet.duration or 0) * (packet.time_base or 0))
            end = max(end, time + duration)
        self._truncated = skipping or self._ends_early(container, end)
        self._damaged |= self._truncated

    def _ends_early(self, container: Any, end: float) -> bool:
        """Whether the packets end before the time that the header announces, or within a transport packet."""
        shortfall = (self._announced_end or end) - end
        if shortfall > _MAX_SHORTFALL_S + _MAX_SHORTFALL_FRAMES * self._interval:
            return True
        return container.format.name == "mpegts" and all(container.size % size for size in _TRANSPORT_PACKET_BYTES)
