"""A folder of photos."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recon.core import Context, InputError, Note, Scene, Source
from recon.geometry.orientation import turn_size
from recon.plugins.source.listing import IMAGE_SUFFIXES, find_images, find_mask, image_root
from recon.plugins.source.photos import Photo, inspect_photo
from recon.plugins.source.sensors import Calibration


@dataclass(frozen=True)
class Masked(Calibration, Source):
    """The options of sources that take masks."""

    masks: Path | None = None
    """A folder with a mask for each image, or one mask for all. Zeros are ignored. By default, `masks/` if any."""

    def with_masks(self, scene: Scene, context: Context, folders: list[Path], transparent: list[bool]) -> Scene:
        """The scene with its masks found and checked."""
        if self.masks and not self.masks.exists():
            raise InputError(f"The masks {self.masks} do not exist.")
        views, given = scene.views, self.masks and self.masks.absolute()
        folders = [given] if given else [folder / "masks" for folder in folders if (folder / "masks").is_dir()]
        files = [str(given) if given and given.is_file() else find_mask(name, folders) for name in views.name.tolist()]
        if given and not any(files):
            raise InputError(f"{given} has no mask for any image. That of {views.name[0]} is {views.name[0]}.png.")
        distinct = sorted(set(filter(None, files)))
        masks = dict(zip(distinct, context.map("masks", inspect_photo, ((Path(f),) for f in distinct)), strict=True))
        keys = views.key.tolist()
        for row in np.flatnonzero([bool(file) for file in files]):
            view, mask = views[row], masks[files[row]]
            if isinstance(mask, str):
                raise InputError(f"The mask {files[row]} cannot be used: {mask}.")
            width, height = turn_size(view.size, view.turn)
            if abs(mask.size[0] * height / (mask.size[1] * width) - 1) > 0.03:
                raise InputError(f"The mask {files[row]} does not have its image's stored shape, {width} x {height}.")
            keys[row] = hashlib.sha256((view.key + mask.key).encode()).hexdigest()[:32]
        files = [
            file or path * clear for file, path, clear in zip(files, views.path.tolist(), transparent, strict=True)
        ]
        return scene.replace(views=views.replace(mask=np.array(files), key=np.array(keys)))


@dataclass(frozen=True)
class Folder(Masked):
    """The images in and below a folder, or below its `images/`."""

    def run(self, scene: Scene, context: Context) -> Scene:
        if not context.input.is_dir():
            raise InputError(f"{context.input} is one file, but a reconstruction needs a folder of images or a video.")
        root = image_root(context.input)
        paths = find_images(root, context.out)
        if not paths:
            raise InputError(f"There are no images in {root}: recon reads {', '.join(IMAGE_SUFFIXES)} and videos.")
        results = context.map("reading", inspect_photo, ((path,) for path in paths))
        names = [path.relative_to(root).as_posix() for path in paths]
        notes = tuple(Note(why, name) for name, why in zip(names, results, strict=True) if isinstance(why, str))
        rows = [row for row, result in enumerate(results) if isinstance(result, Photo)]
        if len(rows) < 2:
            broken = f"; {notes[0].image} was skipped because {notes[0].text}" if notes else ""
            raise InputError(f"{root} has {'only one' if rows else 'no'} usable image, and it takes two{broken}.")
        photos = [result for result in results if isinstance(result, Photo)]
        scene = self.scene_of([names[row] for row in rows], [paths[row] for row in rows], photos)
        beside = [root, root.parent] if root.name.lower() == "images" else [root]
        return self.with_masks(scene, context, beside, [photo.transparent for photo in photos]).replace(notes=notes)
