"""Answers on disk, behind a memory cache that is bounded in bytes."""

import hashlib
import importlib.metadata
import inspect
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from recon.core import InputError
from recon.pipelines.packing import digest, pack, unpack
from recon.plugins.common.files import write_atomically

_LIBRARIES = ("numpy", "scipy", "opencv-python-headless", "pillow", "pycolmap", "av")


class Cache:
    """Safe to share between threads, and its folder between processes."""

    def __init__(self, folder: Path, memory_bytes: int = 256 << 20) -> None:
        self.folder = folder
        self._room = memory_bytes
        self._recent: OrderedDict[str, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()
        self._computing: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

    def get(self, key: str, compute: Callable[[], Any]) -> Any:
        """The value under `key`, computed if it is absent or damaged. Others who ask meanwhile wait for it."""
        with self._lock:
            if key in self._recent:
                self._recent.move_to_end(key)
                return self._recent[key][0]
            turn = self._computing.setdefault(key, threading.Lock())
        with turn:
            entry = self._recent.get(key) or self._read(key) or self._write(key, compute())
            with self._lock:
                if key not in self._recent:
                    self._recent[key] = entry
                    self._room -= entry[1]
                while self._room < 0:
                    self._room += self._recent.popitem(last=False)[1][1]
        return entry[0]

    def _read(self, key: str) -> tuple[Any, int] | None:
        try:
            data = (self.folder / key[0] / key).read_bytes()
            return unpack(data), len(data)
        except (FileNotFoundError, ValueError):
            return None

    def _write(self, key: str, value: Any) -> tuple[Any, int]:
        data = pack(value)
        try:
            write_atomically(self.folder / key[0] / key, data)
        except OSError as error:  # or a stage that is reading its input would blame that
            raise InputError(f"Cannot write to {self.folder}: {error.strerror}. Finished work is kept.") from error
        return value, len(data)


@cache
def library_versions() -> dict[str, str]:
    """The versions of recon and of the libraries that shape its results."""
    return {name: importlib.metadata.version(name) for name in ("recon-sfm", *_LIBRARIES)}


@cache
def code_version(definition: Any) -> str:
    """A digest of recon's code and of the package that defines a class or a function."""
    module = inspect.getmodule(definition)
    assert module is not None
    file = getattr(module, "__file__", None)
    own = [Path(inspect.getfile(digest)).parents[1] / layer for layer in ("geometry", "core", "plugins")]
    if file and not module.__name__.startswith("recon."):
        own.append(Path(file).parent if module.__package__ else Path(file))
    return digest([library_versions(), module.__name__, definition.__qualname__, *map(_source_digest, own)])


@cache
def _source_digest(path: Path) -> str:
    files = [path] if path.is_file() else sorted(path.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
