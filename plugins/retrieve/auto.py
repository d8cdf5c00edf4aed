"""Retrieval that suits the scene."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Context, Retriever, Scene
from recon.geometry.graphs import pairs_apart
from recon.plugins.retrieve.search import find_most_similar, match_preemptively, vlad_descriptors
from recon.plugins.retrieve.simple import Exhaustive, gps_pairs


@dataclass(frozen=True)
class Auto(Retriever):
    """All pairs of a small scene; otherwise neighbours by VLAD, GPS and name order. A quick match scores them."""

    neighbours: Annotated[int, Ge(1)] = 24
    """Candidates for each view from VLAD. A scene of up to three times as many views is searched whole."""

    def run(self, scene: Scene, context: Context) -> Scene:
        views = scene.views
        if len(views) <= 3 * self.neighbours:
            return Exhaustive().run(scene, context)
        alike = find_most_similar(vlad_descriptors(views, context), self.neighbours).pairs
        pairs = np.concatenate([alike, gps_pairs(views, self.neighbours // 2), pairs_apart(len(views), (1, 2, 3))])
        return match_preemptively(scene, context, pairs, self.neighbours)
