"""Clustering a video into overlapping chunks (GRF-Recon)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Array, Clusterer, Context, InputError, Scene
from recon.plugins.common.mapping.video import CHUNK_OVERLAP, CHUNK_SIZE, split_into_chunks
from recon.plugins.common.verification.group_reconstruction import infer, with_models
from recon.plugins.common.verification.reconnection import reconnect_components

_MAX_SPAN_FRAMES = 4000  # of a group that spans a gap
_SPAN_MARGINS_CHUNKS = (1, 1), (1, 0), (0, 1)  # for each round, how far a span reaches before and after its gap


@dataclass(frozen=True)
class Chunks(Clusterer):
    """Cuts consecutive frames into overlapping chunks and reconstructs each. Where the chunks do not connect, as over
    a stop or a cut, it reconstructs longer ones that span the gap."""

    needs = ("views",)

    size: Annotated[int, Ge(4)] = CHUNK_SIZE
    """The number of frames in a chunk."""
    overlap: Annotated[int, Ge(2)] = CHUNK_OVERLAP
    """The number of frames that neighbouring chunks have in common. It must be less than `size`."""

    def __post_init__(self) -> None:
        if self.overlap >= self.size:
            raise InputError("cluster.chunks.overlap must be less than cluster.chunks.size.")

    def run(self, scene: Scene, context: Context) -> Scene:
        chunks = split_into_chunks(len(scene.views), self.size, self.overlap)
        scene = with_models(scene, infer(scene, context, chunks, consecutive=True))
        patience = len(_SPAN_MARGINS_CHUNKS)
        return reconnect_components(scene, context, self._propose_spans, patience, consecutive=True)

    def _propose_spans(self, scene: Scene, component: Array, attempt: int) -> tuple[Scene, list[Array]]:
        """Propose a run of frames around each gap."""
        chunks_before, chunks_after = _SPAN_MARGINS_CHUNKS[attempt % len(_SPAN_MARGINS_CHUNKS)]
        starts, stops = _find_gaps(component)
        spans = np.column_stack([starts - chunks_before * self.size, stops + chunks_after * self.size])
        spans = np.unique(spans.clip(0, len(component)), axis=0)
        return scene, [np.arange(start, stop) for start, stop in spans if 1 < stop - start <= _MAX_SPAN_FRAMES]


def _find_gaps(component: Array) -> tuple[Array, Array]:
    """The starts and stops of the runs of frames that are in no model. A change of component is an empty run."""
    count = len(component)
    in_a_model = np.bincount(component)[component] > 1
    frames = np.concatenate([[-1], np.flatnonzero(in_a_model), [count]])
    skips_frames = np.diff(frames) > 1
    changes_component = np.diff(component[frames.clip(0, count - 1)]) != 0
    gaps = np.flatnonzero(skips_frames | changes_component)
    return frames[gaps] + 1, frames[gaps + 1]
