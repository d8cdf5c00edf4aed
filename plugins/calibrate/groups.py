"""Choosing the groups of views from which the cameras are calibrated."""

from collections import deque
from itertools import islice

import numpy as np

from recon.core import Array, PairConfiguration, Scene
from recon.geometry.arrays import spaced_indices
from recon.plugins.common.mapping.video import split_into_chunks
from recon.plugins.common.pairs.neighbourhoods import Neighbours

_FULL_WEIGHT_INLIERS = 300  # more inliers make a pair no better for calibration
_DEGENERATE_PAIR_WEIGHT = 0.1  # of a planar pair or a pure rotation, relative to a general pair
_MAX_REUSED_FRACTION = 0.5  # of a group's views that are in earlier groups


class PhotoGroups:
    """Hands out groups of up to `size` photos, around the views with the most inliers in general pairs first."""

    def __init__(self, scene: Scene, size: int) -> None:
        count = len(scene.views)
        verified = scene.candidates.select(scene.candidates.verified)
        general = verified.configuration == PairConfiguration.GENERAL
        weights = np.minimum(verified.inliers, _FULL_WEIGHT_INLIERS) * np.where(general, 1, _DEGENERATE_PAIR_WEIGHT)
        view_weights = np.bincount(verified.pairs.ravel(), np.repeat(weights, 2), count)
        best_first = np.argsort(-view_weights, kind="stable")[: np.count_nonzero(view_weights)]

        self._size = size
        self._camera = scene.views.camera
        self._neighbours = Neighbours(count, verified.pairs, weights)
        self._centres = deque(best_first.tolist())
        self._used = np.zeros(count, bool)

    def take(self, count: int, wanted: Array) -> list[Array]:
        """Return the sorted views of up to `count` more groups, around views of the (cameras,) mask `wanted`."""
        groups: list[Array] = []
        while self._centres and len(groups) < count:
            centre = self._centres.popleft()
            if self._used[centre] or not wanted[self._camera[centre]]:
                continue
            group = np.sort(self._neighbours.find_nearest(centre, self._size))
            if self._used[group].mean() < _MAX_REUSED_FRACTION:
                self._used[group] = True
                groups.append(group)
        return groups


class VideoChunks:
    """Hands out up to `max_chunks` chunks from all over a video, shuffled so that the first few are spread out too."""

    def __init__(self, frames: int, max_chunks: int) -> None:
        chunks = split_into_chunks(frames)
        order = np.random.default_rng(0).permutation(spaced_indices(len(chunks), max_chunks))
        self._chunks = (chunks[index] for index in order)

    def take(self, count: int, wanted: Array) -> list[Array]:
        """Return the frames of up to `count` more chunks, whichever cameras are `wanted`."""
        return list(islice(self._chunks, count))
