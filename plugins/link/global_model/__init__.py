"""Checking and correcting the merged poses against all the verified matches. `refinement` shows the order."""

from dataclasses import dataclass

from recon.core import Context, Linker, Scene
from recon.plugins.link.global_model.refinement import refine_globally


@dataclass(frozen=True)
class Global(Linker):
    """Triangulates all the verified matches and adjusts the merged poses to them. It then registers the views that
    have no pose, and registers again those that their pairs contradict, which undoes a bad local model or merge."""

    needs = ("poses", "edges")

    def run(self, scene: Scene, context: Context) -> Scene:
        return refine_globally(scene, context)
