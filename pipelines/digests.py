"""Hashing any value by its content, for the cache's keys."""

import dataclasses
import hashlib
import inspect
import os
import pickle
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np
from numpy.lib.format import dtype_to_descr

from recon.core import Stage, Views
from recon.core.context import WORK_FOLDER
from recon.core.files import DIGEST_LENGTH, file_digest
from recon.geometry.arrays import Array
from recon.pipelines.versions import code_version

_Write = Callable[[bytes], None]
_Encoder = Callable[[Any, _Write], None]


def digest(value: Any) -> str:
    """Hash a value to `DIGEST_LENGTH` hexadecimal digits, which are the same in every process.

    A Path stands for the content of its files, wherever they lie, and a class or a function for its code. Dataclass
    fields with `compare=False` are ignored. Output folders keep digests of arrays, so their encoding must not change.
    """
    state = hashlib.sha256()
    _encode(value, state.update)
    return state.hexdigest()[:DIGEST_LENGTH]


def _encode(value: Any, write: _Write) -> None:
    _choose_encoder(value.__class__)(value, write)


@cache
def _choose_encoder(cls: type) -> _Encoder:
    """Every call of `remember` hashes its arguments, so all that follows from a type is worked out only once."""
    if issubclass(cls, np.generic):
        return _encode_numpy_scalar
    if issubclass(cls, NoneType | str | int | float | bytes):
        return _encode_scalar
    if issubclass(cls, np.ndarray):
        return _encode_array
    if issubclass(cls, tuple | list):
        return _encode_sequence
    if dataclasses.is_dataclass(cls):
        return _make_dataclass_encoder(cls)
    return _encode_other


def _encode_scalar(value: Any, write: _Write) -> None:
    write(b"%a," % (value,))


def _encode_numpy_scalar(value: np.generic, write: _Write) -> None:
    item = value.item()
    if isinstance(item, np.generic):  # a long double has no Python type
        _encode_other(item, write)
    else:
        _encode(item, write)


def _encode_array(array: Array, write: _Write) -> None:
    write(_describe_array(array.dtype, array.shape))
    write(digest(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())


@lru_cache(maxsize=1024)
def _describe_array(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    return f"{dtype_to_descr(dtype)}{shape}".encode()


def _encode_sequence(items: Sequence[Any], write: _Write) -> None:
    write(b"[%d," % len(items))
    for item in items:
        _choose_encoder(item.__class__)(item, write)


def _make_dataclass_encoder(cls: type[Any]) -> _Encoder:
    version = code_version(cls)
    names = [field.name for field in dataclasses.fields(cls) if field.compare]
    is_views = issubclass(cls, Views)
    is_stage = issubclass(cls, Stage)

    def encode(value: Any, write: _Write) -> None:
        if is_views:  # `key` stands for the files
            value = value.replace(path=None, mask=value.mask != "")
        items = [version] + [getattr(value, name) for name in names]
        if is_stage:
            items.append(value.fingerprint())
        _encode_sequence(items, write)

    return encode


def _encode_other(value: Any, write: _Write) -> None:
    if inspect.isclass(value):
        _encode(code_version(value), write)
    elif isinstance(value, Mapping):
        _encode(["mapping", *sorted(map(digest, value.items()))], write)
    elif isinstance(value, set | frozenset):
        _encode(["set", *sorted(map(digest, value))], write)
    elif isinstance(value, Path):
        _encode(["path", *_digest_files(value)], write)
    else:
        definition = value if inspect.isfunction(value) else type(value)
        _encode(["object", code_version(definition), _pickle_state(value)], write)


def _pickle_state(value: Any) -> bytes:
    """An object's pickle, which is hashed and never loaded. Without one, random bytes make it equal to nothing."""
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return uuid.uuid4().bytes


def _digest_files(path: Path) -> list[tuple[str, str]]:
    """The name and digest of each readable file at or below a path, except in output folders that lie inside it."""
    if path.is_file():
        return [(path.name, file_digest(path))]
    found = []
    visited = set()  # links may form a cycle
    for folder_name, subfolders, names in os.walk(path, followlinks=True):
        folder = Path(folder_name)
        is_output_folder = WORK_FOLDER in subfolders and folder != path
        if is_output_folder or folder.resolve() in visited:
            subfolders.clear()
            continue
        visited.add(folder.resolve())
        subfolders[:] = sorted(set(subfolders) - {WORK_FOLDER})
        for name in sorted(names):
            file = folder / name
            if file.is_file() and os.access(file, os.R_OK):
                found.append((file.relative_to(path).as_posix(), file_digest(file)))
    return found or [(str(path), "")]
