"""Locking the output folder for a run or an export, and moving the staged results into it."""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path

from recon.core import InputError, Scene
from recon.core.privacy import find_paths
from recon.pipelines.defaults import ALWAYS_KEPT
from recon.pipelines.digests import digest
from recon.pipelines.logbook import LOG_FILE
from recon.pipelines.output import OutputFolder
from recon.pipelines.progress import Progress


@contextlib.contextmanager
def lock_output(out: Path) -> Iterator[OutputFolder]:
    """Lock an output folder, and turn any OSError that is raised meanwhile into an InputError."""
    output = OutputFolder(out)
    try:
        with output.locked():
            yield output
    except OSError as error:
        cause = error.strerror or error
        if error.filename is None:
            raise InputError(f"The run stopped: {cause}. Finished work is kept.") from error
        advice = " Choose another output folder with --out." if Path(error.filename).is_relative_to(out) else ""
        raise InputError(f"Cannot use {error.filename}: {cause}.{advice}") from error


def publish(
    scene: Scene, output: OutputFolder, progress: Progress, kept: Collection[str] = (), former_model: str = ""
) -> None:
    """Move what is staged into place, and remove the exports of models other than `scene`.

    The entries in `kept` stay, as do those that the run has read from. `former_model` is the `identify_model` of the
    entries whose model is not on record.
    """
    spared = {LOG_FILE, *ALWAYS_KEPT, *kept, *_find_entries_read(scene, output.path)}
    for remark in output.publish(identify_model(scene), spared, former_model):
        progress.say(remark)


def identify_model(scene: Scene) -> str:
    """Hash all that exports show of a scene."""
    views, poses, tracks = scene.views, scene.poses, scene.tracks
    photos = [views.name, views.key, views.gps]
    cameras = [scene.cameras.params[views.camera], poses.cam_from_world, poses.component]
    points = [tracks.xyz, tracks.pixels]
    return digest(photos + cameras + points)


def _find_entries_read(scene: Scene, out: Path) -> list[str]:
    """The folders at the top of `out` that hold an image, a mask or a path among the run's options."""
    view_files = set(scene.views.path.tolist() + scene.views.mask.tolist())
    paths = find_paths(scene.extras["run"]) + [Path(file) for file in view_files]
    folders = {path.parent if path.is_file() else path for path in paths}
    resolved = {folder.resolve() for folder in folders}
    out = out.resolve()
    return [folder.relative_to(out).parts[0] for folder in resolved if out in folder.parents]
