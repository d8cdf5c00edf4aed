"""Inspect one image file: its size, its EXIF data, and whether it is blank or a panorama."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from recon.core import Array, Context
from recon.core.files import file_digest
from recon.geometry.arrays import Record
from recon.geometry.orientation import IDENTITY, orient_size
from recon.plugins.common.images.reading import (
    MIN_OPAQUE_ALPHA,
    READ_ERRORS,
    convert_to_8_bits,
    open_image,
    orientation_applied_by_pillow,
    read_orientation,
    resize,
)
from recon.plugins.source.supported import check_pixel_count, explain_unusable_size

EXIF_FOCAL_STD = 0.05
"""The standard deviation of the log of a focal length from EXIF data."""

_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_MM_PER_RESOLUTION_UNIT = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}  # by EXIF's code for the unit
_DEFAULT_RESOLUTION_UNIT = 2  # inches
_MIN_FOCAL_DIAGONALS = 0.15  # a shorter EXIF focal length is taken to be wrong
_MAX_FOCAL_DIAGONALS = 30  # and so is a longer one
_NO_GPS = math.nan, math.nan, math.nan

_PREVIEW_SIDE_PX = 128  # small enough to average the sensor's noise away
_MAX_BLACK_LEVEL = 12  # of 255: a preview with no brighter pixel is black
_MAX_BLANK_RANGE = 6  # of 255: a preview whose brightness varies no more is blank

_MIN_TAGGED_PANORAMA_ASPECT = 1.9  # a narrower image is a crop that has kept its panorama's XMP tag
_MAX_PANORAMA_ASPECT_ERROR = 0.01  # from 2:1, for an image without that tag
_MIN_SEAM_CORRELATION = 0.5  # between the left and right edges, which meet in a panorama
_MAX_POLE_CONTRAST_RATIO = 0.25  # of the top and bottom rows, which are one point each, to the whole image


@dataclass(frozen=True, eq=False)
class Photo(Record):
    """What is known of a readable image file."""

    key: str
    """A digest of the file's content."""
    size: tuple[int, int]
    """Width and height in pixels, as stored."""
    orientation: int = IDENTITY
    """The EXIF code that shows the stored pixels upright."""
    device: str = ""
    """Make, model and focal length setting. Empty if the file has none of them."""
    focal: float = 0.0
    """The EXIF focal length in pixels, or 0 if unknown."""
    gps: tuple[float, float, float] = _NO_GPS
    """Latitude and longitude in degrees, and altitude in metres. NaN where unknown."""
    has_transparency: bool = False
    """Whether any pixel is transparent."""
    all_zero: bool = False
    """Whether it is all black or all transparent, so that as a mask it would keep no pixel."""
    blank_reason: str = ""
    """Why it shows nothing to match. Empty if it shows something."""
    equirectangular: bool = False
    """Whether it is a 360-degree panorama."""


def inspect_photo(context: Context, path: Path) -> Photo | str:
    """Inspect an image file. Returns its `Photo`, or the reason why it cannot be used."""
    try:
        if not path.is_file():  # reading a pipe would never end
            return "it is not a regular file" if path.exists() else "it is a link to a file that does not exist"
        key = file_digest(path)
        with open_image(path) as image:
            check_pixel_count(image.size, path)
            if reason := explain_unusable_size(image.size):
                return reason
            photo = _read_metadata(key, image)
            pixel_fields = context.remember(_inspect_pixels, _OpenImage(key, image))
            return photo.replace(**pixel_fields)
    except READ_ERRORS as error:
        return f"it cannot be read: {getattr(error, 'strerror', None) or str(error).strip()}"


def _read_metadata(key: str, image: Image.Image) -> Photo:
    exif = image.getexif()
    size = orient_size(image.size, orientation_applied_by_pillow(image))
    tags = {**exif, **exif.get_ifd(IFD.Exif)}
    return Photo(
        key,
        size,
        orientation=read_orientation(image),
        device=_describe_device(tags),
        focal=_read_focal(tags, size),
        gps=_read_gps(exif.get_ifd(IFD.GPSInfo)),
    )


def _positive_or_zero(value: Any) -> float:
    """Convert an EXIF number, which may be absent or nonsense."""
    try:
        return float(value) if 0 < float(value) < math.inf else 0.0
    except (TypeError, ValueError, ZeroDivisionError):
        return 0.0


def _describe_device(tags: dict[int, Any]) -> str:
    parts = [str(tags.get(tag, "")).strip("\0 ") for tag in (Base.Make, Base.Model)]
    for tag in (Base.FocalLength, Base.FocalLengthIn35mmFilm):
        focal_mm = _positive_or_zero(tags.get(tag))
        parts.append(str(focal_mm) if focal_mm else "")
    return "|".join(parts).strip("|")


