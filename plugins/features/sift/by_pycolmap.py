"""COLMAP's SIFT, which runs on a GPU in pycolmap's CUDA build."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from recon.core import Array, Features
from recon.geometry.arrays import unit
from recon.plugins.common.descriptors.matching import quantized
from recon.plugins.common.formats.colmap_reading import quiet_pycolmap

_OWNER = ThreadPoolExecutor(1)  # a GPU's extractor belongs to the thread that made it


def detect(image: Array, mask: Array | None, count: int, threshold: float) -> Features:
    """As `detection.detect`."""
    keypoints, descriptors = _OWNER.submit(
        lambda: _extractor(count, threshold).extract_from_uint8_array(image)
    ).result()
    table = np.array([(each.x, each.y, each.compute_scale()) for each in keypoints]).reshape(-1, 3)
    rows = np.argsort(-table[:, 2], kind="stable")
    if mask is not None:
        rows = rows[mask[tuple(np.clip(table[rows, 1::-1], 0, np.subtract(mask.shape, 1)).astype(int).T)]]
    size, described = table[rows, 2], quantized(unit(descriptors.data.astype(np.float32).reshape(-1, 128)[rows]))
    return Features(table[rows, :2], described, 2 * size, 0.2 + 0.08 * size, np.arange(len(rows)))


@cache
def _extractor(count: int, threshold: float) -> Any:
    pycolmap = quiet_pycolmap()
    sift = {"max_num_features": count, "first_octave": 0, "num_octaves": 6, "peak_threshold": threshold}
    return pycolmap.FeatureExtractor.create(pycolmap.FeatureExtractionOptions(sift=sift))
