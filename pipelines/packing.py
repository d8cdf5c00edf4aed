"""Values to bytes and back, in a format that runs no code, and digests of values."""

import dataclasses
import hashlib
import json
import math
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from recon.geometry.arrays import Array, Record
from recon.pipelines.migration import migrate

FORMAT = 2
_HEAD = struct.Struct("<6sHII")  # the word "recon", the format, the checksum of the rest, the length of the JSON


def pack(value: Any) -> bytes:
    """A header, a JSON tree of the value, then the bytes of its arrays, each padded to a multiple of 16."""
    buffers: list[bytes] = []

    def tree(value: Any) -> Any:
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            buffers.extend([value.tobytes(), bytes(-value.nbytes % 16)])
            return {"array": [value.dtype.str, value.shape]}
        if isinstance(value, Record):
            return {"record": [type(value).__name__, {name: tree(item) for name, item in value.fields().items()}]}
        if isinstance(value, Mapping):
            return {"dict": {key: tree(item) for key, item in value.items()}}
        if isinstance(value, tuple | list):
            return {"tuple" if isinstance(value, tuple) else "list": [tree(item) for item in value]}
        return value.item() if isinstance(value, np.generic) else value

    text = json.dumps(tree(value)).encode()
    text += b" " * (-len(text) % 16)
    body = b"".join([text, *buffers])
    buffers.clear()  # `tree` refers to itself, so only the garbage collector would free them
    return _HEAD.pack(b"recon\0", FORMAT, zlib.crc32(body), len(text)) + body


def unpack(data: bytes | bytearray) -> Any:
    """The value that `pack` stored. Raises ValueError if the bytes are damaged or of another format."""
    if len(data) < _HEAD.size:
        raise ValueError("the file is cut short")
    word, version, checksum, length = _HEAD.unpack_from(data)
    if word != b"recon\0" or checksum != zlib.crc32(memoryview(data)[_HEAD.size :]):
        raise ValueError("the file is damaged")
    if not 1 <= version <= FORMAT:
        raise ValueError(f"it has format {version}, and this version of recon reads formats up to {FORMAT}")
    data, position = bytearray(data), _HEAD.size + length

    def array(dtype: str, shape: list[int]) -> Array:
        nonlocal position
        values = np.frombuffer(data, dtype, math.prod(shape), position).reshape(shape)
        position += values.nbytes + -values.nbytes % 16
        return values

    def build(node: Any) -> Any:
        match node:
            case {"array": [dtype, shape]}:
                return array(dtype, shape)
            case {"record": [name, fields]}:
                built = {key: build(item) for key, item in fields.items()}
                return Record.types[name](**migrate(name, built, version))
            case {"dict": items}:
                return {key: build(item) for key, item in items.items()}
            case {"tuple": items}:
                return tuple(map(build, items))
            case {"list": items}:
                return list(map(build, items))
        return node

    try:
        return build(json.loads(data[_HEAD.size : position]))
    except (KeyError, TypeError) as error:
        raise ValueError(f"it holds data that this version of recon does not know ({error})") from None
    finally:
        data = b""  # as in `pack`


def digest(value: Any) -> str:
    """A key for a value's content. Dataclass fields with `compare=False` are left out."""
    state = hashlib.sha256()

    def feed(value: Any) -> None:
        if isinstance(value, np.ndarray):
            state.update(f"{value.dtype.str}{value.shape}".encode() + value.tobytes())
        elif dataclasses.is_dataclass(value):
            feed([type(value).__qualname__, *(getattr(value, f.name) for f in dataclasses.fields(value) if f.compare)])
        elif isinstance(value, tuple | list | Mapping):
            state.update(b"[%d" % len(value))
            for item in sorted(value.items()) if isinstance(value, Mapping) else value:
                feed(item)
        elif isinstance(value, Path):
            feed([str(value), _stamps(value)])
        else:
            state.update(ascii(value.item() if isinstance(value, np.generic) else value).encode() + b",")

    feed(value)
    return state.hexdigest()[:32]


def _stamps(path: Path) -> list[tuple[str, int, int]]:
    """An option that names files stands for their present state."""
    files = [file for file in sorted([path, *path.rglob("*")]) if file.is_file()]
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
