"""The times of frames that are named after them."""

import re
from pathlib import Path

import numpy as np

from recon.core import Array

# Unix time from 2001 to 2039, in seconds or in milli-, micro- or nanoseconds; or else seconds with a fraction.
_UNIX_TIME = re.compile(r"(?<![\d.])(1\d{9}|2[01]\d{8})(?:\.(\d+)|((?:\d{3}){0,3}))(?!\d)")
_SECONDS = re.compile(r"^(\d{1,10})\.(\d{3,})$")


def order_by_time(paths: list[Path]) -> tuple[list[Path], Array]:
    """Files that are in natural order, with each series of them in order of time, and their (n,) times in seconds.

    The times are NaN unless every name holds a timestamp. A float64 keeps Unix time to 0.2 µs.
    """
    times = _parse_times([path.stem for path in paths])
    # A series has one folder and prefix. By their digits alone, its 7.5 would come before its 7.25.
    places: dict[tuple[Path, str], int] = {}
    series = [places.setdefault((path.parent, re.sub(r"[\d.]+$", "", path.stem)), len(places)) for path in paths]
    order = np.lexsort((times, np.array(series))) if np.isfinite(times).all() else np.arange(len(paths))
    return [paths[row] for row in order], times[order]


def _parse_times(stems: list[str]) -> Array:
    times = []
    for stem in stems:
        found = _UNIX_TIME.findall(stem) or _SECONDS.findall(stem)
        if len(found) != 1:
            return np.full(len(stems), np.nan)
        seconds, *fraction = found[0]
        times.append(float(f"{seconds}.{''.join(fraction)}"))
    return np.array(times)
