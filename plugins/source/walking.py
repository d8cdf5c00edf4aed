"""Walk a folder tree, setting apart hidden files, links to folders already read, and recon's own output."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from recon.core.context import WORK_FOLDER
from recon.plugins.source.supported import IMAGE_SUFFIXES

_HIDDEN = re.compile(r"\..*|__macosx|@eadir|\$recycle\.bin|system volume information", re.IGNORECASE)
# Entries of an output folder that are results even if recon has no record of them: trainers write there too.
_RESULTS = re.compile(r"splat|nerfstudio|openmvs|.*-kept-\d+(\.\w+)?")


class Entry(NamedTuple):
    """A file, or a folder that was skipped whole."""

    path: Path
    reason: str = ""
    """Why its location rules it out as input. Empty if it does not."""
    generated: bool = False
    """Whether recon wrote it."""


def walk_input(base: Path, out: Path) -> Iterator[Entry]:
    """Yield every file in and below `base`, following links. `out` is this run's output folder.

    Files that recon wrote are omitted, except those in `base/images`: a demo's scene, or a video's frames.
    """
    visited: set[Path] = set()
    out = out.resolve()

    def visit(folder: Path, reason: str, generated: set[Path]) -> Iterator[Entry]:
        try:
            resolved = folder.resolve()
            children = sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), path))
        except OSError as error:
            yield Entry(folder, f"the folder cannot be read: {error.strerror}")
            return
        if resolved in visited:
            yield Entry(folder, "it is a link to a folder that was already read")
            return
        visited.add(resolved)

        is_output_folder = resolved == out or folder / WORK_FOLDER in children
        if is_output_folder:
            names = _read_generated_names(folder)
            generated = generated | {folder / name for name in names}
            children = _remove_results(children, names)
            # recon writes no image at the top of an output folder, so a folder that has some is also the user's.
            has_images = any(path.suffix.lower() in IMAGE_SUFFIXES for path in children)
            if folder != base and not has_images:
                reason = reason or "it is in an output folder"

        for path in children:
            if _HIDDEN.fullmatch(path.name):
                yield Entry(path, "it is hidden, or belongs to the system")
            elif path.is_dir():
                yield from visit(path, reason, generated)
            elif path not in generated or folder == base / "images":
                yield Entry(path, reason, path in generated)

    return visit(base, "", set())


def list_visible_files(path: Path) -> list[Path]:
    """Return the regular files in and below a folder that are not hidden, sorted. A file gives just itself."""
    if not path.is_dir():
        return [path]
    return sorted(entry.path for entry in walk_input(path, path) if not entry.reason and entry.path.is_file())


def _read_generated_names(out: Path) -> list[str]:
    """Read an output folder's record of the files that recon wrote."""
    try:
        return list(json.loads((out / WORK_FOLDER / "made.json").read_bytes()))
    except (OSError, ValueError):
        return []


def _remove_results(children: list[Path], generated_names: list[str]) -> list[Path]:
    """Drop the results from an output folder's entries. `images/` and `depth/` stay, as they can be input."""
    top_names = {name.partition("/")[0] for name in generated_names}
    results = (top_names - {"images", "depth"}) | {WORK_FOLDER}
    return [path for path in children if path.name not in results and not _RESULTS.fullmatch(path.name)]
