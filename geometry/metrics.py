"""The accuracy of estimated poses against the ground truth."""

import numpy as np

from recon.geometry.arrays import Array, norm
from recon.geometry.poses import (
    centres_of,
    compose,
    fit_similarity,
    invert,
    rotation_angle,
    transform,
    vector_angle,
)

_MAX_PAIRS = 500_000  # bounds the time and the memory for a large scene
_FAILURE_ERROR_DEG = 180.0  # the error of a pair that has no relative pose


def pair_errors(estimate: Array, truth: Array) -> Array:
    """Return the (pairs,) relative pose errors in degrees of two sets of (n, 3, 4) `cam_from_world`.

    A pair's error is the larger of its rotation error and its translation direction error, or 180 if a pose is NaN.
    Above 1,000 views, the pairs are a seeded sample of 500,000.
    """
    first, second = _choose_pairs(len(truth))
    estimated = compose(estimate[second], invert(estimate)[first])
    true = compose(truth[second], invert(truth)[first])
    rotation_errors = rotation_angle(estimated[:, :, :3], true[:, :, :3])
    has_baseline = norm(estimated[:, :, 3]) > 0
    direction_errors = np.where(has_baseline, vector_angle(estimated[:, :, 3], true[:, :, 3]), _FAILURE_ERROR_DEG)
    return np.nan_to_num(np.maximum(rotation_errors, direction_errors), nan=_FAILURE_ERROR_DEG)


def _choose_pairs(count: int) -> tuple[Array, Array]:
    if count * (count - 1) // 2 <= _MAX_PAIRS:
        first, second = np.triu_indices(count, 1)
        return first, second
    rng = np.random.default_rng(0)
    first = rng.integers(count, size=_MAX_PAIRS)
    second = (first + rng.integers(1, count, size=_MAX_PAIRS)) % count
    return np.minimum(first, second), np.maximum(first, second)


def auc(errors: Array, degrees: float) -> float:
    """Return the area under the recall curve of (n,) errors in degrees, up to the threshold `degrees`, in percent."""
    return 100 * float(np.maximum(1 - errors / degrees, 0).mean())


def trajectory_error(estimate: Array, truth: Array) -> float:
    """Return the absolute trajectory error of two sets of (n, 3, 4) `cam_from_world`, in the truth's unit of length.

    That is the RMS distance between the centres after the best similarity. Views whose estimate is NaN are ignored.
    """
    registered = np.isfinite(estimate).all((1, 2))
    source, target = centres_of(estimate[registered]), centres_of(truth[registered])
    aligned = transform(fit_similarity(source, target), source)
    distances = norm(aligned - target)
    return float(np.sqrt((distances**2).mean()))
