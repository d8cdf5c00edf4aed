"""Brute-force descriptor matching."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Gt, Le

from recon.core import Array, Context, Matcher, View
from recon.plugins.common.descriptors import mutual_nearest


@dataclass(frozen=True)
class Nearest(Matcher):
    """Mutual nearest neighbours that pass the ratio test both ways."""

    ratio: Annotated[float, Gt(0), Le(1)] = 0.85
    """The most that the nearest distance may be of the second nearest."""
    max_distance: Annotated[float, Gt(0)] = 0.7
    """Between unit descriptors."""

    def match(self, first: View, second: View, effort: int, context: Context) -> Array:
        left, right = (context.features(view, effort).descriptors for view in (first, second))
        return mutual_nearest(left, right, self.ratio, self.max_distance)
