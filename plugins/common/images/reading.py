"""Read a view's image and mask at any size. Sizes are (width, height) in pixels."""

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
from recon.geometry.orientation import IDENTITY, invert_orientation, orient_image, orient_size

MAX_PIXELS = 250_000_000
"""The largest number of pixels in an image that recon reads."""
MIN_OPAQUE_ALPHA = 128
"""A pixel with a lower alpha, of 255, counts as transparent."""
READ_ERRORS = (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError)
"""What Pillow raises for a file that it cannot decode."""

_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF", "JPEG2000", "BMP", "PPM", "GIF")
_SIGNATURE_BYTES = 16  # by which Pillow recognises a format
_WHITE_LEVELS = (1, 255, 4095, 65535)  # of floats, and of 8, 12 and 16 bits: a deep image gets the lowest that fits
_MIN_LINEAR_SCALE = 0.7  # to shrink an image further, pixels are averaged, since linear interpolation would alias
_PILLOW_LIMIT_LOCK = threading.Lock()


def read_grey(view: View, size: tuple[int, int] | None = None) -> Array:
    """Read a view's image as grey levels.

    `size` is the (width, height) in pixels to resize it to, and defaults to `view.size`. The image is oriented as the
    view's camera and keypoints are, which need not be upright. It is neither undistorted nor masked.

    Returns a (height, width) uint8 array, which may be read-only. Raises `InputError` if the file cannot be decoded.
    """
    return _read_pixels(view.path, view.exif_orientation, size or view.size, "L")


def read_colour(view: View, size: tuple[int, int] | None = None) -> Array:
    """Read a view's image in colour.

    `size` is the (width, height) in pixels to resize it to, and defaults to `view.size`. The image is oriented as the
    view's camera and keypoints are, which need not be upright. It is neither undistorted nor masked.

    Returns a (height, width, 3) uint8 array in RGB order, which may be read-only. Raises `InputError` if the file
    cannot be decoded.
    """
    return _read_pixels(view.path, view.exif_orientation, size or view.size, "RGB")


def read_mask(view: View, size: tuple[int, int] | None = None) -> Array | None:
    """Read which of a view's pixels may be used.

    A pixel is excluded where the view's mask file is black or transparent, or where the image itself is transparent.
    `size` is the (width, height) in pixels to resize the mask to, and defaults to `view.size`.

    Returns a (height, width) bool array that lines up with `read_grey` and `read_colour`, and is true for the pixels
    to use. Returns None if the view has no mask, so that every pixel may be used.
    """
    if not view.mask:
        return None
    size = size or view.size
    usable = _read_usable_pixels(view.path, view.exif_orientation, size, exclude_black=False)
    if view.mask != view.path:
        usable &= _read_usable_pixels(view.mask, view.exif_orientation, size, exclude_black=True)
    return usable


def open_image(path: str | Path) -> Image.Image:
    """Open an image file of any supported format, without decoding it. The caller checks it against `MAX_PIXELS`.

    `Image.open` enforces a lower limit, which is a setting of the whole process. So Pillow's openers are called
    directly.
    """
    with Path(path).open("rb") as file:
        signature = file.read(_SIGNATURE_BYTES)
    try:
        opener = next(opener for opener, accepts in _load_openers() if accepts(signature) is True)
        return opener(os.fspath(path))
    except (StopIteration, SyntaxError, IndexError, TypeError, struct.error):
        raise UnidentifiedImageError("it is not an image") from None
    except Image.DecompressionBombError:  # the openers of TIFF and WebP enforce that limit themselves
        with _PILLOW_LIMIT_LOCK:
            former_limit = Image.MAX_IMAGE_PIXELS
            Image.MAX_IMAGE_PIXELS = MAX_PIXELS
            try:
                return opener(os.fspath(path))
            finally:
                Image.MAX_IMAGE_PIXELS = former_limit


def read_orientation(image: Image.Image) -> int:
    """Return the EXIF code that shows the stored pixels upright. An absent or invalid tag gives 1."""
    code = image.getexif().get(ExifTags.Base.Orientation)
    return code if isinstance(code, int) and 1 <= code <= 8 else IDENTITY


def orientation_applied_by_pillow(image: Image.Image) -> int:
    """Return the EXIF code that Pillow applies unasked when it decodes the image, as it does for TIFF alone."""
    return read_orientation(image) if image.format == "TIFF" else IDENTITY


