"""The Python equivalent of each intrinsic and NumPy function that a kernel may call, for interpreted kernels.

An array is a memoryview or, with several dimensions, a `RowList`. An integer is in the range of int64.
"""

# ruff: noqa: B912 (a broadcast scalar is an endless iterator)

import math
import operator
import re
import struct
from collections.abc import Callable, Iterable
from functools import cache, reduce
from itertools import repeat
from typing import Any

import numpy as np

from pusu.native import intrinsics, simd
from pusu.native.intrinsics import BLOCK_SIZE
from pusu.native.simd import LANES

MIN_INT, MAX_INT, _UNSIGNED_MASK = -(1 << 63), (1 << 63) - 1, (1 << 64) - 1

_INT64, _VECTOR, _BYTES16 = struct.Struct("<q"), struct.Struct(f"{LANES}d"), struct.Struct("16s")
_BLOCK = struct.Struct(f"{BLOCK_SIZE}s")


class RowList(list[Any]):
    """An array of two or more dimensions, as the list of its rows."""

    def __init__(self, array: np.ndarray) -> None:
        super().__init__(map(convert_array, array))
        self.array, self.shape, self.size = array, array.shape, array.size
        self.flat = array.reshape(-1, copy=False).data


def convert_array(array: np.ndarray) -> memoryview | RowList:
    """A view of `array` whose elements are Python numbers, which are several times faster than NumPy scalars."""
    return array.data if array.ndim == 1 else RowList(array)


def wrap_integer(value: Any) -> Any:
    """An integer modulo 2⁶⁴, as a signed value. Any other `value` is returned unchanged."""
    return (value - MIN_INT & _UNSIGNED_MASK) + MIN_INT if isinstance(value, int) else value


def store_converted(array: memoryview, index: int | slice, value: Any) -> None:
    """array[index] = value, truncating `value` to the element type."""
    np.asarray(array)[index] = np.asarray(wrap_integer(value)).astype(array.format)


def invert_value(value: int) -> int:
    return not value if isinstance(value, bool) else ~value


class _Lanes(tuple[float, ...]):
    __slots__ = ()

    def _apply_operator(self, operation: Callable[[float, float], float], other: Any) -> _Lanes:
        return _Lanes(map(operation, self, _broadcast(other)))

    def __add__(self, other: Any) -> _Lanes:
        return self._apply_operator(operator.add, other)

    def __sub__(self, other: Any) -> _Lanes:
        return self._apply_operator(operator.sub, other)

    def __rsub__(self, other: Any) -> _Lanes:
        return self._apply_operator(lambda a, b: b - a, other)

    def __mul__(self, other: Any) -> _Lanes:
        return self._apply_operator(operator.mul, other)

    __radd__, __rmul__ = __add__, __mul__


def _broadcast(value: Any) -> Iterable[float]:
    return value if type(value) is _Lanes else repeat(value)


def _define_lanewise(function: Callable[..., float]) -> Callable[..., Any]:
    def apply_function(*args: Any) -> Any:
        return _Lanes(map(function, *map(_broadcast, args))) if _Lanes in map(type, args) else function(*args)

    return apply_function


def _load_lanes(array: Any, index: int) -> _Lanes:
    return _Lanes(_VECTOR.unpack_from(array if type(array) is memoryview else array.flat, 8 * index))


def _store_lanes(array: Any, index: int, vector: _Lanes) -> None:
    _VECTOR.pack_into(array if type(array) is memoryview else array.flat, 8 * index, *vector)


_multiply_add_lanewise = _define_lanewise(math.fma)
_multiply_add_unfused = _define_lanewise(lambda a, b, c: a * b + c)


def _multiply_add(a: Any, b: Any, c: Any) -> Any:
    try:
        if type(a) is _Lanes:
            return _Lanes(
                map(math.fma, a, b if type(b) is _Lanes else repeat(b), c if type(c) is _Lanes else repeat(c))
            )
        return _multiply_add_lanewise(a, b, c)
    except OverflowError, ValueError:  # math.fma raises where the result is infinite or NaN, as in an unused lane
        return _multiply_add_unfused(a, b, c)


def _compute_log(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf if value == 0 else math.nan


def _compute_lanewise_log(value: Any) -> Any:
    return _Lanes(map(_compute_log, value)) if type(value) is _Lanes else _compute_log(value)


def _mix_hash(a: int, b: int) -> int:
    product = (a & _UNSIGNED_MASK) * (b & _UNSIGNED_MASK)
    return ((product ^ product >> 64) - MIN_INT & _UNSIGNED_MASK) + MIN_INT


@cache
def _create_digit_table(ranges: str) -> bytes:
    """For bytes.translate: the digit 1 for each byte in `ranges`, and 0 for the others."""
    pairs = re.findall(b"..", ranges.encode(), re.DOTALL)
    return bytes(b"01"[any(low <= byte <= high for low, high in pairs)] for byte in range(256))


def _match_byte_range(data: memoryview, index: int, ranges: str) -> int:
    return wrap_integer(int(_BLOCK.unpack_from(data, index)[0].translate(_create_digit_table(ranges))[::-1], 2))


def _copy_lowercase(target: memoryview, target_index: int, source: memoryview, source_index: int) -> None:
    _BYTES16.pack_into(target, target_index, _BYTES16.unpack_from(source, source_index)[0].lower())


EQUIVALENTS: dict[Any, Callable[..., Any]] = {
    intrinsics.load8: lambda data, index: _INT64.unpack_from(data, index * data.itemsize)[0],
    intrinsics.store8: lambda data, index, value: _INT64.pack_into(data, index * data.itemsize, value),
    intrinsics.count_trailing_zeros: lambda value: (value & -value).bit_length() - 1 if value else 64,
    intrinsics.shift_right: lambda value, bits: (value & _UNSIGNED_MASK) >> bits if bits else value,
    intrinsics.mix_hash: _mix_hash,
    intrinsics.match_byte_range: _match_byte_range,
    intrinsics.copy_lowercase: _copy_lowercase,
    simd.load_lanes: _load_lanes,
    simd.store_lanes: _store_lanes,
    simd.multiply_add: _multiply_add,
    simd.sum_lanes: lambda vector: reduce(operator.add, vector),
    simd.select_unless_nan: _define_lanewise(lambda cell, value: 0.0 if math.isnan(cell) else value),
    simd.select_if_above: _define_lanewise(lambda a, b, if_true, if_false: if_true if a > b else if_false),
    simd.clip_lanes: _define_lanewise(lambda value, limit: max(min(value, limit), -limit)),
    simd.log: _compute_lanewise_log,
    np.maximum: lambda a, b: b if a < b or math.isnan(b) else a,
    np.minimum: lambda a, b: b if a > b or math.isnan(b) else a,
    np.log: _compute_log,
    np.rint: lambda value: float(round(value)),
    np.float32: lambda value: float(np.float32(value)),
    np.float64: float,
    **{getattr(np, name): getattr(math, name) for name in ("exp", "isfinite", "isinf", "isnan", "log1p", "sqrt")},
}
