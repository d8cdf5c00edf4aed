"""EPO's project-and-sample step as one differentiable function. Importing this module imports torch.

A pair's matrix takes (x z, y z, z, 1) of its first view to the homogeneous index of a cell of its second's distance
field. The result is the mean, over the points that land inside, of the Huber loss of the clamped distance there.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from recon.core import Array
from recon.geometry.jit import kernel
from recon.geometry.parallel import in_parts


@dataclass(frozen=True)
class Fields:
    """What stays constant, a row for each view, padded to one shape."""

    pixels: torch.Tensor
    """(views, points, 2)"""
    distances: torch.Tensor
    """(views, rows, columns)"""
    extents: torch.Tensor
    """(views, 3): the points, columns and rows that are not padding."""


def edge_losses(
    matrices: torch.Tensor,
    depths: torch.Tensor,
    pairs: torch.Tensor,
    fields: Fields,
    clamp: float,
    triton: bool = False,
) -> torch.Tensor:
    """The loss of each ordered pair, by the Triton kernel or by numba's."""
    return _EdgeLosses.apply(matrices.contiguous(), depths.contiguous(), pairs.contiguous(), fields, clamp, triton)


class _EdgeLosses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrices: Any, depths: Any, pairs: Any, fields: Fields, clamp: float, triton: bool) -> Any:
        if triton:
            from recon.plugins.refine.epo.fused_triton import launch
        ctx.launch, ctx.clamp = launch if triton else _launch, clamp
        ctx.inputs = matrices.detach(), depths.detach(), pairs, fields.pixels, fields.distances, fields.extents
        sums = matrices.new_zeros(len(pairs), 2)
        ctx.launch(ctx.inputs, clamp, sums, None)
        ctx.counts = sums[:, 1].clamp(min=1)
        return sums[:, 0] / ctx.counts

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> Any:
        gradients = torch.zeros_like(ctx.inputs[0]), torch.zeros_like(ctx.inputs[1])
        ctx.launch(ctx.inputs, ctx.clamp, (upstream / ctx.counts)[:, None].repeat(1, 2), gradients)
        return *gradients, None, None, None, None


def _launch(inputs: Any, clamp: float, sums: Any, gradients: Any) -> None:
    matrices, depths, pairs, pixels, distances, extents = (each.numpy() for each in inputs)
    by_matrix, by_depth = [each.numpy() for each in gradients] if gradients else (matrices[:0], depths[:0])
    sums, parts = sums.numpy(), {}

    def work(part: slice) -> None:
        parts[part.start] = own = np.zeros_like(by_depth)
        constants = pixels, distances, extents
        _sample(matrices[part], depths, pairs[part], *constants, np.float32(clamp), sums[part], by_matrix[part], own)

    in_parts(work, len(pairs), 8)
    by_depth += sum(parts[start] for start in sorted(parts))


@kernel
def _sample(
    matrices: Array,
    depths: Array,
    pairs: Array,
    pixels: Array,
    distances: Array,
    extents: Array,
    clamp: np.float32,
    sums: Array,
    by_matrix: Array,
    by_depth: Array,
) -> None:
    """Without room for gradients, write each pair's total and count to `sums`. With it, read its weight there."""
    for k in range(len(pairs)):
        first, second, m = pairs[k, 0], pairs[k, 1], matrices[k]
        total = count = np.float32(0)
        for p in range(extents[first, 0]):
            px, py, depth = pixels[first, p, 0], pixels[first, p, 1], depths[first, p]
            x, y, z = (
                m[0, 0] * px + m[0, 1] * py + m[0, 2],
                m[1, 0] * px + m[1, 1] * py + m[1, 2],
                m[2, 0] * px + m[2, 1] * py + m[2, 2],
            )
            w = z * depth + m[2, 3]
            u, v = (x * depth + m[0, 3]) / w, (y * depth + m[1, 3]) / w
            if not (w > 0 and 0 <= u < extents[second, 1] - 1 and 0 <= v < extents[second, 2] - 1):
                continue
            i, j = int(v), int(u)
            across, down = u - np.float32(j), v - np.float32(i)
            a, b, c, d = (
                distances[second, i, j],
                distances[second, i, j + 1],
                distances[second, i + 1, j],
                distances[second, i + 1, j + 1],
            )
            top, low = a + across * (b - a), c + across * (d - c)
            distance = min(top + down * (low - top), clamp)
            total, count = (
                total + np.float32(distance - 0.5 if distance > 1 else 0.5 * distance * distance),
                count + np.float32(1),
            )
            if len(by_depth) and distance < clamp:
                slope = sums[k, 0] * min(distance, np.float32(1)) / w
                du, dv = slope * (b - a + down * (d - c - b + a)), slope * (low - top)
                dw = -(du * u + dv * v)
                by_depth[first, p] += du * x + dv * y + dw * z
                for row, pull in enumerate((du, dv, dw)):
                    by_matrix[k, row, 0] += pull * px * depth
                    by_matrix[k, row, 1] += pull * py * depth
                    by_matrix[k, row, 2] += pull * depth
                    by_matrix[k, row, 3] += pull
        if not len(by_depth):
            sums[k, 0], sums[k, 1] = total, count
