"""Values to bytes and back, in a format that runs no code."""

import json
import math
import struct
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from recon.geometry.arrays import Array, Record
from recon.pipelines.migration import migrate

FORMAT = 2
"""The version of the format that `pack` writes. `unpack` reads every version up to this."""

_MAGIC = b"recon\0"
_HEADER = struct.Struct("<6sHII")  # the magic word, the format, the CRC-32 of all that follows, the JSON's length
_ALIGNMENT_BYTES = 16  # every array starts at a multiple of this, so that it can be used in place
_MAX_EMPTY_ARRAY_SIDE = 1 << 20  # the file's length bounds the shape of any array but an empty one
_MAX_CAUSE_CHARACTERS = 200  # an error's text may quote any amount of a damaged file


def pack(value: Any) -> bytes:
    """Serialize a value as a header, a JSON tree, and the raw bytes of its arrays.

    The value may nest records, arrays, mappings, lists, tuples, paths and JSON's scalars. Raises TypeError otherwise.
    """
    buffers: list[bytes] = []
    text = json.dumps(_encode(value, buffers)).encode()
    text += b" " * _padding(len(text))
    body = b"".join([text, *buffers])
    buffers.clear()  # so that at most two copies of the arrays' bytes exist at a time
    return _HEADER.pack(_MAGIC, FORMAT, zlib.crc32(body), len(text)) + body


def unpack(data: bytes | bytearray) -> Any:
    """Return the value that `pack` serialized. Raises ValueError if the bytes are damaged or of a newer format."""
    if len(data) < _HEADER.size:
        raise ValueError("the file is cut short")
    magic, version, checksum, text_length = _HEADER.unpack_from(data)
    if magic != _MAGIC or checksum != zlib.crc32(memoryview(data)[_HEADER.size :]):
        raise ValueError("the file is damaged")
    if not 1 <= version <= FORMAT:
        raise ValueError(f"it has format {version}, and this version of recon reads formats up to {FORMAT}")

    arrays_start = _HEADER.size + text_length
    decoder = _Decoder(bytearray(data), arrays_start, version)
    try:
        value = decoder.decode(json.loads(data[_HEADER.size : arrays_start]))
        if decoder.position != len(data):
            raise ValueError("its arrays do not fill it")
    except Exception as error:  # the tree can be anything, and so can what NumPy or a record's class makes of it
        cause = f"{type(error).__name__}: {error}"[:_MAX_CAUSE_CHARACTERS]
        raise ValueError(f"it is damaged, or holds data that this version of recon does not know ({cause})") from None
    return value


def _encode(value: Any, buffers: list[bytes]) -> Any:
    """Return a value's JSON tree, and append the bytes of its arrays to `buffers`."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        buffers.append(value.tobytes())
        buffers.append(bytes(_padding(value.nbytes)))
        return {"array": [dtype_to_descr(value.dtype), value.shape]}
    if isinstance(value, Record):
        fields = {name: _encode(item, buffers) for name, item in value.fields().items()}
        return {"record": [_stored_name(type(value)), fields]}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"dict": {key: _encode(item, buffers) for key, item in value.items()}}
    if isinstance(value, Mapping):
        return {"items": [[_encode(key, buffers), _encode(item, buffers)] for key, item in value.items()]}
    if isinstance(value, tuple | list):
        tag = "tuple" if isinstance(value, tuple) else "list"
        return {tag: [_encode(item, buffers) for item in value]}
    if isinstance(value, Path):
        return {"path": value.as_posix()}
    return value.item() if isinstance(value, np.generic) else value


class _Decoder:
    """Rebuilds a value from its JSON tree, taking its arrays in order from `data`, starting at `position`."""

    def __init__(self, data: bytearray, position: int, version: int) -> None:
        self.data = data
        self.position = position
        self.version = version
        self.record_classes = _find_record_classes()

    def decode(self, node: Any) -> Any:
        match node:
            case {"array": [description, shape]}:
                return self._read_array(description, shape)
            case {"record": [name, fields]}:
                values = {key: self.decode(item) for key, item in fields.items()}
                return self.record_classes[name](**migrate(name, values, self.version))
            case {"dict": items}:
                return {key: self.decode(item) for key, item in items.items()}
            case {"items": items}:
                return {self.decode(key): self.decode(item) for key, item in items}
            case {"tuple": items}:
                return tuple(map(self.decode, items))
            case {"list": items}:
                return list(map(self.decode, items))
            case {"path": text}:
                return Path(text)
            case dict() | list():
                raise ValueError("a value has no type")
        return node

    def _read_array(self, description: Any, shape: list[int]) -> Array:
        dtype = descr_to_dtype(description)
        max_side = max(len(self.data), _MAX_EMPTY_ARRAY_SIDE)
        if not all(isinstance(side, int) and 0 <= side <= max_side for side in [*shape, dtype.itemsize]):
            raise ValueError(f"an array cannot have the type {dtype} and the shape {shape}")
        values = np.frombuffer(self.data, dtype, math.prod(shape), self.position).reshape(shape)
        if dtype.kind == "U":
            code_points = values.ravel().view(f"{dtype.byteorder}u4")
            if code_points.max(initial=0) > sys.maxunicode:
                raise ValueError("an array's text is not Unicode")
        self.position += values.nbytes + _padding(values.nbytes)
        return values


def _padding(length: int) -> int:
    return -length % _ALIGNMENT_BYTES


def _stored_name(cls: type[Record]) -> str:
    """A record's name in a file: bare for the Scene's own, and otherwise with its module, so that no two clash."""
    is_core = cls.__module__.startswith(("recon.core.", "recon.geometry."))
    return cls.__name__ if is_core else f"{cls.__module__}:{cls.__qualname__}"


def _find_record_classes() -> dict[str, type[Record]]:
    """The record classes that are already imported, by their stored names and, for format 1, by their bare names."""
    classes = [Record]
    for cls in classes:  # the list grows as it is walked
        classes.extend(cls.__subclasses__())
    return {cls.__name__: cls for cls in classes} | {_stored_name(cls): cls for cls in classes}
