"""Pi3 and Pi3X (Wang et al., 2025)."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array
from recon.geometry.poses import invert
from recon.plugins.common.networks.backbone import FeedForward, Prediction, focal_of
from recon.plugins.common.networks.running import array_of, batch_for


@dataclass(frozen=True)
class Pi3(FeedForward):
    """Pi3, GLUEMAP's backbone, or Pi3X. Focal lengths are fitted to its points."""

    family = "backbone.pi3"

    def build(self, folder: Path) -> Any:
        if self.model == "pi3x":
            from pi3.models.pi3x import Pi3X

            return Pi3X(use_multimodal=False)
        from pi3.models.pi3 import Pi3

        return Pi3()

    def predict(self, network: Any, images: Array) -> Prediction:
        output = network(batch_for(network, images)[None])
        poses, points, logits = (array_of(output[key][0]) for key in ("camera_poses", "local_points", "conf"))
        return Prediction(invert(poses[:, :3]), focal_of(points), points[..., 2], np.exp(logits[..., 0].clip(max=30)))
