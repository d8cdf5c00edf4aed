"""Brute-force descriptor matching."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le

from recon.core import Array, Context, Matcher, View
from recon.plugins.common.descriptors.matching import mutual_nearest
from recon.plugins.common.networks.installed import has_cuda, needs_learned

_COARSE_FEATURES = 1024  # a view's first and largest


@dataclass(frozen=True)
class Nearest(Matcher):
    """Finds the mutual nearest neighbours that pass Lowe's ratio test both ways."""

    ratio: Annotated[float, Gt(0), Le(1)] = 0.85
    """The largest ratio of the nearest distance to the second nearest."""
    max_distance: Annotated[float, Gt(0)] = 0.7
    """The largest distance between two descriptors of length 1."""
    enough: Annotated[int, Ge(0)] = 0
    """If the 1,024 largest features of two views give this many matches at effort 0, the rest are not matched. That
    suits pipelines whose tracks come from guided matching. With 0, all features are always matched."""
    engine: Literal["auto", "numba", "torch"] = "auto"
    """The implementation. `auto` is torch if that can use CUDA. The matches are the same."""

    def missing(self) -> str | None:
        return needs_learned() if self.engine == "torch" else None

    def match(self, first: View, second: View, effort: int, context: Context) -> Array:
        left = context.features(first, effort).descriptors
        right = context.features(second, effort).descriptors
        if self.enough and not effort and min(len(left), len(right)) > _COARSE_FEATURES:
            coarse = self._match(left[:_COARSE_FEATURES], right[:_COARSE_FEATURES])
            if len(coarse) >= self.enough:
                return coarse
        return self._match(left, right)

    def _match(self, left: Array, right: Array) -> Array:
        device = "cpu" if self.engine == "torch" else ""
        if self.engine != "numba" and has_cuda("torch"):
            device = "cuda"
        return mutual_nearest(left, right, self.ratio, self.max_distance, device)
