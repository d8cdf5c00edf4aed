"""The view graph: which pairs of views may overlap, and what matching them has shown."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, Self

import numpy as np

from recon.geometry.arrays import Array, Table, ranges
from recon.geometry.graphs import find_pair_rows


class PairStatus(IntEnum):
    """The outcome of matching and verifying a pair of views."""

    UNTRIED = 0
    """It has not been matched."""
    REJECTED = 1
    """Too few of its matches fit one epipolar geometry."""
    VERIFIED = 2
    """Enough of its matches fit, and it may be used to register views."""
    SUSPECTED = 3
    """Its matches fit, but it may be a doppelganger. It registers no view until the poses confirm it."""


class PairConfiguration(IntEnum):
    """What explains a pair's matches, as in COLMAP's two-view geometry."""

    UNDEFINED = 0
    """The pair has no verified matches."""
    GENERAL = 1
    """A fundamental matrix, and no homography."""
    PLANAR = 2
    """The homography of a plane."""
    ROTATION = 3
    """The homography of a pure rotation, from which no point can be triangulated."""


@dataclass(frozen=True, eq=False)
class Candidates(Table):
    """The view graph, with one row for each pair that retrieval proposed.

    It is indexed by view, so looking up a neighbourhood or a subgraph costs only its own size.
    """

    pairs: Array
    """(m, 2) int64: rows of the scene's views, the lower first."""
    score: Array
    """(m,) float: how similar retrieval found the two views, from 0 to 1."""
    status: Array
    """(m,) int: a `PairStatus`."""
    effort: Array
    """(m,) int: the effort at which the pair was matched."""
    inliers: Array
    """(m,) int: the number of verified matches. `recon.plugins.common.pairs.verified` gives the matches themselves."""
    configuration: Array
    """(m,) int: a `PairConfiguration`."""
    fundamental: Array
    """(m, 3, 3) float32: from the first view's undistorted pixels to lines in the second. Zero without inliers."""
    confidence: Array
    """(m,) float: p / (1 - p), where p is the judge's confidence that the pair is no doppelganger. 0 until judged."""

    @classmethod
    def untried(cls, pairs: Any = (), score: Any = ()) -> Self:
        """Make candidates that have not been matched, from (m, 2) pairs and their (m,) retrieval scores."""
        count = len(pairs)
        return cls(
            pairs=np.asarray(pairs, np.int64).reshape(-1, 2),
            score=np.asarray(score, float),
            status=np.full(count, PairStatus.UNTRIED),
            effort=np.zeros(count, np.int64),
            inliers=np.zeros(count, np.int64),
            configuration=np.full(count, PairConfiguration.UNDEFINED),
            fundamental=np.zeros((count, 3, 3), np.float32),
            confidence=np.zeros(count),
        )

    @cached_property
    def verified(self) -> Array:
        """(m,) bool: whether each pair's status is `VERIFIED`."""
        return self.status == PairStatus.VERIFIED

    @cached_property
    def _index(self) -> tuple[Array, Array]:
        """Both views of every pair in rising order, and the row of the pair that each is from."""
        views = self.pairs.ravel()
        order = np.argsort(views, kind="stable")
        return views[order], order // 2

    def rows_around(self, views: Array) -> Array:
        """Find the pairs with at least one view among (n,) `views`. Returns their rows in rising order."""
        sorted_views, rows = self._index
        starts = np.searchsorted(sorted_views, views)
        stops = np.searchsorted(sorted_views, views, "right")
        return np.unique(rows[ranges(starts, stops)])

    def rows_within(self, views: Array) -> Array:
        """Find the pairs with both views among (n,) `views`. Returns their rows in rising order."""
        rows = self.rows_around(views)
        return rows[np.isin(self.pairs[rows], views).all(1)]

    def rows_of(self, pairs: Array) -> Array:
        """Find the row of each of (n, 2) pairs, whose views may be in either order. Returns (n,), -1 where absent."""
        nearby = self.rows_around(np.unique(pairs))
        found = find_pair_rows(self.pairs[nearby], pairs)
        return np.append(nearby, -1)[found]  # an absent pair's -1 picks the appended -1
