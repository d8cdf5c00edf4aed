"""Finding the images, masks and videos in what the user named."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from recon.core import InputError
from recon.core.context import WORK_FOLDER

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".heic", ".heif", ".bmp", ".ppm", ".pgm")
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".avi", ".webm", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".3gp")
MAX_VIEWS = 50_000
MAX_PIXELS = 250_000_000

_NOT_VIEWS = re.compile(r"(masks?|depths?|images)_\d+|masks?|depths?|__macosx|@eadir|[.$].*", re.IGNORECASE)
_EXPORTS = re.compile(r"(splat|nerfstudio|openmvs|text)(-.*)?")


def image_root(scene: Path) -> Path:
    """The folder that image names are relative to: `images/` if the scene has one, or else the scene itself."""
    inner = [path for path in sorted(scene.iterdir()) if path.name.lower() == "images" and path.is_dir()]
    return inner[0] if inner else scene


def find_images(root: Path, out: Path) -> list[Path]:
    """The images below a folder in natural order, so that 2 comes before 10."""
    found = []
    for path in _walk(root, out):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            found.append(path)
            refuse_too_many(len(found), root)
    return sorted(found, key=lambda path: (natural_key(path.relative_to(root).as_posix()), path))


def find_videos(folder: Path, out: Path) -> list[Path]:
    """The videos in and below a folder."""
    return sorted(path for path in _walk(folder, out) if path.suffix.lower() in VIDEO_SUFFIXES)


def find_mask(name: str, folders: list[Path]) -> str:
    """The mask of `a/1.jpg`: `a/1.jpg.png`, or else `a/1.png` or `a/1.jpg`. Empty if there is none."""
    options = (folder / each for folder in folders for each in (f"{name}.png", Path(name).with_suffix(".png"), name))
    return next((str(path) for path in options if path.is_file()), "")


def natural_key(name: str) -> list[int | str]:
    """Sorts runs of digits by their value."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name.casefold()))]


def refuse_too_many(count: int, where: Path) -> None:
    """Raise past the limit on views."""
    if count > MAX_VIEWS:
        raise InputError(f"{where} has more than {MAX_VIEWS:,} views, the most that one run takes. Split it up.")


def refuse_too_large(size: tuple[int, int], where: Path) -> None:
    """Raise past the limit on pixels."""
    if size[0] * size[1] > MAX_PIXELS:
        raise InputError(
            f"{where} has {size[0]} x {size[1]} pixels, and the limit is {MAX_PIXELS // 10**6} million. "
            "Shrink it or remove it."
        )


def _walk(root: Path, out: Path) -> Iterator[Path]:
    """Every file that may be a view: not hidden, not a mask, a depth map or a small copy, and not recon's output."""
    visited = {out.resolve()} - {root.resolve()}
    for folder, folders, files in os.walk(root, followlinks=True):
        here = Path(folder)
        is_output = (here / WORK_FOLDER).is_dir()
        if here.resolve() in visited or (is_output and here != root and not _has_own_images(files)):
            folders.clear()
            continue
        visited.add(here.resolve())
        folders[:] = sorted(
            f for f in folders if not (_NOT_VIEWS.fullmatch(f) or (is_output and _EXPORTS.fullmatch(f)))
        )
        yield from (here / name for name in files if not name.startswith("."))


def _has_own_images(files: list[str]) -> bool:
    """recon writes no image at the top of an output folder, so one that has some is also the user's."""
    return any(Path(name).suffix.lower() in IMAGE_SUFFIXES for name in files)
