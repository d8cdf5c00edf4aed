"""The adapter for Doppelgangers++ (Xiangli et al., 2025)."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recon.core import Array, Context, Group, Judge
from recon.plugins.common.networks.framing import Canvas
from recon.plugins.common.networks.running import Learned, Normalization, to_array, to_batch

ARCHITECTURE = {
    "pos_embed": "RoPE100",
    "patch_embed_cls": "PatchEmbedDust3R",
    "img_size": (512, 512),
    "landscape_only": False,
    "enc_embed_dim": 1024,
    "enc_depth": 24,
    "enc_num_heads": 16,
    "dec_embed_dim": 768,
    "dec_depth": 12,
    "dec_num_heads": 12,
    "head_type": "catmlp+dpt",
    "output_mode": "pts3d+desc24",
    "two_confs": True,
    "add_dg_pred_head": True,
    "depth_mode": ("exp", -math.inf, math.inf),
    "conf_mode": ("exp", 1, math.inf),
}
"""The network's arguments. The authors' loader would get them by evaluating a string from the checkpoint."""
_NORMALIZATION = Normalization(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))


@dataclass(frozen=True)
class Doppelgangers(Learned, Judge):
    """Scores a pair with Doppelgangers++, as GLUEMAP does: two classifiers on MASt3R's features vote in both orders."""

    family = "judge.doppelgangers"

    def build(self, folder: Path) -> Any:
        from mast3r.model import AsymmetricMASt3R

        return AsymmetricMASt3R(**ARCHITECTURE)

    def convert_checkpoint(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        return checkpoint["model"]

    def judge(self, group: Group, context: Context) -> Array:
        images = {row: Canvas([group.views[row]], None, side=512, patch=16).images() for row in np.unique(group.pairs)}
        scores = []
        with self.open_network() as network:
            for pair in group.pairs:
                first, second = (
                    {"img": to_batch(network, images[row], _NORMALIZATION), "instance": [row]} for row in pair
                )
                probabilities = _classify(network, first, second) + _classify(network, second, first)
                scores.append(majority_vote(np.array(probabilities)))
        return np.array(scores)


def majority_vote(probabilities: Array) -> float:
    """Combine (k,) probabilities: the highest if most exceed 0.5, the lowest if most are below, the mean at a tie."""
    majority = np.sign(probabilities - 0.5).sum()
    if majority == 0:
        return float(probabilities.mean())
    return float(probabilities.max() if majority > 0 else probabilities.min())


def _classify(network: Any, first: dict[str, Any], second: dict[str, Any]) -> list[float]:
    """Each classifier's probability that two views see one place."""
    return [to_array(logits.softmax(1))[0, 1] for logits in network(first, second)[2:]]
