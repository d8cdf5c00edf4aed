"""The gimbal angles that drones write into their photos' XMP data."""

import math
import re

from recon.plugins.common.images.reading import open_image

_PITCH = re.compile(rb"""GimbalPitchDegree\s*(?:=\s*["']|>)\s*([-+]?\d+(?:\.\d+)?)""")  # an attribute or an element


def read_gimbal_pitch(path: str) -> float:
    """The angle of a photo's optical axis above the horizon, in radians; NaN if the file does not tell."""
    try:
        with open_image(path) as image:
            found = _PITCH.search(image.info.get("xmp") or b"")
    except OSError:
        return math.nan
    # Zero is also what a camera writes that does not know.
    return math.radians(float(found[1]) or math.nan) if found else math.nan
