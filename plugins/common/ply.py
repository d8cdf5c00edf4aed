"""Point clouds in the PLY format."""

from pathlib import Path

import numpy as np

from recon.core import Array, InputError
from recon.plugins.common.colmap_reading import pycolmap_message, quiet_pycolmap

_VERTEX = np.dtype([("xyz", "<f4", 3), ("colour", "u1", 3)])
_PROPERTIES = [f"float {axis}" for axis in "xyz"] + [f"uchar {channel}" for channel in ("red", "green", "blue")]


def ply_header(count: int) -> bytes:
    """The start of a binary file of coloured points. Its length does not depend on their number."""
    lines = ["ply", "format binary_little_endian 1.0", f"comment {' ' * (12 - len(str(count)))}recon"]
    return "\n".join(
        [*lines, f"element vertex {count}", *(f"property {p}" for p in _PROPERTIES), "end_header\n"]
    ).encode()


def ply_vertices(xyz: Array, colours: Array) -> Array:
    """Points as the file holds them."""
    vertices = np.empty(len(xyz), _VERTEX)
    vertices["xyz"], vertices["colour"] = xyz, colours
    return vertices


def ply_bytes(xyz: Array, colours: Array) -> bytes:
    """A whole file."""
    return ply_header(len(xyz)) + ply_vertices(xyz, colours).tobytes()


def read_points(path: Path) -> Array:
    """The positions in any PLY file."""
    model = quiet_pycolmap().Reconstruction()
    try:
        model.import_PLY(path)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"Cannot read the points in {path}: {pycolmap_message(error)}") from None
    xyz = np.array([point.xyz for _, point in sorted(model.points3D.items())]).reshape(-1, 3)
    return xyz[np.isfinite(xyz).all(1)]
