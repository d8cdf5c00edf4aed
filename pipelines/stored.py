"""The finished Scene that a run leaves in its output folder, for later exports.

Its paths are stored relative to that folder, so they hold wherever it moves along with the photos. In case it moves
alone, a file in the work folder says where it was.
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

SCENE_FILE = "scene.recon"
_PLACE_FILE = f"{WORK_FOLDER}/place"
_MOST_NAMED = 5


@dataclass(frozen=True)
class StoredRun:
    """What a scene.recon holds."""

    scene: Scene
    photo_digests: Array
    """(views,) a digest of each view's image and mask as the run saw them; empty where that is not known."""

    def refuse_changed_photos(self, context: Context) -> None:
        """Raise if a registered view's image or mask is no longer the one that the run saw. It may be absent."""
        rows = np.flatnonzero(self.scene.poses.posed & (self.photo_digests != ""))
        views = self.scene.views.select(rows)
        present = digest_photos(self.scene.replace(views=views), context)
        changed = np.flatnonzero((present != "") & (present != self.photo_digests[rows]))
        if len(changed):
            names = [views[row].name + (" or its mask" if views.mask[row] else "") for row in changed[:_MOST_NAMED]]
            more = f" and {len(changed) - len(names)} more" if len(changed) > len(names) else ""
            raise InputError(
                f"{', '.join(names)}{more} changed after the run, so the model may not fit. Run the pipeline again."
            )


def digest_photos(scene: Scene, context: Context) -> Array:
    """(views,) a digest of each view's files as they are now; empty if one is absent."""
    views = ((scene.views[row],) for row in range(len(scene.views)))
    return np.array(context.map("checking photos", _digest_photo, views), str)


def _digest_photo(context: Context, view: View) -> str:
    files = [Path(view.path)] if view.mask in ("", view.path) else [Path(view.path), Path(view.mask)]
    if not all(file.is_file() for file in files):
        return ""
    joined = "".join(map(file_digest, files))
    return joined if len(files) == 1 else hashlib.sha256(joined.encode()).hexdigest()[:32]


def save(run: StoredRun, folder: Path, out: Path) -> None:
    """Write a scene.recon into `folder`, from where it will move to `out`."""
    scene = _map_paths(run.scene, lambda path: _relative(path, out))
    (folder / SCENE_FILE).write_bytes(pack({"scene": scene, "photos": run.photo_digests}))


def record_place(out: Path) -> None:
    """Note where the output folder is, once a new scene.recon is in it."""
    write_atomically(out / _PLACE_FILE, os.fsencode(out))


def load(out: str | Path) -> Scene:
    """The Scene of the last successful run in an output folder, with its paths as they are now."""
    return load_run(Path(out).absolute()).scene


def require_finished(out: Path) -> None:
    """Raise unless the folder has a scene.recon, or one that a killed run was about to put there."""
    if not any((folder / SCENE_FILE).is_file() for folder in (out, out / WORK_FOLDER / "staging")):
        raise InputError(f"{out} holds no finished run of recon: it has no {SCENE_FILE}.")


def load_run(out: Path) -> StoredRun:
    """All that the scene.recon in an output folder holds."""
    require_finished(out)
    try:
        stored = unpack((out / SCENE_FILE).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {out / SCENE_FILE}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"Cannot read {out / SCENE_FILE}: {error}.") from None
    if fault := find_stored_fault(stored):
        raise InputError(f"Cannot read {out / SCENE_FILE}: it is damaged, as {fault}.")
    scene: Scene = stored["scene"]
    digests = stored["photos"] if "photos" in stored else photo_digests_of_format_1(scene)
    return StoredRun(_relocate(scene, Path(stored.get("out") or _former_place(out)), out), digests)


def _former_place(out: Path) -> Path:
    file = out / _PLACE_FILE
    return Path(os.fsdecode(file.read_bytes())) if file.is_file() else out


def _relocate(scene: Scene, former: Path, out: Path) -> Scene:
    """With absolute paths: relative to `out` where a file is found there, and otherwise to its `former` place."""

    def places_of(path: str) -> tuple[str, str]:
        before = os.path.normpath(former / path)
        return before, os.path.normpath(out / _relative(before, former))

    def locate(path: str) -> str:
        before, moved = places_of(path)
        # A folder above the output exists wherever that has gone, so it has moved only if the photos have.
        witness = places_of(str(scene.views.path[0]))[1] if former.is_relative_to(before) else moved
        return moved if os.path.exists(witness) or not os.path.exists(before) else before  # noqa: PTH110

    return _map_paths(scene, (lambda path: os.path.normpath(out / path)) if former == out else locate)


def _relative(path: str | Path, folder: Path) -> Path:
    try:
        return Path(os.path.relpath(path, folder))
    except ValueError:  # on another of Windows's drives
        return Path(path)


def _map_paths(scene: Scene, change: Callable[[str], str | Path]) -> Scene:
    """Change the views' paths and those in the run's record. There, a relative path is told from text by its type."""

    def change_leaf(leaf: Any) -> Any:
        return change(str(leaf)) if is_path(leaf) else leaf

    columns = {
        name: np.array([path and Path(change(path)).as_posix() for path in getattr(scene.views, name).tolist()])
        for name in ("path", "mask")
    }
    extras = {**scene.extras, "run": map_leaves(scene.extras["run"], change_leaf)}
    return scene.replace(views=scene.views.replace(**columns), extras=extras)
