"""Read a view's image and mask, find the files that accompany an image, and undistort images."""

from recon.plugins.common.images.reading import read_colour, read_grey, read_mask

__all__ = ["read_colour", "read_grey", "read_mask"]
