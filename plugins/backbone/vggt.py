"""VGGT and VGGT-Omega (Wang et al., 2025 and 2026)."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recon.core import Array
from recon.plugins.common.networks.backbone import FeedForward, Prediction
from recon.plugins.common.networks.running import array_of, batch_for


@dataclass(frozen=True)
class Vggt(FeedForward):
    """VGGT's camera and depth heads."""

    family = "backbone.vggt"

    def build(self, folder: Path) -> Any:
        from vggt.models.vggt import VGGT

        network = VGGT()
        network.point_head = network.track_head = None
        return network

    def predict(self, network: Any, images: Array) -> Prediction:
        from vggt.utils.pose_enc import pose_encoding_to_extri_intri

        return _decoded(network(batch_for(network, images)), pose_encoding_to_extri_intri, images)


@dataclass(frozen=True)
class VggtOmega(FeedForward):
    """VGGT-Omega, which takes less memory."""

    family = "backbone.vggt-omega"
    side, patch = 592, 16  # about the 1,024 patches that it was trained on

    def build(self, folder: Path) -> Any:
        from vggt_omega.models import VGGTOmega

        return VGGTOmega()

    def predict(self, network: Any, images: Array) -> Prediction:
        from vggt_omega.utils.pose_enc import encoding_to_camera

        return _decoded(network(batch_for(network, images)), encoding_to_camera, images)


def _decoded(output: dict[str, Any], decode: Any, images: Array) -> Prediction:
    poses, matrices = (array_of(each[0]) for each in decode(output["pose_enc"].float(), images.shape[1:3]))
    depth, confidence = array_of(output["depth"][0, ..., 0]), array_of(output["depth_conf"][0])
    return Prediction(poses, matrices[:, [0, 1], [0, 1]], depth, confidence - 1)
