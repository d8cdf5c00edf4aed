"""Find each view's mask file, and check it."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from recon.core import Context, InputError, Scene, View, Views
from recon.core.inventory import Inventory
from recon.geometry.orientation import orient_size
from recon.plugins.common.images.companions import Companions, is_folder_of
from recon.plugins.source.listing import Listing, inventory_names
from recon.plugins.source.photos import Photo, inspect_photo
from recon.plugins.source.supported import IMAGE_SUFFIXES
from recon.plugins.source.walking import list_visible_files

_MAX_ASPECT_ERROR = 0.03  # relative, between a mask and its image, which may be at another resolution
_ALL_ZERO = "all black or transparent, which excludes every pixel"


class _Candidate(NamedTuple):
    """The names of a file that may be a mask."""

    name: str
    """Its path below the folder of masks, which ties it to an image."""
    inventory_name: str


def attach_masks(scene: Scene, context: Context, listing: Listing, given: Path | None) -> Scene:
    """Return the scene with each view's mask set, and the mask files in its inventory.

    `given` is a folder of masks, one mask for all views, or None to look in and beside the input.
    """
    if given and not given.exists():
        raise InputError(f"The masks {given} do not exist.")
    given = given.absolute() if given else None
    views = scene.views
    candidates = _find_candidates(context, listing, given)
    files = _match_to_views(views, candidates, given)
    if given and not files:
        raise InputError(f"{given} has no mask for any image. That of {views.name[0]} is {views.name[0]}.png.")

    used = sorted(set(files.values()))
    results = context.map("masks", inspect_photo, [(path,) for path in used])
    result_by_file = dict(zip(used, results, strict=True))
    masks = {row: _check_mask(views[row], file, result_by_file[file]) for row, file in files.items()}
    fully_masked = [row for row, mask in masks.items() if mask.all_zero]
    if len(views) - len(fully_masked) < 2:
        raise InputError(
            f"The masks of {len(fully_masked)} of the {len(views)} images, such as {files[fully_masked[0]]}, "
            f"are {_ALL_ZERO}. A mask is white where its image is to be used."
        )

    inputs = _add_to_inventory(scene, candidates, used)
    scene = scene.replace(views=_set_masks(views, files, masks), inputs=inputs)
    return scene.noting(f"its mask is {_ALL_ZERO}", *fully_masked) if fully_masked else scene


def _find_candidates(context: Context, listing: Listing, given: Path | None) -> dict[Path, _Candidate]:
    """Find the files that may be masks: those at `given`, or else those in and beside the input."""
    if given:
        return _list_candidates(context, given)
    candidates = {
        path: _Candidate(listing.image_name(path), path.relative_to(listing.base).as_posix()) for path in listing.masks
    }
    # If the user named `images/` or a video, and not the scene's folder, the masks lie beside the input.
    if context.input.name.lower() == "images" or not context.input.is_dir():
        for folder in sorted(context.input.parent.glob("*")):
            if is_folder_of("mask", folder.name) and folder.is_dir():
                candidates |= _list_candidates(context, folder)
    return candidates


def _list_candidates(context: Context, location: Path) -> dict[Path, _Candidate]:
    """List the images in and below a folder, or the one file that `location` is."""
    if location.is_dir():
        folder = location
        files = [path for path in list_visible_files(location) if path.suffix.lower() in IMAGE_SUFFIXES]
    else:
        folder = location.parent
        files = [location]
    names = inventory_names(context, location, files)
    return {
        path: _Candidate(path.relative_to(folder).as_posix(), name) for path, name in zip(files, names, strict=True)
    }


def _match_to_views(views: Views, candidates: dict[Path, _Candidate], given: Path | None) -> dict[int, Path]:
    """Return the mask file of each view that has one, by the view's row."""
    if given and not given.is_dir():
        return dict.fromkeys(range(len(views)), given)
    png_first = sorted(candidates, key=lambda path: path.suffix.lower() != ".png")
    companions = Companions("mask", [(candidates[path].name, path) for path in png_first])
    files = [companions.find(name, Path(path)) for name, path in zip(views.name, views.path, strict=True)]
    return {row: file for row, file in enumerate(files) if file}


def _check_mask(view: View, file: Path, mask: Photo | str) -> Photo:
    """Return the inspected mask, or raise InputError if it is unreadable or has another shape than its image."""
    if isinstance(mask, str):
        raise InputError(f"The mask {file} cannot be used: {mask}.")
    width, height = orient_size(view.size, view.exif_orientation)
    mask_width, mask_height = mask.size
    if abs(mask_width * height / (mask_height * width) - 1) > _MAX_ASPECT_ERROR:
        raise InputError(f"The mask {file} does not have its image's stored shape, {width} x {height}.")
    return mask


def _set_masks(views: Views, files: dict[int, Path], masks: dict[int, Photo]) -> Views:
    """Set the views' mask paths, and make their keys depend on the masks' content."""
    keys = views.key.tolist()
    paths = views.mask.tolist()
    for row, file in files.items():
        both_keys = keys[row] + masks[row].key
        keys[row] = hashlib.sha256(both_keys.encode()).hexdigest()[:32]
        paths[row] = str(file)
    return views.replace(mask=np.array(paths), key=np.array(keys))


def _add_to_inventory(scene: Scene, candidates: dict[Path, _Candidate], used: list[Path]) -> Inventory:
    accounted_for = {Path(path) for path in scene.views.path.tolist()} | set(used)
    unused_names = [candidate.inventory_name for path, candidate in candidates.items() if path not in accounted_for]
    unused_rows = Inventory.of(unused_names, reason="this mask matches no image, or only one that has another")
    used_rows = Inventory.of([candidates[path].inventory_name for path in used], "mask")
    return scene.inputs.updated(unused_rows).updated(used_rows)
