"""LLVM instructions that have no Python equivalent. Only kernels can call them."""

from functools import reduce
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BLOCK_SIZE = 64
"""Kernels run a branchless fast path over this many items, and record the exceptions in one 64-bit mask."""

to_unsigned = np.uint64
"""An unsigned index needs no check for negative wraparound, which lets a loop vectorize."""

_INT64, _INT8 = ir.IntType(64), ir.IntType(8)


def _emit_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, checked_count: int) -> Any:
    """The address of array[index]. With bounds checks on, `checked_count` elements from `index` must exist."""
    array = context.make_array(array_type)(context, builder, array)
    if checked_count and numba.config.BOUNDSCHECK:
        for bound in (index, builder.add(index, _INT64(checked_count - 1))):
            cgutils.do_boundscheck(context, builder, bound, array.nitems)
    return builder.gep(array.data, [index])


def emit_vector_pointer(context: Any, builder: Any, signature: Any, args: Any, position: int, vector_type: Any) -> Any:
    """A pointer to a `vector_type` at array[index], where array is args[position] and index is args[position + 1]."""
    array, index = args[position : position + 2]
    address = _emit_address(context, builder, signature.args[position], array, index, vector_type.count)
    return builder.bitcast(address, vector_type.as_pointer())


def _emit_range_check(builder: Any, vector: Any, low: int, high: int) -> Any:
    return builder.icmp_unsigned("<=", builder.sub(vector, vector.type(low)), vector.type(high - low))


@intrinsic
def load8(_: Any, data: Any, index: Any) -> Any:
    """data[index : index + 8] as one little-endian integer."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _emit_address(context, builder, data, args[0], args[1], 8)
        return builder.load(builder.bitcast(address, _INT64.as_pointer()), align=1)

    return types.int64(data, types.int64), codegen


@intrinsic
def store8(_: Any, data: Any, index: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _emit_address(context, builder, data, args[0], args[1], 8)
        builder.store(args[2], builder.bitcast(address, _INT64.as_pointer()), align=1)

    return types.void(data, types.int64, types.int64), codegen


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch array.flat[index] into the CPU cache. An out-of-bounds `index` is safe."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_emit_address(context, builder, array, args[0], args[1], 0), cgutils.voidptr_t)
        flag = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(3), flag(1)])

    return types.void(array, types.int64), codegen


@intrinsic
def fence(_: Any, ordering: Any) -> Any:
    """An "acquire" or "release" memory barrier, for a flag that publishes values to other threads."""
    if not isinstance(ordering, types.StringLiteral):
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence(ordering.literal_value)

    return types.void(ordering), codegen


@intrinsic
def count_trailing_zeros(_: Any, value: Any) -> Any:
    """Returns 64 if `value` is 0."""
    return types.int64(types.int64), lambda c, builder, s, args: builder.cttz(args[0], ir.IntType(1)(0))


@intrinsic
def shift_right(_: Any, value: Any, bits: Any) -> Any:
    """A logical (zero-filling) right shift."""
    return types.int64(types.int64, types.int64), lambda c, builder, s, args: builder.lshr(*args)


@intrinsic
def mix_hash(_: Any, a: Any, b: Any) -> Any:
    """The XOR of the high and low halves of the 128-bit product a × b."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        int128 = ir.IntType(128)
        product = builder.mul(builder.zext(args[0], int128), builder.zext(args[1], int128))
        return builder.xor(builder.trunc(product, _INT64), builder.trunc(builder.lshr(product, int128(64)), _INT64))

    return types.int64(types.int64, types.int64), codegen


@intrinsic
def match_byte_range(_: Any, data: Any, index: Any, ranges: Any) -> Any:
    """A mask of BLOCK_SIZE bits: bit i is set if data[index + i] is in one of `ranges`, inclusive pairs like "az09"."""
    if not isinstance(ranges, types.StringLiteral):
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = emit_vector_pointer(context, builder, signature, args, 0, ir.VectorType(_INT8, BLOCK_SIZE))
        block, bounds = builder.load(pointer, align=1), ranges.literal_value.encode()
        masks = [_emit_range_check(builder, block, *pair) for pair in zip(bounds[::2], bounds[1::2], strict=True)]
        return builder.bitcast(reduce(builder.or_, masks), _INT64)

    return types.int64(data, types.int64, ranges), codegen


@intrinsic
def copy_lowercase(_: Any, target: Any, target_index: Any, source: Any, source_index: Any) -> Any:
    """Copy 16 bytes, converting ASCII uppercase letters to lowercase."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector_type = ir.VectorType(_INT8, 16)
        vector = builder.load(emit_vector_pointer(context, builder, signature, args, 2, vector_type), align=1)
        is_uppercase = _emit_range_check(builder, vector, *b"AZ")
        lowercase = builder.select(is_uppercase, builder.or_(vector, vector_type(0x20)), vector)
        builder.store(lowercase, emit_vector_pointer(context, builder, signature, args, 0, vector_type), align=1)

    return types.void(target, types.int64, source, types.int64), codegen


@intrinsic
def select_value(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A branchless choice between two integers, for a `condition` that the CPU would mispredict."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = builder.select(*args)
        result.set_metadata("unpredictable", builder.module.add_metadata([]))
        return result

    return types.int64(types.boolean, types.int64, types.int64), codegen
