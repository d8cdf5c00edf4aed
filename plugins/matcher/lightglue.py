"""LightGlue (Lindenberger et al., 2023), through kornia."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Lt

from recon.core import Array, Context, InputError, Matcher, View
from recon.geometry.arrays import unit
from recon.geometry.orientation import orient_pixels, orient_size
from recon.plugins.common.networks.running import Learned, tensor_for


@dataclass(frozen=True)
class LightGlue(Learned, Matcher):
    """For `aliked` or `disk` features, with the weights that were trained for them."""

    family = "matcher.lightglue"

    threshold: Annotated[float, Ge(0), Lt(1)] = 0.1
    """The least confidence of a match."""

    def build(self, folder: Path) -> Any:
        from kornia.feature import LightGlue

        return LightGlue(None, input_dim=128, filter_threshold=self.threshold)

    def renamed(self, weights: dict[str, Any]) -> dict[str, Any]:
        layer = re.compile(r"^(self_attn|cross_attn)\.(\d+)")
        return {layer.sub(r"transformers.\2.\1", key.removeprefix("matcher.")): value for key, value in weights.items()}

    def match(self, first: View, second: View, effort: int, context: Context) -> Array:
        trained_for = getattr(context.tool("features"), "model", None)
        if trained_for not in ("aliked", "disk"):
            raise InputError("matcher.lightglue needs learned features: add --use features=aliked or features=disk.")
        features = [context.features(view, effort) for view in (first, second)]
        if min(map(len, features)) < 2:
            return np.empty((0, 2), np.int32)
        with dataclasses.replace(self, model=f"lightglue-{trained_for}").running(half=False) as network:
            sides = {
                f"image{side}": {
                    "keypoints": tensor_for(
                        network, (orient_pixels(own.pixels, view.size, view.upright) - 0.5).clip(0)
                    )[None],
                    "descriptors": tensor_for(network, unit(own.descriptors.astype(np.float32)))[None],
                    "image_size": tensor_for(network, orient_size(view.size, view.upright))[None],
                }
                for side, (view, own) in enumerate(zip((first, second), features, strict=True))
            }
            return network(sides)["matches"][0].cpu().numpy().astype(np.int32)
