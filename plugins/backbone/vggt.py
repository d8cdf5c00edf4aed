"""The adapters for VGGT and VGGT-Omega (Wang et al., 2025 and 2026)."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recon.core import Array
from recon.plugins.common.networks.backbone import Prediction
from recon.plugins.common.networks.feed_forward import FeedForward
from recon.plugins.common.networks.running import to_array, to_batch


@dataclass(frozen=True)
class Vggt(FeedForward):
    """Predicts poses, focal lengths and depth with VGGT's camera and depth heads."""

    family = "backbone.vggt"

    def build(self, folder: Path) -> Any:
        from vggt.models.vggt import VGGT

        network = VGGT()
        network.point_head = None
        network.track_head = None
        return network

    def predict(self, network: Any, images: Array) -> Prediction:
        from vggt.utils.pose_enc import pose_encoding_to_extri_intri

        return _predict(network, images, pose_encoding_to_extri_intri)


@dataclass(frozen=True)
class VggtOmega(FeedForward):
    """Predicts poses, focal lengths and depth with VGGT-Omega, which needs less memory than VGGT."""

    family = "backbone.vggt-omega"
    side = 592  # gives about the 1,024 patches that it was trained on
    patch = 16

    def build(self, folder: Path) -> Any:
        from vggt_omega.models import VGGTOmega

        return VGGTOmega()

    def predict(self, network: Any, images: Array) -> Prediction:
        from vggt_omega.utils.pose_enc import encoding_to_camera

        return _predict(network, images, encoding_to_camera)


def _predict(network: Any, images: Array, decode_cameras: Any) -> Prediction:
    output = network(to_batch(network, images))
    extrinsics, intrinsics = decode_cameras(output["pose_enc"].float(), images.shape[1:3])
    focal = to_array(intrinsics[0])[:, [0, 1], [0, 1]]
    depth = to_array(output["depth"][0, ..., 0])
    confidence = to_array(output["depth_conf"][0]) - 1  # the network's starts at 1
    return Prediction(to_array(extrinsics[0]), focal, depth, confidence)
