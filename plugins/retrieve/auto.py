"""Retrieval that suits the size of the scene."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Context, Retriever, Scene
from recon.geometry.graphs import pairs_apart
from recon.plugins.retrieve.candidates import find_most_similar, match_preemptively
from recon.plugins.retrieve.simple import Exhaustive, find_gps_pairs
from recon.plugins.retrieve.vlad import compute_vlad


@dataclass(frozen=True)
class Auto(Retriever):
    """Takes all the pairs of a small scene, and otherwise each view's neighbours by VLAD, by GPS and by name.
    Preemptive matching then scores them."""

    neighbours: Annotated[int, Ge(1)] = 24
    """The number of candidates for each view from VLAD. A scene of up to three times as many views is small."""

    def run(self, scene: Scene, context: Context) -> Scene:
        views = scene.views
        if len(views) <= 3 * self.neighbours:
            return Exhaustive().run(scene, context)
        by_vlad = find_most_similar(compute_vlad(views, context), self.neighbours).pairs
        by_gps = find_gps_pairs(views, self.neighbours // 2)
        by_name = pairs_apart(len(views), (1, 2, 3))
        return match_preemptively(scene, context, np.concatenate([by_vlad, by_gps, by_name]), self.neighbours)
