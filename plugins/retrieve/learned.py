"""Image retrieval by learned global descriptors: DINOv2, DINOv3 and SALAD."""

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
from recon.plugins.common.networks.running import IMAGENET, Learned, to_array, to_batch
from recon.plugins.retrieve.candidates import find_most_similar

_DINO_SIDE_PX = 224
_SALAD_SIDE_PX = 322
_SALAD_PATCH_PX = 14


@dataclass(frozen=True)
class ByDescriptor(Learned, Retriever):
    """Pairs each view with those whose global descriptors have the highest cosine similarity to its own."""

    neighbours: Annotated[int, Ge(1)] = 64
    """The number of candidates for each view."""

    @abstractmethod
    def describe(self, network: Any, view: View) -> Array:
        """Compute a view's (d,) global descriptor. It need not have unit length."""

    def run(self, scene: Scene, context: Context) -> Scene:
        describer = type(self)(self.model, self.device)  # without `neighbours`, which must not key the cache
        tasks = ((describer, scene.views[row]) for row in range(len(scene.views)))
        descriptors = np.stack(context.map("describing", _describe_cached, tasks, self, count=len(scene.views)))
        return scene.replace(candidates=find_most_similar(unit(descriptors), self.neighbours))


@dataclass(frozen=True)
class Dino(ByDescriptor):
    """Retrieves by the class token of DINOv2 or DINOv3, together with the mean of its patch tokens."""

    family = "retrieve.dino"

    def build(self, folder: Path) -> Any:
        import transformers

        transformers.logging.disable_progress_bar()
        return transformers.AutoModel.from_pretrained(folder, use_safetensors=True, trust_remote_code=False)

    def convert_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        return None  # `build` has loaded the weights

    def describe(self, network: Any, view: View) -> Array:
        output = network(_read_square(network, view, _DINO_SIDE_PX))
        tokens = to_array(output.last_hidden_state[0])
        patch_start = 1 + getattr(network.config, "num_register_tokens", 0)
        return np.concatenate([unit(tokens[0]), unit(tokens[patch_start:].mean(0))])


@dataclass(frozen=True)
class Salad(ByDescriptor):
    """Retrieves by SALAD descriptors (Izquierdo and Civera, 2024), as GLUEMAP does."""

    family = "retrieve.salad"

    def build(self, folder: Path) -> Any:
        import torch
        from dinov2.hub.backbones import dinov2_vitb14
        from salad_aggregators.salad import SALAD

        backbone = dinov2_vitb14(pretrained=False)
        aggregator = SALAD(768, 64, 128, 256)  # channels, clusters, a cluster's width, the global token's width
        return torch.nn.ModuleDict({"backbone": backbone, "aggregator": aggregator})

    def convert_checkpoint(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        return {key.replace("backbone.model.", "backbone."): value for key, value in checkpoint.items()}

    def describe(self, network: Any, view: View) -> Array:
        tokens = network.backbone.forward_features(_read_square(network, view, _SALAD_SIDE_PX))
        grid_side = _SALAD_SIDE_PX // _SALAD_PATCH_PX
        patches = tokens["x_norm_patchtokens"].mT.unflatten(2, (grid_side, grid_side))
        return to_array(network.aggregator((patches, tokens["x_norm_clstoken"]))[0])


def _read_square(network: Any, view: View, side: int) -> Any:
    """The upright image, stretched to a square, as a batch of one."""
    image = orient_image(read_colour(view, (side, side)), view.upright)
    return to_batch(network, image[None], IMAGENET)


def _describe_cached(context: Context, stage: ByDescriptor, view: View) -> Array:
    return context.remember(_describe, stage, view, view.upright)


def _describe(context: Context, stage: ByDescriptor, view: View, upright: int) -> Array:
    """`upright` is an argument only so that it keys the cache."""
    with stage.open_network() as network:
        return stage.describe(network, view)
