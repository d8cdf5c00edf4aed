"""Exporting points as PLY and trajectories as text, in a file for each model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recon.core import Array, Context, Exporter, Scene
from recon.geometry.poses import invert, to_quaternion
from recon.plugins.common.formats.ply import ply_bytes
from recon.plugins.common.results.models import split_into_models


@dataclass(frozen=True)
class Ply(Exporter):
    """Writes the coloured points to ply/0.ply."""

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        (folder / "ply").mkdir()
        for index, model in enumerate(split_into_models(scene)):
            colours = model.sample_colours(context)
            content = ply_bytes(model.bundle.tracks.xyz, colours, double=model.far_origin is not None)
            (folder / f"ply/{index}.ply").write_bytes(content)


@dataclass(frozen=True)
class Tum(Exporter):
    """Writes the trajectory in the TUM format to tum/0.txt. A view's timestamp is its time in the video or the one in
    its name, or else its index."""

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        times = np.where(np.isfinite(scene.views.time), scene.views.time, np.arange(len(scene.views)))
        world_from_cam = invert(scene.poses.cam_from_world)
        wxyz = to_quaternion(world_from_cam[:, :, :3])
        xyzw = np.roll(wxyz, -1, axis=1)
        rows = np.column_stack([times, world_from_cam[:, :, 3], xyzw])
        _write_trajectories(scene, rows, folder / "tum")


@dataclass(frozen=True)
class Kitti(Exporter):
    """Writes the trajectory in the KITTI format to kitti/0.txt, with a row for each registered view in name order."""

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        world_from_cam = invert(scene.poses.cam_from_world)
        _write_trajectories(scene, world_from_cam.reshape(-1, 12), folder / "kitti")


def _write_trajectories(scene: Scene, rows: Array, folder: Path) -> None:
    """Given a row for every view, write those of each model to a file of its own."""
    folder.mkdir()
    for index, views in enumerate(scene.poses.models):
        np.savetxt(folder / f"{index}.txt", rows[views], "%.9f")
