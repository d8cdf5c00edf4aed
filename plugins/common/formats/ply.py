"""Read and write point clouds in the PLY format."""

import itertools
from pathlib import Path
from typing import BinaryIO

import numpy as np

from recon.core import Array, InputError

# PLY's other names for types, such as float32, are NumPy's too.
_NUMPY_TYPES = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4", "double": "f8"
}  # fmt: skip
_BYTE_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": "="}
_MAX_HEADER_LINES = 1000  # a file with no `end_header` by then is not a PLY file
_MAX_VERTICES = 2**32 - 1  # a larger count means that the header is damaged
_MAX_COUNT_DIGITS = 12  # for which a written header leaves room


def ply_header(count: int, double: bool) -> bytes:
    """Return the header of a binary file of `count` coloured points, in double or single precision.

    Its length does not depend on `count`, so a writer can overwrite it once the count is known.
    """
    coordinate_type = "double" if double else "float"
    padding = " " * (_MAX_COUNT_DIGITS - len(str(count)))
    lines = ["ply", "format binary_little_endian 1.0", f"comment {padding}recon", f"element vertex {count}"]
    lines += [f"property {coordinate_type} {axis}" for axis in "xyz"]
    lines += [f"property uchar {channel}" for channel in ("red", "green", "blue")]
    lines.append("end_header\n")
    return "\n".join(lines).encode()


def ply_vertices(xyz: Array, colours: Array, double: bool) -> Array:
    """Pack (n, 3) positions and (n, 3) uint8 RGB into the (n,) records that follow `ply_header`."""
    vertices = np.empty(len(xyz), [("xyz", "<f8" if double else "<f4", 3), ("colour", "u1", 3)])
    vertices["xyz"] = xyz
    vertices["colour"] = colours
    return vertices


def ply_bytes(xyz: Array, colours: Array, double: bool = False) -> bytes:
    """Encode (n, 3) positions and (n, 3) uint8 RGB as a whole binary file, in double or single precision."""
    return ply_header(len(xyz), double) + ply_vertices(xyz, colours, double).tobytes()


def read_points(path: Path) -> Array:
    """Read the finite positions, as (n, 3) float64, from a PLY file whose first element is its vertices.

    Raises InputError if the file is malformed. pycolmap's reader is not used because it rounds to single precision.
    """
    try:
        vertices = _read_vertices(path)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot read the points in {path}: {str(error).rstrip('.')}.") from None
    xyz = np.column_stack([vertices[axis] for axis in "xyz"]).astype(float)
    return xyz[np.isfinite(xyz).all(1)]


def _read_vertices(path: Path) -> Array:
    with path.open("rb") as file:
        encoding, count, dtype = _read_header(file)
        if encoding == "ascii":
            lines = list(itertools.islice(file, count))
            vertices = np.loadtxt(lines, dtype, ndmin=1) if lines else np.empty(0, dtype)
        else:
            max_count = path.stat().st_size // dtype.itemsize  # so that a wrong count allocates no more than this
            vertices = np.fromfile(file, dtype, min(count, max_count))
    if len(vertices) != count:
        raise ValueError(f"it has {len(vertices)} of its {count} vertices")
    return vertices


def _read_header(file: BinaryIO) -> tuple[str, int, np.dtype[np.void]]:
    """Return the encoding, the number of vertices, and the dtype of one."""
    encoding = ""
    elements: list[tuple[str, int]] = []
    properties = {}  # of the first element
    for line in itertools.islice(file, _MAX_HEADER_LINES):
        match line.decode("latin-1").split():
            case ["format", name, _]:
                encoding = name
            case ["element", name, count]:
                elements.append((name, int(count)))
            case ["property", type_name, name] if len(elements) == 1:
                properties[name] = np.dtype(_NUMPY_TYPES.get(type_name, type_name))
            case ["property", "list", *_] if len(elements) == 1:
                raise ValueError("its vertices have a list among their properties")
            case ["end_header"]:
                break
    else:
        raise ValueError("it has no PLY header")

    has_positions = all(axis in properties for axis in "xyz")
    if encoding not in _BYTE_ORDERS or not has_positions or elements[0][0] != "vertex":
        raise ValueError("it does not begin with vertices that have an x, a y and a z")
    _, vertex_count = elements[0]
    all_numeric = all(dtype.kind in "fiu" for dtype in properties.values())
    if not 0 <= vertex_count <= _MAX_VERTICES or not all_numeric:
        raise ValueError("its header is damaged")
    fields = [(name, "f8" if encoding == "ascii" else dtype) for name, dtype in properties.items()]
    return encoding, vertex_count, np.dtype(fields).newbyteorder(_BYTE_ORDERS[encoding])  # type: ignore[arg-type]
