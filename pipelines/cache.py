"""The cache's folder: values stored under keys, and pruning those that are no longer used."""

# ruff: noqa: PTH123, PTH208

import contextlib
import os
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

from recon.core import InputError, PluginError
from recon.core.files import write_atomically
from recon.pipelines.packing import pack, unpack

MAX_UNUSED_BYTES = 100_000_000
"""How much the cache keeps of what the last run did not use."""


class Cache:
    """A folder of entries, which threads and processes may share.

    An entry is a file that holds one value, or a folder. A value inside a folder has the key `FOLDER_KEY/NAME`.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path_of(self, key: str) -> Path:
        """Return the path of an entry's file or folder, which need not exist."""
        return Path(self._locate(key))

    def read(self, key: str) -> tuple[Any, int] | None:
        """Return the value under a key and its size in bytes, or None if it is absent or damaged."""
        try:
            with open(self._locate(key), "rb", buffering=0) as file:
                data = file.readall()
            return unpack(data), len(data)
        except (FileNotFoundError, ValueError):
            return None

    def write(self, key: str, value: Any) -> int:
        """Store a value under a key. Returns its size in bytes."""
        try:
            data = pack(value)
        except TypeError as error:
            raise PluginError(
                f"A stage's result cannot be stored: {error}. It may hold arrays, numbers, text, lists and dicts."
            ) from None
        try:
            write_atomically(self._locate(key), data)
        except OSError as error:  # a stage that is reading its input would take an OSError for a bad input file
            raise InputError(f"Cannot write to {self.folder}: {error.strerror}. Finished work is kept.") from error
        return len(data)

    def list_names(self, key: str) -> list[str]:
        """List the names in an entry that is a folder, in order. There are none if it is absent."""
        try:
            return sorted(os.listdir(self._locate(key)))
        except FileNotFoundError:
            return []

    def prune(self, used: Collection[str], max_bytes: int) -> None:
        """Delete the entries whose keys are not in `used`, oldest first, until the rest take at most `max_bytes`."""
        unused = []
        for path in self.folder.glob("*/*"):
            if path.name in used:
                continue
            with contextlib.suppress(FileNotFoundError):  # a run that shares the folder may be renaming it
                size = sum(file.lstat().st_size for file in [path, *path.rglob("*")])
                unused.append((path.lstat().st_mtime_ns, size, path))
        total_bytes = 0
        for _, size, path in sorted(unused, reverse=True):
            total_bytes += size
            if total_bytes <= max_bytes:
                continue
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)

    def _locate(self, key: str) -> str:
        """An entry's path as text, since building a Path costs about as much as reading a small entry."""
        return f"{self.folder}{os.sep}{key[0]}{os.sep}{key}"
