"""Read timestamps from file names, and order the files by them."""

import re
from pathlib import Path

import numpy as np

from recon.core import Array

# Unix time from 2001 to 2039, in seconds or in milli-, micro- or nanoseconds.
_UNIX_TIME = re.compile(r"(?<![\d.])(1\d{9}|2[01]\d{8})(?:\.(\d+)|((?:\d{3}){0,3}))(?!\d)")
# Any number of seconds with at least three decimals, if it is the whole name.
_SECONDS = re.compile(r"^(\d{1,10})\.(\d{3,})$")


def order_by_time(paths: list[Path]) -> tuple[list[Path], Array]:
    """Sort each series of files by the timestamps in their names. Returns the files and their (n,) times in seconds.

    `paths` come in natural order, which would put 7.5 before 7.25. A series is the files with one folder and prefix.
    Unless every name has a timestamp, the order stays and all times are NaN. A float64 keeps Unix time to 0.2 µs.
    """
    times = _parse_times([path.stem for path in paths])
    if not np.isfinite(times).all():
        return paths, times
    series_ids: dict[tuple[Path, str], int] = {}
    series = []
    for path in paths:
        prefix = re.sub(r"[\d.]+$", "", path.stem)
        series.append(series_ids.setdefault((path.parent, prefix), len(series_ids)))
    order = np.lexsort((times, np.array(series)))
    return [paths[row] for row in order], times[order]


def _parse_times(stems: list[str]) -> Array:
    """Return each name's time in seconds, or all NaN unless every name has exactly one timestamp."""
    times = []
    for stem in stems:
        matches = _UNIX_TIME.findall(stem) or _SECONDS.findall(stem)
        if len(matches) != 1:
            return np.full(len(stems), np.nan)
        seconds, *decimals = matches[0]
        times.append(float(f"{seconds}.{''.join(decimals)}"))
    return np.array(times)
