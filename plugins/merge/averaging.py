"""GLUEMAP's global motion averaging."""

from dataclasses import dataclass

from recon.core import Context, Merger, Scene
from recon.plugins.common.local_models.averaging import average_intrinsics, average_local_models


@dataclass(frozen=True)
class Averaging(Merger):
    """Averages intrinsics, rotations, then centres with one scale for each local model."""

    changes = ("cameras",)

    def run(self, scene: Scene, context: Context) -> Scene:
        return average_local_models(average_intrinsics(scene))
