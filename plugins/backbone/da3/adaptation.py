"""Adapting DA3 to a kind of scene, for `recon models adapt`. Importing this module imports torch."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import safetensors.torch
import torch

from recon.core import DepthEstimator, InputError, Scene
from recon.plugins.backbone.da3.distillation import Example, train
from recon.plugins.backbone.da3.lora import attach


def train_lora(
    network: Any,
    side: int,
    scene: Scene,
    teacher: DepthEstimator,
    lidar: DepthEstimator | None,
    steps: int,
    on_step: Callable[[float], None],
) -> bytes:
    """Attach a LoRA to the network, train it, and return its weights as the bytes of a .safetensors file.

    Each of the `steps` takes one of the scene's views, resized to `side` pixels, with the depth that `teacher` and
    `lidar` measure for it. `on_step` is called with each step's loss.
    """
    torch.manual_seed(0)
    parameters = attach(network)
    examples = itertools.islice(_cycle_examples(scene, teacher, lidar), steps)
    for loss in train(network, list(parameters.values()), examples, side):
        on_step(loss)
    return safetensors.torch.save({name: value.detach().cpu() for name, value in parameters.items()})


def _cycle_examples(scene: Scene, teacher: DepthEstimator, lidar: DepthEstimator | None) -> Iterator[Example]:
    """Yield the views that have a teacher's depth map, endlessly, in a new random order in each epoch."""
    rng = np.random.default_rng(0)
    while True:
        has_example = False
        for row in rng.permutation(len(scene.views)):
            view = scene.views[row]
            teacher_depth = teacher.measured(view)
            lidar_depth = lidar.measured(view) if lidar else None
            if teacher_depth and teacher_depth.depth.any():
                has_example = True
                camera = scene.cameras.select([scene.views.camera[row]])
                yield Example(view, camera, teacher_depth, lidar_depth)
        if not has_example:
            raise InputError("The teacher's folder has no depth map that is named after an image of the scene.")
