"""Depth Anything 3 (Lin et al., 2025)."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array
from recon.geometry.poses import rotate
from recon.plugins.common.networks.backbone import FeedForward, Prediction
from recon.plugins.common.networks.running import IMAGENET, array_of, batch_for


@dataclass(frozen=True)
class Da3(FeedForward):
    """Depth Anything 3, GRF-Recon's backbone, with poses from its ray head."""

    family = "backbone.da3"
    side = 504

    lora: Path | None = None
    """An adaptation made by `recon models adapt`."""

    def build(self, folder: Path) -> Any:
        from depth_anything_3.cfg import create_object, load_config
        from depth_anything_3.registry import MODEL_REGISTRY

        return create_object(load_config(MODEL_REGISTRY[{"da3": "da3-base"}.get(self.model, self.model)]))

    def renamed(self, weights: dict[str, Any]) -> dict[str, Any]:
        return {key.removeprefix("model."): value for key, value in weights.items()}

    def load(self) -> Any:
        from recon.plugins.backbone.da3.lora import merge_into

        return merge_into(super().load(), self.lora) if self.lora else super().load()

    def predict(self, network: Any, images: Array) -> Prediction:
        head: dict[str, Any] = {}
        with network.head.register_forward_hook(lambda _, __, output: head.update(output)):  # the rays get deleted
            output = network(batch_for(network, images, IMAGENET)[None], use_ray_pose=True)
        poses, matrices = array_of(output.extrinsics[0]), array_of(output.intrinsics[0])
        directions = rotate(poses[:, None, None, :, :3], array_of(head["ray"][0, ..., :3]))
        rays = np.concatenate([directions, array_of(head["ray_conf"][0])[..., None] - 1], axis=3)
        depth, confidence = array_of(output.depth[0]), array_of(output.depth_conf[0])
        return Prediction(poses, matrices[:, [0, 1], [0, 1]], depth, confidence - 1, rays)
