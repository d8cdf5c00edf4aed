"""GRF-Recon's re-normalised LoRA on the QKV weights of DA3's encoder. Importing this module imports torch."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

from recon.core import InputError
from recon.plugins.common.networks.running import read_weights

_RANK = 8


class RenormalisedLora(nn.Module):
    """W + BA, scaled back to the norm of W, so that the frozen layers after it see what they were trained on."""

    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__()
        outputs, inputs = weight.shape
        self.down = nn.Parameter(torch.randn(_RANK, inputs, device=weight.device) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(outputs, _RANK, device=weight.device))

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        adapted = weight + self.up @ self.down
        return adapted * (weight.norm() / adapted.norm())


def attach(network: Any) -> dict[str, nn.Parameter]:
    """Freeze a network, and add a LoRA to each block before the first that attends across views.

    Returns the parameters to train, by the names under which they are stored.
    """
    network.requires_grad_(False)
    transformer = network.backbone.pretrained
    parameters: dict[str, nn.Parameter] = {}
    for index, block in enumerate(transformer.blocks[: transformer.alt_start]):
        lora = RenormalisedLora(block.attn.qkv.weight)
        parametrize.register_parametrization(block.attn.qkv, "weight", lora)
        parameters.update(lora.named_parameters(f"blocks.{index}"))
    return parameters


def merge_into(network: Any, path: Path) -> Any:
    """Fold the LoRA that is stored at `path` into a network's weights, in place, and return the network."""
    stored = read_weights(path)
    parameters = attach(network)
    stored_shapes = {name: getattr(value, "shape", None) for name, value in stored.items()}
    expected_shapes = {name: parameter.shape for name, parameter in parameters.items()}
    if stored_shapes != expected_shapes:
        raise InputError(
            f"{path} is not an adaptation of this model. Set backbone.da3.model to the one that it was made for."
        )
    for name, parameter in parameters.items():
        parameter.data.copy_(stored[name])
    adapted = [module for module in network.modules() if parametrize.is_parametrized(module)]
    for module in adapted:
        parametrize.remove_parametrizations(module, "weight")
    return network