def convert_to_8_bits(image: Image.Image, mode: str) -> Array:
    """Decode an image of any bit depth and colour space to uint8.

    Returns (height, width) for Pillow's mode `L`, and (height, width, 3) for `RGB`.
    """
    if image.mode == "LAB":  # Pillow converts it to RGB only
        image = image.convert("RGB")
    if image.mode.startswith(("I", "F")):  # Pillow would clip these
        values = np.nan_to_num(np.asarray(image, np.float32))
        brightest = values.max()
        white = next((level for level in _WHITE_LEVELS if brightest <= level), brightest)
        scaled = np.clip(values * (255 / white) + 0.5, 0, 255)
        image = Image.fromarray(scaled.astype(np.uint8))
    return np.asarray(image if image.mode == mode else image.convert(mode))


def size_with_area(size: tuple[int, int], pixels: float, max_scale: float = 1.0) -> tuple[int, int]:
    """Scale `size` to an area of about `pixels`, keeping its shape, but enlarge it by at most `max_scale`."""
    width, height = size
    scale = min(math.sqrt(pixels / (width * height)), max_scale)
    return max(1, round(width * scale)), max(1, round(height * scale))


def pixel_grid(size: Any, cells: Any = None) -> Array:
    """Return (rows, columns, 2) the x and y in pixels of the cell centres of a grid stretched over an image of `size`.

    `cells` is the grid's (columns, rows). By default each pixel is a cell.
    """
    width, height = size
    columns, rows = cells or size
    x = (np.arange(columns) + 0.5) * width / columns
    y = (np.arange(rows) + 0.5) * height / rows
    return np.stack(np.meshgrid(x, y), axis=-1)


def resize(image: Array, size: tuple[int, int]) -> Array:
    """Resize a (height, width, ...) image without aliasing. If it already has `size`, it is returned as it is."""
    if _size_of(image) == size:
        return image
    shrinks_much = size[0] < _MIN_LINEAR_SCALE * image.shape[1]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if shrinks_much else cv2.INTER_LINEAR)


def encode_jpeg(rgb: Array, quality: int = 95) -> bytes:
    """Encode a (height, width, 3) uint8 RGB image as the bytes of a JPEG file."""
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return encoded.tobytes()


@cache
def _load_openers() -> list[Any]:
    """Return Pillow's opener and signature test for each supported format."""
    import pillow_heif

    pillow_heif.register_heif_opener()
    Image.init()
    return [Image.OPEN[name] for name in _FORMATS if name in Image.OPEN]


def _size_of(image: Array) -> tuple[int, int]:
    return image.shape[1], image.shape[0]


def _read_pixels(path: str, orientation: int, size: tuple[int, int], mode: str) -> Array:
    """Decode a file to 8 bits, and bring it to `size` with `orientation` applied."""
    stored_size = orient_size(size, orientation)
    try:
        with open_image(path) as image:
            applied = orientation_applied_by_pillow(image)
            full_size = image.size
            draft = image.draft(mode, stored_size)  # a JPEG decodes straight to a half, a quarter or an eighth
            pixels = convert_to_8_bits(image, mode)
    except READ_ERRORS as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error

    if draft and _size_of(pixels) not in (full_size, draft[1][2:]):
        # The draft's last row and column stand for part of a block only. Its box says where the image really ends.
        _, box = draft
        stored = np.asarray(Image.fromarray(pixels).resize(stored_size, Image.Resampling.BILINEAR, box))
    else:
        stored = orient_image(pixels, invert_orientation(applied))
        stored = resize(stored, stored_size)
    return orient_image(stored, orientation)


def _read_usable_pixels(path: str, orientation: int, size: tuple[int, int], exclude_black: bool) -> Array:
    """Read which pixels of a file are opaque and, if `exclude_black`, not black."""
    with open_image(path) as image:
        applied = orientation_applied_by_pillow(image)
        rgba = np.asarray(image.convert("RGBA"))
    usable = rgba[..., 3] >= MIN_OPAQUE_ALPHA
    if exclude_black:
        usable &= rgba[..., :3].any(-1)
    usable = orient_image(usable, invert_orientation(applied))
    usable = orient_image(usable, orientation)
    return resize(usable.astype(np.uint8) * 255, size) > 127
