"""Doppelgangers++ (Xiangli et al., 2025)."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array, Context, Group, Judge
from recon.plugins.common.networks.framing import Canvas
from recon.plugins.common.networks.running import Learned, array_of, batch_for

ARCHITECTURE = {
    "pos_embed": "RoPE100", "patch_embed_cls": "PatchEmbedDust3R", "img_size": (512, 512), "landscape_only": False,
    "enc_embed_dim": 1024, "enc_depth": 24, "enc_num_heads": 16,
    "dec_embed_dim": 768, "dec_depth": 12, "dec_num_heads": 12,
    "head_type": "catmlp+dpt", "output_mode": "pts3d+desc24", "two_confs": True, "add_dg_pred_head": True,
    "depth_mode": ("exp", -math.inf, math.inf), "conf_mode": ("exp", 1, math.inf),
}  # fmt: skip


@dataclass(frozen=True)
class Doppelgangers(Learned, Judge):
    """GLUEMAP's judge: two classifiers on MASt3R's features, asked in both orders."""

    family = "judge.doppelgangers"

    def build(self, folder: Path) -> Any:
        from mast3r.model import AsymmetricMASt3R

        return AsymmetricMASt3R(**ARCHITECTURE)  # its own loader would evaluate a string from the checkpoint

    def renamed(self, weights: dict[str, Any]) -> dict[str, Any]:
        return weights["model"]

    def judge(self, group: Group, context: Context) -> Array:
        images, scores = {row: Canvas([group.views[row]], None, 512, 16).images() for row in np.unique(group.pairs)}, []
        with self.running() as network:
            for pair in group.pairs:
                views = [{"img": batch_for(network, images[row], [[0.5] * 3] * 2), "instance": [row]} for row in pair]
                logits = [each for order in (views, views[::-1]) for each in network(*order)[2:]]
                scores.append(voted(np.array([array_of(each.softmax(1))[0, 1] for each in logits])))
        return np.array(scores)


def voted(probabilities: Array) -> float:
    """The surest probability of the majority, or the mean at a tie."""
    majority = np.sign(probabilities - 0.5).sum()
    return float(probabilities.max() if majority > 0 else probabilities.min() if majority else probabilities.mean())
