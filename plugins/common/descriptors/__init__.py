"""Feature descriptors: their 8-bit form, and nearest-neighbour matching."""

from recon.plugins.common.descriptors.matching import mutual_nearest, quantized

__all__ = ["mutual_nearest", "quantized"]
