"""A backbone with no weights: classical structure from motion on a small group."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge

from recon.core import Backbone, Context, Group, LocalModel
from recon.plugins.backbone.geometric.frames import reconstruct_frames
from recon.plugins.backbone.geometric.measured import reconstruct_measured
from recon.plugins.backbone.geometric.photos import reconstruct_photos
from recon.plugins.common.local_models import GRID, from_bundle


@dataclass(frozen=True)
class Geometric(Backbone):
    """Incremental structure from motion with unknown focal lengths: on the shared matches, or for consecutive frames
    on points followed by Lucas-Kanade. With `--depth`, photos are posed through their depth. Needs no weights."""

    points: Annotated[int, Ge(50)] = 600
    """The most points to follow at a time in a video."""

    def reconstruct(self, group: Group, context: Context) -> LocalModel | None:
        if group.consecutive:
            bundle = reconstruct_frames(group, context, self.points)
            return from_bundle(bundle, "geometric", keep_tracks=True, side=GRID // 2) if bundle else None
        maps = [context.tool("depth").measured(group.views[row]) for row in range(len(group.views))]
        if all(maps):
            return reconstruct_measured(group, context, maps)
        bundle = reconstruct_photos(group, context)
        return from_bundle(bundle, "geometric") if bundle else None
