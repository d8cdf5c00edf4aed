"""The project-and-sample step of `fused` for CUDA. One program takes a block of one pair's points."""

from typing import Any

import triton
import triton.language as tl

BLOCK = 512


def launch(inputs: Any, clamp: float, sums: Any, gradients: Any) -> None:
    """Without gradients, add each pair's total and count to `sums`. With them, read its weight there."""
    points, (_, rows, columns) = inputs[1].shape[1], inputs[4].shape
    grid = len(inputs[2]), triton.cdiv(points, BLOCK)
    sample[grid](*inputs, sums, *(gradients or (sums, sums)), clamp, points, rows, columns, bool(gradients), BLOCK)


@triton.jit
def _row(matrix: tl.tensor, px: tl.tensor, py: tl.tensor) -> tl.tuple:
    return tl.load(matrix) * px + tl.load(matrix + 1) * py + tl.load(matrix + 2), tl.load(matrix + 3)


@triton.jit
def _add_row(out: tl.tensor, pull: tl.tensor, px: tl.tensor, py: tl.tensor, depth: tl.tensor) -> None:
    tl.atomic_add(out, tl.sum(pull * px * depth))
    tl.atomic_add(out + 1, tl.sum(pull * py * depth))
    tl.atomic_add(out + 2, tl.sum(pull * depth))
    tl.atomic_add(out + 3, tl.sum(pull))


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
    """The kernel."""
    k, p = tl.program_id(0), tl.program_id(1) * block + tl.arange(0, block)
    first, second = tl.load(pairs + 2 * k), tl.load(pairs + 2 * k + 1)
    live, at = p < tl.load(extents + 3 * first), first * points + p
    px, py, depth = (
        tl.load(pixels + 2 * at, live, 0.0),
        tl.load(pixels + 2 * at + 1, live, 0.0),
        tl.load(depths + at, live, 1.0),
    )
    x, shift_x = _row(matrices + 12 * k, px, py)
    y, shift_y = _row(matrices + 12 * k + 4, px, py)
    z, shift_z = _row(matrices + 12 * k + 8, px, py)
    live &= z * depth + shift_z > 0
    w = tl.where(live, z * depth + shift_z, 1.0)
    u, v = (x * depth + shift_x) / w, (y * depth + shift_y) / w
    live &= (
        (u >= 0) & (v >= 0) & (u < tl.load(extents + 3 * second + 1) - 1) & (v < tl.load(extents + 3 * second + 2) - 1)
    )
    u, v = tl.where(live, u, 0.0), tl.where(live, v, 0.0)
    across, down = u - tl.floor(u), v - tl.floor(v)
    cell = distances + (second * rows + v.to(tl.int32)) * columns + u.to(tl.int32)
    a, b, c, d = tl.load(cell), tl.load(cell + 1), tl.load(cell + columns), tl.load(cell + columns + 1)
    top, low = a + across * (b - a), c + across * (d - c)
    distance = tl.minimum(top + down * (low - top), clamp)
    if backward:
        slope = tl.where(live & (distance < clamp), tl.load(sums + 2 * k) * tl.minimum(distance, 1.0) / w, 0.0)
        du, dv = slope * (b - a + down * (d - c - b + a)), slope * (low - top)
        dw = -(du * u + dv * v)
        tl.atomic_add(by_depth + at, du * x + dv * y + dw * z, live)
        _add_row(by_matrix + 12 * k, du, px, py, depth)
        _add_row(by_matrix + 12 * k + 4, dv, px, py, depth)
        _add_row(by_matrix + 12 * k + 8, dw, px, py, depth)
    else:
        loss = tl.where(distance > 1, distance - 0.5, 0.5 * distance * distance)
        tl.atomic_add(sums + 2 * k, tl.sum(tl.where(live, loss, 0.0)))
        tl.atomic_add(sums + 2 * k + 1, tl.sum(live.to(tl.float32)))
