"""Exporting COLMAP's binary and text models."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from recon.core import Context, Exporter, Scene, View
from recon.geometry.orientation import invert_orientation, orient_image
from recon.plugins.common.formats.colmap_writing import MODEL_FILES, write_model, write_text_model
from recon.plugins.common.images.reading import open_image, read_colour
from recon.plugins.common.results.models import split_into_models
from recon.plugins.export.names import make_safe_stems, write_name_map

_COPY_QUALITY = 95  # of a JPEG that has to be encoded again


@dataclass(frozen=True)
class Colmap(Exporter):
    """Writes COLMAP's binary model to sparse/0, and any further models to sparse/1 and on."""

    files = tuple(f"sparse/0/{name}" for name in MODEL_FILES)

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        _write_models(scene, context, folder / "sparse", write_model)


@dataclass(frozen=True)
class ColmapText(Exporter):
    """Writes COLMAP's text model to text/0 and on. That format cannot hold a name with a space. If there is one, the
    images are copied to text/images under plain names, which text-names.json maps to the originals."""

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        if any(len(name.split()) > 1 for name in scene.views.name.tolist()):
            scene = _copy_under_safe_names(scene, folder / "text")
        _write_models(scene, context, folder / "text", write_text_model)


def _write_models(scene: Scene, context: Context, folder: Path, write: Callable[..., None]) -> None:
    for index, model in enumerate(split_into_models(scene)):
        write(folder / str(index), model.in_stored_pixels().bundle, model.views.name, model.sample_colours(context))


def _copy_under_safe_names(scene: Scene, folder: Path) -> Scene:
    """Copy the photos to images/ in `folder`, and return the scene with the copies' names."""
    originals = scene.views.name.tolist()
    stems = make_safe_stems(originals)
    names = [stem + Path(original).suffix for stem, original in zip(stems, originals, strict=True)]
    (folder / "images").mkdir(parents=True)
    for row, name in enumerate(names):
        keep_gps = not np.isnan(scene.views.gps[row, 0])
        _copy_photo(scene.views[row], folder / "images" / name, keep_gps)
    write_name_map(folder, names, originals)
    return scene.replace(views=scene.views.replace(name=np.array(names)))


def _copy_photo(view: View, target: Path, keep_gps: bool) -> None:
    """Copy a photo's file, or only its pixels if it has a GPS position that is not to be kept."""
    with open_image(view.path) as image:
        has_gps = ExifTags.IFD.GPSInfo in image.getexif()
        image_format = image.format
    if has_gps and not keep_gps:
        stored_pixels = orient_image(read_colour(view), invert_orientation(view.exif_orientation))
        Image.fromarray(stored_pixels).save(target, image_format, quality=_COPY_QUALITY)
    else:
        shutil.copyfile(view.path, target)
