"""Reading a view's pixels and mask, at the size that is wanted."""

import math
import os
import struct
import threading
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from recon.core import Array, InputError, View
from recon.geometry.orientation import invert_orientation, orient_image, orient_size

MAX_PIXELS = 250_000_000
READ_ERRORS = (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError)
"""What Pillow raises for a file that it cannot decode."""
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF", "JPEG2000", "BMP", "PPM", "GIF")
_RAISING_LIMIT = threading.Lock()


@cache
def _openers() -> list[Any]:
    """Pillow's opener and signature test for each format."""
    import pillow_heif

    pillow_heif.register_heif_opener()
    Image.init()
    return [Image.OPEN[name] for name in _FORMATS if name in Image.OPEN]


def open_image(path: str | Path) -> Image.Image:
    """An image file of any supported format, not yet decoded. The caller holds its size against `MAX_PIXELS`.

    `Image.open` has a lower limit, which belongs to the whole process. So its openers are called here.
    """
    with Path(path).open("rb") as file:
        signature = file.read(16)
    try:
        opener = next(opener for opener, accepts in _openers() if accepts(signature) is True)
        return opener(os.fspath(path))
    except (StopIteration, SyntaxError, IndexError, TypeError, struct.error):
        raise UnidentifiedImageError("it is not an image") from None
    except Image.DecompressionBombError:  # the openers of TIFF and WebP apply that limit themselves
        with _RAISING_LIMIT:
            limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
            try:
                return opener(os.fspath(path))
            finally:
                Image.MAX_IMAGE_PIXELS = limit


def read_orientation(image: Image.Image) -> int:
    """The EXIF code that shows the stored pixels upright."""
    code = image.getexif().get(ExifTags.Base.Orientation)
    return code if isinstance(code, int) and 1 <= code <= 8 else 1


def orientation_applied_by_pillow(image: Image.Image) -> int:
    """The code that Pillow applies of its own accord, as it does to TIFF alone."""
    return read_orientation(image) if image.format == "TIFF" else 1


def size_with_area(size: tuple[int, int], pixels: float, max_zoom: float = 1.0) -> tuple[int, int]:
    """`size` scaled to about this many pixels, but enlarged by at most `max_zoom`."""
    zoom = min(math.sqrt(pixels / (size[0] * size[1])), max_zoom)
    return max(1, round(size[0] * zoom)), max(1, round(size[1] * zoom))


def pixel_grid(size: Any, cells: Any = None) -> Array:
    """The centres of an image's pixels, or of a grid of (columns, rows) stretched over it, as (rows, columns, 2)."""
    axes = ((np.arange(count) + 0.5) * side / count for side, count in zip(size, cells or size, strict=True))
    return np.stack(np.meshgrid(*axes), axis=-1)


def read_grey(view: View, size: tuple[int, int] | None = None) -> Array:
    """The view as 8-bit grey, at its own size or another."""
    return _read(view.path, view.exif_orientation, size or view.size, "L")


def read_colour(view: View, size: tuple[int, int] | None = None) -> Array:
    """The view as 8-bit RGB."""
    return _read(view.path, view.exif_orientation, size or view.size, "RGB")


def read_mask(view: View, size: tuple[int, int] | None = None) -> Array | None:
    """Which pixels to use, or None for all. A mask file leaves out its zeros, and alpha what is transparent."""
    if not view.mask:
        return None
    size = size or view.size
    files = [(view.path, False)] + ([(view.mask, True)] if view.mask != view.path else [])
    usable = np.ones(size[::-1], bool)
    for path, by_value in files:
        with open_image(path) as image:
            code = orientation_applied_by_pillow(image)
            mask = np.asarray(image.convert("RGBA"))
        kept = (mask[..., 3] > 127) & (mask[..., :3].any(-1) | (not by_value))
        kept = orient_image(orient_image(kept, invert_orientation(code)), view.exif_orientation)
        usable &= resize(kept.astype(np.uint8) * 255, size) > 127
    return usable


def resize(image: Array, size: tuple[int, int]) -> Array:
    """An image at another size, without aliasing."""
    if image.shape[1::-1] == size:
        return image
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if size[0] < 0.7 * image.shape[1] else cv2.INTER_LINEAR)


def encode_jpeg(rgb: Array, quality: int = 95) -> bytes:
    """An RGB image as a JPEG file's bytes."""
    return cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def _read(path: str, turn: int, size: tuple[int, int], mode: str) -> Array:
    stored_size = orient_size(size, turn)
    try:
        with open_image(path) as image:
            code, full = orientation_applied_by_pillow(image), image.size
            drafted = image.draft(mode, stored_size)  # a JPEG decodes straight to a half, a quarter or an eighth
            pixels = convert_to_8_bits(image, mode)
    except READ_ERRORS as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    if drafted and drafted[1][2:] != pixels.shape[1::-1] and pixels.shape[1::-1] != full:
        # The last row and column stand for part of a block only, and must not stretch the image.
        return orient_image(np.asarray(Image.fromarray(pixels).resize(stored_size, box=drafted[1])), turn)
    return orient_image(resize(orient_image(pixels, invert_orientation(code)), stored_size), turn)


def convert_to_8_bits(image: Image.Image, mode: str) -> Array:
    """The pixels of an image of any depth and colour space, in Pillow's mode `L` or `RGB`."""
    if image.mode == "LAB":  # Pillow converts it to RGB only
        image = image.convert("RGB")
    if image.mode.startswith(("I", "F")):  # Pillow would clip these
        deep = np.nan_to_num(np.asarray(image, np.float32))
        white = next((limit for limit in (1, 255, 4095, 65535) if deep.max() <= limit), deep.max())
        image = Image.fromarray(np.clip(deep * (255 / white) + 0.5, 0, 255).astype(np.uint8))
    return np.asarray(image if image.mode == mode else image.convert(mode))
