"""The view graph: which pairs of views may overlap, and what matching them has shown."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, Self

import numpy as np

from recon.geometry.arrays import Array, Table, ranges
from recon.geometry.graphs import find_pair_rows


class PairStatus(IntEnum):
    """How far a pair of views has got."""

    UNTRIED = 0
    REJECTED = 1
    """Too few of its matches fit one epipolar geometry."""
    VERIFIED = 2
    SUSPECTED = 3
    """Its matches fit, but it may be a doppelganger. It poses no view until the poses confirm it."""


class PairConfiguration(IntEnum):
    """What explains a pair's matches, as in COLMAP's two-view geometry."""

    UNDEFINED = 0
    GENERAL = 1
    PLANAR = 2
    ROTATION = 3


@dataclass(frozen=True, eq=False)
class Candidates(Table):
    """The view graph, with one row for each pair that retrieval proposed.

    It is indexed by view, so a neighbourhood or a subgraph costs only its own size.
    """

    pairs: Array
    """(m, 2) rows of the views, the lower first."""
    score: Array
    """(m,) how alike retrieval found the two views, from 0 to 1."""
    status: Array
    """(m,) `PairStatus`."""
    effort: Array
    """(m,) the effort at which the pair was matched."""
    inliers: Array
    """(m,) the number of verified matches. `recon.plugins.common.pairs.verified` gives the matches themselves."""
    configuration: Array
    """(m,) `PairConfiguration`."""
    fundamental: Array
    """(m, 3, 3) from the first view's undistorted pixels to lines in the second; zero without verified matches."""
    confidence: Array
    """(m,) the judge's odds that the pair shows one place and is no doppelganger; 0 until it is judged."""

    @classmethod
    def untried(cls, pairs: Any = (), score: Any = ()) -> Self:
        """Candidates as retrieval finds them."""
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
        """(m,) which pairs may pose views."""
        return self.status == PairStatus.VERIFIED

    @cached_property
    def _index(self) -> tuple[Array, Array]:
        """Both ends of every pair in rising order, and the row of each."""
        order = np.argsort(self.pairs.ravel(), kind="stable")
        return self.pairs.ravel()[order], order // 2

    def rows_around(self, views: Array) -> Array:
        """The rows of the pairs with at least one end among `views`."""
        ends, rows = self._index
        return np.unique(rows[ranges(np.searchsorted(ends, views), np.searchsorted(ends, views, "right"))])

    def rows_within(self, views: Array) -> Array:
        """The rows of the pairs with both ends among `views`."""
        rows = self.rows_around(views)
        return rows[np.isin(self.pairs[rows], views).all(1)]

    def rows_of(self, pairs: Array) -> Array:
        """The row of each of (n, 2) pairs, in either order, or -1."""
        rows = self.rows_around(np.unique(pairs))
        return np.append(rows, -1)[find_pair_rows(self.pairs[rows], pairs)]
