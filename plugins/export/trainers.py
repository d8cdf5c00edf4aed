"""Exporting the largest model as a folder that a splat trainer, nerfstudio or OpenMVS loads as it is."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array, Cameras, Context, Exporter, Scene
from recon.geometry.poses import invert
from recon.plugins.common.formats.colmap_writing import write_model
from recon.plugins.common.formats.ply import ply_bytes
from recon.plugins.common.results.models import Model, split_into_models
from recon.plugins.export.names import write_name_map
from recon.plugins.export.undistorted import Layout, write_undistorted

# graphdeco's trainer reads masks only from alpha, and Brush prefers masks/.
_SPLAT_LAYOUT = Layout(factors=(1, 4), alpha=True)
_OPENMVS_LAYOUT = Layout(mask_path="images/{stem}.mask.png")
_NERFSTUDIO_LAYOUT = Layout(factors=(1, 2, 4, 8))
_OPENGL_AXIS_SIGNS = (1, -1, -1, 1)  # of the columns of world_from_cam: nerfstudio has y up and z backward


@dataclass(frozen=True)
class Splat(Exporter):
    """Writes splat/, with undistorted images and a COLMAP model, for graphdeco's trainer, gsplat and Brush.
    splat-names.json maps its images' names to the originals."""

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        model, colours = _write_images(scene, context, folder / "splat", _SPLAT_LAYOUT)
        write_model(folder / "splat/sparse/0", model.bundle, model.views.name, colours)


@dataclass(frozen=True)
class OpenMvs(Exporter):
    """Writes openmvs/, with undistorted images and a COLMAP model, for OpenMVS's InterfaceCOLMAP."""

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        model, colours = _write_images(scene, context, folder / "openmvs", _OPENMVS_LAYOUT)
        write_model(folder / "openmvs/sparse", model.bundle, model.views.name, colours)


@dataclass(frozen=True)
class Nerfstudio(Exporter):
    """Writes nerfstudio/, with transforms.json, undistorted images and the points."""

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        folder = folder / "nerfstudio"
        model, colours = _write_images(scene, context, folder, _NERFSTUDIO_LAYOUT)
        bundle = model.bundle
        has_masks = (folder / "masks").exists()
        frames = [
            _describe_frame(name, bundle.cameras, camera, pose, has_masks)
            for name, camera, pose in zip(model.views.name.tolist(), bundle.camera, bundle.cam_from_world, strict=True)
        ]
        (folder / "points.ply").write_bytes(ply_bytes(bundle.tracks.xyz, colours))
        content = {"camera_model": "OPENCV", "ply_file_path": "points.ply", "frames": frames}
        (folder / "transforms.json").write_text(json.dumps(content, indent=1))


def _describe_frame(name: str, cameras: Cameras, camera: int, cam_from_world: Array, has_mask: bool) -> dict[str, Any]:
    """One image's entry in transforms.json."""
    fx, fy, cx, cy = cameras.params[camera, :4].tolist()
    width, height = cameras.size[camera].tolist()
    world_from_cam = invert(cam_from_world) * _OPENGL_AXIS_SIGNS
    frame = {"fl_x": fx, "fl_y": fy, "cx": cx, "cy": cy, "w": width, "h": height}
    frame["file_path"] = f"images/{name}"
    frame["transform_matrix"] = np.vstack([world_from_cam, [0, 0, 0, 1]]).tolist()
    if has_mask:
        frame["mask_path"] = f"masks/{Path(name).stem}.png"
    return frame


def _write_images(scene: Scene, context: Context, folder: Path, layout: Layout) -> tuple[Model, Array]:
    """Write the largest model's undistorted images, and return their model and its points' colours."""
    original = split_into_models(scene)[0]
    origin = original.far_origin
    if origin is not None:  # all of these tools compute in single precision
        folder.with_name(f"{folder.name}-origin.json").write_text(json.dumps({"origin": origin.tolist()}))
        original = original.recentre(origin)
    model, colours = write_undistorted(original, context, folder, layout)
    write_name_map(folder, model.views.name.tolist(), original.views.name.tolist())
    return model, colours
