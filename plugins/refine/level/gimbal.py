"""Reading the gimbal angles that drones write into their photos' XMP data."""

import math
import re

from recon.plugins.common.images.reading import open_image

_PITCH = re.compile(rb"""GimbalPitchDegree\s*(?:=\s*["']|>)\s*([-+]?\d+(?:\.\d+)?)""")  # an attribute or an element


def read_gimbal_pitch(path: str) -> float:
    """Return the angle of a photo's optical axis above the horizon in radians, or NaN if the file does not give it."""
    try:
        with open_image(path) as image:
            match = _PITCH.search(image.info.get("xmp") or b"")
    except OSError:
        return math.nan
    if match is None:
        return math.nan
    degrees = float(match[1])
    if degrees == 0:  # also what a camera writes that does not know its pitch
        return math.nan
    return math.radians(degrees)
