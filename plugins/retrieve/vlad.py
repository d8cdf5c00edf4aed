"""Retrieval by appearance, without weights."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge

from recon.core import Context, Retriever, Scene
from recon.plugins.retrieve.search import find_most_similar, vlad_descriptors


@dataclass(frozen=True)
class Vlad(Retriever):
    """The most alike by VLAD vectors of the local features, on a vocabulary learnt from the scene itself."""

    neighbours: Annotated[int, Ge(1)] = 64
    """Candidates for each view."""

    def run(self, scene: Scene, context: Context) -> Scene:
        return scene.replace(candidates=find_most_similar(vlad_descriptors(scene.views, context), self.neighbours))
