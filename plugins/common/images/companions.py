"""Find an image's companion file: the mask or the depth map that is named after it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Literal, Protocol, runtime_checkable

from recon.core import View

Kind = Literal["mask", "depth"]
"""The kinds of companion. Each is also the word that marks such a file or folder."""


@runtime_checkable
class ReadsDepthFiles(Protocol):
    """A depth tool that reads the user's files. The source checks those files and adds them to the inventory."""

    @property
    def folder(self) -> Path | None:
        """The folder of the depth maps."""

    def find_file(self, view: View) -> Path | None:
        """Return the file that contains a view's depth map, or None."""


class Companions:
    """An index of the companion files of one kind, by the image that each is named after.

    The mask of `a/1.jpg` may be `a/1.jpg.png`, `a/1.png`, `a/1_mask.png`, `a/1.mask.png`, `a/mask_1.png` or
    `a/masks/1.png`, in any letter case. If several fit, the closest name wins, and then the file that was given first.
    """

    def __init__(self, kind: Kind, files: Iterable[tuple[str, Path]]) -> None:
        """Index (name, path) pairs. A name is relative to the folder that corresponds to the image folder."""
        self._by_exact_name: dict[str, list[Path]] = defaultdict(list)
        self._by_loose_name: dict[str, list[Path]] = defaultdict(list)
        for name, path in files:
            *folders, stem = PurePosixPath(name).with_suffix("").parts
            folders = [folder for folder in folders if not is_folder_of(kind, folder)]
            exact_name = "/".join([*folders, stem])
            loose_name = "/".join([*folders, strip_marker(kind, stem)]).casefold()
            self._by_exact_name[exact_name].append(path)
            self._by_loose_name[loose_name].append(path)

    def find(self, name: str, image_path: Path | None = None) -> Path | None:
        """Return the companion of the image called `name`, or None. It is never the image's own file, `image_path`."""
        without_suffix = str(PurePosixPath(name).with_suffix(""))
        matches = [
            *self._by_exact_name.get(name, []),
            *self._by_exact_name.get(without_suffix, []),
            *self._by_loose_name.get(name.casefold(), []),
            *self._by_loose_name.get(without_suffix.casefold(), []),
        ]
        return next((path for path in matches if path != image_path), None)


def is_folder_of(kind: Kind, name: str) -> bool:
    """Whether a folder's name says that it contains this kind, as `masks` and `Mask` do."""
    return name.casefold() in (kind, f"{kind}s")


def strip_marker(kind: Kind, stem: str) -> str:
    """Remove the word that marks a file's kind from its stem: `1_mask`, `1.mask` and `mask-1` all give `1`."""
    return re.sub(rf"[._ -]{kind}$|^{kind}[._ -]", "", stem, flags=re.IGNORECASE)
