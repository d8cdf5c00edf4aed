"""A backbone that reads a network's predictions from files."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recon.core import Array, Backbone, Context, Group, InputError, LocalModel, View
from recon.geometry.orientation import orient_size
from recon.plugins.common.local_models.depth_grids import resample_grids
from recon.plugins.common.networks.backbone import Prediction, local_model
from recon.plugins.common.networks.framing import Canvas

_CANVAS_SIDE_PX = 512
_MAX_ASPECT_RATIO_ERROR = 0.05  # relative: beyond it, a depth map is of a cropped or rotated image


@dataclass(frozen=True)
class Saved(Backbone):
    """Reads predictions that a network made elsewhere for the whole scene, from upright, uncropped images.

    Each image has an .npz file with `extrinsic` (3x4 or 4x4, world to camera), `depth` (along z), `intrinsic` (3x3, in
    the depth map's pixels) and optionally `confidence`.
    """

    learned = True

    folder: Path | None = None
    """The folder of predictions, with `a/1.npz` for the image `a/1.jpg`. An image without a file is skipped."""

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
        cameras = group.cameras.select(group.views.camera[rows])
        canvas = Canvas(group.views.select(rows), cameras, _CANVAS_SIDE_PX, patch=1)
        prediction = _read_prediction([paths[row] for row in rows], canvas)
        model = local_model(canvas, prediction, "saved")
        return model.replace(view=rows[model.view]) if len(model) > 1 else None


def _read_prediction(paths: list[Path], canvas: Canvas) -> Prediction:
    """Read a file for each view of a canvas, and resample its maps onto the canvas."""
    poses = []
    focals = []
    padded = np.zeros((2, len(paths), *canvas.size[::-1]))
    for row, path in enumerate(paths):
        cam_from_local, focal, maps = _read_file(path, canvas.sizes[row])
        _check_aspect_ratio(maps[0], canvas.views[row], path)
        width, height = canvas.sizes[row]
        x, y = canvas.corner[row]
        padded[:, row, y : y + height, x : x + width] = resample_grids(maps, (height, width))
        poses.append(cam_from_local)
        focals.append(focal)
    depth, confidence = padded
    return Prediction(np.stack(poses), np.stack(focals), depth, confidence)


def _read_file(path: Path, size: Array) -> tuple[Array, Array, Array]:
    """One view's pose, its fx and fy at an image size, and its depth stacked on its confidence."""
    try:
        with np.load(path, allow_pickle=False) as content:
            depth = content["depth"].squeeze().astype(np.float32)
            cam_from_local = content["extrinsic"].reshape(-1, 4)[[0, 1, 2]]  # unlike a slice, fails on too few rows
            focal = content["intrinsic"].reshape(3, 3).diagonal()[:2] * size / depth.shape[::-1]
            confidence = content["confidence"].squeeze() if "confidence" in content else np.ones_like(depth)
            return cam_from_local, focal, np.stack([depth, confidence])
    except (OSError, ValueError, KeyError, IndexError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read the prediction {path}: {error}.") from None


def _check_aspect_ratio(depth: Array, view: View, path: Path) -> None:
    width, height = orient_size(view.size, view.upright)
    ratio = depth.shape[1] * height / (depth.shape[0] * width)
    if abs(ratio - 1) > _MAX_ASPECT_RATIO_ERROR:
        raise InputError(f"The depth in {path} does not have its image's upright shape, {width} x {height}.")
