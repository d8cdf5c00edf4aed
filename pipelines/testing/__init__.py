"""The test kit: scenes with known truth, a simulated network, and each kind of stage's contract."""

from recon.pipelines.testing.kit import check_stage, kit_scene
from recon.pipelines.testing.scenes import after, render, running_on, true_poses

__all__ = ["after", "check_stage", "kit_scene", "render", "running_on", "true_poses"]
