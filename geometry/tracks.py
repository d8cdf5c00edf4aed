"""3D points with their observations, stored as offsets into flat arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, Self

import numpy as np

from recon.geometry.arrays import Array, Record, offsets_of
from recon.geometry.jit import kernel

_PER_POINT = ("xyz", "name", "kind")
_PER_OBSERVATION = ("view", "pixels", "weight")


class TrackKind(IntEnum):
    """What a track stands for. Only real tracks are points of the scene, and only they are exported."""

    REAL = 0
    """A point of the scene, observed in the images."""
    VIRTUAL = 1
    """A constraint made from a local model's depth, as in GLUEMAP. Observed in normalized image coordinates."""
    RAY = 2
    """A constraint made from a keyframe's ray, as in GRF-Recon. Observed in pixels, first by that keyframe."""


@dataclass(frozen=True, eq=False)
class Tracks(Record):
    """A set of n tracks with m observations in all. A track has at most one observation in each view.

    `len` returns n.
    """

    offsets: Array
    """(n + 1,) int64: track i has the observations `offsets[i]:offsets[i + 1]`."""
    xyz: Array
    """(n, 3) float64: each track's point in the world. NaN until it is triangulated."""
    name: Array
    """(n,) str: the set that each track belongs to, which is the name of the step that made it."""
    view: Array
    """(m,) int64: the index of each observation's view."""
    pixels: Array
    """(m, 2) float64: x and y in the stored image, the top-left pixel's centre at (0.5, 0.5). See `normalized`."""
    weight: Array
    """(m,) float64: one over each observation's standard deviation, in the unit of `pixels`."""
    kind: Array = field(default_factory=lambda: np.empty(0, np.int8))
    """(n,) int8: each track's `TrackKind`. By default, all are real."""

    def __post_init__(self) -> None:
        if not self.kind.size:
            object.__setattr__(self, "kind", np.zeros(np.shape(self.name), np.int8))

    @classmethod
    def from_labels(cls, label: Array, view: Array, pixels: Array, weight: Array, name: str = "") -> Self:
        """Build one real track for each distinct label, in ascending order of label. The points are NaN.

        `label` is (m,) integers. The (m,) `view`, (m, 2) `pixels` and (m,) `weight` are as the fields, in any order.
        Every track gets the same `name`.
        """
        order = np.argsort(label, kind="stable")
        _, lengths = np.unique(label, return_counts=True)
        return cls(
            offsets=offsets_of(lengths),
            xyz=np.full((len(lengths), 3), np.nan),
            name=np.full(len(lengths), name),
            view=view[order].astype(np.int64),
            pixels=pixels[order].astype(np.float64),
            weight=weight[order].astype(np.float64),
        )

    @classmethod
    def from_parts(cls, parts: Iterable[tuple[Array, Array, Array, Array]]) -> Self:
        """Build tracks as `from_labels` does, from one or more `(label, view, pixels, weight)` with common labels."""
        label, view, pixels, weight = map(np.concatenate, zip(*parts, strict=True))
        return cls.from_labels(label, view, pixels, weight)

    @classmethod
    def empty(cls) -> Self:
        """Return a set of no tracks."""
        return cls.from_labels(np.empty(0, int), np.empty(0), np.empty((0, 2)), np.empty(0))

    @classmethod
    def concatenate(cls, sets: Sequence[Self]) -> Self:
        """Return one set with the tracks of one or more sets, in order."""
        lengths = np.concatenate([tracks.lengths for tracks in sets])
        columns = {
            key: np.concatenate([getattr(tracks, key) for tracks in sets]) for key in _PER_POINT + _PER_OBSERVATION
        }
        return cls(offsets_of(lengths), **columns)

    def __len__(self) -> int:
        return len(self.xyz)

    @property
    def lengths(self) -> Array:
        """(n,) int64: the number of observations in each track."""
        return np.diff(self.offsets)

    @cached_property
    def point(self) -> Array:
        """(m,) int64: the index of each observation's track."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def virtual(self) -> Array:
        """(n,) bool: the tracks that are not points of the scene, which are those of kind `VIRTUAL` or `RAY`."""
        return self.kind != TrackKind.REAL

    @cached_property
    def normalized(self) -> Array:
        """(n,) bool: the tracks of kind `VIRTUAL`, whose `pixels` are normalized image coordinates (x / z, y / z).

        They do not depend on the intrinsics, and may lie outside the image or belong to a point behind the camera.
        """
        return self.kind == TrackKind.VIRTUAL

    @cached_property
    def in_pixels(self) -> Array:
        """(m,) bool: the observations that are measured in pixels, because their track is not `normalized`."""
        return ~self.normalized[self.point]

    def total(self, values: Array) -> Array:
        """Sum (m,) values, one for each observation, over each track. Returns (n,) float64."""
        return np.bincount(self.point, values, len(self))

    def select(self, keep: Array) -> Self:
        """Return the tracks in the (n,) bool mask `keep`, with all their observations."""
        if np.asarray(keep).dtype != bool:
            raise TypeError("Tracks.select takes a bool mask, not indices.")
        return self._subset(keep, keep[self.point], self.lengths)

    def observed(self, keep: Array, min_views: int = 2) -> Self:
        """Keep the observations in the (m,) bool mask `keep`, and drop the tracks left with fewer than `min_views`."""
        lengths = self.total(keep).astype(np.int64)
        long_enough = lengths >= min_views
        return self._subset(long_enough, keep & long_enough[self.point], lengths)

    def _subset(self, points: Array, observations: Array, lengths: Array) -> Self:
        columns: dict[str, Any] = {key: getattr(self, key)[points] for key in _PER_POINT}
        columns |= {key: getattr(self, key).compress(observations, axis=0) for key in _PER_OBSERVATION}
        return type(self)(offsets_of(lengths[points]), **columns)


def join_matches(matches: Array, view: Array) -> Array:
    """Join matches into tracks. Returns (k,) labels, equal for the keypoints of one track.

    `view` is (k,), each keypoint's view. `matches` is (m, 2) keypoint indices, in descending order of confidence.
    A match is skipped if it would give a track two keypoints in one view.
    """
    label = np.arange(len(view))
    following = label.copy()
    marked_by = np.full(view.max(initial=0) + 1, -1)
    _join(np.ascontiguousarray(matches, np.int64), view, label, following, marked_by)
    return label


@kernel
def _join(matches: Array, view: Array, label: Array, following: Array, marked_by: Array) -> None:
    """`following` links each track's keypoints into a ring. `marked_by` is the last match that marked each view."""
    for m in range(len(matches)):
        a, b = matches[m, 0], matches[m, 1]
        if label[a] == label[b]:
            continue
        # Mark the views of a's track, and look for one of them in b's.
        marked_by[view[a]] = m
        k = following[a]
        while k != a:
            marked_by[view[k]] = m
            k = following[k]
        k = following[b]
        while k != b and marked_by[view[k]] != m:
            k = following[k]
        if marked_by[view[k]] == m:
            continue
        # Relabel b's track, and splice the rings.
        while label[k] != label[a]:
            label[k] = label[a]
            k = following[k]
        following[a], following[b] = following[b], following[a]
