"""COLMAP's model formats."""

from dataclasses import dataclass
from pathlib import Path

from recon.core import Context, Exporter, Scene
from recon.plugins.common.colmap_reading import quiet_pycolmap
from recon.plugins.common.colmap_writing import MODEL_FILES, write_model
from recon.plugins.common.results import models


@dataclass(frozen=True)
class Colmap(Exporter):
    """COLMAP's binary model in sparse/0, and further components in sparse/1 and on."""

    files = tuple(f"sparse/0/{name}" for name in MODEL_FILES)

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
        _write_models(scene, context, folder / "sparse")


@dataclass(frozen=True)
class ColmapText(Exporter):
    """COLMAP's text model in text/0, and further components in text/1 and on."""

    def write(self, scene: Scene, context: Context, folder: Path) -> None:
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
