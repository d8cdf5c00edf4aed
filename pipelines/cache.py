"""Answers on disk, behind a memory cache that is bounded in bytes."""

import contextlib
import copy
import shutil
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from recon.core import InputError, PluginError
from recon.core.files import write_atomically
from recon.pipelines.packing import pack, unpack

MAX_UNUSED_BYTES = 100_000_000
"""How much the cache keeps of what the last run did not use."""


class Cache:
    """Safe to share between threads, and its folder between processes. Each caller gets arrays of its own."""

    def __init__(self, folder: Path, memory_bytes: int = 256 << 20) -> None:
        self.folder = folder
        self._room = memory_bytes
        self._recent: OrderedDict[str, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()
        self._computing: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

    def get(self, key: str, compute: Callable[[], Any], is_current: Callable[[Any], bool] = lambda _: True) -> Any:
        """The value under `key`, computed if it is absent, damaged or not current. Others who ask meanwhile wait."""
        with self._lock:
            turn = self._computing.setdefault(key, threading.Lock())
        with turn:
            entry = self._recent.get(key) or self._read(key, is_current) or self._write(key, compute())
            with self._lock:
                if key not in self._recent:
                    self._recent[key] = entry
                    self._room -= entry[1]
                self._recent.move_to_end(key)
                while self._room < 0:
                    self._room += self._recent.popitem(last=False)[1][1]
        return copy.deepcopy(entry[0])

    def get_once(self, key: str, compute: Callable[[], Any], is_current: Callable[[Any], bool]) -> Any:
        """As `get`, for a value that a run asks for only once. It is neither kept in memory nor copied."""
        return (self._read(key, is_current) or self._write(key, compute()))[0]

    def path_of(self, key: str) -> Path:
        """The entry's file, or its folder of scratch files."""
        return self.folder / key[0] / key

    def prune(self, used: Collection[str], max_bytes: int) -> None:
        """Delete the entries whose keys are not in `used`, oldest first, until the rest take at most `max_bytes`."""
        unused = []
        for path in self.folder.glob("*/*"):
            with contextlib.suppress(FileNotFoundError):  # a run that shares the folder may be renaming it
                if path.name not in used:
                    size = sum(file.lstat().st_size for file in [path, *path.rglob("*")])
                    unused.append((path.lstat().st_mtime_ns, size, path))
        for _, size, path in sorted(unused, reverse=True):
            max_bytes -= size
            if max_bytes < 0 and path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif max_bytes < 0:
                path.unlink(missing_ok=True)

    def _read(self, key: str, is_current: Callable[[Any], bool]) -> tuple[Any, int] | None:
        try:
            data = self.path_of(key).read_bytes()
            value = unpack(data)
        except (FileNotFoundError, ValueError):
            return None
        return (value, len(data)) if is_current(value) else None

    def _write(self, key: str, value: Any) -> tuple[Any, int]:
        try:
            data = pack(value)
        except TypeError as error:
            raise PluginError(
                f"A stage's result cannot be stored: {error}. It may hold arrays, numbers, text, lists and dicts."
            ) from None
        try:
            write_atomically(self.path_of(key), data)
        except OSError as error:  # or a stage that is reading its input would blame that
            raise InputError(f"Cannot write to {self.folder}: {error.strerror}. Finished work is kept.") from error
        return value, len(data)
