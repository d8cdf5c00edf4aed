"""COLMAP's model formats."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from recon.core import Array, Context, Exporter, Scene, View
from recon.geometry.orientation import invert_orientation, orient_image
from recon.plugins.common.formats.colmap_writing import MODEL_FILES, write_model, write_text_model
from recon.plugins.common.images.reading import open_image, read_colour
from recon.plugins.common.results.models import split_into_models
from recon.plugins.export.names import safe_stems, write_names


@dataclass(frozen=True)
class Colmap(Exporter):
    """COLMAP's binary model in sparse/0, and further components in sparse/1 and on."""

    files = tuple(f"sparse/0/{name}" for name in MODEL_FILES)

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        _write_models(scene, context, folder / "sparse", write_model)


@dataclass(frozen=True)
class ColmapText(Exporter):
    """COLMAP's text model in text/0 and on. It cannot hold a name with a space: if there is one, the images are
    copied to text/images under plain names, which text-names.json maps to the originals."""

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        names = scene.views.name.tolist()
        if any(len(name.split()) > 1 for name in names):
            plain = [stem + Path(name).suffix for stem, name in zip(safe_stems(names), names, strict=True)]
            (folder / "text/images").mkdir(parents=True)
            for row, name in enumerate(plain):
                _copy_photo(scene.views[row], scene.views.gps[row], folder / "text/images" / name)
            write_names(folder / "text", plain, names)
            scene = scene.replace(views=scene.views.replace(name=np.array(plain)))
        _write_models(scene, context, folder / "text", write_text_model)


def _write_models(scene: Scene, context: Context, folder: Path, write: Callable[..., None]) -> None:
    for index, model in enumerate(split_into_models(scene)):
        write(folder / str(index), model.as_stored().bundle, model.views.name, model.colours(context))


def _copy_photo(view: View, gps: Array, target: Path) -> None:
    """Copy a photo's file, or only its pixels if it has a GPS position that the scene does not keep."""
    with open_image(view.path) as image:
        has_position, image_format = ExifTags.IFD.GPSInfo in image.getexif(), image.format
    if has_position and np.isnan(gps[0]):
        Image.fromarray(orient_image(read_colour(view), invert_orientation(view.exif_orientation))).save(
            target, image_format, quality=95
        )
    else:
        shutil.copyfile(view.path, target)
