"""The one loop that numba does not vectorise well by itself: a tile of an integer matrix product.

It is written in LLVM's portable vector operations, which become multiply-add instructions on 16-bit
integers (`vpdpwssd` or `pmaddwd` on x86). Importing this module imports numba.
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


@intrinsic  # type: ignore[untyped-decorator]
def _tile(_: Any, left: Any, row: Any, right: Any, block: Any, out: Any) -> Any:
    """`out[:, block's columns]` = ROWS rows of `left` times one block of `right`. Each int32 holds two int16."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        left, right, out = (context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (0, 2, 4))
        row, block = arguments[1], arguments[3]
        depth, out_width = builder.extract_value(left.shape, 1), builder.extract_value(out.shape, 1)
        int32, index = ir.IntType(32), row.type
        sums, shorts = ir.VectorType(int32, _LANES), ir.VectorType(ir.IntType(16), 2 * _LANES)
        cells = [(r, c) for r in range(ROWS) for c in range(0, COLUMNS, _LANES)]
        totals = {cell: cgutils.alloca_once_value(builder, ir.Constant(sums, None)) for cell in cells}

        def address(array: Any, major: Any, width: Any, minor: Any, kind: Any) -> Any:
            element = builder.gep(array.data, [builder.add(builder.mul(major, width), minor)])
            return builder.bitcast(element, kind.as_pointer())

        def pick(vector: Any, lanes: Any) -> Any:
            return builder.shuffle_vector(vector, vector, ir.Constant(sums, list(lanes)))

        def widen(vector: Any) -> Any:
            return builder.sext(builder.bitcast(vector, shorts), ir.VectorType(int32, 2 * _LANES))

        with cgutils.for_range(builder, depth) as loop:
            line = builder.add(builder.mul(block, depth), loop.index)
            for r, c in cells:
                pair = builder.load(address(left, builder.add(row, index(r)), depth, loop.index, int32))
                repeated = pick(builder.insert_element(ir.Constant(sums, None), pair, int32(0)), [0] * _LANES)
                columns = builder.load(address(right, line, index(COLUMNS), index(c), sums), align=4)
                products = builder.mul(widen(repeated), widen(columns))
                even, odd = (pick(products, range(start, 2 * _LANES, 2)) for start in (0, 1))
                builder.store(builder.add(builder.load(totals[r, c]), builder.add(even, odd)), totals[r, c])
        for r, c in cells:
            column = builder.add(builder.mul(block, index(COLUMNS)), index(c))
            builder.store(builder.load(totals[r, c]), address(out, index(r), out_width, column, sums), align=4)

    return types.void(left, types.intp, right, types.intp, out), generate


@kernel
def two_best(left: Array, right: Array, scores: Array, by_row: Array, by_column: Array) -> None:
    """The two largest dot products of every row and column, and in `by_column[2]` the row of each column's best.

    `left` is (rows, depth) and `right` is (blocks, depth, COLUMNS). `scores` is room for a band of rows.
    """
    best, second, owner = by_column[0], by_column[1], by_column[2]
    for start in range(0, len(left), len(scores)):
        for block in range(len(right)):
            for row in range(0, len(scores), ROWS):
                _tile(left, start + row, right, block, scores[row:])
        for row in range(len(scores)):
            line, top, runner_up = scores[row], types.int32(0), types.int32(0)
            for j in range(len(line)):
                owner[j] = types.int32(start + row) if line[j] > best[j] else owner[j]
                second[j] = max(second[j], min(best[j], line[j]))
                best[j] = max(best[j], line[j])
                top = max(top, line[j])
            for j in range(len(line)):
                runner_up = max(runner_up, line[j] if line[j] < top else types.int32(0))
            by_row[0, start + row], by_row[1, start + row] = top, runner_up
