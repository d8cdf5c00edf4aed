"""Which pairs and views of a component are consistent with its poses."""

import numpy as np

from recon.core import Array
from recon.geometry.bundle import Bundle
from recon.geometry.graphs import label_components, weighted_degrees
from recon.plugins.common.mapping.correspondences import MAX_CONTRADICTED, Correspondences
from recon.plugins.common.mapping.view_pose import MIN_POINTS

# As fractions of a pair's matches that fit the poses.
_MIN_AGREEMENT = 0.5  # for the pair to be consistent
_MIN_FIRM_AGREEMENT = 0.7  # with less, a repeated pattern may have set the pair's pose against its other matches


def find_consistent_pairs(model: Bundle, correspondences: Correspondences) -> Array:
    """(pairs,) mask those of which most matches fit the model's poses."""
    return correspondences.agreement(model) > _MIN_AGREEMENT


def count_broken_links(model: Bundle, correspondences: Correspondences) -> int:
    """Count the parts into which the registered views fall without their inconsistent pairs, beyond those with them."""
    pairs, count = correspondences.pairs, len(model.camera)
    consistent = pairs[find_consistent_pairs(model, correspondences)]
    registered = pairs[model.registered[pairs].all(1)]
    return int(label_components(count, consistent).max() - label_components(count, registered).max())


def label_consistent_parts(model: Bundle, correspondences: Correspondences, dense_edges: Array) -> Array:
    """(views,) label the parts that firmly consistent pairs and (m, 2) `dense_edges` connect, the largest first.

    The label is -1 for a view that is unregistered, observes too few points or is contradicted by its pairs.
    """
    count = len(model.camera)
    pairs = correspondences.pairs
    agreement = correspondences.agreement(model)
    matches = np.where(model.registered[pairs].all(1), correspondences.lengths, 0)
    total = weighted_degrees(count, pairs, matches)
    contradicted = weighted_degrees(count, pairs, np.where(agreement > _MIN_AGREEMENT, 0, matches))

    consistent = (model.observation_counts >= MIN_POINTS) & (contradicted <= MAX_CONTRADICTED * total)
    consistent[dense_edges] |= total[dense_edges] == 0
    consistent &= model.registered
    links = np.vstack([pairs[agreement > _MIN_FIRM_AGREEMENT], dense_edges])
    parts = label_components(count, links[consistent[links].all(1)])
    return np.where(consistent, parts, -1)
