"""All the dot products between two sets of 8-bit descriptors, keeping only the two largest of each row and column.

The inner tile is written in LLVM's vector operations, to use the processor's instruction for dot products of bytes.
Importing this module imports numba.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from recon.geometry.arrays import Array
from recon.geometry.jit import kernel
from recon.geometry.simd import allocate

_ROWS = 4  # of a tile
_COLUMNS = 32  # of a tile, and of a block of the second set
_LANES = 16
_BLOCKS_IN_CACHE = 64  # that every row is multiplied by before the next ones are read
_INT = ir.IntType(32)
_INTS, _SHORTS = ir.VectorType(_INT, _LANES), ir.VectorType(ir.IntType(16), 2 * _LANES)


def find_two_best(first: Array, second: Array) -> tuple[Array, Array]:
    """Find the largest dot products between (n, d) and (k, d) int8 descriptors. Negative ones count as zero.

    Returns two int32 arrays, each padded at the end: (2, n) the two largest of each descriptor of `first`, and
    (3, k) those of each descriptor of `second` with the row of `first` that gave the largest.
    """
    first, second = np.ascontiguousarray(first), np.ascontiguousarray(second)
    words = first.shape[1] // 4
    left = np.empty((-(-len(first) // _ROWS) * _ROWS, words), np.int32)
    right = allocate((-(-len(second) // _COLUMNS), words + 1, _COLUMNS), np.int32)
    by_row = np.zeros((2, len(left)), np.int32)
    by_column = np.zeros((3, len(right) * _COLUMNS), np.int32)
    _arrange(first.view(np.int32), second, second.view(np.int32), left, right)
    _multiply(left, right, np.zeros((_ROWS, _COLUMNS), np.int32), by_row, by_column)
    return by_row, by_column


@kernel
def _arrange(first_words: Array, second: Array, second_words: Array, left: Array, right: Array) -> None:
    """Lay the descriptors out for `_multiply`, padded with zeros.

    The instruction takes one side unsigned, so 128 is added to each byte of `left`. That adds a constant to each
    column, which the last line of `right` takes off again.
    """
    words = left.shape[1]
    for row in range(len(left)):
        for word in range(words):
            left[row, word] = (first_words[row, word] if row < len(first_words) else 0) ^ 0x80808080
    for column in range(len(right) * _COLUMNS):
        block, lane = column // _COLUMNS, column % _COLUMNS
        total = np.int32(0)
        if column < len(second):
            for i in range(second.shape[1]):
                total = np.int32(total + second[column, i])
        for word in range(words):
            right[block, word, lane] = second_words[column, word] if column < len(second) else 0
        right[block, words, lane] = -128 * total


def _shuffle(builder: Any, vector: Any, lanes: Any) -> Any:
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
        total = builder.add(total, builder.add(*(_shuffle(builder, products, range(i, 2 * _LANES, 2)) for i in (0, 1))))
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
    """Multiply _ROWS rows of `left` by one block of `right`, and keep the best products of each row and column."""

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
            return _shuffle(builder, builder.insert_element(ir.Constant(_INTS, None), value, _INT(0)), [0] * _LANES)

        cells = [(r, c) for c in range(0, _COLUMNS, _LANES) for r in range(_ROWS)]
        totals = {(r, c): cgutils.alloca_once_value(builder, columns(depth, c)) for r, c in cells}
        with cgutils.for_range(builder, depth) as loop:
            for (r, c), total in totals.items():
                four = repeated(builder.load(at(left, builder.add(row, index(r)), loop.index, _INT)))
                builder.store(_add_products(context, builder, builder.load(total), four, columns(loop.index, c)), total)
        for (r, c), total in totals.items():
            score, column = builder.load(total), builder.add(builder.mul(block, index(_COLUMNS)), index(c))
            _keep_two(builder, score, *(at(by_lane, index(r), index(start)) for start in (0, _LANES)))
            best, second, best_row = (at(by_column, index(line), column) for line in range(3))
            wins, here = _keep_two(builder, score, best, second), builder.trunc(builder.add(row, index(r)), _INT)
            builder.store(builder.select(wins, repeated(here), builder.load(best_row, align=4)), best_row, align=4)

    return types.void(left, right, by_lane, by_column, types.intp, types.intp), generate


@kernel
def _multiply(left: Array, right: Array, by_lane: Array, by_row: Array, by_column: Array) -> None:
    """The two largest dot products of every row and column, and in `by_column[2]` the row of each column's best.

    `left` is (rows, depth), four unsigned bytes to an element. `right` is (blocks, depth + 1, _COLUMNS), with signed
    bytes and a last line that the sums start from. `by_lane` is (_ROWS, _COLUMNS) zeros to work in.
    """
    for first in range(0, len(right), _BLOCKS_IN_CACHE):
        for start in range(0, len(left), _ROWS):
            for block in range(first, min(first + _BLOCKS_IN_CACHE, len(right))):
                _tile(left, right, by_lane, by_column, start, block)
            for row in range(_ROWS):
                best, second = by_row[0, start + row], by_row[1, start + row]
                for lane in range(2 * _LANES):
                    best, second = max(best, by_lane[row, lane]), max(second, min(best, by_lane[row, lane]))
                    by_lane[row, lane] = 0
                by_row[0, start + row], by_row[1, start + row] = best, second
