"""COLMAP's model formats."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recon.core import Context, Exporter, Scene
from recon.plugins.common.colmap_reading import quiet_pycolmap
from recon.plugins.common.colmap_writing import MODEL_FILES, write_model
from recon.plugins.common.results import models
from recon.plugins.export.names import safe_stems, write_names


@dataclass(frozen=True)
class Colmap(Exporter):
    """COLMAP's binary model in sparse/0, and further components in sparse/1 and on."""

    files = tuple(f"sparse/0/{name}" for name in MODEL_FILES)

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        _write_models(scene, context, folder / "sparse")


@dataclass(frozen=True)
class ColmapText(Exporter):
    """COLMAP's text model in text/0 and on. It cannot hold a name with a space: if there is one, the images are
    copied to text/images under plain names, which text-names.json maps to the originals."""

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        names = scene.views.name.tolist()
        if any(len(name.split()) > 1 for name in names):
            plain = [stem + Path(name).suffix for stem, name in zip(safe_stems(names), names, strict=True)]
            (folder / "text/images").mkdir(parents=True)
            for path, name in zip(scene.views.path.tolist(), plain, strict=True):
                shutil.copyfile(path, folder / "text/images" / name)
            write_names(folder / "text", plain, names)
            scene = scene.replace(views=scene.views.replace(name=np.array(plain)))
        for model in _write_models(scene, context, folder / "text"):
            quiet_pycolmap().Reconstruction(model).write_text(model)
            for name in MODEL_FILES:
                (model / name).unlink()


def _write_models(scene: Scene, context: Context, folder: Path) -> list[Path]:
    written = []
    for index, model in enumerate(models(scene)):
        written.append(folder / str(index))
        write_model(written[-1], model.as_stored().bundle, model.views.name, model.colours(context))
    return written
