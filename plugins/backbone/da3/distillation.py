"""Training the LoRA on a teacher's depth and on LiDAR (GRF-Recon). Importing this module imports torch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from recon.core import Array, Cameras, DepthMap, View
from recon.geometry.arrays import norm
from recon.geometry.orientation import orient_image
from recon.plugins.common.images.reading import pixel_grid
from recon.plugins.common.networks.framing import Canvas
from recon.plugins.common.networks.running import IMAGENET, batch_for, tensor_for

_POINT_WEIGHT = 0.4
_UNCERTAINTY_WEIGHT = 0.2
_RATE = 1e-3


@dataclass(frozen=True)
class Example:
    """One image with what its depth should be."""

    view: View
    camera: Cameras
    teacher: DepthMap
    lidar: DepthMap | None


def distillation_loss(depth: Any, confidence: Any, teacher: Any, lidar: Any, ray_length: Any) -> Any:
    """The confidence-weighted squared error against the teacher, plus the distance to LiDAR's points.

    Targets are 0 where unknown. Each is compared at its own median scale, as the network's is arbitrary.
    """

    def error(target: Any) -> Any:
        known = target > 0
        return depth[known] / depth[known].median() - target[known] / target[known].median()

    sure = confidence[teacher > 0]
    loss = (sure * error(teacher) ** 2 - _UNCERTAINTY_WEIGHT * sure.log()).mean()
    return loss + _POINT_WEIGHT * (error(lidar).abs() * ray_length[lidar > 0]).mean() if lidar.any() else loss


def train(network: Any, parameters: Sequence[Any], examples: Iterator[Example], side: int) -> Iterator[float]:
    """Take a step on each example, and give its loss."""
    optimizer = torch.optim.AdamW(parameters, _RATE)
    for example in examples:
        canvas = Canvas([example.view], None, side, 14)
        pixels = canvas.to_view(0, pixel_grid(canvas.size).reshape(-1, 2))
        rays = example.camera.rays(0, pixels).reshape(*canvas.size[::-1], 3)
        targets = [_on_canvas(each, canvas) for each in (example.teacher, example.lidar)] + [norm(rays / rays[..., 2:])]
        output = network(batch_for(network, canvas.images(), IMAGENET)[None])
        loss = distillation_loss(
            output.depth[0, 0], output.depth_conf[0, 0], *(tensor_for(network, t) for t in targets)
        )
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        yield float(loss.detach())


def _on_canvas(found: DepthMap | None, canvas: Canvas) -> Array:
    """Each known depth in the pixel that it falls in, so that sparse points are not lost in the shrinking."""
    target = np.zeros(canvas.size[::-1], np.float32)
    if found:
        depth = orient_image(found.depth, canvas.views[0].upright)
        cells = (pixel_grid(canvas.size, depth.shape[::-1])[depth > 0]).astype(int)
        target[cells[:, 1], cells[:, 0]] = depth[depth > 0]
    return target
