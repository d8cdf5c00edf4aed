"""Sorting the files that the user named into images, videos, masks and the rest."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from recon.core import Context, InputError
from recon.core.context import WORK_FOLDER
from recon.core.inventory import Inventory
from recon.plugins.common.images.companions import Companions, Kind, is_folder_of, strip_marker
from recon.plugins.common.images.reading import MAX_PIXELS

JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo")
IMAGE_SUFFIXES = (
    *JPEG_SUFFIXES, ".png", ".tif", ".tiff", ".webp", ".heic", ".heif", ".hif", ".avif", ".jp2", ".bmp", ".ppm", ".pgm",
    ".pnm",
)  # fmt: skip
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".avi", ".webm", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".3gp")
MAX_VIEWS = 50_000

_MIN_SIDE_PX = 32
_MAX_ASPECT = 16  # past this an image is a strip, whose warped copies would be mostly empty and very large
_HIDDEN = re.compile(r"\..*|__macosx|@eadir|\$recycle\.bin|system volume information", re.IGNORECASE)
_RESULTS = re.compile(r"splat|nerfstudio|openmvs|.*-kept-\d+(\.\w+)?")  # in an output folder, where trainers write too
_UNUSED: dict[Kind, str] = {"mask": "other masks were given", "depth": "--depth does not name this depth map"}


@dataclass
class Listing:
    """The files of the input. Each has a reason to be passed over, which holds unless a source then uses it."""

    base: Path
    """The folder that the files are named below."""
    root: Path
    """The folder that images are named below: `images/` if the scene has one, or else `base`."""
    images: list[Path] = field(default_factory=list)
    """In natural order, so that 2 comes before 10."""
    videos: list[Path] = field(default_factory=list)
    masks: list[Path] = field(default_factory=list)
    reasons: dict[Path, str] = field(default_factory=dict)

    def image_name(self, path: Path) -> str:
        """The path below `root`, or below `base` for a file that is outside it."""
        return path.relative_to(self.root if path.is_relative_to(self.root) else self.base).as_posix()

    def passed_over(self) -> Inventory:
        """Every file, as if none were used."""
        names = [path.relative_to(self.base).as_posix() for path in self.reasons]
        return Inventory.of(names, reason=list(self.reasons.values()))


def list_input(context: Context, given: Mapping[Kind, Path | None]) -> Listing:
    """List what the user named. `given` is where options say the masks and depth maps are: those are no images.

    What recon itself wrote is left out, so that the listing is the same from one run to the next.
    """
    base = context.input
    if not base.is_dir():
        return Listing(base.parent, base.parent, videos=[base], reasons={base: ""})
    files = list(_walk(base, context.out))
    if any(path.suffix.lower() in VIDEO_SUFFIXES and not reason for path, reason, _ in files):
        files = [(path, reason, made) for path, reason, made in files if not made]
    tops = {path.relative_to(base).parts[0] for path, _, _ in files}
    root = min((base / top for top in tops if top.lower() == "images" and (base / top).is_dir()), default=base)
    places = {kind: inside for kind, place in given.items() if place and (inside := _within(place, base))}
    places = {kind: place for kind, place in places.items() if not root.is_relative_to(place)}
    listing = Listing(base, root)
    for path, reason, _ in sorted(files, key=lambda file: (natural_key(file[0].as_posix()), file[0])):
        listing.reasons[path] = reason or _classify(listing, path, places)
    _separate_companions(listing)
    refuse_too_many(len(listing.images), root)
    return listing


def files_in(place: Path) -> list[Path]:
    """The regular files in and below a folder that are not hidden, or the one file that `place` is."""
    if not place.is_dir():
        return [place]
    return sorted(path for path, reason, _ in _walk(place, place) if not reason and path.is_file())


def input_names(context: Context, place: Path, files: list[Path]) -> list[str]:
    """How the inventory names files that are, or are below, `place`. No name shows a folder above the input."""
    base = context.input if context.input.is_dir() else context.input.parent
    inside = _within(place, base)
    start = inside.relative_to(base) if inside else Path("...", place.name)
    return [(start / file.relative_to(place)).as_posix() for file in files]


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


def explain_unusable_size(size: tuple[int, int]) -> str:
    """Why an image of this size is too small or too narrow to be a view; empty if it is neither."""
    if min(size) < _MIN_SIDE_PX:
        return f"it is only {size[0]} x {size[1]} pixels"
    if max(size) > _MAX_ASPECT * min(size):
        return f"it is a strip of {size[0]} x {size[1]} pixels, over {_MAX_ASPECT} times as long as it is wide"
    return ""


def _within(place: Path, base: Path) -> Path | None:
    """`place` spelled as a path below `base`, if it is one."""
    for spell in (os.path.abspath, os.path.realpath):
        with contextlib.suppress(ValueError):
            return base / Path(spell(place)).relative_to(spell(base))
    return None


def _classify(listing: Listing, path: Path, places: Mapping[Kind, Path]) -> str:
    """Add a file to the list that it belongs in, if any. Returns why it would be passed over."""
    suffix, folders = path.suffix.lower(), path.relative_to(listing.base).parts[:-1]
    for kind, reason in _UNUSED.items():
        if any(is_folder_of(kind, re.sub(r"_\d+$", "", folder)) for folder in folders):
            if kind == "mask" and suffix in IMAGE_SUFFIXES:
                listing.masks.append(path)
                return reason
            if kind == "depth":
                return reason
        if kind in places and path.is_relative_to(places[kind]):
            return reason
    if suffix in VIDEO_SUFFIXES:
        listing.videos.append(path)
        return "the images were used, and not this video"
    if suffix not in IMAGE_SUFFIXES:
        return f"it is not a type of image or video that recon reads ({suffix or 'no suffix'})"
    if not path.is_relative_to(listing.root):
        return f"it is outside {listing.root.name}/"
    listing.images.append(path)
    return "the video was used, and not this image"


def _separate_companions(listing: Listing) -> None:
    """Take files such as `1_mask.png` out of the images, provided that one of them lies beside its image."""
    for kind, reason in _UNUSED.items():
        lossless = (path for path in listing.images if path.suffix.lower() not in JPEG_SUFFIXES)
        marked = dict.fromkeys(path for path in lossless if strip_marker(kind, path.stem) != path.stem)
        companions = Companions(kind, ((listing.image_name(path), path) for path in marked))
        others = [path for path in listing.images if path not in marked]
        if marked and any(companions.find(listing.image_name(path)) for path in others):
            listing.images = others
            listing.reasons |= dict.fromkeys(marked, reason)
            if kind == "mask":
                listing.masks += marked


def _walk(base: Path, out: Path) -> Iterator[tuple[Path, str, bool]]:
    """Each file, any reason to pass it over that its place gives, and whether recon made it.

    Of recon's own files, only those in the `images/` of `base` appear: a demo's scene, or a video's frames.
    """
    visited: set[Path] = set()
    out = out.resolve()

    def visit(folder: Path, reason: str, made: set[Path]) -> Iterator[tuple[Path, str, bool]]:
        try:
            real, entries = folder.resolve(), sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), path))
        except OSError as error:
            yield folder, f"the folder cannot be read: {error.strerror}", False
            return
        if real in visited:
            yield folder, "it is a link to a folder that was already read", False
            return
        visited.add(real)
        if real == out or folder / WORK_FOLDER in entries:
            own = _made_in(folder)
            made = made | {folder / name for name in own}
            results = {name.partition("/")[0] for name in own} - {"images", "depth"} | {WORK_FOLDER}
            entries = [path for path in entries if path.name not in results and not _RESULTS.fullmatch(path.name)]
            # recon writes no image at the top of an output folder, so one that has some is also the user's.
            if folder != base and not any(path.suffix.lower() in IMAGE_SUFFIXES for path in entries):
                reason = reason or "it is in an output folder"
        for path in entries:
            if _HIDDEN.fullmatch(path.name):
                yield path, "it is hidden, or belongs to the system", False
            elif path.is_dir():
                yield from visit(path, reason, made)
            elif path not in made or folder == base / "images":
                yield path, reason, path in made

    return visit(base, "", set())


def _made_in(out: Path) -> list[str]:
    """The files that an output folder records as recon's own."""
    try:
        return list(json.loads((out / WORK_FOLDER / "made.json").read_bytes()))
    except (OSError, ValueError):
        return []
