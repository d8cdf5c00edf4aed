"""The adapter for Depth Anything 3 (Lin et al., 2025)."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array, DepthEstimator, Scene
from recon.geometry.poses import rotate
from recon.plugins.common.networks.backbone import Prediction
from recon.plugins.common.networks.feed_forward import FeedForward
from recon.plugins.common.networks.running import IMAGENET, to_array, to_batch


@dataclass(frozen=True)
class Da3(FeedForward):
    """Predicts depth and rays with Depth Anything 3, GRF-Recon's backbone. The poses come from its ray head."""

    family = "backbone.da3"
    side = 504

    lora: Path | None = None
    """A file of LoRA weights from `recon models adapt`, to apply to the model."""

    def build(self, folder: Path) -> Any:
        from depth_anything_3.cfg import create_object, load_config
        from depth_anything_3.registry import MODEL_REGISTRY

        architecture = "da3-base" if self.model == "da3" else self.model
        return create_object(load_config(MODEL_REGISTRY[architecture]))

    def convert_checkpoint(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        return {key.removeprefix("model."): value for key, value in checkpoint.items()}

    def load(self) -> Any:
        from recon.plugins.backbone.da3.lora import merge_into

        network = super().load()
        return merge_into(network, self.lora) if self.lora else network

    def predict(self, network: Any, images: Array) -> Prediction:
        # The network deletes the rays from its output, so a hook takes them from the head.
        head: dict[str, Any] = {}
        with network.head.register_forward_hook(lambda _, __, output: head.update(output)):
            output = network(to_batch(network, images, IMAGENET)[None], use_ray_pose=True)
        poses = to_array(output.extrinsics[0])
        focal = to_array(output.intrinsics[0])[:, [0, 1], [0, 1]]
        depth = to_array(output.depth[0])
        confidence = to_array(output.depth_conf[0]) - 1  # the network's starts at 1
        directions = rotate(poses[:, None, None, :, :3], to_array(head["ray"][0, ..., :3]))
        ray_confidence = to_array(head["ray_conf"][0]) - 1
        rays = np.concatenate([directions, ray_confidence[..., None]], axis=3)
        return Prediction(poses, focal, depth, confidence, rays)

    def adapt(
        self,
        scene: Scene,
        teacher: DepthEstimator,
        lidar: DepthEstimator | None,
        steps: int,
        on_step: Callable[[float], None],
    ) -> bytes:
        """Train a LoRA for `recon models adapt`, and return the file that the option `lora` takes. See `train_lora`."""
        from recon.plugins.backbone.da3.adaptation import train_lora

        return train_lora(self.load(), self.side, scene, teacher, lidar, steps, on_step)
