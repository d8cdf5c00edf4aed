"""Hashing, writing and linking files."""

import hashlib
import shutil
import uuid
from pathlib import Path

DIGEST_LENGTH = 32
"""The hexadecimal digits that a digest keeps of its SHA-256 hash."""


def file_digest(path: Path) -> str:
    """Hash a file's content to `DIGEST_LENGTH` hexadecimal digits."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def write_atomically(path: Path, data: bytes) -> None:
    """Write a file so that no reader ever sees a part of it. Its folder is created if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def link_file(source: Path, target: Path) -> None:
    """Make `target` a hard link to `source`, or a copy if the disk has no hard links."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)
