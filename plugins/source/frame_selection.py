"""Select the frames of a video that are sharp and far enough apart."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from recon.core import Array
from recon.plugins.common.images.reading import pixel_grid, size_with_area
from recon.plugins.source.decoding import Frame

_SHARPNESS_AREA_PX = 130_000  # of the image on which sharpness is measured
_FLOW_AREA_PX = 20_000  # of the image on which optical flow is computed
_MAX_UPSCALE = 99  # in effect no limit: a small video is enlarged to those areas
_FLOW_STRIDE_PX = 8  # between the flow vectors that are kept
_PARALLAX_WEIGHT = 3.0  # how much more the non-affine part of the flow counts, as it is what gives depth
_MIN_MOTION_SPACINGS = 0.6  # since the last selected frame: from here on, a frame is a candidate
_MAX_MOTION_SPACINGS = 1.3  # past this, the sharpest candidate is selected


class _Candidate(NamedTuple):
    frame: Frame
    sharpness: float
    total_flow: Array


def select_frames(frames: Iterable[Frame], spacing: float) -> Iterator[Frame]:
    """Yield the sharpest frame of each stretch in which the image moves by about `spacing` of its diagonal."""
    selected: _Candidate | None = None
    best: _Candidate | None = None
    for frame, grey, total_flow in _accumulate_flow(frames):
        if selected is None:  # as if a frame had been selected one spacing before the start
            motion = _measure_motion(total_flow) / spacing + 1
        else:
            motion = _measure_motion(total_flow - selected.total_flow) / spacing
        if best is not None and motion > _MAX_MOTION_SPACINGS:
            yield best.frame
            selected = best
            best = None
            motion = _measure_motion(total_flow - selected.total_flow) / spacing
        if motion >= _MIN_MOTION_SPACINGS:
            sharpness = _measure_sharpness(grey)
            if best is None or sharpness > best.sharpness:
                best = _Candidate(frame, sharpness, total_flow)
    if best is not None:
        yield best.frame


def _accumulate_flow(frames: Iterable[Frame]) -> Iterator[tuple[Frame, Array, Array]]:
    """Yield each frame with a small grey copy, and the flow since the first frame in image diagonals.

    The flow is summed as vectors, so that the shaking of a hand adds up to nothing.
    """
    optical_flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    total_flow = np.zeros(1)
    previous = None
    for frame in frames:
        if previous is None:
            full_size = frame.picture.width, frame.picture.height
            width, height = size_with_area(full_size, _SHARPNESS_AREA_PX, _MAX_UPSCALE)
            flow_size = size_with_area(full_size, _FLOW_AREA_PX, _MAX_UPSCALE)
        grey = frame.picture.to_ndarray(format="gray", width=width, height=height, interpolation="AREA")
        current = cv2.resize(grey, flow_size, interpolation=cv2.INTER_AREA)
        flow = optical_flow.calc(current if previous is None else previous, current, None)
        total_flow = total_flow + flow[::_FLOW_STRIDE_PX, ::_FLOW_STRIDE_PX] / math.hypot(*flow_size)
        previous = current
        yield frame, grey, total_flow


def _measure_sharpness(grey: Array) -> float:
    """Return the norm of the second derivative along the weaker axis, since motion blur spares the other."""
    along_x = cv2.Sobel(grey, cv2.CV_16S, 2, 0, ksize=1)
    along_y = cv2.Sobel(grey, cv2.CV_16S, 0, 2, ksize=1)
    return min(cv2.norm(along_x), cv2.norm(along_y))


def _measure_motion(flow: Array) -> float:
    """Return the median length of the flow, plus a weighted median of the part that no affine map explains."""
    rows, columns, _ = flow.shape
    vectors = flow.reshape(-1, 2)
    positions = pixel_grid((columns, rows)).reshape(-1, 2)
    basis = np.column_stack([positions, np.ones(len(vectors))])
    affine = np.linalg.lstsq(basis, vectors)[0]
    residuals = vectors - basis @ affine
    displacement = np.median(np.hypot(*vectors.T))
    parallax = np.median(np.hypot(*residuals.T))
    return float(displacement + _PARALLAX_WEIGHT * parallax)