def _read_focal(tags: dict[int, Any], size: tuple[int, int]) -> float:
    """Return the focal length in pixels from its 35 mm equivalent, or else from the sensor's resolution, or 0."""

    def number(tag: int) -> float:
        return _positive_or_zero(tags.get(tag))

    diagonal = math.hypot(*size)
    focal = number(Base.FocalLengthIn35mmFilm) / _FULL_FRAME_DIAGONAL_MM * diagonal
    if not focal:
        unit = tags.get(Base.FocalPlaneResolutionUnit, _DEFAULT_RESOLUTION_UNIT)
        mm_per_unit = _MM_PER_RESOLUTION_UNIT.get(unit, math.inf)
        focal = number(Base.FocalLength) * number(Base.FocalPlaneXResolution) / mm_per_unit
        original_side = max(number(Base.ExifImageWidth), number(Base.ExifImageHeight))
        if original_side:  # the image may have been resized since
            focal *= max(size) / original_side
    return focal if _MIN_FOCAL_DIAGONALS < focal / diagonal < _MAX_FOCAL_DIAGONALS else 0.0


def _read_gps(tags: dict[int, Any]) -> tuple[float, float, float]:
    """Return latitude, longitude and altitude. A position of (0, 0) means that the receiver had no fix."""

    def degrees(tag: int, hemisphere_tag: int, negative_hemisphere: str) -> float:
        parts = tags.get(tag)  # degrees, minutes and seconds
        if not isinstance(parts, tuple):
            return math.nan
        value = sum(_positive_or_zero(part) / 60**index for index, part in enumerate(parts))
        hemisphere = str(tags.get(hemisphere_tag, "")).upper()
        return -value if hemisphere.startswith(negative_hemisphere) else value

    latitude = degrees(GPS.GPSLatitude, GPS.GPSLatitudeRef, "S")
    longitude = degrees(GPS.GPSLongitude, GPS.GPSLongitudeRef, "W")
    in_range = abs(latitude) <= 90 and abs(longitude) <= 180
    if not in_range or latitude == longitude == 0:
        return _NO_GPS
    altitude = _positive_or_zero(tags.get(GPS.GPSAltitude)) or math.nan
    below_sea_level = tags.get(GPS.GPSAltitudeRef) in (1, b"\1")
    return latitude, longitude, (-1 if below_sea_level else 1) * altitude


@dataclass(frozen=True)
class _OpenImage:
    """An open image that the cache identifies by its file's digest."""

    key: str
    image: Image.Image = field(compare=False)


def _inspect_pixels(context: Context, opened: _OpenImage) -> dict[str, Any]:
    """Decode the whole file, as cheaply as its format allows, and return the fields of `Photo` that need pixels."""
    image = opened.image
    aspect = image.width / image.height
    image.draft("L", (_PREVIEW_SIDE_PX, _PREVIEW_SIDE_PX))
    image.load()
    pixels = convert_to_8_bits(image, "L" if image.mode == "L" else "RGB")

    any_transparent = False
    any_opaque = True
    if image.has_transparency_data:
        alpha_counts = image.convert("RGBA").getchannel("A").histogram()
        any_transparent = any(alpha_counts[:MIN_OPAQUE_ALPHA])
        any_opaque = any(alpha_counts[MIN_OPAQUE_ALPHA:])

    tagged = aspect > _MIN_TAGGED_PANORAMA_ASPECT and b"equirectangular" in (image.info.get("xmp") or b"")
    has_panorama_shape = abs(aspect - 2) < _MAX_PANORAMA_ASPECT_ERROR
    return {
        "has_transparency": any_transparent,
        "all_zero": not (pixels.any() and any_opaque),
        "blank_reason": _explain_blank(pixels) if any_opaque else "it is wholly transparent",
        "equirectangular": tagged or (has_panorama_shape and _looks_equirectangular(pixels)),
    }


def _grey_preview(pixels: Array, size: tuple[int, int]) -> Array:
    return np.atleast_3d(resize(pixels, size)).mean(2)


def _explain_blank(pixels: Array) -> str:
    preview = _grey_preview(pixels, (_PREVIEW_SIDE_PX, _PREVIEW_SIDE_PX))
    if preview.max() <= _MAX_BLACK_LEVEL:
        return "it is black"
    if np.ptp(preview) <= _MAX_BLANK_RANGE:
        return "it is blank, with one brightness all over"
    return ""


def _looks_equirectangular(pixels: Array) -> bool:
    """Whether an image closes into a sphere: its sides meet, and its top and bottom rows shrink to points."""
    grey = _grey_preview(pixels, (2 * _PREVIEW_SIDE_PX, _PREVIEW_SIDE_PX))
    columns = grey[:, [0, -1, _PREVIEW_SIDE_PX // 4]]
    left, right, inner = np.diff(columns, axis=0).T
    # A horizon crosses both edges too, but it also crosses every column between them.
    seam_correlation = _correlate(left, right) - max(_correlate(left, inner), 0) / 2
    pole_contrast = grey[[0, -1]].std(1).max()
    return bool(seam_correlation > _MIN_SEAM_CORRELATION and pole_contrast < _MAX_POLE_CONTRAST_RATIO * grey.std())


def _correlate(first: Array, second: Array) -> float:
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))
