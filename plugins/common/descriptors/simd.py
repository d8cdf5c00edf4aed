"""The one loop that numba does not vectorise well by itself: a product of 8-bit matrices with its best two kept.

It is written in LLVM's vector operations. Importing this module imports numba.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from recon.geometry.arrays import Array
from recon.geometry.jit import kernel

ROWS, COLUMNS = 4, 32
_LANES = 16
_STRETCH = 64  # blocks, so that their descriptors stay in the cache
_INT = ir.IntType(32)
_INTS, _SHORTS = ir.VectorType(_INT, _LANES), ir.VectorType(ir.IntType(16), 2 * _LANES)


def _pick(builder: Any, vector: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(_INTS, list(lanes)))


def _add_products(context: Any, builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each lane the dot product of its four unsigned and four signed bytes."""
    if "+avx512vnni" in context.codegen().magic_tuple()[2]:
        signature = ir.FunctionType(_INTS, [_INTS] * 3)
        instruction = cgutils.get_or_insert_function(builder.module, signature, "llvm.x86.avx512.vpdpbusd.512")
        return builder.call(instruction, [total, unsigned, signed])
    # Any other processor: the high and the low bytes as 16-bit integers, which LLVM knows how to multiply and add.
    eight, wide = ir.Constant(_SHORTS, [8] * 2 * _LANES), ir.VectorType(_INT, 2 * _LANES)
    high = [builder.bitcast(vector, _SHORTS) for vector in (unsigned, signed)]
    for left, right in (high, [builder.shl(vector, eight) for vector in high]):
        factors = builder.sext(builder.lshr(left, eight), wide), builder.sext(builder.ashr(right, eight), wide)
        products = builder.mul(*factors)
        total = builder.add(total, builder.add(*(_pick(builder, products, range(i, 2 * _LANES, 2)) for i in (0, 1))))
    return total


def _keep_two(builder: Any, score: Any, best: Any, second: Any) -> Any:
    """Update the two largest scores behind two pointers, lane by lane. Gives where the score is the new best."""
    old, runner_up = builder.load(best, align=4), builder.load(second, align=4)
    wins = builder.icmp_signed(">", score, old)
    loser = builder.select(wins, old, score)
    builder.store(builder.select(wins, score, old), best, align=4)
    builder.store(builder.select(builder.icmp_signed(">", loser, runner_up), loser, runner_up), second, align=4)
    return wins


@intrinsic
def _tile(_: Any, left: Any, right: Any, by_lane: Any, by_column: Any, row: Any, block: Any) -> Any:
    """Multiply ROWS rows of `left` by one block of `right`, and keep the best products of each row and column."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = (context.make_array(signature.args[i])(context, builder, arguments[i]) for i in range(4))
        (left, right, by_lane, by_column), (row, block) = arrays, arguments[4:]
        depth, index = builder.extract_value(left.shape, 1), row.type

        def at(array: Any, line: Any, place: Any, kind: Any = _INTS) -> Any:
            width = builder.extract_value(array.shape, array.shape.type.count - 1)
            element = builder.gep(array.data, [builder.add(builder.mul(line, width), place)])
            return builder.bitcast(element, kind.as_pointer())

        def columns(line: Any, start: int) -> Any:
            line = builder.add(builder.mul(block, builder.add(depth, index(1))), line)
            return builder.load(at(right, line, index(start)), align=4)

        def repeated(value: Any) -> Any:
            return _pick(builder, builder.insert_element(ir.Constant(_INTS, None), value, _INT(0)), [0] * _LANES)

        cells = [(r, c) for c in range(0, COLUMNS, _LANES) for r in range(ROWS)]
        totals = {(r, c): cgutils.alloca_once_value(builder, columns(depth, c)) for r, c in cells}
        with cgutils.for_range(builder, depth) as loop:
            for (r, c), total in totals.items():
                four = repeated(builder.load(at(left, builder.add(row, index(r)), loop.index, _INT)))
                builder.store(_add_products(context, builder, builder.load(total), four, columns(loop.index, c)), total)
        for (r, c), total in totals.items():
            score, column = builder.load(total), builder.add(builder.mul(block, index(COLUMNS)), index(c))
            _keep_two(builder, score, *(at(by_lane, index(r), index(start)) for start in (0, _LANES)))
            best, second, owner = (at(by_column, index(line), column) for line in range(3))
            wins, here = _keep_two(builder, score, best, second), builder.trunc(builder.add(row, index(r)), _INT)
            builder.store(builder.select(wins, repeated(here), builder.load(owner, align=4)), owner, align=4)

    return types.void(left, right, by_lane, by_column, types.intp, types.intp), generate


@kernel
def two_best(left: Array, right: Array, by_lane: Array, by_row: Array, by_column: Array) -> None:
    """The two largest dot products of every row and column, and in `by_column[2]` the row of each column's best.

    `left` is (rows, depth), four unsigned bytes to an element. `right` is (blocks, depth + 1, COLUMNS), with signed
    bytes and a last line that the sums start from. `by_lane` is (ROWS, COLUMNS) zeros to work in.
    """
    for first in range(0, len(right), _STRETCH):
        for start in range(0, len(left), ROWS):
            for block in range(first, min(first + _STRETCH, len(right))):
                _tile(left, right, by_lane, by_column, start, block)
            for row in range(ROWS):
                best, second = by_row[0, start + row], by_row[1, start + row]
                for lane in range(2 * _LANES):
                    best, second = max(best, by_lane[row, lane]), max(second, min(best, by_lane[row, lane]))
                    by_lane[row, lane] = 0
                by_row[0, start + row], by_row[1, start + row] = best, second
