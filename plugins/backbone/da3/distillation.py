"""Training DA3's LoRA on a teacher's depth and on LiDAR, as in GRF-Recon. Importing this module imports torch."""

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
from recon.plugins.common.networks.running import IMAGENET, to_batch, to_tensor

_PATCH_PX = 14
_LIDAR_WEIGHT = 0.4  # of the distance to the LiDAR points, in the loss
_LOG_CONFIDENCE_WEIGHT = 0.2  # of the term that keeps the confidence from collapsing
_LEARNING_RATE = 1e-3
_MAX_GRADIENT_NORM = 1.0


@dataclass(frozen=True)
class Example:
    """One training image with its target depth."""

    view: View
    camera: Cameras
    """The view's camera, as one row."""
    teacher: DepthMap
    """Dense depth in any units, 0 where it is unknown."""
    lidar: DepthMap | None
    """Sparse depth in any units, 0 where it is unknown."""


def distillation_loss(depth: Any, confidence: Any, teacher: Any, lidar: Any, ray_length: Any) -> Any:
    """The confidence-weighted squared error against the teacher, plus the mean distance to the LiDAR points.

    All arguments are (height, width) tensors. `teacher` and `lidar` are 0 where unknown, and `ray_length` is each
    pixel's range at a depth of 1. Returns a scalar tensor.
    """
    weight = confidence[teacher > 0]
    loss = (weight * _scale_free_error(depth, teacher) ** 2 - _LOG_CONFIDENCE_WEIGHT * weight.log()).mean()
    if not lidar.any():
        return loss
    distances = _scale_free_error(depth, lidar).abs() * ray_length[lidar > 0]
    return loss + _LIDAR_WEIGHT * distances.mean()


def train(network: Any, parameters: Sequence[Any], examples: Iterator[Example], side: int) -> Iterator[float]:
    """Take one AdamW step on each example, at a long side of `side` pixels, and yield its loss."""
    optimizer = torch.optim.AdamW(parameters, _LEARNING_RATE)
    for example in examples:
        canvas = Canvas([example.view], None, side, _PATCH_PX)
        teacher = to_tensor(network, _splat_depth(example.teacher, canvas))
        lidar = to_tensor(network, _splat_depth(example.lidar, canvas))
        ray_length = to_tensor(network, _ray_lengths(example.camera, canvas))
        output = network(to_batch(network, canvas.images(), IMAGENET)[None])
        loss = distillation_loss(output.depth[0, 0], output.depth_conf[0, 0], teacher, lidar, ray_length)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM)
        optimizer.step()
        yield float(loss.detach())


def _scale_free_error(depth: Any, target: Any) -> Any:
    """The error where the target is known, with each side divided by its median: the network's scale is arbitrary."""
    known = target > 0
    return depth[known] / depth[known].median() - target[known] / target[known].median()


def _ray_lengths(camera: Cameras, canvas: Canvas) -> Array:
    """Each canvas pixel's range at a depth of 1."""
    pixels = canvas.to_view(0, pixel_grid(canvas.size).reshape(-1, 2))
    rays = camera.rays(0, pixels).reshape(*canvas.size[::-1], 3)
    return norm(rays / rays[..., 2:])


def _splat_depth(depth_map: DepthMap | None, canvas: Canvas) -> Array:
    """Write each known depth to the canvas pixel that it falls in. Resizing would lose sparse points."""
    target = np.zeros(canvas.size[::-1], np.float32)
    if depth_map:
        depth = orient_image(depth_map.depth, canvas.views[0].upright)
        known = depth > 0
        x, y = pixel_grid(canvas.size, depth.shape[::-1])[known].astype(int).T
        target[y, x] = depth[known]
    return target
