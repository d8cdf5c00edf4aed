"""ALIKED (Zhao et al., 2023) and DISK (Tyszkiewicz et al., 2020), through kornia."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge

from recon.core import Context, Extractor, Features, View
from recon.geometry.arrays import unit
from recon.plugins.common.descriptors.matching import quantized
from recon.plugins.common.images.reading import read_mask
from recon.plugins.common.networks.framing import Canvas
from recon.plugins.common.networks.running import Learned, array_of, batch_for
from recon.plugins.features.efforts import extend_features


@dataclass(frozen=True)
class LearnedFeatures(Learned, Extractor):
    """Keypoints of the upright image. Effort 1 adds those of a larger copy, and effort 2 adds nothing."""

    count: Annotated[int, Ge(16)] = 2048
    """Keypoints at effort 0."""
    side: Annotated[int, Ge(64)] = 1024
    """The image's long side at effort 0."""

    @abstractmethod
    def detect(self, network: Any, image: Any) -> tuple[Any, Any, Any]:
        """Keypoints with whole numbers at pixel centres, their descriptors, and their scores."""

    def extract(self, view: View, effort: int, context: Context) -> Features:
        if effort > 1:
            return context.features(view, 1)
        canvas = Canvas([view], None, self.side * (2 + effort) // 2, 16)
        with self.running(half=False) as network:
            pixels, descriptors, scores = map(array_of, self.detect(network, batch_for(network, canvas.images())))
        pixels, zoom = canvas.to_view(0, pixels + 0.5), float(canvas.zoom.mean())
        rows = np.argsort(-scores, kind="stable")
        rows = rows[canvas.cameras.contains(0, pixels[rows])]
        if (mask := read_mask(view)) is not None:
            rows = rows[mask[tuple(pixels[rows].astype(int).T[::-1])]]
        rows = rows[: self.count << effort]
        sizes = np.ones(len(rows)) / zoom
        found = Features(pixels[rows], quantized(unit(descriptors[rows])), 8 * sizes, 0.6 * sizes, np.arange(len(rows)))
        return extend_features(
            context.features(view) if effort else found.select(slice(0)), found, view.size, 1 / zoom, not effort
        )


@dataclass(frozen=True)
class Aliked(LearnedFeatures):
    """ALIKED."""

    family = "features.aliked"

    def build(self, folder: Path) -> Any:
        from kornia.feature import ALIKED

        return ALIKED("aliked-n16", max_num_keypoints=2 * self.count, detection_threshold=0.005)

    def detect(self, network: Any, image: Any) -> tuple[Any, Any, Any]:
        (found,) = network(image)
        return found.keypoints, found.descriptors, found.keypoint_scores


@dataclass(frozen=True)
class Disk(LearnedFeatures):
    """DISK."""

    family = "features.disk"

    def build(self, folder: Path) -> Any:
        from kornia.feature import DISK

        return DISK()

    def renamed(self, weights: dict[str, Any]) -> dict[str, Any]:
        return weights.get("extractor", weights)

    def detect(self, network: Any, image: Any) -> tuple[Any, Any, Any]:
        (found,) = network(image, 2 * self.count)
        return found.keypoints, found.descriptors, found.detection_scores
