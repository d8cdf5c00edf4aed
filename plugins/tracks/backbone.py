"""The tracks that came with the local models."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Context, Scene, Tracker, Tracks
from recon.geometry.arrays import rank_within
from recon.geometry.graphs import pairs_apart
from recon.plugins.common.adjustment.keyframes import select_keyframes
from recon.plugins.common.tracks import match_into_tracks, triangulated


@dataclass(frozen=True)
class FromBackbone(Tracker):
    """Takes the local models' own tracks, as `geometric` makes them on a video, and triangulates them afresh.
    If they have none, as from a network, it matches features against keyframes."""

    needs = ("poses", "edges", "locals")

    between: Annotated[int, Ge(10)] = 120
    """The most observations of one model to keep in a frame that is no keyframe."""

    def run(self, scene: Scene, context: Context) -> Scene:
        chosen, component, found = select_keyframes(scene), scene.poses.component, [Tracks.empty()]
        if all(model.tracks is None for model in scene.locals):
            keys = np.flatnonzero(chosen)
            rest = np.flatnonzero(scene.poses.posed & ~chosen)
            beside = (np.column_stack([rest, keys[np.searchsorted(keys, rest) - side]]) for side in (0, 1))
            pairs = np.sort(np.concatenate([keys[pairs_apart(len(keys), (1, 2, 3))], *beside]), axis=1)
            pairs = np.unique(pairs[scene.poses.together(pairs)], axis=0)
            return scene.with_tracks("sift", match_into_tracks(scene, context, pairs))
        for model in scene.locals:
            if model.tracks is not None:
                tracks = model.tracks.replace(view=model.view[model.tracks.view])
                held = tracks.total(chosen[tracks.view])[tracks.point]
                # Any fixed order of the tracks will do, as long as each frame picks the same ones.
                wanted = chosen[tracks.view] | (
                    rank_within(tracks.view, (held > 1) + tracks.point * 0.618 % 1) < self.between
                )
                inside = component[tracks.view] == np.median(component[model.view]).round()
                found.append(
                    triangulated(scene, tracks.observed(wanted & inside & (held > 1) & (component[tracks.view] >= 0)))
                )
        return scene.with_tracks("backbone", Tracks.concatenate(found))
