"""The adapter for Pi3 and Pi3X (Wang et al., 2025)."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array
from recon.geometry.poses import invert
from recon.plugins.common.networks.backbone import Prediction, fit_focal_lengths
from recon.plugins.common.networks.feed_forward import FeedForward
from recon.plugins.common.networks.running import to_array, to_batch

_MAX_LOGIT = 30  # keeps the confidence finite


@dataclass(frozen=True)
class Pi3(FeedForward):
    """Predicts poses and points with Pi3, GLUEMAP's backbone, or Pi3X. Focal lengths are fitted to the points."""

    family = "backbone.pi3"

    def build(self, folder: Path) -> Any:
        if self.model == "pi3x":
            from pi3.models.pi3x import Pi3X

            return Pi3X(use_multimodal=False)
        from pi3.models.pi3 import Pi3

        return Pi3()

    def predict(self, network: Any, images: Array) -> Prediction:
        output = network(to_batch(network, images)[None])
        local_from_cam = to_array(output["camera_poses"][0])[:, :3]
        points = to_array(output["local_points"][0])
        logits = to_array(output["conf"][0])[..., 0]
        confidence = np.exp(logits.clip(max=_MAX_LOGIT))
        return Prediction(invert(local_from_cam), fit_focal_lengths(points), points[..., 2], confidence)
