"""COLMAP's SIFT, which runs on a GPU in pycolmap's CUDA build."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from recon.core import Array, Features
from recon.geometry.arrays import unit
from recon.plugins.common.descriptors.matching import quantized
from recon.plugins.common.formats.colmap_reading import quiet_pycolmap
from recon.plugins.features.sift.detection import STANDARD_BASE_SIGMA, make_features

_EXTRACTOR_THREAD = ThreadPoolExecutor(1)  # a GPU's extractor belongs to the thread that made it


def detect(image: Array, mask: Array | None, count: int, threshold: float) -> Features:
    """Detect and describe features, as `detection.detect` does at the standard base sigma."""
    extraction = _EXTRACTOR_THREAD.submit(lambda: _make_extractor(count, threshold).extract_from_uint8_array(image))
    keypoints, descriptors = extraction.result()
    table = np.array([(each.x, each.y, each.compute_scale()) for each in keypoints]).reshape(-1, 3)
    described = quantized(unit(descriptors.data.astype(np.float32).reshape(-1, 128)))
    if mask is not None:
        rows, columns = np.clip(table[:, 1::-1], 0, np.subtract(mask.shape, 1)).astype(int).T
        table, described = table[mask[rows, columns]], described[mask[rows, columns]]
    return make_features(table[:, :2], table[:, 2], described, STANDARD_BASE_SIGMA)


@cache
def _make_extractor(count: int, threshold: float) -> Any:
    pycolmap = quiet_pycolmap()
    sift = {"max_num_features": count, "first_octave": 0, "num_octaves": 6, "peak_threshold": threshold}
    return pycolmap.FeatureExtractor.create(pycolmap.FeatureExtractionOptions(sift=sift))
