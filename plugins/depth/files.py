"""Depth maps that the user brings."""

import math
import os
import pickle
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Gt

from recon.core import Array, Context, DepthEstimator, DepthMap, InputError, LocalModel, View
from recon.geometry.orientation import orient_image
from recon.plugins.common.images.companions import Companions
from recon.plugins.common.images.reading import MAX_PIXELS, READ_ERRORS, open_image
from recon.plugins.common.local_models.scale import scale_depth_to_model
from recon.plugins.common.networks.installed import needs_learned

_SUFFIXES = (".png", ".npy", ".tif", ".tiff")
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
        if files and not any(file.suffix.lower() in (*_SUFFIXES, ".pth") and file.is_file() for file in files):
            raise InputError(f"There are no depth maps in {self.folder}: recon reads PNG, TIFF, .npy and {_ARCHIVE}.")

    def estimate(self, views: tuple[View, ...], model: LocalModel, context: Context) -> DepthMap:
        if (found := self.measured(views[0])) is None:
            raise InputError(
                f"{self.folder} has no depth map for {views[0].name}, such as {Path(views[0].name).stem}.png."
            )
        return scale_depth_to_model(model, found)

    def find_file(self, view: View) -> Path | None:
        """The file that holds a view's map, if any does."""
        if self.folder is None:
            raise InputError("depth.files needs a folder: give one with --depth.")
        if found := self._maps.find(view.name, Path(view.path)):
            return found
        archive = self.folder if self.folder.is_file() else self.folder / _ARCHIVE
        return archive if archive.is_file() and "depth" in _archive_entry(archive, view.name) else None

    def __getstate__(self) -> dict[str, Any]:
        """Without the index of the folder, which would travel with every task."""
        return {name: value for name, value in vars(self).items() if name != "_maps"}

    @cached_property
    def _maps(self) -> Companions:
        assert self.folder is not None
        files = [
            Path(folder, name)
            for folder, _, names in os.walk(self.folder, followlinks=True)
            for name in names
            if Path(name).suffix.lower() in _SUFFIXES
        ]
        files.sort(key=lambda path: (_SUFFIXES.index(path.suffix.lower()), path))
        return Companions("depth", ((path.relative_to(self.folder).as_posix(), path) for path in files))

    def measured(self, view: View) -> DepthMap | None:
        if (path := self.find_file(view)) is None:
            return None
        try:
            values, confidence = _read(path, view.name)
        except READ_ERRORS as error:
            raise InputError(f"Cannot read the depth of {view.name} in {path}: {error}.") from None
        if not values.size:
            raise InputError(f"The depth map of {view.name} in {path} is an empty array.")
        if values.ndim != 2 or values.dtype.kind not in "fiu" or values.itemsize < 2:
            raise InputError(f"The depth map of {view.name} in {path} must have one channel of 16 bits or more.")
        depth = orient_image(
            values.astype(np.float32) * np.float32(1 if values.dtype.kind == "f" else self.unit), view.exif_orientation
        )
        if abs(depth.shape[1] * view.size[1] / (depth.shape[0] * view.size[0]) - 1) > 0.05:
            raise InputError(f"The depth map of {view.name} in {path} does not have its image's stored shape.")
        known = np.isfinite(depth) & (depth > 0)
        sure = known * (
            1 if confidence is None else orient_image(confidence / (confidence.max() + 1e-30), view.exif_orientation)
        )
        return DepthMap(np.where(known, depth, 0), sure.astype(np.float16))


def _read(path: Path, name: str) -> tuple[Array, Array | None]:
    """The values that a file holds for an image, and their confidence if it has any."""
    if not path.is_file():
        raise ValueError("it is not a regular file")
    if path.suffix.lower() == ".npy":  # mapped, so that a wrong shape in its header allocates nothing
        return np.array(np.lib.format.open_memmap(path, "r")).squeeze(), None
    if path.suffix.lower() in _SUFFIXES:
        with open_image(path) as image:
            if math.prod(image.size) > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS // 10**6} million pixels")
            return np.asarray(image), None
    entry = _archive_entry(path, name)
    confidence = entry["confidence"].float().numpy().squeeze() if "confidence" in entry else None
    return entry["depth"].float().numpy().squeeze(), confidence


def _archive_entry(path: Path, name: str) -> dict[str, Any]:
    status = path.stat()  # a program can set the time of modification back, but not that of the last change
    try:
        return _archive(path, (status.st_mtime_ns, status.st_ctime_ns)).get(name.split(".")[0], {})
    except (OSError, ValueError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
        cause = "it holds more than arrays, or is damaged" if "pickle" in repr(error).lower() else error
        raise InputError(f"Cannot read the depth of {name} in {path}: {cause}.") from None


@lru_cache(1)
def _archive(path: Path, stamp: tuple[int, int]) -> dict[str, Any]:
    if advice := needs_learned():
        raise InputError(f"Reading {path} needs torch. {advice}")
    import torch

    content = torch.load(path, "cpu", weights_only=True, mmap=True)
    if not (isinstance(content, dict) and all(isinstance(entry, dict) for entry in content.values())):
        raise ValueError("it is not a dict with a `depth` under each image's name")
    return content
