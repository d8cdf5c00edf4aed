"""Values to bytes and back, in a format that runs no code, and digests of values."""

import dataclasses
import hashlib
import inspect
import json
import math
import os
import pickle
import struct
import sys
import uuid
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from recon.core import Stage, Views
from recon.core.context import WORK_FOLDER
from recon.core.files import file_digest
from recon.geometry.arrays import Array, Record
from recon.pipelines.migration import migrate
from recon.pipelines.versions import code_version

FORMAT = 2
_HEAD = struct.Struct("<6sHII")  # the word "recon", the format, the checksum of the rest, the length of the JSON
_MAX_EMPTY_SIDE = 1 << 20  # the file's length bounds the shape of any array but an empty one


def pack(value: Any) -> bytes:
    """A header, a JSON tree of the value, then the bytes of its arrays, each padded to a multiple of 16.

    Raises TypeError for a value of a type that the format does not have.
    """
    buffers: list[bytes] = []

    def tree(value: Any) -> Any:
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            buffers.extend([value.tobytes(), bytes(-value.nbytes % 16)])
            return {"array": [dtype_to_descr(value.dtype), value.shape]}
        if isinstance(value, Record):
            return {"record": [_stored_name(type(value)), {name: tree(item) for name, item in value.fields().items()}]}
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {"dict": {key: tree(item) for key, item in value.items()}}
        if isinstance(value, Mapping):
            return {"items": [[tree(key), tree(item)] for key, item in value.items()]}
        if isinstance(value, tuple | list):
            return {"tuple" if isinstance(value, tuple) else "list": [tree(item) for item in value]}
        if isinstance(value, Path):
            return {"path": value.as_posix()}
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
    data, position, records = bytearray(data), _HEAD.size + length, _record_classes()

    def array(description: Any, shape: list[int]) -> Array:
        nonlocal position
        dtype, limit = descr_to_dtype(description), max(len(data), _MAX_EMPTY_SIDE)
        if not all(isinstance(side, int) and 0 <= side <= limit for side in [*shape, dtype.itemsize]):
            raise ValueError(f"an array cannot have the type {dtype} and the shape {shape}")
        values = np.frombuffer(data, dtype, math.prod(shape), position).reshape(shape)
        if dtype.kind == "U" and values.ravel().view(f"{dtype.byteorder}u4").max(initial=0) > sys.maxunicode:
            raise ValueError("an array's text is not Unicode")
        position += values.nbytes + -values.nbytes % 16
        return values

    def build(node: Any) -> Any:
        match node:
            case {"array": [description, shape]}:
                return array(description, shape)
            case {"record": [name, fields]}:
                built = {key: build(item) for key, item in fields.items()}
                return records[name](**migrate(name, built, version))
            case {"dict": items}:
                return {key: build(item) for key, item in items.items()}
            case {"items": items}:
                return {build(key): build(item) for key, item in items}
            case {"tuple": items}:
                return tuple(map(build, items))
            case {"list": items}:
                return list(map(build, items))
            case {"path": text}:
                return Path(text)
            case dict() | list():
                raise ValueError("a value has no type")
        return node

    try:
        value = build(json.loads(data[_HEAD.size : position]))
        if position != len(data):
            raise ValueError("its arrays do not fill it")
    except Exception as error:  # the tree can be anything, and so can what NumPy or a record's class makes of it
        cause = f"{type(error).__name__}: {error}"[:200]
        raise ValueError(f"it is damaged, or holds data that this version of recon does not know ({cause})") from None
    finally:
        data = b""  # as in `pack`
    return value


def _stored_name(cls: type[Record]) -> str:
    """The Scene's own records go by their bare names. Any other's has its module, so that no two can clash."""
    is_core = cls.__module__.startswith(("recon.core.", "recon.geometry."))
    return cls.__name__ if is_core else f"{cls.__module__}:{cls.__qualname__}"


def _record_classes() -> dict[str, type[Record]]:
    """The records that are already imported, by their stored names. Format 1 gave every record its bare name."""
    classes = [Record]
    for cls in classes:
        classes.extend(cls.__subclasses__())
    return {cls.__name__: cls for cls in classes} | {_stored_name(cls): cls for cls in classes}


def digest(value: Any) -> str:
    """A key for a value's content, wherever its files lie. Dataclass fields with `compare=False` are left out."""
    state = hashlib.sha256()

    def feed(value: Any) -> None:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, str | int | float | bytes):
            state.update(ascii(value).encode() + b",")
        elif isinstance(value, np.ndarray):
            state.update(f"{dtype_to_descr(value.dtype)}{value.shape}".encode())
            state.update(digest(value.tolist()).encode() if value.dtype.hasobject else value.tobytes())
        elif isinstance(value, tuple | list):
            state.update(b"[%d," % len(value))
            for item in value:
                feed(item)
        elif inspect.isclass(value):
            feed(code_version(value))
        elif dataclasses.is_dataclass(value):
            feed([type(value), *_compared_fields(value)])
        elif isinstance(value, Mapping):
            feed(["mapping", *sorted(map(digest, value.items()))])
        elif isinstance(value, set | frozenset):
            feed(["set", *sorted(map(digest, value))])
        elif isinstance(value, Path):
            feed(["path", *_contents(value)])
        else:
            feed(["object", code_version(value if inspect.isfunction(value) else type(value)), _pickled(value)])

    feed(value)
    return state.hexdigest()[:32]


def _compared_fields(value: Any) -> list[Any]:
    if isinstance(value, Views):  # `key` stands for the files
        value = value.replace(path=None, mask=value.mask != "")
    fields = [getattr(value, field.name) for field in dataclasses.fields(value) if field.compare]
    return [*fields, value.fingerprint()] if isinstance(value, Stage) else fields


def _pickled(value: Any) -> bytes:
    """An object's whole state. It is hashed and never loaded. One that has no pickle equals nothing."""
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return uuid.uuid4().bytes


def _contents(path: Path) -> list[tuple[str, str]]:
    """The name and digest of each file at or below a path, but for output folders that lie inside it."""
    if path.is_file():
        return [(path.name, file_digest(path))]
    found, visited = [], set()
    for folder, folders, names in os.walk(path, followlinks=True):
        here = Path(folder)
        if here.resolve() in visited or (WORK_FOLDER in folders and here != path):
            folders.clear()
            continue
        visited.add(here.resolve())
        folders[:] = sorted(set(folders) - {WORK_FOLDER})
        files = [here / name for name in sorted(names) if (here / name).is_file() and os.access(here / name, os.R_OK)]
        found += [(file.relative_to(path).as_posix(), file_digest(file)) for file in files]
    return found or [(str(path), "")]
