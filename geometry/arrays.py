"""Frozen records of arrays, and the few array idioms that everything else uses."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """Plain data. Subclasses are the only classes that a stored file can name."""

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def fields(self) -> dict[str, Any]:
        """Each field's value by its name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


@dataclasses.dataclass(frozen=True, eq=False)
class Table(Record):
    """A record whose fields are columns of one length."""

    def __len__(self) -> int:
        return len(getattr(self, dataclasses.fields(self)[0].name))

    def select(self, rows: Any) -> Self:
        """The rows picked by an index array or a mask."""
        return type(self)(**{name: column[rows] for name, column in self.fields().items()})

    def assign(self, rows: Any, **values: Any) -> Self:
        """A copy in which some columns have new values at the rows picked by an index array or a mask."""
        columns = {name: getattr(self, name).copy() for name in values}
        for name, column in columns.items():
            column[rows] = values[name]
        return self.replace(**columns)

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """The rows of several tables, in order."""
        return cls(**{name: np.concatenate([getattr(t, name) for t in tables]) for name in tables[0].fields()})


def unit(vectors: Array) -> Array:
    """Vectors scaled to length one along the last axis. Zero stays zero."""
    return vectors / np.maximum(norm(vectors), 1e-30)[..., None]


def norm(vectors: Array) -> Array:
    """Length along the last axis."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def offsets_of(lengths: Any) -> Array:
    """Where each of several runs starts in a flat array, with the total at the end."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def ranges(starts: Array, stops: Array) -> Array:
    """The integers of several half-open ranges, one range after another."""
    offsets = offsets_of(stops - starts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts)


def rank_within(groups: Array, scores: Array) -> Array:
    """Each element's place in its group, 0 for the highest score."""
    order = np.lexsort((-scores, groups))
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def indices_by(labels: Array) -> dict[int, Array]:
    """Where each label occurs, by rising label."""
    order = np.argsort(labels, kind="stable")
    values, starts = np.unique(labels[order], return_index=True)
    return dict(zip(values.tolist(), np.split(order, starts[1:]), strict=False))


def spaced_indices(count: int, most: int) -> Array:
    """At most `most` indices, evenly spaced over `range(count)`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def weighted_median(values: Array, weights: Array) -> float:
    """The value that has half of the weight on either side."""
    order = np.argsort(values)
    total = np.cumsum(weights[order])
    return float(values[order][np.searchsorted(total, total[-1] / 2)])
