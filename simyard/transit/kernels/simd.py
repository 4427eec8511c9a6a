"""SIMD intrinsics for kernels, on 128 bytes of a matrix row at a time.

Numba's vectorizer neither keeps a running minimum in registers nor has a saturating add. LLVM lowers these
intrinsics to the processor's instruction set. Matrices are C-contiguous, have rows padded to whole vectors, and
hold unsigned integers or floats.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils, types
from numba.extending import intrinsic as untyped_intrinsic
from numba.extending import models, overload, register_model

from simyard.transit.definitions import Array

VECTOR_BYTES = 128

intrinsic = cast(Callable[[Any], Callable[..., Any]], untyped_intrinsic)


def allocate_aligned(shape: tuple[int, ...], dtype: type | np.dtype) -> Array:
    """Allocate zeros that start at a multiple of `VECTOR_BYTES`. A load across cache lines is slow."""
    buffer = np.zeros(np.prod(shape) * np.dtype(dtype).itemsize + VECTOR_BYTES, np.uint8)
    offset = -buffer.ctypes.data % VECTOR_BYTES
    return buffer[offset : offset - VECTOR_BYTES].view(dtype).reshape(shape)


class _VectorType(types.Type):
    def __init__(self, element: Any, count: int = 0) -> None:
        self.element, self.count = element, count or 8 * VECTOR_BYTES // element.bitwidth
        super().__init__(f"Vector({element}, {self.count})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        vector = ir.VectorType(manager.lookup(vector_type.element).get_value_type(), vector_type.count)
        super().__init__(manager, vector_type, vector)  # type: ignore[no-untyped-call]


def _emit_address(context: Any, builder: Any, matrix_type: Any, arguments: Any, count: int) -> Any:
    matrix, row, column = arguments[:3]
    array = context.make_array(matrix_type)(context, builder, matrix)
    pointer = cgutils.get_item_pointer(context, builder, matrix_type, array, [row, column])
    return builder.bitcast(pointer, ir.VectorType(context.get_value_type(matrix_type.dtype), count).as_pointer())


def _emit_broadcast(builder: Any, scalar: Any, count: int) -> Any:
    in_first_lane = builder.insert_element(ir.VectorType(scalar.type, count)(None), scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(in_first_lane, in_first_lane, ir.VectorType(cgutils.int32_t, count)(None))


def _emit_add(builder: Any, vector: Any, scalar: Any) -> Any:
    ir_type, broadcast = vector.type, _emit_broadcast(builder, scalar, vector.type.count)
    if not isinstance(ir_type.element, ir.IntType):
        return builder.fadd(vector, broadcast)
    name = f"llvm.uadd.sat.v{ir_type.count}{ir_type.element}"
    add = cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir_type, [ir_type, ir_type]), name)
    return builder.call(add, [vector, broadcast])


def _emit_min(builder: Any, first: Any, second: Any) -> Any:
    compare = builder.icmp_unsigned if isinstance(first.type.element, ir.IntType) else builder.fcmp_ordered
    return builder.select(compare("<", first, second), first, second)


def _get_max_value(element: Any) -> float:
    return float("inf") if isinstance(element, types.Float) else int(element.maxval)


@intrinsic
def load_vector(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Load the vector that starts at `matrix[row, column]`."""
    vector_type = _VectorType(matrix.dtype)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_emit_address(context, builder, matrix, arguments, vector_type.count), align=1)

    return vector_type(matrix, types.intp, types.intp), emit


