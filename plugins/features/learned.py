"""The adapters for ALIKED (Zhao et al., 2023) and DISK (Tyszkiewicz et al., 2020), through kornia."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge

from recon.core import Array, Context, Extractor, Features, View
from recon.geometry.arrays import unit
from recon.plugins.common.descriptors.matching import quantized
from recon.plugins.common.images.reading import read_mask
from recon.plugins.common.networks.framing import Canvas
from recon.plugins.common.networks.running import Learned, to_array, to_batch
from recon.plugins.features.efforts import extend_features

# These networks estimate neither a keypoint's size nor its accuracy. Both are in pixels of the network's input.
_KEYPOINT_DIAMETER_PX = 8
_KEYPOINT_STD_PX = 0.6


@dataclass(frozen=True)
class LearnedFeatures(Learned, Extractor):
    """Detects keypoints in the upright image. Effort 1 adds those of a larger copy, and effort 2 adds nothing."""

    count: Annotated[int, Ge(16)] = 2048
    """The maximum number of keypoints at effort 0."""
    side: Annotated[int, Ge(64)] = 1024
    """The image's long side at effort 0, in pixels."""

    @abstractmethod
    def detect(self, network: Any, image: Any) -> tuple[Any, Any, Any]:
        """Run the network on a (1, 3, height, width) tensor.

        Returns tensors: (n, 2) keypoints with pixel centres at whole numbers, (n, d) descriptors and (n,) scores.
        """

    def extract(self, view: View, effort: int, context: Context) -> Features:
        if effort > 1:
            return context.features(view, 1)
        canvas = Canvas([view], None, side=self.side * (2 + effort) // 2, patch=16)
        with self.open_network(half=False) as network:
            image = to_batch(network, canvas.images())
            keypoints, descriptors, scores = map(to_array, self.detect(network, image))
        pixels = canvas.to_view(0, keypoints + 0.5)
        rows = _rank_usable_keypoints(canvas, pixels, scores)[: self.count * 2**effort]

        pixel_size = 1 / float(canvas.scale.mean())  # of the network's input, in stored pixels
        new = Features(
            pixels[rows],
            quantized(unit(descriptors[rows])),
            np.full(len(rows), _KEYPOINT_DIAMETER_PX * pixel_size),
            np.full(len(rows), _KEYPOINT_STD_PX * pixel_size),
            np.arange(len(rows)),
        )
        lower = context.features(view) if effort else new.select(slice(0))
        return extend_features(lower, new, view.size, pixel_size, effort == 0)


def _rank_usable_keypoints(canvas: Canvas, pixels: Array, scores: Array) -> Array:
    """The indices of the keypoints that are inside the image and not masked, best first."""
    rows = np.argsort(-scores, kind="stable")
    rows = rows[canvas.cameras.contains(0, pixels[rows])]
    mask = read_mask(canvas.views[0])
    if mask is None:
        return rows
    x, y = pixels[rows].astype(int).T
    return rows[mask[y, x]]


@dataclass(frozen=True)
class Aliked(LearnedFeatures):
    """Detects and describes keypoints with ALIKED."""

    family = "features.aliked"

    def build(self, folder: Path) -> Any:
        from kornia.feature import ALIKED

        return ALIKED("aliked-n16", max_num_keypoints=2 * self.count, detection_threshold=0.005)

    def detect(self, network: Any, image: Any) -> tuple[Any, Any, Any]:
        (output,) = network(image)
        return output.keypoints, output.descriptors, output.keypoint_scores


@dataclass(frozen=True)
class Disk(LearnedFeatures):
    """Detects and describes keypoints with DISK."""

    family = "features.disk"

    def build(self, folder: Path) -> Any:
        from kornia.feature import DISK

        return DISK()

    def convert_checkpoint(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        return checkpoint.get("extractor", checkpoint)

    def detect(self, network: Any, image: Any) -> tuple[Any, Any, Any]:
        (output,) = network(image, 2 * self.count)
        return output.keypoints, output.descriptors, output.detection_scores
