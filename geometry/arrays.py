"""Frozen records of arrays, and the few array idioms that everything else uses."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
"""A NumPy array of any shape and dtype."""


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """The base class of plain, immutable data. Its subclasses are the only classes that a stored file can name."""

    def replace(self, **changes: Any) -> Self:
        """Return a copy in which the named fields have new values. The other fields' arrays are not copied."""
        return dataclasses.replace(self, **changes)

    def fields(self) -> dict[str, Any]:
        """Return a dict from each field's name to its value."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


@dataclasses.dataclass(frozen=True, eq=False)
class Table(Record):
    """A record whose fields are columns: arrays of shape (n, ...) with the same n, which `len` returns."""

    def __len__(self) -> int:
        first_column = dataclasses.fields(self)[0].name
        return len(getattr(self, first_column))

    def select(self, rows: Any) -> Self:
        """Return a table of some rows. `rows` is an (n,) bool mask, an array or list of indices, or a slice."""
        return type(self)(**{name: column[rows] for name, column in self.fields().items()})

    def assign(self, rows: Any, **values: Any) -> Self:
        """Return a copy in which the named columns have new values in some rows.

        `rows` is an index, an array of indices or an (n,) bool mask. Each value is broadcast to `column[rows]`.
        """
        columns = {name: getattr(self, name).copy() for name in values}
        for name, column in columns.items():
            column[rows] = values[name]
        return self.replace(**columns)

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """Return one table with the rows of one or more tables, in order."""
        columns = {name: np.concatenate([getattr(table, name) for table in tables]) for name in tables[0].fields()}
        return cls(**columns)


def unit(vectors: Array) -> Array:
    """Scale (..., d) vectors to length one. A zero vector stays zero."""
    return vectors / np.maximum(norm(vectors), 1e-30)[..., None]


def norm(vectors: Array) -> Array:
    """Return the (...,) Euclidean lengths of (..., d) vectors."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def offsets_of(lengths: Any) -> Array:
    """Return the (n + 1,) int64 offsets at which runs of (n,) lengths start in a flat array. The last is the total."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def ranges(starts: Array, stops: Array) -> Array:
    """Concatenate `range(start, stop)` for (n,) starts and stops into one flat array."""
    lengths = stops - starts
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def rank_within(groups: Array, scores: Array) -> Array:
    """Return each element's (n,) rank in its group, from (n,) group labels and scores. The highest score has rank 0."""
    order = np.lexsort((-scores, groups))
    sorted_groups = groups[order]
    group_starts = np.searchsorted(sorted_groups, sorted_groups)
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - group_starts
    return ranks


def indices_by(labels: Array) -> dict[int, Array]:
    """Group the indices of (n,) integer labels by label. Both the labels and their indices are in ascending order."""
    order = np.argsort(labels, kind="stable")
    values, starts = np.unique(labels[order], return_index=True)
    groups = np.split(order, starts[1:])
    return dict(zip(values.tolist(), groups, strict=False))


def spaced_indices(count: int, max_count: int) -> Array:
    """Return up to `max_count` int64 indices, evenly spaced over `range(count)`."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.int64)


def weighted_median(values: Array, weights: Array) -> float:
    """Return the one of (n,) values that has half of the (n,) weights on either side."""
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    middle = np.searchsorted(cumulative, cumulative[-1] / 2)
    return float(values[order][middle])


def median(values: Array) -> float:
    """Return the upper median of (n,) values, none of them NaN, in a tenth of the time that NumPy takes for a few."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])
