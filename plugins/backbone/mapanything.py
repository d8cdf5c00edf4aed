"""MapAnything (Keetha et al., 2025)."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array
from recon.geometry.poses import invert
from recon.plugins.common.networks.backbone import FeedForward, Prediction, focal_of
from recon.plugins.common.networks.running import IMAGENET, array_of, batch_for


@dataclass(frozen=True)
class MapAnything(FeedForward):
    """MapAnything, from the images alone."""

    family = "backbone.mapanything"

    def build(self, folder: Path) -> Any:
        from unittest import mock

        from mapanything.models import MapAnything
        from mapanything.models.external.dinov2.hub import backbones

        # The encoder would fetch DINOv2's latest code through torch.hub, and a checkpoint path would be unpickled.
        config = json.loads((folder / "config.json").read_bytes()) | {"pretrained_checkpoint_path": None}
        with mock.patch("torch.hub.load", lambda _, name, **__: getattr(backbones, name)(pretrained=False)):
            return MapAnything(**config)

    def predict(self, network: Any, images: Array) -> Prediction:
        views = [{"img": image[None], "data_norm_type": ["dinov2"]} for image in batch_for(network, images, IMAGENET)]
        output = network.infer(views, use_amp=views[0]["img"].is_cuda, apply_mask=False)
        poses, points, confidence, clear = (
            np.concatenate([array_of(each[key]) for each in output])
            for key in ("camera_poses", "pts3d_cam", "conf", "non_ambiguous_mask")
        )
        return Prediction(invert(poses[:, :3]), focal_of(points), points[..., 2], (confidence - 1) * clear)
