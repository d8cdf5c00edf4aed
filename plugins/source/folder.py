"""A folder of photos."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recon.core import Context, InputError, Note, Scene, Source
from recon.core.inventory import Inventory
from recon.plugins.common.formats.colmap_reading import model_files, model_folder
from recon.plugins.source.depth_check import check_against_matches
from recon.plugins.source.depth_maps import account_for_depth, depth_folder
from recon.plugins.source.listing import IMAGE_SUFFIXES, Listing, input_names, list_input
from recon.plugins.source.masks import attach_masks
from recon.plugins.source.photos import Photo, inspect_photo
from recon.plugins.source.sensors import Calibration
from recon.plugins.source.timestamps import order_by_time

_PANORAMA = "it is an equirectangular panorama, which recon has no camera model for: cut it into perspective views"


@dataclass(frozen=True)
class Masked(Calibration, Source):
    """A source of the user's files, which may come with masks and depth maps."""

    masks: Path | None = None
    """A folder with a mask for each image, or one mask for all. Zeros are ignored. By default, `masks/` if any."""

    def list_files(self, context: Context) -> Listing:
        """The files of the input."""
        return list_input(context, {"mask": self.masks, "depth": depth_folder(context)})

    def with_companions(self, scene: Scene, context: Context, listing: Listing) -> Scene:
        """Give views their masks, and complete the inventory around the rows that the scene has for their files."""
        inputs = listing.passed_over().updated(scene.inputs)
        if self.known:
            inputs = inputs.updated(model_inventory(context, self.known, model_files(self.known)[:2]))
        return account_for_depth(attach_masks(scene.replace(inputs=inputs), context, listing, self.masks), context)


@dataclass(frozen=True)
class Folder(Masked):
    """The images in and below a folder, or below its `images/`."""

    def run(self, scene: Scene, context: Context) -> Scene:
        return check_against_matches(self.read_photos(context, self.list_files(context)), context)

    def read_photos(self, context: Context, listing: Listing) -> Scene:
        """The views of a listing's images."""
        if not context.input.is_dir():
            raise InputError(f"{context.input} is one file, but a reconstruction needs a folder of images or a video.")
        if not listing.images:
            found = "".join(f" {path.name} was passed over: {why}." for path, why in list(listing.reasons.items())[:1])
            raise InputError(
                f"There are no images in {listing.root}: recon reads {', '.join(IMAGE_SUFFIXES)} and videos.{found}"
            )
        photos, unusable = {}, {}
        results = context.map("reading", inspect_photo, ((path,) for path in listing.images), count=len(listing.images))
        for path, result in zip(listing.images, results, strict=True):
            if isinstance(result, Photo) and not result.equirectangular:
                photos[path] = result
            else:
                unusable[path] = result if isinstance(result, str) else _PANORAMA
        copies = _find_reduced_copies(listing, photos)
        paths = [path for path in photos if path not in copies]
        notes = [Note(why, listing.image_name(path)) for path, why in unusable.items()]
        if len(paths) < 2:
            count = "only one" if paths else "no"
            broken = f"; {notes[0].image} was skipped because {notes[0].text}" if notes else ""
            raise InputError(f"{listing.root} has {count} usable image, and it takes two{broken}.")

        paths, times = order_by_time(paths)
        names = [listing.image_name(path) for path in paths]
        scene = self.scene_of(names, paths, [photos[path] for path in paths])
        alpha = [str(path) if photos[path].transparent else "" for path in paths]
        views = scene.views.replace(time=times, mask=np.array(alpha))
        notes += [Note(photos[path].blank, name) for path, name in zip(paths, names, strict=True) if photos[path].blank]
        listing.reasons |= unusable | dict.fromkeys(copies, "it is a copy of another image, in a folder of such copies")
        inputs = Inventory.of(input_names(context, listing.base, paths), "image")
        return self.with_companions(scene.replace(views=views, notes=tuple(notes), inputs=inputs), context, listing)


def model_inventory(context: Context, model: Path, files: list[Path]) -> Inventory:
    """The rows for those files of a COLMAP model that exist."""
    return Inventory.of(input_names(context, model_folder(model), [file for file in files if file.is_file()]), "model")


def _find_reduced_copies(listing: Listing, photos: dict[Path, Photo]) -> set[Path]:
    """The images in folders such as `images_4/` that repeat others, as trainers keep them beside the originals.

    Such a folder may as well hold a fourth batch of photos, so a copy must have an original's content, or its name
    and a smaller size, or a quarter of its size.
    """
    factors = {}
    for path in photos:
        if found := re.search(r"(?:^|/)images_(\d+)/", listing.image_name(path), re.IGNORECASE):
            factors[path] = int(found[1])
    originals = [photo for path, photo in photos.items() if path not in factors]
    keys, sides = {photo.key for photo in originals}, {max(photo.size) for photo in originals}
    longest: dict[str, int] = defaultdict(int)
    for path, photo in photos.items():
        longest[path.stem] = max(longest[path.stem], *photo.size)
    copies = set()
    for path, factor in factors.items():
        side = max(photos[path].size)
        reduced = factor > 1 and any(abs(original / factor - side) <= 1 for original in sides)
        if reduced or photos[path].key in keys or (factor > 1 and longest[path.stem] >= 2 * side - 2):
            copies.add(path)
    return copies
