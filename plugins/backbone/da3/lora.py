"""GRF-Recon's re-normalised LoRA on the encoder's QKV weights. Importing this module imports torch."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

from recon.core import InputError
from recon.plugins.common.networks.running import read_weights

RANK = 8


class Renormalised(nn.Module):
    """W + BA, scaled back to the norm of W, so that the frozen layers after it see what they were trained on."""

    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(RANK, weight.shape[1], device=weight.device) / weight.shape[1] ** 0.5)
        self.up = nn.Parameter(torch.zeros(len(weight), RANK, device=weight.device))

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        changed = weight + self.up @ self.down
        return changed * (weight.norm() / changed.norm())


def attach(network: Any) -> dict[str, nn.Parameter]:
    """Freeze a network and adapt its encoder: the blocks before it first attends across views. Gives what to train."""
    network.requires_grad_(False)
    transformer, parameters = network.backbone.pretrained, dict[str, nn.Parameter]()
    for index, block in enumerate(transformer.blocks[: transformer.alt_start]):
        adapter = Renormalised(block.attn.qkv.weight)
        parametrize.register_parametrization(block.attn.qkv, "weight", adapter)
        parameters |= dict(adapter.named_parameters(f"blocks.{index}"))
    return parameters


def merge_into(network: Any, path: Path) -> Any:
    """The network with a stored adaptation folded into its weights."""
    stored, parameters = read_weights(path), attach(network)
    if {key: getattr(value, "shape", None) for key, value in stored.items()} != {
        k: v.shape for k, v in parameters.items()
    }:
        raise InputError(
            f"{path} is no adaptation of this model. Set backbone.da3.model to the one that it was made for."
        )
    for key, parameter in parameters.items():
        parameter.data.copy_(stored[key])
    for module in list(filter(parametrize.is_parametrized, network.modules())):
        parametrize.remove_parametrizations(module, "weight")
    return network
