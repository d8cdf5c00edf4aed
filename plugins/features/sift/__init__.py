"""SIFT (Lowe, 2004) with RootSIFT descriptors, at three levels of effort."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import cv2
import numpy as np
from annotated_types import Ge, Gt

from recon.core import Array, Context, Extractor, Features, View
from recon.plugins.common.images.reading import read_grey, read_mask, size_with_area
from recon.plugins.common.networks.installed import has_cuda
from recon.plugins.features.efforts import extend_features
from recon.plugins.features.sift import by_pycolmap, detection

_TILT = 2.0
_TILT_ANGLES = (0, 45, 90, 135)


@dataclass(frozen=True)
class Sift(Extractor):
    """SIFT. Effort 1 adds finer and fainter keypoints, and effort 2 those of obliquely warped copies."""

    count: Annotated[int, Ge(16)] = 3000
    """Keypoints at effort 0."""
    megapixels: Annotated[float, Gt(0)] = 1.1
    """The size of the finest octave at effort 0."""
    engine: Literal["auto", "numba", "pycolmap"] = "auto"
    """`auto` is pycolmap if its CUDA build is installed and has a GPU."""

    def __post_init__(self) -> None:
        if self.engine == "auto":  # so that caches, reports and workers all have the same one
            object.__setattr__(self, "engine", "pycolmap" if has_cuda("pycolmap") else "numba")

    def extract(self, view: View, effort: int, context: Context) -> Features:
        detect = by_pycolmap.detect if self.engine == "pycolmap" else detection.detect
        pixels = self.megapixels * 1e6
        size = size_with_area(view.size, pixels * (3 if effort == 1 else 1), 2)
        image, mask = read_grey(view, size), read_mask(view, size)
        if effort == 0:
            found = detect(image, mask, self.count, 0.004)
        elif effort == 1:
            found = detect(image, mask, 2 * self.count, 0.002)
        else:
            found = Features.concatenate(
                [_tilted(detect, image, mask, angle, self.count // 2) for angle in _TILT_ANGLES]
            )
        zoom = np.divide(view.size, size)
        found = found.replace(pixels=found.pixels * zoom, scale=found.scale * zoom[0], sigma=found.sigma * zoom[0])
        lower = context.features(view, effort - 1) if effort else found.select(slice(0))
        return extend_features(lower, found, view.size, zoom[0], repeats=effort != 1)


def _tilted(detect: Callable[..., Features], image: Array, mask: Array | None, angle: float, count: int) -> Features:
    """Features of the image as seen from the side (ASIFT: Morel and Yu, 2009), in the image's own pixels."""
    height, width = image.shape
    turn = cv2.getRotationMatrix2D((0, 0), angle, 1)[:, :2]
    corners = np.array([[0, 0], [width, 0], [0, height], [width, height]]) @ turn.T
    canvas = np.ceil(np.ptp(corners, axis=0) / [_TILT, 1]).astype(int)
    affine = np.column_stack([turn, -corners.min(0)])

    def warp(source: Array, border: int) -> Array:
        turned = cv2.warpAffine(source, affine, (int(canvas[0] * _TILT), canvas[1]), borderMode=border)
        return cv2.resize(turned, canvas, interpolation=cv2.INTER_AREA)

    usable = np.full(image.shape, 255, np.uint8) if mask is None else mask.astype(np.uint8) * 255
    inside = cv2.erode(warp(usable, cv2.BORDER_CONSTANT), np.ones((9, 9), np.uint8)) == 255
    found = detect(warp(image, cv2.BORDER_REPLICATE), inside, count, 0.003)
    pixels = (found.pixels * [_TILT, 1] - 0.5 - affine[:, 2]) @ turn + 0.5
    return found.replace(pixels=pixels, scale=found.scale * _TILT**0.5, sigma=found.sigma * _TILT)
