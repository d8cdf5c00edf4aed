"""Point clouds in the PLY format."""

import itertools
from pathlib import Path
from typing import BinaryIO

import numpy as np

from recon.core import Array, InputError

_TYPES = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4", "double": "f8"
}  # fmt: skip
_BYTE_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": "="}
_MAX_HEADER_LINES = 1000


def ply_header(count: int, double: bool) -> bytes:
    """The start of a binary file of coloured points. Its length does not depend on their number."""
    properties = [f"{'double' if double else 'float'} {axis}" for axis in "xyz"]
    properties += [f"uchar {channel}" for channel in ("red", "green", "blue")]
    lines = ["ply", "format binary_little_endian 1.0", f"comment {' ' * (12 - len(str(count)))}recon"]
    lines += [f"element vertex {count}", *(f"property {each}" for each in properties), "end_header\n"]
    return "\n".join(lines).encode()


def ply_vertices(xyz: Array, colours: Array, double: bool) -> Array:
    """Points as the file holds them."""
    vertices = np.empty(len(xyz), [("xyz", "<f8" if double else "<f4", 3), ("colour", "u1", 3)])
    vertices["xyz"], vertices["colour"] = xyz, colours
    return vertices


def ply_bytes(xyz: Array, colours: Array, double: bool = False) -> bytes:
    """A whole file, with positions in single or double precision."""
    return ply_header(len(xyz), double) + ply_vertices(xyz, colours, double).tobytes()


def read_points(path: Path) -> Array:
    """(n, 3) the finite positions in a PLY file whose first element is its vertices.

    pycolmap's reader is not used because it rounds to single precision.
    """
    try:
        with path.open("rb") as file:
            encoding, count, dtype = _read_header(file)
            if encoding == "ascii":
                lines = list(itertools.islice(file, count))
                vertices = np.loadtxt(lines, dtype, ndmin=1) if lines else np.empty(0, dtype)
            else:
                vertices = np.fromfile(file, dtype, min(count, path.stat().st_size // dtype.itemsize))
        if len(vertices) != count:
            raise ValueError(f"it has {len(vertices)} of its {count} vertices")
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot read the points in {path}: {str(error).rstrip('.')}.") from None
    xyz = np.column_stack([vertices[axis] for axis in "xyz"]).astype(float)
    return xyz[np.isfinite(xyz).all(1)]


def _read_header(file: BinaryIO) -> tuple[str, int, np.dtype[np.void]]:
    """The encoding, and the number and layout of the vertices."""
    encoding, elements, properties = "", list[tuple[str, int]](), {}
    for line in itertools.islice(file, _MAX_HEADER_LINES):
        match line.decode("latin-1").split():
            case ["format", name, _]:
                encoding = name
            case ["element", name, count]:
                elements.append((name, int(count)))
            case ["property", kind, name] if len(elements) == 1:
                properties[name] = np.dtype(_TYPES.get(kind, kind))  # PLY's other names, such as float32, are NumPy's
            case ["property", "list", *_] if len(elements) == 1:
                raise ValueError("its vertices have a list among their properties")
            case ["end_header"]:
                break
    else:
        raise ValueError("it has no PLY header")
    if encoding not in _BYTE_ORDERS or not properties.keys() >= set("xyz") or elements[0][0] != "vertex":
        raise ValueError("it does not begin with vertices that have an x, a y and a z")
    if not 0 <= elements[0][1] < 2**32 or any(kind.kind not in "fiu" for kind in properties.values()):
        raise ValueError("its header is damaged")
    layout = [(name, "f8" if encoding == "ascii" else kind) for name, kind in properties.items()]
    return encoding, elements[0][1], np.dtype(layout).newbyteorder(_BYTE_ORDERS[encoding])  # type: ignore[arg-type]
