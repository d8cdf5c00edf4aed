"""A backbone with no weights: classical structure from motion on a small group."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Backbone, Context, Group, LocalModel
from recon.plugins.backbone.geometric.measured import reconstruct_measured
from recon.plugins.common.local_models.depth_grids import GRID_SIDE, local_model_from_bundle
from recon.plugins.common.mapping.correspondences import Correspondences
from recon.plugins.common.mapping.incremental import MATCHES_PER_PAIR, reconstruct_incrementally
from recon.plugins.common.mapping.video import TRACKED_POINTS, reconstruct_frames
from recon.plugins.common.pairs.two_view_geometry import group_matches

_MIN_ANGLE_DEG = 0.5


@dataclass(frozen=True)
class Geometric(Backbone):
    """Incremental structure from motion on the shared matches. Consecutive frames are tracked by KLT, and matched
    where that is lost. With `--depth`, photos are posed through their depth. Needs no weights."""

    points: Annotated[int, Ge(50)] = TRACKED_POINTS
    """The most points to follow at a time in a video."""

    def reconstruct(self, group: Group, context: Context) -> LocalModel | None:
        if group.consecutive:
            bundle = reconstruct_frames(group, context, self.points)
            return (
                local_model_from_bundle(bundle, "geometric", keep_tracks=True, side=GRID_SIDE // 2) if bundle else None
            )
        maps = [context.tool("depth").measured(group.views[row]) for row in range(len(group.views))]
        if all(maps):
            return reconstruct_measured(group, context, maps)
        correspondences = Correspondences.of(group.pairs, group_matches(context, group))
        bundle = reconstruct_incrementally(correspondences.thin(MATCHES_PER_PAIR), group.cameras, group.views.camera)
        return (
            local_model_from_bundle(
                correspondences.triangulate(bundle)[0].filter_points(np.inf, _MIN_ANGLE_DEG), "geometric"
            )
            if bundle
            else None
        )
