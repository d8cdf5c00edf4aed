"""No clustering: one local model of the whole scene."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Clusterer, Context, InputError, Scene
from recon.plugins.common.pairs.view_graph import match_best_candidates
from recon.plugins.common.verification.group_reconstruction import infer, with_models

_MAX_VIEWS = 300  # that the backbone is asked to reconstruct at once


@dataclass(frozen=True)
class Single(Clusterer):
    """Reconstructs all the views as one group. It takes at most 300 views."""

    neighbours: Annotated[int, Ge(1)] = 6
    """The minimum number of candidate pairs to match for each view, counting those that the `graph` step matched."""

    def run(self, scene: Scene, context: Context) -> Scene:
        if len(scene.views) > _MAX_VIEWS:
            raise InputError(f"cluster.single takes at most {_MAX_VIEWS} views. Use cluster=mst.")
        scene = match_best_candidates(scene, context, self.neighbours)
        all_views = np.arange(len(scene.views))
        return with_models(scene, infer(scene, context, [all_views]))
