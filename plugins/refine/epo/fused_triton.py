"""The Triton kernel of `fused.edge_losses`, for CUDA. Importing this module imports triton."""

from typing import Any

import triton
import triton.language as tl

BLOCK = 512
"""The number of one pair's points that a program takes."""


def launch(inputs: Any, clamp: float, sums: Any, gradients: Any) -> None:
    """Run the forward pass, or the backward pass if `gradients` is given.

    `inputs` holds the kernel's first six tensors. The forward pass adds each pair's total loss and count to the (m, 2)
    `sums`. The backward pass reads each pair's weight from its first column, and adds to `gradients`: a tensor for the
    matrices and one for the depths.
    """
    _, depths, pairs, _, distances, _ = inputs
    points = depths.shape[1]
    _, rows, columns = distances.shape
    backward = gradients is not None
    by_matrix, by_depth = gradients if backward else (sums, sums)  # the forward pass needs pointers, but ignores them
    grid = (len(pairs), triton.cdiv(points, BLOCK))
    sample[grid](*inputs, sums, by_matrix, by_depth, clamp, points, rows, columns, backward, BLOCK)


@triton.jit
def _apply_row(matrix_row: tl.tensor, px: tl.tensor, py: tl.tensor) -> tl.tuple:
    """A matrix row's product with (px, py, 1), and its last entry."""
    product = tl.load(matrix_row) * px + tl.load(matrix_row + 1) * py + tl.load(matrix_row + 2)
    return product, tl.load(matrix_row + 3)


@triton.jit
def _add_row_gradient(out: tl.tensor, by_row: tl.tensor, px: tl.tensor, py: tl.tensor, depth: tl.tensor) -> None:
    tl.atomic_add(out, tl.sum(by_row * px * depth))
    tl.atomic_add(out + 1, tl.sum(by_row * py * depth))
    tl.atomic_add(out + 2, tl.sum(by_row * depth))
    tl.atomic_add(out + 3, tl.sum(by_row))


@triton.jit
def sample(
    matrices: tl.tensor,
    depths: tl.tensor,
    pairs: tl.tensor,
    pixels: tl.tensor,
    distances: tl.tensor,
    extents: tl.tensor,
    sums: tl.tensor,
    by_matrix: tl.tensor,
    by_depth: tl.tensor,
    clamp: tl.tensor,
    points: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    backward: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Project and sample one block of one pair's points, as `fused._sample` does on the CPU."""
    k = tl.program_id(0)
    p = tl.program_id(1) * block + tl.arange(0, block)
    first = tl.load(pairs + 2 * k)
    second = tl.load(pairs + 2 * k + 1)
    valid = p < tl.load(extents + 3 * first)
    index = first * points + p
    px = tl.load(pixels + 2 * index, valid, 0.0)
    py = tl.load(pixels + 2 * index + 1, valid, 0.0)
    depth = tl.load(depths + index, valid, 1.0)

    x, shift_x = _apply_row(matrices + 12 * k, px, py)
    y, shift_y = _apply_row(matrices + 12 * k + 4, px, py)
    z, shift_z = _apply_row(matrices + 12 * k + 8, px, py)
    valid &= z * depth + shift_z > 0
    w = tl.where(valid, z * depth + shift_z, 1.0)
    u = (x * depth + shift_x) / w
    v = (y * depth + shift_y) / w
    width = tl.load(extents + 3 * second + 1)
    height = tl.load(extents + 3 * second + 2)
    valid &= (u >= 0) & (v >= 0) & (u < width - 1) & (v < height - 1)
    u = tl.where(valid, u, 0.0)
    v = tl.where(valid, v, 0.0)

    across = u - tl.floor(u)
    down = v - tl.floor(v)
    cell = distances + (second * rows + v.to(tl.int32)) * columns + u.to(tl.int32)
    top_left = tl.load(cell)
    top_right = tl.load(cell + 1)
    bottom_left = tl.load(cell + columns)
    bottom_right = tl.load(cell + columns + 1)
    top = top_left + across * (top_right - top_left)
    bottom = bottom_left + across * (bottom_right - bottom_left)
    distance = tl.minimum(top + down * (bottom - top), clamp)

    if backward:
        slope = tl.where(valid & (distance < clamp), tl.load(sums + 2 * k) * tl.minimum(distance, 1.0) / w, 0.0)
        du = slope * (top_right - top_left + down * (bottom_right - bottom_left - top_right + top_left))
        dv = slope * (bottom - top)
        dw = -(du * u + dv * v)
        tl.atomic_add(by_depth + index, du * x + dv * y + dw * z, valid)
        _add_row_gradient(by_matrix + 12 * k, du, px, py, depth)
        _add_row_gradient(by_matrix + 12 * k + 4, dv, px, py, depth)
        _add_row_gradient(by_matrix + 12 * k + 8, dw, px, py, depth)
    else:
        loss = tl.where(distance > 1, distance - 0.5, 0.5 * distance * distance)
        tl.atomic_add(sums + 2 * k, tl.sum(tl.where(valid, loss, 0.0)))
        tl.atomic_add(sums + 2 * k + 1, tl.sum(valid.to(tl.float32)))
