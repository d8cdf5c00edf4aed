"""GLUEMAP's global motion averaging."""

from dataclasses import dataclass

from recon.core import Context, Merger, Scene
from recon.plugins.common.merging import averaged


@dataclass(frozen=True)
class Averaging(Merger):
    """Averages intrinsics, rotations, then centres with one scale for each local model."""

    def run(self, scene: Scene, context: Context) -> Scene:
        return averaged(scene)
