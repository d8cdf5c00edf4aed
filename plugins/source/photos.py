"""What one image file says of itself."""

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
from recon.geometry.orientation import orient_size
from recon.plugins.common.images.reading import (
    READ_ERRORS,
    convert_to_8_bits,
    open_image,
    orientation_applied_by_pillow,
    read_orientation,
    resize,
)
from recon.plugins.source.listing import explain_unusable_size, refuse_too_large

_FULL_FRAME_DIAGONAL = math.hypot(36, 24)
_MILLIMETRES = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}  # in each of EXIF's resolution units
_PREVIEW_PX = 128
_MAX_BLACK_LEVEL, _MAX_BLANK_RANGE = 12, 6  # of 255, in a preview whose size averages the noise away
_MIN_SEAM_CORRELATION = 0.5  # of the detail along the left and right edges, which meet in a panorama
_MAX_POLE_CONTRAST = 0.25  # of the top and bottom rows, which are one point each, over that of the whole image


@dataclass(frozen=True, eq=False)
class Photo(Record):
    """A readable image."""

    key: str
    size: tuple[int, int]
    """As stored."""
    orientation: int = 1
    device: str = ""
    """Make, model and focal length setting; empty if the file has none of them."""
    focal: float = 0.0
    """In pixels; 0 if unknown."""
    gps: tuple[float, float, float] = (math.nan, math.nan, math.nan)
    transparent: bool = False
    """Whether any of it is."""
    all_zero: bool = False
    """Whether it would keep no pixel, as a mask."""
    blank: str = ""
    """Why it shows nothing to match, if so."""
    equirectangular: bool = False


def inspect_photo(context: Context, path: Path) -> Photo | str:
    """What a file holds, or why it cannot be used."""
    try:
        if not path.is_file():  # reading a pipe would never end
            return "it is not a regular file" if path.exists() else "it is a link to a file that does not exist"
        key = file_digest(path)
        with open_image(path) as image:
            refuse_too_large(image.size, path)
            if reason := explain_unusable_size(image.size):
                return reason
            exif, size = image.getexif(), orient_size(image.size, orientation_applied_by_pillow(image))
            details = {**exif, **exif.get_ifd(IFD.Exif)}
            device = [str(details.get(tag, "")).strip("\0 ") for tag in (Base.Make, Base.Model)]
            device += [f"{_positive(details.get(tag)) or ''}" for tag in (Base.FocalLength, Base.FocalLengthIn35mmFilm)]
            photo = Photo(key, size, read_orientation(image), "|".join(device).strip("|"), _focal(details, size))
            photo = photo.replace(gps=_position(exif.get_ifd(IFD.GPSInfo)))
            return photo.replace(**context.remember(_decode, _Opened(key, image)))
    except READ_ERRORS as error:
        return f"it cannot be read: {getattr(error, 'strerror', None) or str(error).strip()}"


@dataclass(frozen=True)
class _Opened:
    key: str
    image: Image.Image = field(compare=False)


def _decode(context: Context, opened: _Opened) -> dict[str, Any]:
    """Decode the whole file, as cheaply as its format allows, for the fields of `Photo` that its pixels decide."""
    image = opened.image
    aspect = image.width / image.height
    image.draft("L", (_PREVIEW_PX, _PREVIEW_PX))
    image.load()
    pixels = convert_to_8_bits(image, "L" if image.mode == "L" else "RGB")
    alpha = image.convert("RGBA").getchannel("A").histogram() if image.has_transparency_data else [0] * 255 + [1]
    preview = np.atleast_3d(resize(pixels, (_PREVIEW_PX, _PREVIEW_PX))).mean(2)
    blank = ""
    if not any(alpha[128:]):
        blank = "it is wholly transparent"
    elif preview.max() <= _MAX_BLACK_LEVEL:
        blank = "it is black"
    elif np.ptp(preview) <= _MAX_BLANK_RANGE:
        blank = "it is blank, with one brightness all over"
    tagged = aspect > 1.9 and b"equirectangular" in (image.info.get("xmp") or b"")
    return {
        "transparent": any(alpha[:128]),
        "all_zero": not (pixels.any() and any(alpha[128:])),
        "blank": blank,
        "equirectangular": tagged or (abs(aspect - 2) < 0.01 and _wraps_round(pixels)),
    }


def _wraps_round(pixels: Array) -> bool:
    """Whether an image closes into a sphere: its sides meet, and its top and bottom shrink to points."""
    grey = np.atleast_3d(resize(pixels, (2 * _PREVIEW_PX, _PREVIEW_PX))).mean(2)
    left, right, inner = np.diff(grey[:, [0, -1, _PREVIEW_PX // 4]], axis=0).T

    def correlate(other: Array) -> float:
        return float(left @ other / (np.linalg.norm(left) * np.linalg.norm(other) + 1e-9))

    # A horizon crosses both edges too, but also every column between them.
    seam = correlate(right) - max(correlate(inner), 0) / 2
    return bool(seam > _MIN_SEAM_CORRELATION and grey[[0, -1]].std(1).max() < _MAX_POLE_CONTRAST * grey.std())


def _positive(value: Any) -> float:
    """An EXIF number, or 0 if it is absent, zero or nonsense."""
    try:
        return float(value) if 0 < float(value) < math.inf else 0.0
    except (TypeError, ValueError, ZeroDivisionError):
        return 0.0


def _focal(details: dict[int, Any], size: tuple[int, int]) -> float:
    diagonal = math.hypot(*size)
    focal = _positive(details.get(Base.FocalLengthIn35mmFilm)) / _FULL_FRAME_DIAGONAL * diagonal
    if not focal:
        unit = _MILLIMETRES.get(details.get(Base.FocalPlaneResolutionUnit, 2), math.inf)
        original = max(_positive(details.get(tag)) for tag in (Base.ExifImageWidth, Base.ExifImageHeight))
        focal = _positive(details.get(Base.FocalLength)) * _positive(details.get(Base.FocalPlaneXResolution)) / unit
        focal *= max(size) / (original or max(size))
    return focal if 0.15 < focal / diagonal < 30 else 0.0


def _position(gps: dict[int, Any]) -> tuple[float, float, float]:
    def degrees(tag: int, reference: int, negative: str) -> float:
        parts = gps.get(tag)
        if not isinstance(parts, tuple):
            return math.nan
        value = sum(_positive(part) / 60**place for place, part in enumerate(parts))
        return -value if str(gps.get(reference, "")).upper().startswith(negative) else value

    latitude = degrees(GPS.GPSLatitude, GPS.GPSLatitudeRef, "S")
    longitude = degrees(GPS.GPSLongitude, GPS.GPSLongitudeRef, "W")
    if not (abs(latitude) <= 90 and abs(longitude) <= 180) or latitude == longitude == 0:
        return math.nan, math.nan, math.nan
    below = gps.get(GPS.GPSAltitudeRef) in (1, b"\1")
    return latitude, longitude, (-1 if below else 1) * (_positive(gps.get(GPS.GPSAltitude)) or math.nan)
