"""Teaches numba the vectors of `simd`, as LLVM's vector operations. Importing this module imports numba."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from recon.geometry import simd


class VectorType(types.Type):
    """numba's type of a vector of floating-point numbers."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = 8 * simd.VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """A pointer to the vector at `array[index]`, which are the first two arguments."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    if isinstance(index_type, types.BaseTuple):
        given = list(zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True))
    else:
        given = [(arguments[1], index_type)]
    indices = [context.cast(builder, value, kind, types.intp) for value, kind in given]
    element = cgutils.get_item_pointer(context, builder, array_type, array, indices, wraparound=False)
    return builder.bitcast(element, context.get_value_type(VectorType(array_type.dtype)).as_pointer())


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: VectorType) -> Any:
    """A vector as it is, or a number in every lane."""
    if given == wanted:
        return value
    number = context.cast(builder, value, given, wanted.dtype)
    first_lane = builder.insert_element(ir.Constant(context.get_value_type(wanted), None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(
        first_lane, first_lane, ir.Constant(ir.VectorType(ir.IntType(32), wanted.lanes), None)
    )


def _is_vector_index(array: Any, index: Any) -> bool:
    count = len(index) if isinstance(index, types.BaseTuple) else 1
    return isinstance(array, types.Array) and array.layout == "C" and array.ndim == count


@type_callable(simd.load)
def _type_load(_: Any) -> Any:
    return lambda array, index: VectorType(array.dtype) if _is_vector_index(array, index) else None


@lower_builtin(simd.load, types.Array, types.Any)
def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_address(context, builder, signature, arguments), align=4)


@type_callable(simd.store)
def _type_store(_: Any) -> Any:
    def result(array: Any, index: Any, vector: Any) -> Any:
        return types.none if _is_vector_index(array, index) and vector == VectorType(array.dtype) else None

    return result


@lower_builtin(simd.store, types.Array, types.Any, VectorType)
def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)
    return context.get_dummy_value()


@type_callable(simd.broadcast)
def _type_broadcast(_: Any) -> Any:
    return lambda number: VectorType(number)


@lower_builtin(simd.broadcast, types.Float)
def _broadcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _as_vector(context, builder, arguments[0], signature.args[0], signature.return_type)


@type_callable(simd.greater)
def _type_greater(_: Any) -> Any:
    return lambda first, second: types.int64 if first == second else None


@lower_builtin(simd.greater, VectorType, VectorType)
def _greater(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered(">", *arguments), ir.IntType(signature.args[0].lanes))
    return builder.zext(bits, ir.IntType(64))


@type_callable(simd.sum_lanes)
def _type_sum_lanes(_: Any) -> Any:
    return lambda vector: vector.dtype


@lower_builtin(simd.sum_lanes, VectorType)
def _sum_lanes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector = arguments[0]
    while (count := vector.type.count // 2) > 0:  # add the upper half to the lower
        halves = [ir.VectorType(ir.IntType(32), count)(list(range(start, start + count))) for start in (0, count)]
        vector = builder.fadd(*(builder.shuffle_vector(vector, vector, lanes) for lanes in halves))
    return builder.extract_element(vector, ir.IntType(32)(0))


def _define_lanewise(function: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    """Define a function of two vectors, or of a vector and a number, from the instructions that `emit` builds."""

    def result(first: Any, second: Any) -> Any:
        vectors = {each for each in (first, second) if isinstance(each, VectorType)}
        return vectors.pop() if len(vectors) == 1 else None

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        typed = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *each, signature.return_type) for each in typed))

    type_callable(function)(lambda _: result)
    for operands in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(function, *operands)(lower)


for _function in (operator.add, operator.iadd):
    _define_lanewise(_function, ir.IRBuilder.fadd)
for _function in (operator.sub, operator.isub):
    _define_lanewise(_function, ir.IRBuilder.fsub)
_define_lanewise(operator.mul, ir.IRBuilder.fmul)
_define_lanewise(simd.maximum, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_define_lanewise(simd.minimum, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
