"""Pixels: reading a view's image and mask, and undistorting it."""

from recon.plugins.common.images.reading import read_colour, read_grey, read_mask

__all__ = ["read_colour", "read_grey", "read_mask"]
