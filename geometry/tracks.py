"""3D points with their observations, as offsets into flat arrays."""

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
    VIRTUAL = 1
    """GLUEMAP's constraint from a local model's depth. Its observations are normalized image coordinates."""
    RAY = 2
    """GRF-Recon's constraint from a keyframe's ray."""


@dataclass(frozen=True, eq=False)
class Tracks(Record):
    """Track i has the observations `offsets[i]:offsets[i + 1]`, at most one a view."""

    offsets: Array
    xyz: Array
    """Each track's point in the world."""
    name: Array
    """The set that each track belongs to: the name of the step that made it."""
    view: Array
    """Each observation's view."""
    pixels: Array
    """Each observation's position."""
    weight: Array
    """One over each observation's expected error in pixels."""
    kind: Array = field(default_factory=lambda: np.empty(0, np.int8))
    """Each track's `TrackKind`. By default, all are real."""

    def __post_init__(self) -> None:
        if not self.kind.size:
            object.__setattr__(self, "kind", np.zeros(np.shape(self.name), np.int8))

    @classmethod
    def from_labels(cls, label: Array, view: Array, pixels: Array, weight: Array, name: str = "") -> Self:
        """Group observations by their labels, in rising order. The points are left as NaN."""
        order = np.argsort(label, kind="stable")
        lengths = np.unique(label, return_counts=True)[1]
        return cls(
            offsets_of(lengths),
            np.full((len(lengths), 3), np.nan),
            np.full(len(lengths), name),
            view[order].astype(np.int64),
            pixels[order].astype(np.float64),
            weight[order].astype(np.float64),
        )

    @classmethod
    def from_parts(cls, parts: Iterable[tuple[Array, Array, Array, Array]]) -> Self:
        """As `from_labels`, from several sets of its four columns."""
        label, view, pixels, weight = map(np.concatenate, zip(*parts, strict=True))
        return cls.from_labels(label, view, pixels, weight)

    @classmethod
    def empty(cls) -> Self:
        """No tracks."""
        return cls.from_labels(np.empty(0, int), np.empty(0), np.empty((0, 2)), np.empty(0))

    @classmethod
    def concatenate(cls, sets: Sequence[Self]) -> Self:
        """Several sets as one."""
        columns = {key: np.concatenate([getattr(s, key) for s in sets]) for key in _PER_POINT + _PER_OBSERVATION}
        return cls(offsets_of(np.concatenate([s.lengths for s in sets])), **columns)

    def __len__(self) -> int:
        return len(self.xyz)

    @property
    def lengths(self) -> Array:
        """The number of observations in each track."""
        return np.diff(self.offsets)

    @cached_property
    def point(self) -> Array:
        """Each observation's track."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def virtual(self) -> Array:
        """Which tracks are not real points."""
        return self.kind != TrackKind.REAL

    @cached_property
    def normalized(self) -> Array:
        """Which are GLUEMAP's virtual tracks. They say nothing of a lens: their `pixels` are points of the plane
        z = 1, even outside the image or for a point behind the camera."""
        return self.kind == TrackKind.VIRTUAL

    @cached_property
    def in_pixels(self) -> Array:
        """Which observations are pixels of an image: those of the tracks that are not `normalized`."""
        return ~self.normalized[self.point]

    def total(self, values: Array) -> Array:
        """For each track, the sum of a value given for each observation."""
        return np.bincount(self.point, values, len(self))

    def select(self, keep: Array) -> Self:
        """The tracks picked by a mask."""
        return self._subset(keep, keep[self.point], self.lengths)

    def observed(self, keep: Array, min_views: int = 2) -> Self:
        """The observations picked by a mask, less the tracks that this leaves too short."""
        lengths = self.total(keep).astype(np.int64)
        long = lengths >= min_views
        return self._subset(long, keep & long[self.point], lengths)

    def _subset(self, points: Array, observations: Array, lengths: Array) -> Self:
        columns: dict[str, Any] = {key: getattr(self, key)[points] for key in _PER_POINT}
        columns |= {key: getattr(self, key).compress(observations, axis=0) for key in _PER_OBSERVATION}
        return type(self)(offsets_of(lengths[points]), **columns)


def join_matches(matches: Array, view: Array) -> Array:
    """Label keypoints so that matched ones share a label.

    `matches` pairs indices into `view`, most trusted first. A match is passed over if it would give a track
    two keypoints in one view.
    """
    label = np.arange(len(view))
    _join(np.ascontiguousarray(matches, np.int64), view, label, label.copy(), np.full(view.max(initial=0) + 1, -1))
    return label


@kernel
def _join(matches: Array, view: Array, label: Array, following: Array, seen_by: Array) -> None:
    # `following` links each track's keypoints into a ring.
    for m in range(len(matches)):
        a, b = matches[m, 0], matches[m, 1]
        if label[a] == label[b]:
            continue
        seen_by[view[a]] = m
        k = following[a]
        while k != a:
            seen_by[view[k]] = m
            k = following[k]
        k = following[b]
        while k != b and seen_by[view[k]] != m:
            k = following[k]
        if seen_by[view[k]] == m:
            continue
        while label[k] != label[a]:
            label[k] = label[a]
            k = following[k]
        following[a], following[b] = following[b], following[a]
