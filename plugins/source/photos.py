"""What one image file says of itself."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import GPS, IFD, Base

from recon.core import Context
from recon.geometry.arrays import Record
from recon.geometry.orientation import turn_size
from recon.plugins.common.files import file_digest
from recon.plugins.common.images import open_image, orientation_of, turn_on_decoding
from recon.plugins.source.listing import refuse_too_large

_FULL_FRAME_DIAGONAL = math.hypot(36, 24)
_MILLIMETRES = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}  # in each of EXIF's resolution units
_MIN_SIDE = 32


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


def inspect_photo(context: Context, path: Path) -> Photo | str:
    """What a file holds, or why it cannot be used."""
    try:
        key = file_digest(path)
        with open_image(path) as image:
            refuse_too_large(image.size, path)
            if min(image.size) < _MIN_SIDE:
                return f"it is only {image.width} x {image.height} pixels"
            exif, size = image.getexif(), turn_size(image.size, turn_on_decoding(image))
            details = {**exif, **exif.get_ifd(IFD.Exif)}
            device = [str(details.get(tag, "")).strip("\0 ") for tag in (Base.Make, Base.Model)]
            device += [f"{_positive(details.get(tag)) or ''}" for tag in (Base.FocalLength, Base.FocalLengthIn35mmFilm)]
            photo = Photo(key, size, orientation_of(image), "|".join(device).strip("|"), _focal(details, size))
            photo = photo.replace(gps=_position(exif.get_ifd(IFD.GPSInfo)))
            return photo.replace(transparent=context.remember(None, _decode, _Opened(key, image)))
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = "it is not an image" if isinstance(error, UnidentifiedImageError) else str(error).strip()
        return f"it cannot be read: {getattr(error, 'strerror', None) or cause}"


@dataclass(frozen=True)
class _Opened:
    key: str
    image: Image.Image = field(compare=False)


def _decode(context: Context, opened: _Opened) -> bool:
    """Decode the whole file, as cheaply as its format allows, to see that it is sound. Tells if any of it is clear."""
    image = opened.image
    image.draft("L", (_MIN_SIDE, _MIN_SIDE))
    image.load()
    return image.has_transparency_data and any(image.convert("RGBA").getchannel("A").histogram()[:128])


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
