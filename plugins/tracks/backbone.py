"""Tracks that the backbone made while it reconstructed the local models."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Array, Context, Scene, Tracker, Tracks
from recon.geometry.arrays import rank_within
from recon.geometry.graphs import pairs_apart
from recon.plugins.common.adjustment.keyframes import select_keyframes
from recon.plugins.common.tracks import match_into_tracks, triangulated

_KEYFRAME_GAPS = (1, 2, 3)  # between the keyframes that are matched with each other
_GOLDEN_RATIO = 0.618  # its multiples, modulo 1, scatter consecutive tracks evenly


@dataclass(frozen=True)
class FromBackbone(Tracker):
    """Triangulates the local models' own tracks again with the global poses. `geometric` makes such tracks on a video.

    If no local model has tracks, as with a network, it matches features against the keyframes instead.
    """

    needs = ("poses", "edges", "locals")

    between: Annotated[int, Ge(10)] = 120
    """The maximum number of one local model's observations to keep in a frame that is not a keyframe."""

    def run(self, scene: Scene, context: Context) -> Scene:
        is_keyframe = select_keyframes(scene)
        if all(model.tracks is None for model in scene.locals):
            pairs = _pair_with_keyframes(scene, is_keyframe)
            return scene.with_tracks("sift", match_into_tracks(scene, context, pairs))

        component = scene.poses.component
        parts = [Tracks.empty()]
        for model in scene.locals:
            if model.tracks is None:
                continue
            tracks = model.tracks.replace(view=model.view[model.tracks.view])
            model_component = np.median(component[model.view]).round()
            in_component = (component[tracks.view] == model_component) & (component[tracks.view] >= 0)
            keep = in_component & self._thin_observations(tracks, is_keyframe)
            parts.append(triangulated(scene, tracks.observed(keep)))
        return scene.with_tracks("backbone", Tracks.concatenate(parts))

    def _thin_observations(self, tracks: Tracks, is_keyframe: Array) -> Array:
        """A mask of the observations of tracks that two keyframes see: all in keyframes, and some in other frames."""
        in_keyframe = is_keyframe[tracks.view]
        has_two_keyframes = tracks.total(in_keyframe)[tracks.point] > 1
        # Any fixed order of the tracks will do, as long as every frame picks the same ones.
        priority = has_two_keyframes + tracks.point * _GOLDEN_RATIO % 1
        within_limit = rank_within(tracks.view, priority) < self.between
        return has_two_keyframes & (in_keyframe | within_limit)


def _pair_with_keyframes(scene: Scene, is_keyframe: Array) -> Array:
    """Pair each keyframe with the next few, and every other registered frame with the keyframe on either side."""
    keyframes = np.flatnonzero(is_keyframe)
    others = np.flatnonzero(scene.poses.posed & ~is_keyframe)
    following = np.searchsorted(keyframes, others)
    among_keyframes = keyframes[pairs_apart(len(keyframes), _KEYFRAME_GAPS)]
    with_following = np.column_stack([others, keyframes[following]])
    with_preceding = np.column_stack([others, keyframes[following - 1]])
    pairs = np.sort(np.concatenate([among_keyframes, with_following, with_preceding]), axis=1)
    return np.unique(pairs[scene.poses.together(pairs)], axis=0)