@intrinsic
def store_vector(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Store a vector, starting at `matrix[row, column]`."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[3], _emit_address(context, builder, matrix, arguments, vector.count), align=1)

    return types.void(matrix, types.intp, types.intp, vector), emit


@intrinsic
def relax_vector(_: Any, current: Any, offset: Any, onward: Any) -> Any:
    """Return `min(current, offset + onward)` in each lane, for a scalar `offset`. Integer addition saturates."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _emit_min(builder, _emit_add(builder, arguments[2], arguments[1]), arguments[0])

    return current(current, current.element, onward), emit


@intrinsic
def get_unreachable_time(_: Any, matrix: Any) -> Any:
    """Return a matrix's sentinel for a missing path: infinity, or the largest integer."""
    return matrix.dtype(matrix), lambda context, *_: context.get_constant(matrix.dtype, _get_max_value(matrix.dtype))


@intrinsic
def get_lane_count(_: Any, matrix: Any) -> Any:
    """Return the number of a matrix's elements in one vector."""
    return types.intp(matrix), lambda context, *_: context.get_constant(types.intp, _VectorType(matrix.dtype).count)


@intrinsic
def create_accumulator(_: Any, matrix: Any) -> Any:
    """Return a float32 zero vector with a matrix's lane count."""
    sums = _VectorType(types.float32, _VectorType(matrix.dtype).count)
    return sums(matrix), lambda context, *_: context.get_value_type(sums)(None)


def _emit_weighted_add(context: Any, builder: Any, weights: Any, arguments: Any, values: Any) -> Any:
    if isinstance(values.type.element, ir.IntType):
        values = builder.uitofp(values, arguments[0].type)
    factors = builder.load(_emit_address(context, builder, weights, arguments[1:], values.type.count), align=1)
    return builder.fadd(arguments[0], builder.fmul(factors, values, flags=["contract"]), flags=["contract"])


@intrinsic
def accumulate_times(_: Any, sums: Any, weights: Any, row: Any, column: Any, times: Any, unreachable_time: Any) -> Any:
    """Return `sums + weights[row, column:] * times` in float32, with `unreachable_time` for missing paths."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        values, is_float = arguments[4], isinstance(times.element, types.Float)
        sentinel = _emit_broadcast(
            builder, context.get_constant(times.element, _get_max_value(times.element)), times.count
        )
        is_missing = (builder.fcmp_ordered if is_float else builder.icmp_unsigned)("==", values, sentinel)
        values = values if is_float else builder.uitofp(values, arguments[0].type)
        values = builder.select(is_missing, _emit_broadcast(builder, arguments[5], times.count), values)
        return _emit_weighted_add(context, builder, weights, arguments, values)

    return sums(sums, weights, types.intp, types.intp, times, types.float32), emit


@intrinsic
def accumulate_savings(
    _: Any, sums: Any, weights: Any, row: Any, column: Any, before: Any, after: Any, unreachable_time: Any
) -> Any:
    """Return `sums + weights[row, column:] * max(before - after, 0)`, with times capped at `unreachable_time`."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        capped = _emit_min(builder, arguments[4], _emit_broadcast(builder, arguments[6], before.count))
        subtract = builder.fsub if isinstance(before.element, types.Float) else builder.sub
        return _emit_weighted_add(
            context, builder, weights, arguments, subtract(capped, _emit_min(builder, arguments[5], capped))
        )

    return sums(sums, weights, types.intp, types.intp, before, after, before.element), emit


@intrinsic
def sum_lanes(_: Any, sums: Any) -> Any:
    """Sum the lanes pairwise in float64, in the same order on every processor."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        values = builder.fpext(arguments[0], ir.VectorType(ir.DoubleType(), sums.count))
        while (half := values.type.count // 2) > 0:
            masks = (ir.VectorType(cgutils.int32_t, half)(list(range(first, first + half))) for first in (0, half))
            values = builder.fadd(*(builder.shuffle_vector(values, values, mask) for mask in masks))
        return builder.extract_element(values, cgutils.int32_t(0))

    return types.float64(sums), emit


@intrinsic
def add_delay(_: Any, times: Any, delay: Any) -> Any:
    """Return `times + delay` in each lane. Integer addition saturates."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _emit_add(builder, arguments[0], arguments[1])

    return times(times, times.element), emit


def _emit_operand(context: Any, builder: Any, value: Any, value_type: Any, vector_type: _VectorType) -> Any:
    """Return a vector as it is, and a scalar in every lane."""
    if isinstance(value_type, _VectorType):
        return value
    return _emit_broadcast(builder, context.cast(builder, value, value_type, vector_type.element), vector_type.count)


def _define_operator(python_operator: Callable[..., Any], instruction: str) -> None:
    """Define an arithmetic operator on float vectors. Either operand may be a scalar."""

    @intrinsic
    def apply_operator(_: Any, first: Any, second: Any) -> Any:
        vector = first if isinstance(first, _VectorType) else second

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = zip(arguments, signature.args, strict=True)
            return getattr(builder, instruction)(*(_emit_operand(context, builder, *item, vector) for item in operands))

        return vector(first, second), emit

    def select_implementation(first, second):  # type: ignore[no-untyped-def]  # Numba compares the two signatures.
        if isinstance(first, _VectorType) or isinstance(second, _VectorType):
            return lambda first, second: apply_operator(first, second)
        return None

    overload(python_operator)(select_implementation)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def fill_vector(_: Any, value: Any) -> Any:
    """Return a float64 vector with `value` in every lane."""
    vector = _VectorType(types.float64)
    return vector(types.float64), lambda _, builder, __, arguments: _emit_broadcast(builder, arguments[0], vector.count)


@intrinsic
def select_less(_: Any, left: Any, right: Any, if_less: Any, otherwise: Any) -> Any:
    """Return `if_less if left < right else otherwise` in each lane of float vectors. All but one may be scalars."""
    vector = next(item for item in (left, right, if_less, otherwise) if isinstance(item, _VectorType))

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = [
            _emit_operand(context, builder, *item, vector) for item in zip(arguments, signature.args, strict=True)
        ]
        return builder.select(builder.fcmp_ordered("<", *operands[:2]), *operands[2:])

    return vector(left, right, if_less, otherwise), emit
