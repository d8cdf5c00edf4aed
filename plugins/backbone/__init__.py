"""Backbones: tools that reconstruct a small group of views on its own, as a local model."""
