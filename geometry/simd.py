"""SIMD vectors for the few kernels whose loops the compiler does not vectorise by itself.

A vector holds 64 bytes: `FLOAT_LANES` single-precision numbers, or `DOUBLE_LANES` double-precision ones. It supports
`+`, `-` and `*` with another vector or with a number. On a processor with narrower registers, it takes several.

These functions show what the operations mean, in NumPy. In a kernel, `simd_lowering` compiles each to an instruction.
"""

from typing import Any, TypeAlias

import numpy as np

from recon.geometry.arrays import Array

Vector: TypeAlias = Any

VECTOR_BYTES = 64
FLOAT_LANES = 16
DOUBLE_LANES = 8


def load(array: Array, index: Any) -> Vector:
    """The vector that starts at an index, or a tuple of indices, of a C-contiguous array. Bounds are not checked."""
    start = np.ravel_multi_index(np.atleast_1d(index), array.shape)
    return array.ravel()[start : start + VECTOR_BYTES // array.itemsize].copy()


def store(array: Array, index: Any, vector: Vector) -> None:
    """Write a vector where `load` would read it."""
    start = np.ravel_multi_index(np.atleast_1d(index), array.shape)
    array.ravel()[start : start + len(vector)] = vector


def broadcast(number: Any) -> Vector:
    """The vector with one number in every lane, in that number's precision."""
    return np.full(VECTOR_BYTES // np.asarray(number).itemsize, number)


def maximum(first: Vector, second: Vector) -> Vector:
    """The larger value of each lane. Neither may be NaN."""
    return np.maximum(first, second)


def minimum(first: Vector, second: Vector) -> Vector:
    """The smaller value of each lane. Neither may be NaN."""
    return np.minimum(first, second)


def greater(first: Vector, second: Vector) -> int:
    """An integer with bit i set where lane i of `first` is greater than that of `second`."""
    return int((first > second) @ (1 << np.arange(len(first))))


def sum_lanes(vector: Vector) -> Any:
    """The sum of a vector's lanes."""
    return vector.sum()


def allocate(shape: tuple[int, ...], dtype: Any) -> Array:
    """An uninitialised array that starts on a cache line, so that whole vectors of it do not straddle two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.empty(size + VECTOR_BYTES, np.uint8)
    start = -buffer.ctypes.data % VECTOR_BYTES
    return buffer[start : start + size].view(dtype).reshape(shape)
