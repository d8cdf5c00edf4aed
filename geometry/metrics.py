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
    """For each pair of views, the worse of its rotation and direction errors in degrees; 180 with a NaN pose."""
    first, second = np.triu_indices(len(truth), 1)
    if len(first) > _MAX_PAIRS:
        sample = np.random.default_rng(0).choice(len(first), _MAX_PAIRS, replace=False)
        first, second = first[sample], second[sample]
    found, true = (compose(poses[second], invert(poses)[first]) for poses in (estimate, truth))
    direction = np.where(norm(found[:, :, 3]) > 0, vector_angle(found[:, :, 3], true[:, :, 3]), 180.0)
    return np.nan_to_num(np.maximum(rotation_angle(found[:, :, :3], true[:, :, :3]), direction), nan=180.0)


def auc(errors: Array, degrees: float) -> float:
    """The area under the recall curve up to `degrees`, in percent."""
    return 100 * float(np.maximum(1 - errors / degrees, 0).mean())


def trajectory_error(estimate: Array, truth: Array) -> float:
    """The RMS distance between centres after the best similarity, in the truth's units. NaN poses are left out."""
    posed = np.isfinite(estimate).all((1, 2))
    source, target = centres_of(estimate[posed]), centres_of(truth[posed])
    return float(np.sqrt((norm(transform(fit_similarity(source, target), source) - target) ** 2).mean()))
