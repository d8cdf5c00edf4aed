"""Finding the mask or the depth map that is named after an image."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Literal, Protocol, runtime_checkable

from recon.core import View

Kind = Literal["mask", "depth"]


@runtime_checkable
class ReadsDepthFiles(Protocol):
    """A depth tool whose maps are the user's files, which a source then accounts for."""

    @property
    def folder(self) -> Path | None:
        """Where the maps are."""

    def find_file(self, view: View) -> Path | None:
        """The file that holds a view's map, if any does."""


class Companions:
    """Files of one kind, by the image that each is named after.

    For masks, the image `a/1.jpg` has `a/1.jpg.png`, `a/1.png`, `a/1_mask.png`, `a/1.mask.png`, `a/mask_1.png` or
    `a/masks/1.png`, in any letter case. Where several fit, the closest name wins, and then the first file given.
    """

    def __init__(self, kind: Kind, files: Iterable[tuple[str, Path]]) -> None:
        """Index `files`, each of which comes with its path below the folder that stands for the image folder."""
        self._exact: dict[str, list[Path]] = defaultdict(list)
        self._loose: dict[str, list[Path]] = defaultdict(list)
        for name, path in files:
            *folders, stem = PurePosixPath(name).with_suffix("").parts
            folders = [folder for folder in folders if not is_folder_of(kind, folder)]
            self._exact["/".join([*folders, stem])].append(path)
            self._loose["/".join([*folders, strip_marker(kind, stem)]).casefold()].append(path)

    def find(self, name: str, own: Path | None = None) -> Path | None:
        """The file for the image of this name. It is never `own`, the image's own file."""
        keys = name, str(PurePosixPath(name).with_suffix(""))
        found = [self._exact.get(key, []) for key in keys] + [self._loose.get(key.casefold(), []) for key in keys]
        return next((path for paths in found for path in paths if path != own), None)


def is_folder_of(kind: Kind, name: str) -> bool:
    """Whether a folder is named as those that hold this kind are: `masks` or `Mask`, say."""
    return name.casefold() in (kind, f"{kind}s")


def strip_marker(kind: Kind, stem: str) -> str:
    """A file's stem without the word that marks its kind: `1` from `1_mask`, `1.mask` or `mask-1`."""
    return re.sub(rf"[._ -]{kind}$|^{kind}[._ -]", "", stem, flags=re.IGNORECASE)
