"""Choosing a video's frames by sharpness and parallax."""

import math
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from recon.core import Array
from recon.plugins.common.images.reading import pixel_grid, size_with_area
from recon.plugins.source.decoding import Frame

_AREAS = 130_000, 20_000  # pixels, for measuring sharpness and flow
_PARALLAX_GAIN = 3.0
_WINDOW = 0.6, 1.3  # times the spacing: the sharpest frame between these is taken


def sharp_and_spaced(frames: Iterable[Frame], spacing: float) -> Iterator[Frame]:
    """The sharpest frame of each stretch in which the image changes by about `spacing` of its diagonal."""
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    best: tuple[float, Frame, Array] | None = None
    previous, moved, start = None, np.zeros(1), None
    for frame in frames:
        if previous is None:
            sizes = [size_with_area((frame.picture.width, frame.picture.height), area, 99) for area in _AREAS]
        grey = frame.picture.to_ndarray(format="gray", width=sizes[0][0], height=sizes[0][1], interpolation="AREA")
        small = cv2.resize(grey, sizes[1], interpolation=cv2.INTER_AREA)
        step, previous = flow.calc(small if previous is None else previous, small, None), small
        moved = moved + step[::8, ::8] / math.hypot(*sizes[1])  # as vectors, so that a shaking hand adds up to nothing
        change = _change(moved) / spacing + 1 if start is None else _change(moved - start) / spacing
        if best and change > _WINDOW[1]:
            yield best[1]
            start, best = best[2], None
            change = _change(moved - start) / spacing
        sharpness = _sharpness(grey) if change >= _WINDOW[0] else -1
        if sharpness > (best[0] if best else -1):
            best = sharpness, frame, moved
    if best:
        yield best[1]


def _sharpness(grey: Array) -> float:
    """The detail along the axis that has least, as motion blur spares the other."""
    return min(cv2.norm(cv2.Sobel(grey, cv2.CV_16S, dx, 2 - dx, ksize=1)) for dx in (0, 2))


def _change(flow: Array) -> float:
    """How far the image has moved, with parallax, the part that no affine map explains, counted more."""
    vectors = flow.reshape(-1, 2)
    basis = np.column_stack([pixel_grid(flow.shape[1::-1]).reshape(-1, 2), np.ones(len(vectors))])
    parallax = vectors - basis @ np.linalg.lstsq(basis, vectors)[0]
    return float(np.median(np.hypot(*vectors.T)) + _PARALLAX_GAIN * np.median(np.hypot(*parallax.T)))
