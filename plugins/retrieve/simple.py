"""Retrieval from order or position alone."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import scipy
from annotated_types import Ge

from recon.core import Array, Context, InputError, Retriever, Scene, Views
from recon.geometry.geodesy import to_earth_centred
from recon.geometry.graphs import pairs_apart
from recon.plugins.retrieve.candidates import match_preemptively

_MAX_EXHAUSTIVE_VIEWS = 2000


@dataclass(frozen=True)
class Exhaustive(Retriever):
    """Scores every pair by preemptive matching. Its time grows with the square of the number of views."""

    neighbours: Annotated[int, Ge(1)] = 64
    """The number of candidates that each view keeps."""

    def run(self, scene: Scene, context: Context) -> Scene:
        if len(scene.views) > _MAX_EXHAUSTIVE_VIEWS:
            raise InputError(f"retrieve.exhaustive takes at most {_MAX_EXHAUSTIVE_VIEWS} views. Use retrieve=auto.")
        pairs = np.column_stack(np.triu_indices(len(scene.views), 1))
        return match_preemptively(scene, context, pairs, self.neighbours)


@dataclass(frozen=True)
class Sequence(Retriever):
    """Pairs each view with those just before and after it, in name order."""

    window: Annotated[int, Ge(1)] = 10
    """The number of views on each side."""

    def run(self, scene: Scene, context: Context) -> Scene:
        pairs = pairs_apart(len(scene.views), range(1, self.window + 1))
        return match_preemptively(scene, context, pairs, 2 * self.window)


@dataclass(frozen=True)
class Gps(Retriever):
    """Pairs each view with those taken nearest to it, by their GPS positions."""

    neighbours: Annotated[int, Ge(1)] = 24
    """The number of candidates for each view."""

    def run(self, scene: Scene, context: Context) -> Scene:
        pairs = find_gps_pairs(scene.views, self.neighbours)
        if not len(pairs):
            raise InputError("retrieve.gps needs GPS positions in the photos' EXIF data, and found none.")
        return match_preemptively(scene, context, pairs, self.neighbours)


def find_gps_pairs(views: Views, neighbours: int) -> Array:
    """(m, 2) pairs of each view that has a GPS position with its nearest `neighbours`."""
    located = np.flatnonzero(np.isfinite(views.gps[:, 0]))
    if len(located) < 2:
        return np.empty((0, 2), np.int64)
    positions = to_earth_centred(views.gps[located])
    nearest = scipy.spatial.KDTree(positions).query(positions, min(neighbours + 1, len(located)))[1]
    pairs = np.column_stack([np.repeat(located, nearest.shape[1]), located[nearest.ravel()]])
    return pairs[pairs[:, 0] != pairs[:, 1]]
