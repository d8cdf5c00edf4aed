"""Predictions that were made elsewhere."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recon.core import Array, Backbone, Context, Group, InputError, LocalModel, View
from recon.geometry.orientation import orient_size
from recon.plugins.common.local_models.depth_grids import resample_grids
from recon.plugins.common.networks.backbone import Prediction, local_model
from recon.plugins.common.networks.framing import Canvas

_SIDE = 512


@dataclass(frozen=True)
class Saved(Backbone):
    """Reads a network's answer for the whole scene, an .npz file for each image, made from upright, uncropped images.
    It holds `extrinsic` (3x4 or 4x4, world to camera), `depth` (along z), `intrinsic` (3x3, in the depth map's
    pixels) and optionally `confidence`."""

    learned = True

    folder: Path | None = None
    """Where `a/1.jpg` has `a/1.npz`. An image without a file is left out."""

    def __post_init__(self) -> None:
        if self.folder and not any(self.folder.rglob("*.npz")):
            raise InputError(f"There are no .npz files in {self.folder}.")

    def reconstruct(self, group: Group, context: Context) -> LocalModel | None:
        if self.folder is None:
            raise InputError("backbone.saved needs a folder: give one with --set backbone.saved.folder=DIR.")
        paths = [(self.folder / name).with_suffix(".npz") for name in group.views.name.tolist()]
        rows = np.flatnonzero([path.is_file() for path in paths])
        if len(rows) < 2:
            return None
        canvas = Canvas(group.views.select(rows), group.cameras.select(group.views.camera[rows]), _SIDE, 1)
        columns = zip(*(_read(paths[row], canvas, index) for index, row in enumerate(rows)), strict=True)
        model = local_model(canvas, Prediction(*map(np.stack, columns)), "saved")
        return model.replace(view=rows[model.view]) if len(model) > 1 else None


def _read(path: Path, canvas: Canvas, row: int) -> tuple[Array, ...]:
    """One view's part of a prediction on the canvas."""
    try:
        with np.load(path, allow_pickle=False) as content:
            depth, pose = content["depth"].squeeze().astype(np.float32), content["extrinsic"].reshape(-1, 4)[[0, 1, 2]]
            focal = content["intrinsic"].reshape(3, 3).diagonal()[:2] * canvas.sizes[row] / depth.shape[::-1]
            maps = np.stack([depth, content["confidence"].squeeze() if "confidence" in content else 1 + 0 * depth])
    except (OSError, ValueError, KeyError, IndexError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read the prediction {path}: {error}.") from None
    _require_shape(depth, canvas.views[row], path)
    (width, height), (x, y), placed = canvas.sizes[row], canvas.corner[row], np.zeros((2, *canvas.size[::-1]))
    placed[:, y : y + height, x : x + width] = resample_grids(maps, (height, width))
    return pose, focal, *placed


def _require_shape(depth: Array, view: View, path: Path) -> None:
    width, height = orient_size(view.size, view.upright)
    if abs(depth.shape[1] * height / (depth.shape[0] * width) - 1) > 0.05:
        raise InputError(f"The depth in {path} does not have its image's upright shape, {width} x {height}.")
