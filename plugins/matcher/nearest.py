"""Brute-force descriptor matching."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Gt, Le

from recon.core import Array, Context, Matcher, View
from recon.plugins.common.descriptors.matching import mutual_nearest
from recon.plugins.common.networks.installed import has_cuda, needs_learned


@dataclass(frozen=True)
class Nearest(Matcher):
    """Mutual nearest neighbours that pass the ratio test both ways."""

    ratio: Annotated[float, Gt(0), Le(1)] = 0.85
    """The most that the nearest distance may be of the second nearest."""
    max_distance: Annotated[float, Gt(0)] = 0.7
    """Between unit descriptors."""
    engine: Literal["auto", "numba", "torch"] = "auto"
    """`auto` is torch if that can use CUDA. The matches are the same."""

    def missing(self) -> str | None:
        return needs_learned() if self.engine == "torch" else None

    def match(self, first: View, second: View, effort: int, context: Context) -> Array:
        left, right = (context.features(view, effort).descriptors for view in (first, second))
        device = "cuda" if self.engine != "numba" and has_cuda("torch") else "cpu" * (self.engine == "torch")
        return mutual_nearest(left, right, self.ratio, self.max_distance, device)
