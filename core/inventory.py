"""What became of each file in the input."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from recon.geometry.arrays import Array, Table


@dataclass(frozen=True, eq=False)
class Inventory(Table):
    """One row for each file of the input, or for each folder that was passed over whole."""

    name: Array
    """The path below the input. A file from elsewhere is named by its own folder, as in `.../depth/1.png`."""
    role: Array
    """What it was used as: `image`, `video`, `mask`, `depth` or `model`. Empty if it was passed over."""
    reason: Array
    """Why it was passed over, or read only in part. Otherwise empty."""
    fraction: Array
    """How much of a file with a role was read: less than 1 for a damaged video."""

    @classmethod
    def of(cls, name: Any = (), role: Any = "", reason: Any = "", fraction: Any = 1.0) -> Self:
        """Rows for some names. Each other column is one value for all of them, or one for each."""
        names = np.asarray(name, str)
        columns = np.asarray(role, str), np.asarray(reason, str), np.asarray(fraction, float)
        return cls(names, *(np.broadcast_to(column, names.shape).copy() for column in columns))

    def updated(self, rows: Self) -> Self:
        """With these rows in place of any of the same name, and all in the order of their names."""
        both = self.concatenate([rows, self])
        return both.select(np.unique(both.name, return_index=True)[1])
