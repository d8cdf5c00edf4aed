"""Points and trajectories, a file for each model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recon.core import Array, Context, Exporter, Scene
from recon.geometry.poses import invert, to_quaternion
from recon.plugins.common.formats.ply import ply_bytes
from recon.plugins.common.results.models import split_into_models


@dataclass(frozen=True)
class Ply(Exporter):
    """The coloured points, in ply/0.ply."""

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        (folder / "ply").mkdir()
        for index, model in enumerate(split_into_models(scene)):
            content = ply_bytes(model.bundle.tracks.xyz, model.colours(context), double=model.far_origin is not None)
            (folder / f"ply/{index}.ply").write_bytes(content)


@dataclass(frozen=True)
class Tum(Exporter):
    """The trajectory as TUM rows, in tum/0.txt. A view's time is that in its video or the timestamp in its name,
    or else its place in the order."""

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        times = np.where(np.isfinite(scene.views.time), scene.views.time, np.arange(len(scene.views)))
        poses = invert(scene.poses.cam_from_world)
        rows = np.column_stack([times, poses[:, :, 3], np.roll(to_quaternion(poses[:, :, :3]), -1, axis=1)])
        _write_rows(scene, rows, folder / "tum")


@dataclass(frozen=True)
class Kitti(Exporter):
    """The trajectory as KITTI rows, in kitti/0.txt: one for each of the model's views, in name order."""

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        _write_rows(scene, invert(scene.poses.cam_from_world).reshape(-1, 12), folder / "kitti")


def _write_rows(scene: Scene, rows: Array, folder: Path) -> None:
    folder.mkdir()
    for index, views in enumerate(scene.poses.models):
        np.savetxt(folder / f"{index}.txt", rows[views], "%.9f")
