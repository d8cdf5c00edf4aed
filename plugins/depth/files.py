"""The depth tool that reads the user's depth maps."""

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

_SUFFIXES = (".png", ".npy", ".tif", ".tiff")  # in order of preference
_ARCHIVE_NAME = "depths.pth"  # EPO's one file for the maps of all images
_MAX_ASPECT_ERROR = 0.05  # relative, between a map and its image, which may be at another resolution


@dataclass(frozen=True)
class Files(DepthEstimator):
    """Reads depth maps from files. A map has depth along z, and 0 where that is unknown. It is in its image's stored
    orientation, at any resolution. Each map is scaled to the model's points, if there are any. `--depth` selects this
    tool."""

    folder: Path | None = None
    """A folder with a 16-bit PNG, a TIFF or a .npy file named after each image, or with EPO's depths.pth, which needs
    torch."""
    unit: Annotated[float, Gt(0)] = 0.001
    """The factor by which the values of an integer map are multiplied. The default converts millimetres to metres."""

    def __post_init__(self) -> None:
        if not self.folder:
            return
        files = [self.folder, *self.folder.rglob("*")]
        if not any(file.suffix.lower() in (*_SUFFIXES, ".pth") and file.is_file() for file in files):
            raise InputError(
                f"There are no depth maps in {self.folder}: recon reads PNG, TIFF, .npy and {_ARCHIVE_NAME}."
            )

    def estimate(self, views: tuple[View, ...], model: LocalModel, context: Context) -> DepthMap:
        view = views[0]
        measured = self.measured(view)
        if measured is None:
            raise InputError(f"{self.folder} has no depth map for {view.name}, such as {Path(view.name).stem}.png.")
        return scale_depth_to_model(model, measured)

    def measured(self, view: View) -> DepthMap | None:
        path = self.find_file(view)
        if path is None:
            return None
        values, file_confidence = _read_checked(path, view.name)
        unit = 1 if values.dtype.kind == "f" else self.unit
        depth = orient_image(values.astype(np.float32) * np.float32(unit), view.exif_orientation)

        rows, columns = depth.shape
        width, height = view.size
        if abs(columns * height / (rows * width) - 1) > _MAX_ASPECT_ERROR:
            raise InputError(f"The depth map of {view.name} in {path} does not have its image's stored shape.")

        valid = np.isfinite(depth) & (depth > 0)
        confidence = valid
        if file_confidence is not None:
            normalized = file_confidence / (file_confidence.max() + 1e-30)
            confidence = valid * orient_image(normalized, view.exif_orientation)
        return DepthMap(np.where(valid, depth, 0), confidence.astype(np.float16))

    def find_file(self, view: View) -> Path | None:
        """Return the file that contains a view's depth map, or None."""
        if self.folder is None:
            raise InputError("depth.files needs a folder: give one with --depth.")
        if path := self._index.find(view.name, Path(view.path)):
            return path
        archive = self.folder if self.folder.is_file() else self.folder / _ARCHIVE_NAME
        if archive.is_file() and "depth" in _read_archive_entry(archive, view.name):
            return archive
        return None

    @cached_property
    def _index(self) -> Companions:
        assert self.folder is not None
        files = [
            Path(folder, name)
            for folder, _, names in os.walk(self.folder, followlinks=True)
            for name in names
            if Path(name).suffix.lower() in _SUFFIXES
        ]
        files.sort(key=lambda path: (_SUFFIXES.index(path.suffix.lower()), path))
        return Companions("depth", [(path.relative_to(self.folder).as_posix(), path) for path in files])

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the folder's index, which would otherwise travel with every task."""
        return {name: value for name, value in vars(self).items() if name != "_index"}


def _read_checked(path: Path, name: str) -> tuple[Array, Array | None]:
    """As `_read`, but raise InputError unless the result is a two-dimensional map of 16 bits or more."""
    try:
        values, confidence = _read(path, name)
    except READ_ERRORS as error:
        raise InputError(f"Cannot read the depth of {name} in {path}: {error}.") from None
    if not values.size:
        raise InputError(f"The depth map of {name} in {path} is an empty array.")
    if values.ndim != 2 or values.dtype.kind not in "fiu" or values.itemsize < 2:
        raise InputError(f"The depth map of {name} in {path} must have one channel of 16 bits or more.")
    return values, confidence


def _read(path: Path, name: str) -> tuple[Array, Array | None]:
    """Read the depth values of the image `name` from a file, and their confidence if the file has any."""
    if not path.is_file():
        raise ValueError("it is not a regular file")
    if path.suffix.lower() == ".npy":
        mapped = np.lib.format.open_memmap(path, "r")  # so that a wrong shape in its header allocates nothing
        return np.array(mapped).squeeze(), None
    if path.suffix.lower() in _SUFFIXES:
        with open_image(path) as image:
            if math.prod(image.size) > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS // 10**6} million pixels")
            return np.asarray(image), None
    entry = _read_archive_entry(path, name)
    confidence = entry["confidence"].float().numpy().squeeze() if "confidence" in entry else None
    return entry["depth"].float().numpy().squeeze(), confidence


def _read_archive_entry(path: Path, name: str) -> dict[str, Any]:
    """Return the tensors that an archive has for the image `name`. They are filed under it up to its first dot."""
    status = path.stat()
    version = status.st_mtime_ns, status.st_ctime_ns  # a program can set the first back, but not the second
    try:
        archive = _load_archive(path, version)
    except (OSError, ValueError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
        cause = "it holds more than arrays, or is damaged" if "pickle" in repr(error).lower() else error
        raise InputError(f"Cannot read the depth of {name} in {path}: {cause}.") from None
    return archive.get(name.split(".")[0], {})


@lru_cache(1)
def _load_archive(path: Path, version: tuple[int, int]) -> dict[str, Any]:
    """Load an archive without running any code in it. `version` is only part of the cache's key."""
    if advice := needs_learned():
        raise InputError(f"Reading {path} needs torch. {advice}")
    import torch

    content = torch.load(path, "cpu", weights_only=True, mmap=True)
    if not (isinstance(content, dict) and all(isinstance(entry, dict) for entry in content.values())):
        raise ValueError("it is not a dict with a `depth` under each image's name")
    return content
