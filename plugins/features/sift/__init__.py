"""SIFT (Lowe, 2004) with RootSIFT descriptors, at three levels of effort."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import cv2
import numpy as np
from annotated_types import Ge, Gt

from recon.core import Array, Context, Extractor, Features, View
from recon.plugins.common.images.reading import read_grey, read_mask, size_with_area
from recon.plugins.common.networks.installed import has_cuda
from recon.plugins.features.efforts import extend_features
from recon.plugins.features.sift import by_pycolmap, detection

Detector = Callable[[Array, Array | None, int, float], Features]

# For each effort: the image's area as a multiple of `megapixels`, and the smallest difference of Gaussians.
_AREA_FACTORS = (1, 3, 1)
_THRESHOLDS = (0.004, 0.002, 0.003)
_KEYPOINTS_PER_MEGAPIXEL = 3000
_DEFAULT_COUNT_RANGE = 3000, 5000
_MAX_ENLARGEMENT = 2.0
_MIN_BASE_SIGMA = 1.1
_TILT = 2.0  # how much an oblique copy is foreshortened
_TILT_DIRECTIONS_DEG = (0, 45, 90, 135)
_TILT_MARGIN_PX = 7  # the side of the square that must lie inside the image, around a keypoint of an oblique copy


@dataclass(frozen=True)
class Sift(Extractor):
    """SIFT keypoints with RootSIFT descriptors. Effort 1 adds finer and fainter keypoints. Effort 2 adds those of
    obliquely warped copies, which match across wide baselines."""

    count: Annotated[int, Ge(16)] | None = None
    """The number of keypoints at effort 0. By default it grows with the image, from 3,000 to 5,000."""
    megapixels: Annotated[float, Gt(0)] = 1.1
    """The detail that effort 0 searches: that of the finest octave of standard SIFT on an image of this size."""
    engine: Literal["auto", "numba", "pycolmap"] = "auto"
    """The implementation. `auto` is pycolmap if its CUDA build is installed and has a GPU."""

    def __post_init__(self) -> None:
        if self.engine == "auto":  # so that caches, reports and workers all have the same one
            object.__setattr__(self, "engine", "pycolmap" if has_cuda("pycolmap") else "numba")

    def extract(self, view: View, effort: int, context: Context) -> Features:
        size, detect = self._plan_detection(view.size, effort)
        image = read_grey(view, size)
        mask = read_mask(view, size)

        count = self.count or _default_count(view.size)
        if effort < 2:
            found = detect(image, mask, count * (effort + 1), _THRESHOLDS[effort])
        else:
            copies = [_detect_oblique(detect, image, mask, angle, count // 2) for angle in _TILT_DIRECTIONS_DEG]
            found = Features.concatenate(copies)

        scale = np.divide(view.size, size)
        found = found.replace(pixels=found.pixels * scale, scale=found.scale * scale[0], sigma=found.sigma * scale[0])
        lower = context.features(view, effort - 1) if effort else found.select(slice(0))
        return extend_features(lower, found, view.size, scale[0], repeats=effort != 1)

    def _plan_detection(self, image_size: tuple[int, int], effort: int) -> tuple[tuple[int, int], Detector]:
        """Return the size at which to search an image, and the detector for that size.

        Standard SIFT samples its scales more densely than it needs to. A large image is searched at the same scales
        on fewer pixels, with a smaller base sigma, which gives nearly as many correct matches.
        """
        area = self.megapixels * 1e6 * _AREA_FACTORS[effort]
        standard_size = size_with_area(image_size, area, _MAX_ENLARGEMENT)
        if self.engine == "pycolmap":
            return standard_size, by_pycolmap.detect
        size = size_with_area(standard_size, area * (_MIN_BASE_SIGMA / detection.STANDARD_BASE_SIGMA) ** 2)
        base_sigma = detection.STANDARD_BASE_SIGMA * size[0] / standard_size[0]
        return size, partial(detection.detect, base_sigma=max(base_sigma, _MIN_BASE_SIGMA))


def _default_count(size: tuple[int, int]) -> int:
    return int(np.clip(_KEYPOINTS_PER_MEGAPIXEL * size[0] * size[1] / 1e6, *_DEFAULT_COUNT_RANGE))


def _detect_oblique(detect: Detector, image: Array, mask: Array | None, angle_deg: float, count: int) -> Features:
    """Detect features in the image as seen from the side (ASIFT: Morel and Yu, 2009), and map them back."""
    height, width = image.shape
    rotation = cv2.getRotationMatrix2D((0, 0), angle_deg, 1)[:, :2]
    corners = np.array([[0, 0], [width, 0], [0, height], [width, height]]) @ rotation.T
    canvas = np.ceil(np.ptp(corners, axis=0) / [_TILT, 1]).astype(int)
    affine = np.column_stack([rotation, -corners.min(0)])

    def warp(source: Array, border: int) -> Array:
        rotated = cv2.warpAffine(source, affine, (int(canvas[0] * _TILT), canvas[1]), borderMode=border)
        return cv2.resize(rotated, canvas, interpolation=cv2.INTER_AREA)

    usable = np.full(image.shape, 255, np.uint8) if mask is None else mask.astype(np.uint8) * 255
    margin = np.ones((_TILT_MARGIN_PX, _TILT_MARGIN_PX), np.uint8)
    inside = cv2.erode(warp(usable, cv2.BORDER_CONSTANT), margin) == 255
    found = detect(warp(image, cv2.BORDER_REPLICATE), inside, count, _THRESHOLDS[2])
    pixels = (found.pixels * [_TILT, 1] - 0.5 - affine[:, 2]) @ rotation + 0.5
    return found.replace(pixels=pixels, scale=found.scale * _TILT**0.5, sigma=found.sigma * _TILT)
