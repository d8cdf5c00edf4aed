"""Depth maps that the user brings."""

import pickle
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Gt

from recon.core import Array, Context, DepthEstimator, DepthMap, InputError, LocalModel, View
from recon.geometry.orientation import turn_image
from recon.plugins.common.covisibility import scaled_to
from recon.plugins.common.images import open_image
from recon.plugins.common.installed import needs_learned

_SUFFIXES = (".png", ".npy", ".PNG", ".tif", ".tiff")
_ARCHIVE = "depths.pth"


@dataclass(frozen=True)
class Files(DepthEstimator):
    """Depth along z, in the images' stored orientation, at any resolution; 0 where unknown. Each map is scaled to the
    model's points, if it has any. `--depth` selects it."""

    folder: Path | None = None
    """A folder with a 16-bit PNG, a TIFF or a .npy named after each image, or EPO's depths.pth, which needs torch."""
    unit: Annotated[float, Gt(0)] = 0.001
    """What one step of an integer map stands for: by default, millimetres become metres."""

    def __post_init__(self) -> None:
        files = [self.folder, *self.folder.rglob("*")] if self.folder else []
        if files and not any(file.suffix in (*_SUFFIXES, ".pth") and file.is_file() for file in files):
            raise InputError(f"There are no depth maps in {self.folder}: recon reads PNG, TIFF, .npy and {_ARCHIVE}.")

    def estimate(self, views: tuple[View, ...], model: LocalModel, context: Context) -> DepthMap:
        if (found := self.measured(views[0])) is None:
            raise InputError(
                f"{self.folder} has no depth map for {views[0].name}, such as {Path(views[0].name).stem}.png."
            )
        return scaled_to(model, found)

    def measured(self, view: View) -> DepthMap | None:
        if self.folder is None:
            raise InputError("depth.files needs a folder: give one with --depth.")
        try:
            values, confidence = _read(self.folder, view.name)
        except (OSError, ValueError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
            cause = "it holds more than arrays, or is damaged" if "pickle" in repr(error).lower() else error
            raise InputError(f"Cannot read the depth of {view.name} in {self.folder}: {cause}.") from None
        if values is None:
            return None
        if values.ndim != 2 or values.dtype.kind not in "fiu" or values.itemsize < 2:
            raise InputError(f"The depth map of {view.name} must have one channel of 16 bits or more.")
        depth = turn_image(
            values.astype(np.float32) * np.float32(1 if values.dtype.kind == "f" else self.unit), view.turn
        )
        if abs(depth.shape[1] * view.size[1] / (depth.shape[0] * view.size[0]) - 1) > 0.05:
            raise InputError(f"The depth map of {view.name} does not have its image's stored shape.")
        known = np.isfinite(depth) & (depth > 0)
        sure = known * (1 if confidence is None else turn_image(confidence / (confidence.max() + 1e-30), view.turn))
        return DepthMap(np.where(known, depth, 0), sure.astype(np.float16))


def _read(place: Path, name: str) -> tuple[Array | None, Array | None]:
    stems = (name, str(Path(name).with_suffix("")))
    for path in (place / f"{stem}{suffix}" for stem in stems for suffix in _SUFFIXES):
        if path.is_file() and path.suffix == ".npy":
            return np.load(path, allow_pickle=False).squeeze(), None
        if path.is_file():
            with open_image(path) as image:
                return np.asarray(image), None
    archive = place if place.is_file() else place / _ARCHIVE
    entry = _archive(archive, archive.stat().st_mtime_ns).get(name.split(".")[0], {}) if archive.is_file() else {}
    depth, confidence = (
        entry[key].float().numpy().squeeze() if key in entry else None for key in ("depth", "confidence")
    )
    return depth, confidence


@lru_cache(1)
def _archive(path: Path, stamp: int) -> dict[str, Any]:
    if advice := needs_learned():
        raise InputError(f"Reading {path} needs torch. {advice}")
    import torch

    content = torch.load(path, "cpu", weights_only=True, mmap=True)
    if not (isinstance(content, dict) and all(isinstance(entry, dict) for entry in content.values())):
        raise ValueError("it is not a dict with a `depth` under each image's name")
    return content
