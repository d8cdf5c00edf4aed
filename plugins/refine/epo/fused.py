"""EPO's project-and-sample step as one differentiable function. Importing this module imports torch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from recon.core import Array
from recon.geometry.jit import kernel
from recon.geometry.parallel import in_parts

_MIN_PAIRS_PER_PART = 8  # of the work that is spread over threads


@dataclass(frozen=True)
class Fields:
    """The edge points and distance fields of n views, padded to one shape. They stay constant."""

    pixels: torch.Tensor
    """(n, points, 2) float32: each point's x and y, from the principal point."""
    distances: torch.Tensor
    """(n, rows, columns) float32: each pixel's distance to the nearest edge, in pixels."""
    extents: torch.Tensor
    """(n, 3) int64: the numbers of points, columns and rows that are not padding."""


def edge_losses(
    matrices: torch.Tensor,
    depths: torch.Tensor,
    pairs: torch.Tensor,
    fields: Fields,
    clamp: float,
    triton: bool = False,
) -> torch.Tensor:
    """Project the first view's points into the second's distance field for (m, 2) pairs, and return (m,) losses.

    `depths` is (n, points). Each of the (m, 3, 4) `matrices` takes (x z, y z, z, 1) of a point to the homogeneous index
    of a cell. A pair's loss is the mean, over the points that land inside, of the Huber loss of the distance there,
    clamped at `clamp` pixels. It is differentiable by `matrices` and `depths`. The kernel is Triton's or numba's.
    """
    return _EdgeLosses.apply(matrices.contiguous(), depths.contiguous(), pairs.contiguous(), fields, clamp, triton)


class _EdgeLosses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrices: Any, depths: Any, pairs: Any, fields: Fields, clamp: float, triton: bool) -> Any:
        ctx.launch = _launch_on_cpu
        if triton:
            from recon.plugins.refine.epo.fused_triton import launch

            ctx.launch = launch
        ctx.clamp = clamp
        ctx.inputs = matrices.detach(), depths.detach(), pairs, fields.pixels, fields.distances, fields.extents
        sums = matrices.new_zeros(len(pairs), 2)
        ctx.launch(ctx.inputs, clamp, sums, None)
        ctx.counts = sums[:, 1].clamp(min=1)
        return sums[:, 0] / ctx.counts

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> Any:
        matrices, depths = ctx.inputs[:2]
        by_matrix = torch.zeros_like(matrices)
        by_depth = torch.zeros_like(depths)
        weights = (upstream / ctx.counts)[:, None].repeat(1, 2)  # in the shape of the forward pass's sums
        ctx.launch(ctx.inputs, ctx.clamp, weights, (by_matrix, by_depth))
        return by_matrix, by_depth, None, None, None, None


def _launch_on_cpu(inputs: Any, clamp: float, sums: Any, gradients: Any) -> None:
    """The numba twin of `fused_triton.launch`."""
    matrices, depths, pairs, pixels, distances, extents = (tensor.numpy() for tensor in inputs)
    sums = sums.numpy()
    if gradients:
        by_matrix, by_depth = (tensor.numpy() for tensor in gradients)
    else:
        by_matrix, by_depth = matrices[:0], depths[:0]
    # Pairs have views in common, so each part sums its own depth gradient. They are added in a fixed order.
    partial_by_depth = {}

    def run_part(part: slice) -> None:
        partial = np.zeros_like(by_depth)
        partial_by_depth[part.start] = partial
        _sample(
            matrices[part],
            depths,
            pairs[part],
            pixels,
            distances,
            extents,
            np.float32(clamp),
            sums[part],
            by_matrix[part],
            partial,
        )

    in_parts(run_part, len(pairs), _MIN_PAIRS_PER_PART)
    by_depth += sum(partial_by_depth[start] for start in sorted(partial_by_depth))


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
    """If `by_depth` is empty, write each pair's total loss and count to `sums`. If not, add up the gradients.

    In that backward pass, the first column of `sums` holds each pair's weight.
    """
    backward = len(by_depth) > 0
    for k in range(len(pairs)):
        first, second = pairs[k, 0], pairs[k, 1]
        m = matrices[k]
        total = count = np.float32(0)
        for p in range(extents[first, 0]):
            px, py = pixels[first, p, 0], pixels[first, p, 1]
            depth = depths[first, p]
            x = m[0, 0] * px + m[0, 1] * py + m[0, 2]
            y = m[1, 0] * px + m[1, 1] * py + m[1, 2]
            z = m[2, 0] * px + m[2, 1] * py + m[2, 2]
            w = z * depth + m[2, 3]
            u, v = (x * depth + m[0, 3]) / w, (y * depth + m[1, 3]) / w
            if not (w > 0 and 0 <= u < extents[second, 1] - 1 and 0 <= v < extents[second, 2] - 1):
                continue

            # The gradient below needs the four corners of this bilinear sample.
            i, j = int(v), int(u)
            across, down = u - np.float32(j), v - np.float32(i)
            top_left, top_right = distances[second, i, j], distances[second, i, j + 1]
            bottom_left, bottom_right = distances[second, i + 1, j], distances[second, i + 1, j + 1]
            top = top_left + across * (top_right - top_left)
            bottom = bottom_left + across * (bottom_right - bottom_left)
            distance = min(top + down * (bottom - top), clamp)
            total += np.float32(distance - 0.5 if distance > 1 else 0.5 * distance * distance)
            count += np.float32(1)

            if backward and distance < clamp:
                slope = sums[k, 0] * min(distance, np.float32(1)) / w
                du = slope * (top_right - top_left + down * (bottom_right - bottom_left - top_right + top_left))
                dv = slope * (bottom - top)
                dw = -(du * u + dv * v)
                by_depth[first, p] += du * x + dv * y + dw * z
                for row, by_row in enumerate((du, dv, dw)):
                    by_matrix[k, row, 0] += by_row * px * depth
                    by_matrix[k, row, 1] += by_row * py * depth
                    by_matrix[k, row, 2] += by_row * depth
                    by_matrix[k, row, 3] += by_row
        if not backward:
            sums[k, 0] = total
            sums[k, 1] = count
