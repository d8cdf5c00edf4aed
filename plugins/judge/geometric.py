"""Judging pairs by their feature matches."""

from dataclasses import dataclass

import numpy as np

from recon.core import Array, Context, Group, Judge
from recon.plugins.common.pairs import MIN_INLIERS, group_matches


@dataclass(frozen=True)
class Geometric(Judge):
    """By the number of matches that fit one epipolar geometry."""

    def judge(self, group: Group, context: Context) -> Array:
        inliers = np.array([len(found) for found in group_matches(context, group)], float)
        return inliers / (inliers + MIN_INLIERS)
