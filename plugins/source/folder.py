"""The source that reads a folder of photos."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recon.core import Context, InputError, Note, Scene
from recon.core.inventory import Inventory
from recon.plugins.source.base import FileSource
from recon.plugins.source.cameras import build_scene
from recon.plugins.source.listing import Listing, inventory_names
from recon.plugins.source.photos import Photo, inspect_photo
from recon.plugins.source.supported import IMAGE_SUFFIXES
from recon.plugins.source.timestamps import order_by_time

_PANORAMA = "it is an equirectangular panorama, which recon has no camera model for: cut it into perspective views"
_COPY = "it is a copy of another image, in a folder of such copies"
_DOWNSCALED_FOLDER = re.compile(r"(?:^|/)images_(\d+)/", re.IGNORECASE)
_MAX_ROUNDING_PX = 1  # by which the side of a downscaled copy may differ from its exact value


@dataclass(frozen=True)
class Folder(FileSource):
    """Reads the images in and below a folder. If the folder has an `images/`, only those in and below that are read."""

    def read_views(self, context: Context, listing: Listing) -> Scene:
        """Make a view of each usable image in the listing."""
        _check_has_images(context, listing)
        photos, unusable = _inspect_photos(context, listing.images)
        copies = _find_downscaled_copies(listing, photos)
        paths = [path for path in photos if path not in copies]
        notes = [Note(reason, listing.image_name(path)) for path, reason in unusable.items()]
        if len(paths) < 2:
            count = "only one" if paths else "no"
            example = f"; {notes[0].image} was skipped because {notes[0].text}" if notes else ""
            raise InputError(f"{listing.image_folder} has {count} usable image, and it takes two{example}.")
        listing.reasons |= unusable | dict.fromkeys(copies, _COPY)

        paths, times = order_by_time(paths)
        names = [listing.image_name(path) for path in paths]
        used = [photos[path] for path in paths]
        scene = build_scene(names, paths, used, self)

        alpha_masks = [str(path) if photos[path].has_transparency else "" for path in paths]
        views = scene.views.replace(time=times, mask=np.array(alpha_masks))
        notes += [Note(photo.blank_reason, name) for photo, name in zip(used, names, strict=True) if photo.blank_reason]
        inputs = Inventory.of(inventory_names(context, listing.base, paths), "image")
        return scene.replace(views=views, notes=tuple(notes), inputs=inputs)


def _check_has_images(context: Context, listing: Listing) -> None:
    if not context.input.is_dir():
        raise InputError(f"{context.input} is one file, but a reconstruction needs a folder of images or a video.")
    if listing.images:
        return
    message = f"There are no images in {listing.image_folder}: recon reads {', '.join(IMAGE_SUFFIXES)} and videos."
    if listing.reasons:
        path, reason = next(iter(listing.reasons.items()))
        message += f" {path.name} was passed over: {reason}."
    raise InputError(message)


def _inspect_photos(context: Context, paths: list[Path]) -> tuple[dict[Path, Photo], dict[Path, str]]:
    """Return the usable photos, and the reason why each other file is unusable."""
    photos = {}
    unusable = {}
    results = context.map("reading", inspect_photo, [(path,) for path in paths])
    for path, result in zip(paths, results, strict=True):
        if isinstance(result, str):
            unusable[path] = result
        elif result.equirectangular:
            unusable[path] = _PANORAMA
        else:
            photos[path] = result
    return photos, unusable


def _find_downscaled_copies(listing: Listing, photos: dict[Path, Photo]) -> set[Path]:
    """Find the images in folders such as `images_4/` that repeat others. Trainers keep them beside the originals.

    Such a folder may as well hold a fourth batch of photos. So a copy must have an original's content, or a quarter
    of an original's size, or an original's name and at most half of its size.
    """
    factors = {}
    longest_side_by_stem: dict[str, int] = defaultdict(int)
    for path, photo in photos.items():
        longest_side_by_stem[path.stem] = max(longest_side_by_stem[path.stem], *photo.size)
        if match := _DOWNSCALED_FOLDER.search(listing.image_name(path)):
            factors[path] = int(match[1])
    originals = [photo for path, photo in photos.items() if path not in factors]
    original_keys = {photo.key for photo in originals}
    original_sides = {max(photo.size) for photo in originals}

    copies = set()
    for path, factor in factors.items():
        side = max(photos[path].size)
        fits_factor = factor > 1 and any(abs(full / factor - side) <= _MAX_ROUNDING_PX for full in original_sides)
        has_larger_namesake = factor > 1 and longest_side_by_stem[path.stem] >= 2 * (side - _MAX_ROUNDING_PX)
        if photos[path].key in original_keys or fits_factor or has_larger_namesake:
            copies.add(path)
    return copies
