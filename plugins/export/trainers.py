"""Folders that splat trainers, nerfstudio and OpenMVS load as they are. Each holds the largest model."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recon.core import Array, Context, Exporter, Scene
from recon.geometry.poses import invert
from recon.plugins.common.formats.colmap_writing import write_model
from recon.plugins.common.formats.ply import ply_bytes
from recon.plugins.common.results.models import Model, split_into_models
from recon.plugins.export.names import write_names
from recon.plugins.export.undistorted import Layout, write_undistorted

_SPLAT = Layout(factors=(1, 4), alpha=True)  # graphdeco's trainer reads only alpha, and Brush prefers masks/
_OPENMVS = Layout(mask_path="images/{stem}.mask.png")
_NERFSTUDIO = Layout(factors=(1, 2, 4, 8))


@dataclass(frozen=True)
class Splat(Exporter):
    """splat/, for graphdeco's trainer, gsplat and Brush. splat-names.json maps its image names to the originals."""

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        model, colours = _write_images(scene, context, folder / "splat", _SPLAT)
        write_model(folder / "splat/sparse/0", model.bundle, model.views.name, colours)


@dataclass(frozen=True)
class OpenMvs(Exporter):
    """openmvs/, for OpenMVS's InterfaceCOLMAP."""

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        model, colours = _write_images(scene, context, folder / "openmvs", _OPENMVS)
        write_model(folder / "openmvs/sparse", model.bundle, model.views.name, colours)


@dataclass(frozen=True)
class Nerfstudio(Exporter):
    """nerfstudio/, with transforms.json, the images and the points."""

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        folder = folder / "nerfstudio"
        model, colours = _write_images(scene, context, folder, _NERFSTUDIO)
        bundle, frames = model.bundle, []
        for name, camera, pose in zip(model.views.name.tolist(), bundle.camera, bundle.cam_from_world, strict=True):
            values = [*bundle.cameras.params[camera, :4].tolist(), *bundle.cameras.size[camera].tolist()]
            frame = dict(zip(("fl_x", "fl_y", "cx", "cy", "w", "h"), values, strict=True))
            frame["file_path"] = f"images/{name}"
            frame["transform_matrix"] = np.vstack([invert(pose) * [1, -1, -1, 1], [0, 0, 0, 1]]).tolist()
            if (folder / "masks").exists():
                frame["mask_path"] = f"masks/{Path(name).stem}.png"
            frames.append(frame)
        (folder / "points.ply").write_bytes(ply_bytes(bundle.tracks.xyz, colours))
        content = {"camera_model": "OPENCV", "ply_file_path": "points.ply", "frames": frames}
        (folder / "transforms.json").write_text(json.dumps(content, indent=1))


def _write_images(scene: Scene, context: Context, folder: Path, layout: Layout) -> tuple[Model, Array]:
    original = split_into_models(scene)[0]
    if (origin := original.far_origin) is not None:  # all of these tools compute in single precision
        folder.with_name(f"{folder.name}-origin.json").write_text(json.dumps({"origin": origin.tolist()}))
        original = original.about(origin)
    model, colours = write_undistorted(original, context, folder, layout)
    write_names(folder, model.views.name.tolist(), original.views.name.tolist())
    return model, colours
