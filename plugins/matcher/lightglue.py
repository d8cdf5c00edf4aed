"""The adapter for LightGlue (Lindenberger et al., 2023), through kornia."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Lt

from recon.core import Array, Context, Features, InputError, Matcher, View
from recon.geometry.arrays import unit
from recon.geometry.orientation import orient_pixels, orient_size
from recon.plugins.common.networks.running import Learned, to_tensor


@dataclass(frozen=True)
class LightGlue(Learned, Matcher):
    """Matches `aliked` or `disk` features with LightGlue, using the weights that were trained for those features."""

    family = "matcher.lightglue"

    threshold: Annotated[float, Ge(0), Lt(1)] = 0.1
    """The minimum confidence of a match."""

    def build(self, folder: Path) -> Any:
        from kornia.feature import LightGlue

        return LightGlue(None, input_dim=128, filter_threshold=self.threshold)

    def convert_checkpoint(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        layer = re.compile(r"^(self_attn|cross_attn)\.(\d+)")
        return {
            layer.sub(r"transformers.\2.\1", key.removeprefix("matcher.")): value for key, value in checkpoint.items()
        }

    def match(self, first: View, second: View, effort: int, context: Context) -> Array:
        extractor = getattr(context.tool("features"), "model", None)
        if extractor not in ("aliked", "disk"):
            raise InputError("matcher.lightglue needs learned features: add --use features=aliked or features=disk.")
        first_features = context.features(first, effort)
        second_features = context.features(second, effort)
        if len(first_features) < 2 or len(second_features) < 2:
            return np.empty((0, 2), np.int32)
        matcher = dataclasses.replace(self, model=f"lightglue-{extractor}")
        with matcher.open_network(half=False) as network:
            inputs = {
                "image0": _prepare_input(network, first, first_features),
                "image1": _prepare_input(network, second, second_features),
            }
            return network(inputs)["matches"][0].cpu().numpy().astype(np.int32)


def _prepare_input(network: Any, view: View, features: Features) -> dict[str, Any]:
    """A view's features as a batch of one, in the upright image, with pixel centres at whole numbers."""
    keypoints = (orient_pixels(features.pixels, view.size, view.upright) - 0.5).clip(0)
    descriptors = unit(features.descriptors.astype(np.float32))
    return {
        "keypoints": to_tensor(network, keypoints)[None],
        "descriptors": to_tensor(network, descriptors)[None],
        "image_size": to_tensor(network, orient_size(view.size, view.upright))[None],
    }
