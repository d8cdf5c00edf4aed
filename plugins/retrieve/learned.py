"""Retrieval by a network's global descriptors."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge

from recon.core import Array, Context, Retriever, Scene, View
from recon.geometry.arrays import unit
from recon.geometry.orientation import orient_image
from recon.plugins.common.images.reading import read_colour
from recon.plugins.common.networks.running import IMAGENET, Learned, array_of, batch_for
from recon.plugins.retrieve.search import find_most_similar


@dataclass(frozen=True)
class ByDescriptor(Learned, Retriever):
    """The most alike by the cosine of one vector for each view."""

    neighbours: Annotated[int, Ge(1)] = 64
    """Candidates for each view."""

    @abstractmethod
    def describe(self, network: Any, view: View) -> Any:
        """The view's vector."""

    def run(self, scene: Scene, context: Context) -> Scene:
        tasks = ((self.__class__(self.model, self.device), scene.views[row]) for row in range(len(scene.views)))
        vectors = unit(np.stack(context.map("describing", _remembered, tasks, self)))
        return scene.replace(candidates=find_most_similar(vectors, self.neighbours))


@dataclass(frozen=True)
class Dino(ByDescriptor):
    """DINOv2's or DINOv3's class token, with the mean of its patch tokens."""

    family = "retrieve.dino"

    def build(self, folder: Path) -> Any:
        import transformers

        transformers.logging.disable_progress_bar()
        return transformers.AutoModel.from_pretrained(folder, use_safetensors=True, trust_remote_code=False)

    def renamed(self, weights: dict[str, Any]) -> None:
        return None

    def describe(self, network: Any, view: View) -> Any:
        tokens = array_of(network(_stretched(network, view, 224)).last_hidden_state[0])
        patches = tokens[1 + getattr(network.config, "num_register_tokens", 0) :]
        return np.concatenate([unit(tokens[0]), unit(patches.mean(0))])


@dataclass(frozen=True)
class Salad(ByDescriptor):
    """SALAD (Izquierdo and Civera, 2024), GLUEMAP's retrieval."""

    family = "retrieve.salad"

    def build(self, folder: Path) -> Any:
        import torch
        from dinov2.hub.backbones import dinov2_vitb14
        from salad_aggregators.salad import SALAD

        return torch.nn.ModuleDict(
            {"backbone": dinov2_vitb14(pretrained=False), "aggregator": SALAD(768, 64, 128, 256)}
        )

    def renamed(self, weights: dict[str, Any]) -> dict[str, Any]:
        return {key.replace("backbone.model.", "backbone."): value for key, value in weights.items()}

    def describe(self, network: Any, view: View) -> Any:
        tokens = network.backbone.forward_features(_stretched(network, view, 322))
        patches = tokens["x_norm_patchtokens"].mT.unflatten(2, (322 // 14, 322 // 14))
        return array_of(network.aggregator((patches, tokens["x_norm_clstoken"]))[0])


def _stretched(network: Any, view: View, side: int) -> Any:
    return batch_for(network, orient_image(read_colour(view, (side, side)), view.upright)[None], IMAGENET)


def _remembered(context: Context, stage: ByDescriptor, view: View) -> Array:
    return context.remember(None, _describe, stage, view, view.upright)


def _describe(context: Context, stage: ByDescriptor, view: View, upright: int) -> Array:
    with stage.running() as network:
        return stage.describe(network, view)
