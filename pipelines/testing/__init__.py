"""The test kit: rendered scenes with known truth, and checks of a stage against the contract of its kind."""

from recon.pipelines.testing.kit import check_stage, kit_scene
from recon.pipelines.testing.scenes import after, render, running_on, true_poses

__all__ = ["after", "check_stage", "kit_scene", "render", "running_on", "true_poses"]
