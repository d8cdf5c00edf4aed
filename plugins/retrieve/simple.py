"""Retrieval from order or position alone."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import scipy
from annotated_types import Ge

from recon.core import Array, Context, InputError, Retriever, Scene, Views
from recon.geometry.geodesy import to_earth_centred
from recon.geometry.graphs import pairs_apart
from recon.plugins.retrieve.search import match_preemptively

_MOST_EXHAUSTIVE = 2000


@dataclass(frozen=True)
class Exhaustive(Retriever):
    """Every pair, scored by a quick match. Its time grows with the square of the views."""

    neighbours: Annotated[int, Ge(1)] = 64
    """Candidates kept for each view."""

    def run(self, scene: Scene, context: Context) -> Scene:
        if len(scene.views) > _MOST_EXHAUSTIVE:
            raise InputError(f"retrieve.exhaustive takes at most {_MOST_EXHAUSTIVE} views. Use retrieve=auto.")
        return match_preemptively(
            scene, context, np.column_stack(np.triu_indices(len(scene.views), 1)), self.neighbours
        )


@dataclass(frozen=True)
class Sequence(Retriever):
    """The views just before and after, in name order."""

    window: Annotated[int, Ge(1)] = 10
    """Views on each side."""

    def run(self, scene: Scene, context: Context) -> Scene:
        return match_preemptively(
            scene, context, pairs_apart(len(scene.views), range(1, self.window + 1)), 2 * self.window
        )


@dataclass(frozen=True)
class Gps(Retriever):
    """The views taken nearest, by their GPS positions."""

    neighbours: Annotated[int, Ge(1)] = 24
    """Candidates for each view."""

    def run(self, scene: Scene, context: Context) -> Scene:
        pairs = gps_pairs(scene.views, self.neighbours)
        if not len(pairs):
            raise InputError("retrieve.gps needs GPS positions in the photos' EXIF data, and found none.")
        return match_preemptively(scene, context, pairs, self.neighbours)


def gps_pairs(views: Views, neighbours: int) -> Array:
    """Each located view with its nearest."""
    located = np.flatnonzero(np.isfinite(views.gps[:, 0]))
    if len(located) < 2:
        return np.empty((0, 2), np.int64)
    positions = to_earth_centred(views.gps[located])
    nearest = scipy.spatial.KDTree(positions).query(positions, min(neighbours + 1, len(located)))[1]
    pairs = np.column_stack([np.repeat(located, nearest.shape[1]), located[nearest.ravel()]])
    return pairs[pairs[:, 0] != pairs[:, 1]]
