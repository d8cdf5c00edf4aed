"""The images of a scene. Pixels stay on disk."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from recon.geometry.arrays import Array, Record, Table


@dataclass(frozen=True)
class View(Record):
    """What it takes to load one image. Caches know it by its content, not by its name or place."""

    key: str
    size: tuple[int, int]
    exif_orientation: int
    upright: int = field(compare=False)
    name: str = field(compare=False)
    path: str = field(compare=False)
    mask: str = field(compare=False)


@dataclass(frozen=True, eq=False)
class Views(Table):
    """One row an image."""

    name: Array
    """The path below the image folder."""
    path: Array
    key: Array
    """A digest of the image's content and its mask's."""
    size: Array
    """Width and height."""
    camera: Array
    """The row in the scene's cameras."""
    mask: Array
    """The path of a mask image, or empty."""
    exif_orientation: Array
    """The EXIF orientation code that takes the stored pixels to the view's. It is 1, no change, unless the file is
    mirrored or was rotated away from the sensor that it shares with other views; exports undo it."""
    upright: Array
    """The EXIF orientation code that shows the view's pixels upright."""
    time: Array
    """Seconds into a video, or the timestamp in a photo's name; otherwise NaN."""
    gps: Array
    """Latitude, longitude and altitude; NaN where unknown."""
    known_pose: Array
    """`cam_from_world` as the user gave it; NaN where unknown."""
    pose_std: Array
    """The standard deviations of the known pose's rotation, in radians, and of its centre. Zero fixes it."""

    @classmethod
    def listed(cls, name: Any, path: Any, key: Any, size: Any, camera: Any, **columns: Any) -> Self:
        """Views from the essential columns. Those not given say that nothing is known."""
        count = len(name)
        defaults = {
            "mask": np.full(count, ""),
            "exif_orientation": np.ones(count, np.int64),
            "upright": np.ones(count, np.int64),
            "time": np.full(count, np.nan),
            "gps": np.full((count, 3), np.nan),
            "known_pose": np.full((count, 3, 4), np.nan),
            "pose_std": np.zeros((count, 2)),
        }
        given = {"name": name, "path": [str(p) for p in path], "key": key, "size": size, "camera": camera} | columns
        return cls(**(defaults | {column: np.asarray(values) for column, values in given.items()}))

    def __getitem__(self, index: int | np.integer[Any]) -> View:
        width, height = self.size[index].tolist()
        name, path, mask = str(self.name[index]), str(self.path[index]), str(self.mask[index])
        return View(
            str(self.key[index]),
            (width, height),
            int(self.exif_orientation[index]),
            int(self.upright[index]),
            name,
            path,
            mask,
        )
