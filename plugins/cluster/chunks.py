"""Overlapping chunks of a video (GRF-Recon)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from recon.core import Array, Clusterer, Context, InputError, Scene
from recon.plugins.cluster.self_calibration import calibrated
from recon.plugins.common.merging import model_components
from recon.plugins.common.verification import infer, with_models

_LONGEST_BRIDGE = 4000  # frames


@dataclass(frozen=True)
class Chunks(Clusterer):
    """Cuts consecutive frames into overlapping chunks, which share one calibration. Where the chunks do not hold
    together, as over a stop or a cut, longer ones span the gap."""

    needs = ("views",)

    size: Annotated[int, Ge(4)] = 60
    """Frames in a chunk."""
    overlap: Annotated[int, Ge(2)] = 10
    """Frames that neighbouring chunks share."""

    def __post_init__(self) -> None:
        if self.overlap >= self.size:
            raise InputError("cluster.chunks.overlap must be less than cluster.chunks.size.")

    def run(self, scene: Scene, context: Context) -> Scene:
        count, given = len(scene.views), scene.cameras
        starts = np.linspace(
            0, max(count - self.size, 0), -(-max(count - self.size, 0) // (self.size - self.overlap)) + 1
        )
        chunks = [np.arange(start, min(start + self.size, count)) for start in starts.astype(int)]
        scene = calibrated(scene, context, chunks)
        scene = with_models(scene, infer(scene, context, chunks, consecutive=True))
        tried = {(chunk[0], chunk[-1] + 1) for chunk in chunks}
        for before, after in ((1, 1), (1, 0), (0, 1)):
            part = model_components(scene)[1]
            spans = {(max(a - before * self.size, 0), min(b + after * self.size, count)) for a, b in _gaps(part)}
            groups = [np.arange(*span) for span in sorted(spans - tried) if 1 < span[1] - span[0] <= _LONGEST_BRIDGE]
            results, tried = infer(scene, context, groups, consecutive=True), tried | spans
            useful = [e for e in results if e and (np.ptp(part[e.model.view]) or part[e.model.view[0]] < 0)]
            scene = with_models(scene, useful)
        cameras = given.replace(params=scene.cameras.params, assumed=scene.cameras.assumed)
        return scene.replace(cameras=cameras)


def _gaps(part: Array) -> list[tuple[int, int]]:
    """The start and the end of each run of frames without a model, which is empty where two parts meet."""
    placed = np.flatnonzero(np.concatenate([[True], part >= 0, [True]])) - 1
    labels = part[placed.clip(0, len(part) - 1)]
    breaks = np.flatnonzero((np.diff(placed) > 1) | (np.diff(labels) != 0))
    return list(zip((placed[breaks] + 1).tolist(), placed[breaks + 1].tolist(), strict=True))
