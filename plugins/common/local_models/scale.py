"""Relative scale from two sets of depths of the same pixels."""

from collections.abc import Sequence

import numpy as np

from recon.core import Array, DepthMap, LocalModel
from recon.geometry.arrays import norm, spaced_indices
from recon.geometry.averaging import ScaleRatios
from recon.geometry.poses import centres_of
from recon.plugins.common.local_models.alignment import find_overlapping_models
from recon.plugins.common.local_models.depth_grids import resample_grids, standard_grids

# Scaling a depth map to a model.
_MIN_MODEL_CONFIDENCE = 0.7  # of a model's depth, for it to set the scale
_MIN_DEPTH_MAP_CELLS = 10  # known to both, or the depth map keeps its own scale

# The scale between two models.
_MAX_COMPARED_VIEWS = 4  # of their common views
_MIN_COMMON_CELLS = 20  # in which both are confident, for their depths to be compared
_CONFIDENCE_LEVELS = 0.6, 0.1  # tried in turn: the second serves where the models' points lie in different places
_MAX_LOG_RATIO_DEVIATION = 0.1  # the median absolute deviation, beyond which the baselines give the scale
_FULL_WEIGHT_CELLS = 5000  # common cells with which a ratio has its full weight
_MIN_RATIO_WEIGHT = 0.01  # that of a ratio from the baselines alone


def estimate_depth_scale(source: Array, target: Array) -> float:
    """The factor that takes depths `source` to depths `target` of the same pixels and shape: their median ratio."""
    return float(np.median(target / source))


def scale_depth_to_model(model: LocalModel, depth_map: DepthMap) -> DepthMap:
    """Bring a depth map of a model's first view into the model's units.

    It is returned unchanged if the model knows too little of that view's depth.
    """
    depth = resample_grids(depth_map.depth, model.depth.shape[1:])
    confidence = resample_grids(depth_map.confidence, model.depth.shape[1:])
    common = (confidence > 0) & (model.confidence[0] >= _MIN_MODEL_CONFIDENCE)
    if common.sum() < _MIN_DEPTH_MAP_CELLS:
        return depth_map
    scale = estimate_depth_scale(depth[common], model.depth[0][common])
    return depth_map.replace(depth=depth_map.depth * np.float32(scale))


def estimate_scale_ratios(models: Sequence[LocalModel]) -> ScaleRatios:
    """Estimate the relative scale of overlapping models, from their common views' depths or else their baselines.

    The result's pairs index `models`. A pair for which neither gives a scale has no row.
    """
    pairs, log_ratios, weights = [], [], []
    for (first, second), (first_rows, second_rows) in find_overlapping_models(models).items():
        compared = spaced_indices(len(first_rows), _MAX_COMPARED_VIEWS)
        samples = _log_depth_ratios(
            models[first].select(first_rows[compared]), models[second].select(second_rows[compared])
        )
        log_ratio = _consistent_median(samples)
        if log_ratio is None:
            log_ratio = _log_baseline_ratio(
                models[first].cam_from_local[first_rows], models[second].cam_from_local[second_rows]
            )
        if log_ratio is None:
            continue
        common_cells = len(samples) * len(first_rows) / len(compared)
        pairs.append((first, second))
        log_ratios.append(log_ratio)
        weights.append(_MIN_RATIO_WEIGHT + min(common_cells / _FULL_WEIGHT_CELLS, 1))
    return ScaleRatios(np.array(pairs, np.int64).reshape(-1, 2), np.array(log_ratios), np.array(weights))


def _log_depth_ratios(first: LocalModel, second: LocalModel) -> Array:
    """The log of the second's depths over the first's where both are confident; empty if that is in too few cells."""
    first_depth, first_confidence = standard_grids(first)
    second_depth, second_confidence = standard_grids(second)
    confidence = np.minimum(first_confidence, second_confidence)
    for min_confidence in _CONFIDENCE_LEVELS:
        common = confidence >= min_confidence
        if common.sum() >= _MIN_COMMON_CELLS:
            return np.log(second_depth[common] / first_depth[common])
    return np.empty(0)


def _consistent_median(log_ratios: Array) -> Array | None:
    """The median, unless there are no ratios or they scatter too widely."""
    if not len(log_ratios):
        return None
    median: Array = np.median(log_ratios, axis=0)
    deviation = np.median(np.abs(log_ratios - median))
    return median if deviation < _MAX_LOG_RATIO_DEVIATION else None


def _log_baseline_ratio(first_poses: Array, second_poses: Array) -> Array | None:
    """The log of the second cameras' extent over the first's, unless either all stand in one place."""
    first_extent = norm(np.ptp(centres_of(first_poses), axis=0))
    second_extent = norm(np.ptp(centres_of(second_poses), axis=0))
    if min(first_extent, second_extent) > 0:
        return np.log(second_extent / first_extent)
    return None
