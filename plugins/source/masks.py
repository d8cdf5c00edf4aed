"""Giving views their masks."""

import hashlib
from pathlib import Path

import numpy as np

from recon.core import Context, InputError, Scene
from recon.core.inventory import Inventory
from recon.geometry.orientation import orient_size
from recon.plugins.common.images.companions import Companions, is_folder_of
from recon.plugins.source.listing import IMAGE_SUFFIXES, Listing, files_in, input_names
from recon.plugins.source.photos import inspect_photo

_MAX_ASPECT_ERROR = 0.03
_ALL_ZERO = "all black or transparent, which leaves out every pixel"


def attach_masks(scene: Scene, context: Context, listing: Listing, given: Path | None) -> Scene:
    """The scene with its masks found, checked and accounted for. `given` is a folder of masks, or one for all."""
    if given and not given.exists():
        raise InputError(f"The masks {given} do not exist.")
    views, given = scene.views, given and given.absolute()
    candidates = _find_candidates(context, listing, given)
    by_preference = sorted(candidates, key=lambda path: path.suffix.lower() != ".png")
    companions = Companions("mask", ((candidates[path][0], path) for path in by_preference))
    single = given if given and not given.is_dir() else None
    files = [single or companions.find(name, Path(path)) for name, path in zip(views.name, views.path, strict=True)]
    if given and not any(files):
        raise InputError(f"{given} has no mask for any image. That of {views.name[0]} is {views.name[0]}.png.")

    used = sorted(set(filter(None, files)))
    masks = dict(zip(used, context.map("masks", inspect_photo, ((path,) for path in used)), strict=True))
    keys, paths, empty = views.key.tolist(), views.mask.tolist(), []
    for row, file in enumerate(files):
        if file is None:
            continue
        view, mask = views[row], masks[file]
        if isinstance(mask, str):
            raise InputError(f"The mask {file} cannot be used: {mask}.")
        width, height = orient_size(view.size, view.exif_orientation)
        if abs(mask.size[0] * height / (mask.size[1] * width) - 1) > _MAX_ASPECT_ERROR:
            raise InputError(f"The mask {file} does not have its image's stored shape, {width} x {height}.")
        keys[row], paths[row] = hashlib.sha256((view.key + mask.key).encode()).hexdigest()[:32], str(file)
        if mask.all_zero:
            empty.append(row)
    if len(empty) > len(views) - 2:
        raise InputError(
            f"The masks of {len(empty)} of the {len(views)} images, such as {files[empty[0]]}, are {_ALL_ZERO}. "
            "A mask is white where its image is to be used."
        )

    images = set(map(Path, views.path.tolist()))
    unused = [names[1] for path, names in candidates.items() if path not in masks and path not in images]
    rows = Inventory.of(unused, reason="this mask matches no image, or only one that has another")
    inputs = scene.inputs.updated(rows).updated(Inventory.of([candidates[path][1] for path in used], "mask"))
    scene = scene.replace(views=views.replace(mask=np.array(paths), key=np.array(keys)), inputs=inputs)
    return scene.noting(f"its mask is {_ALL_ZERO}", *empty) if empty else scene


def _find_candidates(context: Context, listing: Listing, given: Path | None) -> dict[Path, tuple[str, str]]:
    """Each file that may be a mask, with the name that ties it to an image and its name in the inventory."""
    found, places = {}, [given] if given else []
    if not given:
        for path in listing.masks:
            found[path] = listing.image_name(path), path.relative_to(listing.base).as_posix()
        # An `images/` folder or a video that was named itself has its masks beside it.
        if context.input.name.lower() == "images" or not context.input.is_dir():
            beside = sorted(context.input.parent.glob("*"))
            places = [path for path in beside if is_folder_of("mask", path.name) and path.is_dir()]
    for place in places:
        files = [path for path in files_in(place) if path == place or path.suffix.lower() in IMAGE_SUFFIXES]
        for path, name in zip(files, input_names(context, place, files), strict=True):
            found[path] = path.relative_to(place.parent if path == place else place).as_posix(), name
    return found
