"""The finished Scene that a run leaves in its output folder, for later exports."""

import os
from pathlib import Path

import numpy as np

from recon.core import InputError, Scene
from recon.pipelines.packing import pack, unpack

SCENE_FILE = "scene.recon"


def save(scene: Scene, path: Path, out: Path) -> None:
    """Write the scene. With `out` on record, images that later move along with that folder are found again."""
    path.write_bytes(pack({"scene": scene, "out": str(out)}))


def load(out: str | Path) -> Scene:
    """The Scene of the last successful run in an output folder."""
    out = Path(out).absolute()
    try:
        stored = unpack((out / SCENE_FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{out} holds no finished run of recon: it has no {SCENE_FILE}.") from None
    except ValueError as error:
        raise InputError(f"Cannot read {out / SCENE_FILE}: {error}.") from None
    scene: Scene = stored["scene"]

    def relocated(path: str) -> str:
        if not path or stored["out"] == str(out):
            return path
        moved = os.path.normpath(out / os.path.relpath(path, stored["out"]))
        return moved if Path(moved).exists() else path

    places = {column: np.array([relocated(p) for p in getattr(scene.views, column)]) for column in ("path", "mask")}
    return scene.replace(views=scene.views.replace(**places))
