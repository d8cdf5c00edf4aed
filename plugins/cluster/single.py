"""No clustering."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Clusterer, Context, InputError, Scene
from recon.plugins.common.pairs.view_graph import match_best_candidates
from recon.plugins.common.verification.inference import infer, with_models

_MOST_VIEWS = 300


@dataclass(frozen=True)
class Single(Clusterer):
    """All the views in one group."""

    neighbours: Annotated[int, Ge(1)] = 6
    """The fewest candidates to have matched for each view. Those that the `graph` step matched count."""

    def run(self, scene: Scene, context: Context) -> Scene:
        if len(scene.views) > _MOST_VIEWS:
            raise InputError(f"cluster.single takes at most {_MOST_VIEWS} views. Use cluster=mst.")
        scene = match_best_candidates(scene, context, self.neighbours)
        return with_models(scene, infer(scene, context, [np.arange(len(scene.views))]))
