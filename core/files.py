"""Hashing, writing and linking files."""

# ruff: noqa: PTH103, PTH105, PTH108, PTH118, PTH120, PTH123

import contextlib
import hashlib
import os
import shutil
from pathlib import Path

DIGEST_LENGTH = 32
"""The hexadecimal digits that a digest keeps of its SHA-256 hash."""


def file_digest(path: Path) -> str:
    """Hash a file's content to `DIGEST_LENGTH` hexadecimal digits."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def write_atomically(path: str | Path, data: bytes) -> None:
    """Write a file so that no reader ever sees a part of it. Its folder is created if need be."""
    # The cache calls this for every answer, so it keeps to plain strings and to few system calls.
    folder = os.path.dirname(path)
    partial = os.path.join(folder, f"{os.urandom(16).hex()}.partial")
    try:
        try:
            _write_new_file(partial, data)
        except FileNotFoundError:
            os.makedirs(folder, exist_ok=True)
            _write_new_file(partial, data)
        os.replace(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise


def link_file(source: Path, target: Path) -> None:
    """Make `target` a hard link to `source`, or a copy if the disk has no hard links."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)


def _write_new_file(path: str, data: bytes) -> None:
    with open(path, "xb", buffering=0) as file:
        remaining = memoryview(data)
        while remaining:  # an unbuffered write may take only a part
            written = file.write(remaining)
            remaining = remaining[written:]
