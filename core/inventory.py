"""The inventory: what became of each file in the input."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from recon.geometry.arrays import Array, Table


@dataclass(frozen=True, eq=False)
class Inventory(Table):
    """One row for each file of the input, or for each folder that was skipped whole. The report lists them."""

    name: Array
    """(n,) str: the path below the input. A file from elsewhere is named by its own folder: `.../depth/1.png`."""
    role: Array
    """(n,) str: what the file was used as: `image`, `video`, `mask`, `depth` or `model`. Empty if it was skipped."""
    reason: Array
    """(n,) str: why it was skipped, or read only in part. Otherwise empty."""
    fraction: Array
    """(n,) float: how much of a file with a role was read. It is less than 1 for a damaged video."""

    @classmethod
    def of(cls, name: Any = (), role: Any = "", reason: Any = "", fraction: Any = 1.0) -> Self:
        """Make a row for each of (n,) names. Each other argument is one value for all of them, or (n,) values."""
        names = np.asarray(name, str)

        def column(values: Any, dtype: type) -> Array:
            return np.broadcast_to(np.asarray(values, dtype), names.shape).copy()

        return cls(names, column(role, str), column(reason, str), column(fraction, float))

    def updated(self, rows: Self) -> Self:
        """Return a copy with `rows` added, in place of any of the same name, and sorted by name."""
        both = self.concatenate([rows, self])
        _, first_of_each_name = np.unique(both.name, return_index=True)
        return both.select(first_of_each_name)
