"""Explicit SIMD vectors of eight float64 lanes, for loops too short to auto-vectorize well. Only kernels can use them.

Vectors support +, − and × with vectors and with scalars, which are broadcast. On a CPU with narrower registers, LLVM
splits each operation.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from pusu.native.intrinsics import emit_vector_pointer

LANES = 8

_FLOAT_VECTOR, _INT_VECTOR = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(ir.IntType(64), LANES)


def round_up_to_lanes(size: int) -> int:
    return -(-size // LANES) * LANES


def allocate_aligned(*shape: int) -> np.ndarray:
    """Zeros aligned to a cache line, so that no vector load or store spans two lines."""
    buffer = np.zeros((size := math.prod(shape)) + LANES)
    start = -buffer.ctypes.data // 8 % LANES
    return buffer[start : start + size].reshape(shape)


class _LanesType(types.Type):
    """The Numba type of a vector. Its methods are part of the cache key of every kernel that uses the type."""

    def register_implementation(self) -> None:
        register_model(_LanesType)(
            lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _FLOAT_VECTOR)
        )
        for operation, instruction in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
            self._overload_operator(operation, instruction)

    def _overload_operator(self, operation: Any, instruction: str) -> None:
        apply = intrinsic(lambda _, a, b: _define_lanewise(getattr(ir.IRBuilder, instruction), a, b))
        overload(operation, inline="always")(lambda a, b: (lambda a, b: apply(a, b)) if self in (a, b) else None)


_LANES_TYPE = _LanesType("lanes")
_LANES_TYPE.register_implementation()


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(_FLOAT_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), LANES)(0))


def _define_lanewise(emit: Callable[..., Any], *argument_types: Any) -> Any:
    """The (signature, codegen) of an elementwise intrinsic. Its result is a scalar only if every argument is."""
    argument_types = tuple(_LANES_TYPE if actual == _LANES_TYPE else types.float64 for actual in argument_types)
    is_vector = _LANES_TYPE in argument_types

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if is_vector:
            args = [arg if arg.type == _FLOAT_VECTOR else _emit_broadcast(builder, arg) for arg in args]
        return emit(builder, *args)

    return (_LANES_TYPE if is_vector else types.float64)(*argument_types), codegen


@intrinsic
def load_lanes(_: Any, array: Any, index: Any) -> Any:
    """array.flat[index : index + LANES] as a vector."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(emit_vector_pointer(context, builder, signature, args, 0, _FLOAT_VECTOR), align=8)

    return _LANES_TYPE(array, types.int64), codegen


@intrinsic
def store_lanes(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], emit_vector_pointer(context, builder, signature, args, 0, _FLOAT_VECTOR), align=8)

    return types.void(array, types.int64, _LANES_TYPE), codegen


def _emit_fma(builder: Any, *args: Any) -> Any:
    value_type = args[0].type
    name = f"llvm.fma.v{LANES}f64" if value_type == _FLOAT_VECTOR else "llvm.fma.f64"
    function_type = ir.FunctionType(value_type, [value_type] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c, rounded once."""
    return _define_lanewise(_emit_fma, a, b, c)


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return reduce(builder.fadd, [builder.extract_element(args[0], ir.IntType(32)(lane)) for lane in range(LANES)])

    return types.float64(_LANES_TYPE), codegen


@intrinsic
def select_unless_nan(_: Any, cell: Any, value: Any) -> Any:
    """0 where `cell` is NaN, and `value` elsewhere."""

    def emit(builder: Any, cell: Any, value: Any) -> Any:
        return builder.select(builder.fcmp_ordered("ord", cell, cell), value, value.type(0.0))

    return _define_lanewise(emit, cell, value)


@intrinsic
def select_if_above(_: Any, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
    """`if_true` where a > b, and `if_false` elsewhere."""

    def emit(builder: Any, a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), if_true, if_false)

    return _define_lanewise(emit, a, b, if_true, if_false)


@intrinsic
def clip_lanes(_: Any, value: Any, limit: Any) -> Any:
    """`value` clipped to [−limit, limit]."""

    def emit(builder: Any, value: Any, limit: Any) -> Any:
        value = builder.select(builder.fcmp_ordered(">", value, limit), limit, value)
        return builder.select(builder.fcmp_ordered("<", value, builder.fneg(limit)), builder.fneg(limit), value)

    return _define_lanewise(emit, value, limit)


@intrinsic
def log(_: Any, value: Any) -> Any:
    """The natural logarithm of a finite `value` ≥ 1e-300, accurate to rounding error.

    For a vector, with x = 2ᵏ m, m between √½ and √2, and s = (m − 1) / (m + 1):
    ln x = k ln 2 + 2 (s + s³/3 + s⁵/5 + ...).
    """

    def emit(builder: Any, x: Any) -> Any:
        if x.type != _FLOAT_VECTOR:
            return builder.call(builder.module.declare_intrinsic("llvm.log", [x.type]), [x])
        bits = builder.bitcast(x, _INT_VECTOR)
        k = builder.ashr(builder.sub(bits, _INT_VECTOR(int(np.sqrt(0.5).view(np.int64)))), _INT_VECTOR(52))
        m = builder.bitcast(builder.sub(bits, builder.shl(k, _INT_VECTOR(52))), _FLOAT_VECTOR)
        s = builder.fdiv(builder.fsub(m, _FLOAT_VECTOR(1.0)), builder.fadd(m, _FLOAT_VECTOR(1.0)))
        square, series = builder.fmul(s, s), _FLOAT_VECTOR(2 / 19)
        for power in range(17, 0, -2):
            series = _emit_fma(builder, series, square, _FLOAT_VECTOR(2 / power))
        k = builder.sitofp(builder.trunc(k, ir.VectorType(ir.IntType(32), LANES)), _FLOAT_VECTOR)
        return _emit_fma(builder, k, _FLOAT_VECTOR(math.log(2)), builder.fmul(s, series))

    return _define_lanewise(emit, value)
