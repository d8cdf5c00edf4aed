"""Saving and loading scene.recon, the finished Scene that a run leaves in its output folder for later exports.

Its paths are stored relative to that folder, so they stay valid when the folder moves along with the photos. In case it
moves alone, a file in the work folder records where it was.
"""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array, Context, InputError, Scene, View
from recon.core.context import WORK_FOLDER
from recon.core.files import file_digest, write_atomically
from recon.core.privacy import is_path, map_leaves
from recon.pipelines.migration import photo_digests_of_format_1
from recon.pipelines.packing import pack, unpack
from recon.pipelines.validation import find_stored_fault
from recon.plugins.common.results.wording import list_names

SCENE_FILE = "scene.recon"
_LOCATION_FILE = f"{WORK_FOLDER}/place"
_DIGEST_CHARACTERS = 32  # as in `file_digest`


@dataclass(frozen=True)
class StoredRun:
    """The content of a scene.recon."""

    scene: Scene
    photo_digests: Array
    """(views,) str: a digest of each view's image and mask as the run read them; empty where that is not known."""

    def refuse_changed_photos(self, context: Context) -> None:
        """Raise InputError if a registered view's image or mask has changed since the run. It may be missing."""
        rows = np.flatnonzero(self.scene.poses.posed & (self.photo_digests != ""))
        views = self.scene.views.select(rows)
        current = digest_photos(self.scene.replace(views=views), context)
        changed = np.flatnonzero((current != "") & (current != self.photo_digests[rows]))
        if len(changed):
            names = [views[row].name + (" or its mask" if views.mask[row] else "") for row in changed]
            raise InputError(
                f"{list_names(names)} changed after the run, so the model may not fit. Run the pipeline again."
            )


def load(out: str | Path) -> Scene:
    """Return the Scene of the last successful run in the output folder `out`.

    It is the Scene that `run` returned, with the poses, cameras, tracks and assessment. Its paths to images and masks
    are absolute, and follow the folder if that has been moved. Later edits to the exported model are not included.
    Reading runs no code from the file.

    Raises `InputError` if the folder has no scene.recon, or that is damaged or of a newer format.
    """
    return load_run(Path(out).absolute()).scene


def load_run(out: Path) -> StoredRun:
    """Read and validate the scene.recon in the absolute folder `out`, and make its paths absolute."""
    require_finished(out)
    file = out / SCENE_FILE
    try:
        stored = unpack(file.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"Cannot read {file}: {error}.") from None
    if fault := find_stored_fault(stored):
        raise InputError(f"Cannot read {file}: it is damaged, as {fault}.")

    # Format 1 has no digests of the photos, and holds the folder's location itself.
    scene: Scene = stored["scene"]
    digests = stored["photos"] if "photos" in stored else photo_digests_of_format_1(scene)
    former_out = Path(stored.get("out") or _read_former_location(out))
    return StoredRun(_resolve_paths(scene, former_out, out), digests)


def require_finished(out: Path) -> None:
    """Raise InputError unless the folder has a scene.recon, or one that a killed run was about to move there."""
    if not any((folder / SCENE_FILE).is_file() for folder in (out, out / WORK_FOLDER / "staging")):
        raise InputError(f"{out} holds no finished run of recon: it has no {SCENE_FILE}.")


def save(run: StoredRun, folder: Path, out: Path) -> None:
    """Write a scene.recon into the staging `folder`, with its paths relative to `out`, where it will be published."""
    scene = _map_paths(run.scene, lambda path: _relative_path(path, out))
    (folder / SCENE_FILE).write_bytes(pack({"scene": scene, "photos": run.photo_digests}))


def record_place(out: Path) -> None:
    """Record the output folder's absolute path in it. Call this once a new scene.recon has been published there."""
    write_atomically(out / _LOCATION_FILE, os.fsencode(out))


def digest_photos(scene: Scene, context: Context) -> Array:
    """Return (views,) str: a digest of each view's image and mask as they are now; empty if either is missing."""
    tasks = ((scene.views[row],) for row in range(len(scene.views)))
    return np.array(context.map("checking photos", _digest_photo, tasks), str)


def _digest_photo(context: Context, view: View) -> str:
    files = [Path(view.path)]
    if view.mask not in ("", view.path):
        files.append(Path(view.mask))
    if not all(file.is_file() for file in files):
        return ""
    digests = [file_digest(file) for file in files]
    if len(digests) == 1:
        return digests[0]
    joined = "".join(digests).encode()
    return hashlib.sha256(joined).hexdigest()[:_DIGEST_CHARACTERS]


def _read_former_location(out: Path) -> Path:
    file = out / _LOCATION_FILE
    return Path(os.fsdecode(file.read_bytes())) if file.is_file() else out


def _resolve_paths(scene: Scene, former_out: Path, out: Path) -> Scene:
    """Make stored paths absolute: from `out` if the file has moved with it, and otherwise from `former_out`."""
    if former_out == out:
        return _map_paths(scene, lambda path: os.path.normpath(out / path))

    def if_unmoved(path: str) -> str:
        return os.path.normpath(former_out / path)

    def if_moved(path: str) -> str:
        return os.path.normpath(out / _relative_path(if_unmoved(path), former_out))

    def locate(path: str) -> str:
        unmoved = if_unmoved(path)
        moved = if_moved(path)
        # A parent of the output folder exists wherever that has gone, so it has moved only if the photos have.
        is_parent = former_out.is_relative_to(unmoved)
        probe = if_moved(str(scene.views.path[0])) if is_parent else moved
        has_moved = os.path.exists(probe) or not os.path.exists(unmoved)  # noqa: PTH110
        return moved if has_moved else unmoved

    return _map_paths(scene, locate)


def _relative_path(path: str | Path, folder: Path) -> Path:
    try:
        return Path(os.path.relpath(path, folder))
    except ValueError:  # on Windows, the two are on different drives
        return Path(path)


def _map_paths(scene: Scene, change: Callable[[str], str | Path]) -> Scene:
    """Apply `change` to the views' paths and those in the run's record, where a relative one must be a Path."""

    def change_column(paths: Array) -> Array:
        return np.array([Path(change(path)).as_posix() if path else "" for path in paths.tolist()])

    def change_leaf(leaf: Any) -> Any:
        return change(str(leaf)) if is_path(leaf) else leaf

    views = scene.views.replace(path=change_column(scene.views.path), mask=change_column(scene.views.mask))
    record = map_leaves(scene.extras["run"], change_leaf)
    return scene.replace(views=views, extras={**scene.extras, "run": record})
