"""The images of a scene. Their pixels stay on disk, and `recon.plugins.common.images` reads them."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from recon.geometry.arrays import Array, Record, Table


@dataclass(frozen=True)
class View(Record):
    """What it takes to load one image: `scene.views[row]`.

    Equality and the cache go by `key`, `size` and `exif_orientation` alone, so a renamed image keeps its cached
    results. A cached task whose result depends on another field must also take that field as an argument.
    """

    key: str
    """A digest of the image's content and its mask's."""
    size: tuple[int, int]
    """Width and height in pixels, after `exif_orientation` is applied."""
    exif_orientation: int
    """The EXIF orientation code, 1 to 8, that takes the stored pixels to the view's."""
    upright: int = field(compare=False)
    """The EXIF orientation code that shows the view's pixels upright."""
    name: str = field(compare=False)
    """The path below the image folder."""
    path: str = field(compare=False)
    """The absolute path of the image file."""
    mask: str = field(compare=False)
    """The absolute path of its mask, or empty."""


@dataclass(frozen=True, eq=False)
class Views(Table):
    """The images of a scene, one row each. `views[row]` gives one as a `View`."""

    name: Array
    """(n,) str: the path below the image folder, which is the image's name in exports."""
    path: Array
    """(n,) str: the absolute path of the image file."""
    key: Array
    """(n,) str: a digest of the image's content and its mask's. The cache takes equal keys for equal images."""
    size: Array
    """(n, 2) int: width and height in pixels, after `exif_orientation` is applied."""
    camera: Array
    """(n,) int: the view's row in the scene's cameras."""
    mask: Array
    """(n,) str: the absolute path of a mask image, or empty. Its zeros are ignored, as are transparent pixels."""
    exif_orientation: Array
    """(n,) int: the EXIF orientation code that takes the stored pixels to the view's. Exports undo it.

    It is 1, no change, unless the file is mirrored or was rotated away from the sensor that it shares with other views.
    """
    upright: Array
    """(n,) int: the EXIF orientation code that shows the view's pixels upright."""
    time: Array
    """(n,) float: seconds into a video, or the timestamp in a photo's name. NaN where unknown."""
    gps: Array
    """(n, 3) float: latitude and longitude in degrees, and altitude in metres. NaN where unknown."""
    known_pose: Array
    """(n, 3, 4) float: `cam_from_world` as the user gave it. NaN where unknown."""
    pose_std: Array
    """(n, 2) float: the standard deviations of the known pose's rotation, in radians, and of its centre, in the pose's
    own units. Zero fixes it."""

    @classmethod
    def listed(cls, name: Any, path: Any, key: Any, size: Any, camera: Any, **columns: Any) -> Self:
        """Make views from the essential columns, and any others by name. The rest say that nothing is known."""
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
        essential = {"name": name, "path": [str(each) for each in path], "key": key, "size": size, "camera": camera}
        given = {column: np.asarray(values) for column, values in (essential | columns).items()}
        return cls(**(defaults | given))

    def __getitem__(self, index: int | np.integer[Any]) -> View:
        width, height = self.size[index].tolist()
        return View(
            key=str(self.key[index]),
            size=(width, height),
            exif_orientation=int(self.exif_orientation[index]),
            upright=int(self.upright[index]),
            name=str(self.name[index]),
            path=str(self.path[index]),
            mask=str(self.mask[index]),
        )
