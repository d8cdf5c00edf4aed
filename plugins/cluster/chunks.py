"""Overlapping chunks of a video (GRF-Recon)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Array, Clusterer, Context, InputError, Scene
from recon.plugins.common.mapping.video import CHUNK_OVERLAP, CHUNK_SIZE, split_into_chunks
from recon.plugins.common.verification.inference import infer, with_models
from recon.plugins.common.verification.reconnection import reconnect_components

_MAX_SPAN = 4000  # frames
_REACH = (1, 1), (1, 0), (0, 1)  # in each round, the chunks before and after a gap that a span takes in


@dataclass(frozen=True)
class Chunks(Clusterer):
    """Cuts consecutive frames into overlapping chunks. Where they do not hold together, as over a stop or a cut,
    longer ones span the gap."""

    needs = ("views",)

    size: Annotated[int, Ge(4)] = CHUNK_SIZE
    """Frames in a chunk."""
    overlap: Annotated[int, Ge(2)] = CHUNK_OVERLAP
    """Frames that neighbouring chunks share."""

    def __post_init__(self) -> None:
        if self.overlap >= self.size:
            raise InputError("cluster.chunks.overlap must be less than cluster.chunks.size.")

    def run(self, scene: Scene, context: Context) -> Scene:
        chunks = split_into_chunks(len(scene.views), self.size, self.overlap)
        scene = with_models(scene, infer(scene, context, chunks, consecutive=True))
        return reconnect_components(scene, context, self._span_gaps, len(_REACH), True)

    def _span_gaps(self, scene: Scene, label: Array, attempt: int) -> tuple[Scene, list[Array]]:
        """Runs of frames around each place where the component changes, or where frames are in none."""
        before, after = self.size * np.array(_REACH[attempt % len(_REACH)])
        ends = np.flatnonzero(np.concatenate([[True], np.bincount(label)[label] > 1, [True]])) - 1
        gaps = np.flatnonzero((np.diff(ends) > 1) | (np.diff(label[ends.clip(0, len(label) - 1)]) != 0))
        spans = np.column_stack([ends[gaps] + 1 - before, ends[gaps + 1] + after]).clip(0, len(label))
        return scene, [np.arange(*span) for span in np.unique(spans, axis=0) if 1 < span[1] - span[0] <= _MAX_SPAN]
