"""The file types and sizes that recon accepts as input."""

from pathlib import Path

from recon.core import InputError
from recon.plugins.common.images.reading import MAX_PIXELS

JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo")
IMAGE_SUFFIXES = (
    *JPEG_SUFFIXES, ".png", ".tif", ".tiff", ".webp", ".heic", ".heif", ".hif", ".avif", ".jp2", ".bmp", ".ppm", ".pgm",
    ".pnm",
)  # fmt: skip
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".avi", ".webm", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".3gp")

MAX_VIEWS = 50_000
"""The largest number of views that one run takes."""
_MIN_SIDE_PX = 32  # a smaller image is an icon or a thumbnail
_MAX_ASPECT_RATIO = 16  # a longer image is a strip, whose warped copies would be very large and mostly empty


def check_view_count(count: int, path: Path) -> None:
    """Raise InputError, naming `path`, if `count` exceeds `MAX_VIEWS`."""
    if count > MAX_VIEWS:
        raise InputError(f"{path} has more than {MAX_VIEWS:,} views, the most that one run takes. Split it up.")


def check_pixel_count(size: tuple[int, int], path: Path) -> None:
    """Raise InputError, naming `path`, if an image of this width and height exceeds `MAX_PIXELS`."""
    width, height = size
    if width * height > MAX_PIXELS:
        raise InputError(
            f"{path} has {width} x {height} pixels, and the limit is {MAX_PIXELS // 10**6} million. "
            "Shrink it or remove it."
        )


def explain_unusable_size(size: tuple[int, int]) -> str:
    """Say why an image of this width and height is too small or too narrow to be a view. Empty if it is usable."""
    width, height = size
    if min(size) < _MIN_SIDE_PX:
        return f"it is only {width} x {height} pixels"
    if max(size) > _MAX_ASPECT_RATIO * min(size):
        return f"it is a strip of {width} x {height} pixels, over {_MAX_ASPECT_RATIO} times as long as it is wide"
    return ""
