"""The attention match score of VGGT-SLAM 2.0, read from VGGT-Omega."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import scipy
from annotated_types import Ge, Le

from recon.core import Array, Context, Group, Judge
from recon.plugins.common.networks.framing import Canvas
from recon.plugins.common.networks.running import Learned, to_batch


@dataclass(frozen=True)
class Attention(Learned, Judge):
    """Scores a pair by how much one image's tokens attend to the other's in VGGT-Omega, as MST clustering does.

    Only the order of the scores within a group has a meaning.
    """

    family = "backbone.vggt-omega"

    layer: Annotated[int, Ge(0), Le(23)] = 17
    """The index of the global attention layer to read."""

    def build(self, folder: Path) -> Any:
        from vggt_omega.models import VGGTOmega

        return VGGTOmega(enable_camera=False, enable_depth=False)

    def judge(self, group: Group, context: Context) -> Array:
        images = Canvas(group.views, None, side=512, patch=16).images()
        scores = []
        captured: list[Any] = []  # the layer's queries, then its keys

        def capture(module: Any, inputs: Any, output: Any) -> None:
            captured.append(output[0].float())

        with self.open_network() as network, contextlib.ExitStack() as hooks:
            attention = network.aggregator.inter_frame_blocks[self.layer].attn
            hooks.enter_context(attention.q_norm.register_forward_hook(capture))
            hooks.enter_context(attention.k_norm.register_forward_hook(capture))
            for pair in group.pairs:
                captured.clear()
                patch_start = network.aggregator(to_batch(network, images[pair])[None])[1]
                scores.append(match_score(captured[0], captured[1], patch_start))
        return scipy.stats.rankdata(np.array(scores)) / max(len(scores), 1)


def match_score(queries: Any, keys: Any, patch_start: int) -> float:
    """How strongly the second image's tokens attend to the first's patches, relative to the first's own tokens.

    `queries` and `keys` are (heads, tokens, width) tensors with the first image's tokens, then the second's. An image's
    patches begin at its token `patch_start`. The result is the mean over the best quarter of the second image's tokens,
    and is 1 for identical images.
    """
    per_image = queries.shape[1] // 2
    attention: Any = 0
    for head_queries, head_keys in zip(queries, keys, strict=True):
        logits = head_keys[patch_start:per_image] @ head_queries.T / head_queries.shape[1] ** 0.5
        attention = attention + logits.softmax(1)
    from_first = attention[:, :per_image].amax(1, keepdim=True)
    relative = (attention[:, per_image:] / from_first).amax(0)
    best_quarter = relative.topk(max(per_image // 4, 1)).values
    return float(best_quarter.mean())
