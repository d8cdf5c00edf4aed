"""The attention match score (VGGT-SLAM 2.0), read from VGGT-Omega."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import scipy
from annotated_types import Ge, Le

from recon.core import Array, Context, Group, Judge
from recon.plugins.common.networks.framing import Canvas
from recon.plugins.common.networks.running import Learned, batch_for


@dataclass(frozen=True)
class Attention(Learned, Judge):
    """MST clustering's judge: how much one image's tokens attend to the other's. Only its ranks mean anything."""

    family = "backbone.vggt-omega"

    layer: Annotated[int, Ge(0), Le(23)] = 17
    """The global attention layer to read."""

    def build(self, folder: Path) -> Any:
        from vggt_omega.models import VGGTOmega

        return VGGTOmega(enable_camera=False, enable_depth=False)

    def judge(self, group: Group, context: Context) -> Array:
        images, scores, seen = Canvas(group.views, None, 512, 16).images(), [], list[Any]()
        with self.running() as network, contextlib.ExitStack() as hooks:
            attention = network.aggregator.inter_frame_blocks[self.layer].attn
            for module in (attention.q_norm, attention.k_norm):
                hooks.enter_context(module.register_forward_hook(lambda _, __, output: seen.append(output[0].float())))
            for pair in group.pairs:
                seen.clear()
                start = network.aggregator(batch_for(network, images[pair])[None])[1]
                scores.append(match_score(seen[0], seen[1], start))
        return scipy.stats.rankdata(np.array(scores)) / max(len(scores), 1)


def match_score(queries: Any, keys: Any, patch_start: int) -> float:
    """For (heads, tokens, width) of two images: the mean of the top quarter of the second's relative attention."""
    half = queries.shape[1] // 2
    attention: Any = sum(
        (k[patch_start:half] @ q.T / q.shape[1] ** 0.5).softmax(1) for q, k in zip(queries, keys, strict=True)
    )
    relative = (attention[:, half:] / attention[:, :half].amax(1, keepdim=True)).amax(0)
    return float(relative.topk(max(half // 4, 1)).values.mean())
