"""Sort the files of the input into images, videos, masks and the rest."""

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from recon.core import Context
from recon.core.inventory import Inventory
from recon.plugins.common.images.companions import Companions, Kind, is_folder_of, strip_marker
from recon.plugins.source.supported import IMAGE_SUFFIXES, JPEG_SUFFIXES, VIDEO_SUFFIXES, check_view_count
from recon.plugins.source.walking import Entry, walk_input

_UNUSED_COMPANION_REASONS: dict[Kind, str] = {
    "mask": "other masks were given",
    "depth": "--depth does not name this depth map",
}


@dataclass
class Listing:
    """The files of the input, by type."""

    base: Path
    """The input folder, or the folder of the input file. The inventory's names are relative to it."""
    image_folder: Path
    """The scene's `images/` if it has one, or else `base`. Image names are relative to it."""
    images: list[Path] = field(default_factory=list)
    """In natural order, so that 2 comes before 10."""
    videos: list[Path] = field(default_factory=list)
    masks: list[Path] = field(default_factory=list)
    reasons: dict[Path, str] = field(default_factory=dict)
    """For every file, the reason to report if the source does not use it."""

    def image_name(self, path: Path) -> str:
        """Return the path relative to `image_folder`, or to `base` for a file outside that."""
        folder = self.image_folder if path.is_relative_to(self.image_folder) else self.base
        return path.relative_to(folder).as_posix()

    def inventory(self) -> Inventory:
        """Return an inventory of every file, as if none were used."""
        names = [path.relative_to(self.base).as_posix() for path in self.reasons]
        return Inventory.of(names, reason=list(self.reasons.values()))


def list_input(context: Context, companion_paths: Mapping[Kind, Path | None]) -> Listing:
    """List and classify the files at `context.input`.

    `companion_paths` says where the options put the masks and depth maps, so that those are not taken for images.
    recon's own output is omitted, so that the listing is the same from one run to the next.
    """
    base = context.input
    if not base.is_dir():
        return Listing(base.parent, base.parent, videos=[base], reasons={base: ""})

    entries = list(walk_input(base, context.out))
    has_video = any(entry.path.suffix.lower() in VIDEO_SUFFIXES and not entry.reason for entry in entries)
    if has_video:  # an earlier run's frames must not pass for photos
        entries = [entry for entry in entries if not entry.generated]
    entries.sort(key=lambda entry: (_natural_key(entry.path.as_posix()), entry.path))

    listing = Listing(base, _find_image_folder(base, entries))
    companions_inside = _companion_paths_inside(listing, companion_paths)
    for entry in entries:
        listing.reasons[entry.path] = entry.reason or _classify(listing, entry.path, companions_inside)
    _separate_companions(listing)
    check_view_count(len(listing.images), listing.image_folder)
    return listing


def inventory_names(context: Context, location: Path, files: list[Path]) -> list[str]:
    """Return the inventory's name for each of `files`, which are `location` itself or lie below it.

    A location outside the input is written as `.../name`, so that no name reveals a folder above the input.
    """
    base = context.input if context.input.is_dir() else context.input.parent
    inside = _path_below(location, base)
    prefix = inside.relative_to(base) if inside else Path("...", location.name)
    return [(prefix / file.relative_to(location)).as_posix() for file in files]


def _natural_key(name: str) -> list[int | str]:
    """A sort key that compares runs of digits by their value."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _path_below(path: Path, base: Path) -> Path | None:
    """Spell `path` as a path below `base`, with links resolved if need be. None if it lies elsewhere."""
    for normalize in (os.path.abspath, os.path.realpath):
        with contextlib.suppress(ValueError):
            return base / Path(normalize(path)).relative_to(normalize(base))
    return None


def _find_image_folder(base: Path, entries: list[Entry]) -> Path:
    """Return `base/images`, in any letter case, or `base` if there is none."""
    top_names = {entry.path.relative_to(base).parts[0] for entry in entries}
    candidates = [base / name for name in top_names if name.lower() == "images"]
    return min((folder for folder in candidates if folder.is_dir()), default=base)


def _companion_paths_inside(listing: Listing, paths: Mapping[Kind, Path | None]) -> dict[Kind, Path]:
    """Keep the locations of masks and depth maps that are inside the input, unless they contain the images."""
    kept = {}
    for kind, path in paths.items():
        inside = _path_below(path, listing.base) if path else None
        if inside and not listing.image_folder.is_relative_to(inside):
            kept[kind] = inside
    return kept


def _classify(listing: Listing, path: Path, companion_paths: Mapping[Kind, Path]) -> str:
    """Add a file to the list that it belongs in, if any, and return the reason to report if it goes unused."""
    suffix = path.suffix.lower()
    folders = path.relative_to(listing.base).parts[:-1]
    folders = tuple(re.sub(r"_\d+$", "", folder) for folder in folders)  # masks_4/ counts as masks/
    for kind, reason in _UNUSED_COMPANION_REASONS.items():
        if any(is_folder_of(kind, folder) for folder in folders):
            if kind == "mask" and suffix in IMAGE_SUFFIXES:
                listing.masks.append(path)
                return reason
            if kind == "depth":
                return reason
        if kind in companion_paths and path.is_relative_to(companion_paths[kind]):
            return reason
    if suffix in VIDEO_SUFFIXES:
        listing.videos.append(path)
        return "the images were used, and not this video"
    if suffix not in IMAGE_SUFFIXES:
        return f"it is not a type of image or video that recon reads ({suffix or 'no suffix'})"
    if not path.is_relative_to(listing.image_folder):
        return f"it is outside {listing.image_folder.name}/"
    listing.images.append(path)
    return "the video was used, and not this image"


def _separate_companions(listing: Listing) -> None:
    """Take files such as `1_mask.png` out of the images, provided that one of them lies beside its image."""
    for kind, reason in _UNUSED_COMPANION_REASONS.items():
        lossless = [path for path in listing.images if path.suffix.lower() not in JPEG_SUFFIXES]
        marked = dict.fromkeys((path for path in lossless if strip_marker(kind, path.stem) != path.stem), reason)
        companions = Companions(kind, [(listing.image_name(path), path) for path in marked])
        unmarked = [path for path in listing.images if path not in marked]
        if marked and any(companions.find(listing.image_name(path)) for path in unmarked):
            listing.images = unmarked
            listing.reasons |= marked
            if kind == "mask":
                listing.masks += marked
