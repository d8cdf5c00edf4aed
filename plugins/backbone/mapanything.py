"""The adapter for MapAnything (Keetha et al., 2025)."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array
from recon.geometry.poses import invert
from recon.plugins.common.networks.backbone import Prediction, fit_focal_lengths
from recon.plugins.common.networks.feed_forward import FeedForward
from recon.plugins.common.networks.running import IMAGENET, to_array, to_batch


@dataclass(frozen=True)
class MapAnything(FeedForward):
    """Predicts poses and depth with MapAnything, from the images alone."""

    family = "backbone.mapanything"

    def build(self, folder: Path) -> Any:
        from unittest import mock

        from mapanything.models import MapAnything
        from mapanything.models.external.dinov2.hub import backbones

        def build_bundled_encoder(repository: str, name: str, **_: Any) -> Any:
            return getattr(backbones, name)(pretrained=False)

        config = json.loads((folder / "config.json").read_bytes())
        config["pretrained_checkpoint_path"] = None  # that file would be unpickled
        with mock.patch("torch.hub.load", build_bundled_encoder):  # which would download DINOv2's latest code
            return MapAnything(**config)

    def predict(self, network: Any, images: Array) -> Prediction:
        batch = to_batch(network, images, IMAGENET)
        views = [{"img": image[None], "data_norm_type": ["dinov2"]} for image in batch]
        outputs = network.infer(views, use_amp=batch.is_cuda, apply_mask=False)

        def gather(key: str) -> Array:
            return np.concatenate([to_array(output[key]) for output in outputs])

        local_from_cam = gather("camera_poses")[:, :3]
        points = gather("pts3d_cam")
        confidence = (gather("conf") - 1) * gather("non_ambiguous_mask")  # the network's starts at 1
        return Prediction(invert(local_from_cam), fit_focal_lengths(points), points[..., 2], confidence)
