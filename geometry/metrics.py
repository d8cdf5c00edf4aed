"""How close estimated poses are to true ones."""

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

_MAX_PAIRS = 500_000


def pair_errors(estimate: Array, truth: Array) -> Array:
    """For each pair of views, the worse of its rotation and direction errors in degrees; 180 with a NaN pose.

    Past 1,000 views the pairs are a seeded sample of 500,000.
    """
    first, second = _choose_pairs(len(truth))
    found, true = (compose(poses[second], invert(poses)[first]) for poses in (estimate, truth))
    direction = np.where(norm(found[:, :, 3]) > 0, vector_angle(found[:, :, 3], true[:, :, 3]), 180.0)
    return np.nan_to_num(np.maximum(rotation_angle(found[:, :, :3], true[:, :, :3]), direction), nan=180.0)


def _choose_pairs(count: int) -> tuple[Array, Array]:
    if count * (count - 1) // 2 <= _MAX_PAIRS:
        first, second = np.triu_indices(count, 1)
        return first, second
    rng = np.random.default_rng(0)
    first = rng.integers(count, size=_MAX_PAIRS)
    second = (first + rng.integers(1, count, size=_MAX_PAIRS)) % count
    return np.minimum(first, second), np.maximum(first, second)


def auc(errors: Array, degrees: float) -> float:
    """The area under the recall curve up to `degrees`, in percent."""
    return 100 * float(np.maximum(1 - errors / degrees, 0).mean())


def trajectory_error(estimate: Array, truth: Array) -> float:
    """The RMS distance between centres after the best similarity, in the truth's units. NaN poses are left out."""
    posed = np.isfinite(estimate).all((1, 2))
    source, target = centres_of(estimate[posed]), centres_of(truth[posed])
    return float(np.sqrt((norm(transform(fit_similarity(source, target), source) - target) ** 2).mean()))
