"""Hashing any value by its content, for the cache's keys."""

import dataclasses
import hashlib
import inspect
import os
import pickle
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import dtype_to_descr

from recon.core import Stage, Views
from recon.core.context import WORK_FOLDER
from recon.core.files import DIGEST_LENGTH, file_digest
from recon.pipelines.versions import code_version


def digest(value: Any) -> str:
    """Hash a value to `DIGEST_LENGTH` hexadecimal digits, which are the same in every process.

    A Path stands for the content of its files, wherever they lie, and a class or a function for its code. Dataclass
    fields with `compare=False` are ignored. Output folders keep digests of arrays, so their encoding must not change.
    """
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
            feed(["path", *_digest_files(value)])
        else:
            feed(["object", code_version(value if inspect.isfunction(value) else type(value)), _pickle_state(value)])

    feed(value)
    return state.hexdigest()[:DIGEST_LENGTH]


def _compared_fields(value: Any) -> list[Any]:
    if isinstance(value, Views):  # `key` stands for the files
        value = value.replace(path=None, mask=value.mask != "")
    fields = [getattr(value, field.name) for field in dataclasses.fields(value) if field.compare]
    return [*fields, value.fingerprint()] if isinstance(value, Stage) else fields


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
