"""Deep copies of tasks' results, several times faster than `copy.deepcopy`."""

import copy
from typing import Any

import numpy as np

from recon.geometry.arrays import Record

_IMMUTABLE_TYPES = frozenset({type(None), bool, int, float, str})


def copy_result(value: Any) -> Any:
    """Copy a value that the cache can store, so that writing to the copy cannot change the original.

    Arrays are writable, and keep their order in memory. One that occurs twice is copied twice.
    """
    cls = type(value)
    if cls is np.ndarray:
        return value.copy("K")
    if cls in _IMMUTABLE_TYPES:
        return value
    if cls is tuple or cls is list:
        return cls([copy_result(item) for item in value])
    if cls is dict:
        return {key: copy_result(item) for key, item in value.items()}
    if isinstance(value, Record) and not hasattr(value, "__slots__"):
        record = object.__new__(cls)
        vars(record).update(copy_result(vars(value)))
        return record
    return copy.deepcopy(value)
