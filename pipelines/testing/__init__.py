"""The test kit: scenes with known truth, a simulated network, and each kind of stage's contract."""

from recon.pipelines.testing.scenes import render, true_poses

__all__ = ["render", "true_poses"]
