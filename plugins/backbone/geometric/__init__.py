"""A backbone with no weights: classical structure from motion on a small group."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Backbone, Context, Group, LocalModel
from recon.plugins.backbone.geometric.measured_depth import reconstruct_with_depth
from recon.plugins.common.local_models.depth_grids import GRID_SIDE, local_model_from_bundle
from recon.plugins.common.mapping.correspondences import Correspondences
from recon.plugins.common.mapping.incremental import MATCHES_PER_PAIR, reconstruct_incrementally
from recon.plugins.common.mapping.video import TRACKED_POINTS, reconstruct_frames
from recon.plugins.common.pairs.two_view_geometry import group_matches

_MIN_TRIANGULATION_ANGLE_DEG = 0.5  # for a point to give its views a depth


@dataclass(frozen=True)
class Geometric(Backbone):
    """Reconstructs a group by incremental structure from motion on its verified matches, and needs no weights.
    Consecutive frames are tracked by KLT instead, and matched only where tracking is lost. With `--depth`, the poses of
    photos are estimated from their measured depth."""

    points: Annotated[int, Ge(50)] = TRACKED_POINTS
    """The maximum number of points to track at a time in a video."""

    def reconstruct(self, group: Group, context: Context) -> LocalModel | None:
        if group.consecutive:
            return _reconstruct_video(group, context, self.points)
        depth_maps = [context.measured_depth(group.views[row]) for row in range(len(group.views))]
        if all(depth_maps):
            return reconstruct_with_depth(group, context, list(filter(None, depth_maps)))
        return _reconstruct_photos(group, context)


def _reconstruct_photos(group: Group, context: Context) -> LocalModel | None:
    """Estimate the poses from a sample of the matches, then triangulate all of them."""
    correspondences = Correspondences.from_geometries(group.pairs, group_matches(context, group))
    model = reconstruct_incrementally(correspondences.subsample(MATCHES_PER_PAIR), group.cameras, group.views.camera)
    if model is None:
        return None
    model, _ = correspondences.triangulate(model)
    model = model.filter_points(np.inf, _MIN_TRIANGULATION_ANGLE_DEG)
    return local_model_from_bundle(model, "geometric")


def _reconstruct_video(group: Group, context: Context, points: int) -> LocalModel | None:
    model = reconstruct_frames(group, context, points)
    if model is None:
        return None
    return local_model_from_bundle(model, "geometric", keep_tracks=True, side=GRID_SIDE // 2)
