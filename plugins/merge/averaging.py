"""GLUEMAP's global motion averaging."""

from dataclasses import dataclass

from recon.core import Context, Merger, Scene
from recon.plugins.common.local_models.averaging import average_intrinsics, average_local_models


@dataclass(frozen=True)
class Averaging(Merger):
    """Averages the local models: first their intrinsics, then the rotations, then the camera centres together with one
    scale for each model."""

    changes = ("cameras",)

    def run(self, scene: Scene, context: Context) -> Scene:
        return average_local_models(average_intrinsics(scene))
