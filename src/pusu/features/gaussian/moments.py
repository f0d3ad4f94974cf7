"""Weighted moments in double-double arithmetic.

`sums` is classes × 6 × columns: Σw, Σw·d and Σw·d², each as a high and a low float, where d is a value minus its
column's origin. With about 32 significant digits the variance has no catastrophic cancellation, and an outlier up to
about 1e12 standard deviations away can be subtracted exactly.
"""

from typing import Any, NamedTuple

import numpy as np

from pusu.native.jit import Floats, Floats2, Floats3, Ids, OutFloats, OutFloats3, inline, kernel
from pusu.native.simd import LANES, clip_lanes, load_lanes, multiply_add, select_unless_nan, store_lanes

COUNT, SUM, SQUARES = 0, 2, 4  # the indices of the high parts in `sums`

MAX_DISTANCE = 1e140
"""Distances from the origin are clipped to this, so that the sum of their squares is finite."""

RELATIVE_ERROR = 1e-24
"""The fraction of a sum of squares that may be rounding error."""


class Moments(NamedTuple):
    """Classes × columns. `means` are relative to the origin; `squares` is Σw(x − mean)²."""

    counts: np.ndarray
    means: np.ndarray
    squares: np.ndarray

    def pool_classes(self) -> Moments:
        counts = self.counts.sum(0)
        means = (self.counts * self.means).sum(0) / np.where(counts > 0, counts, 1)
        return Moments(counts, means, (self.squares + self.counts * (self.means - means) ** 2).sum(0))


def center_sums(sums: np.ndarray) -> Moments:
    counts = sums[:, COUNT]
    divisors = np.where(counts > 0, counts, np.inf)
    means = sums[:, SUM] / divisors
    centered = np.zeros_like(sums)
    add_shifted_sums(centered, sums, -means, 1.0)
    corrections = centered[:, SUM] / divisors
    return Moments(counts, means + corrections, centered[:, SQUARES] - corrections * centered[:, SUM])


def remove_rounding_error(sums: np.ndarray, error_bounds: np.ndarray) -> np.ndarray:
    """`sums`, replaced by those of a constant wherever Σw(x − mean)² is within `error_bounds`."""
    counts, means, squares = center_sums(sums)
    constant, at_origin = np.zeros_like(sums), sums * (np.arange(6) < SUM)[:, None]
    add_shifted_sums(constant, at_origin, means * (counts * means**2 > RELATIVE_ERROR * error_bounds), 1.0)
    return np.where((squares <= error_bounds)[:, None], constant, sums)


@inline
def _add_double(high: float, low: float, other_high: float, other_low: float) -> tuple[float, float]:
    total = high + other_high
    addend = total - high
    error = (high - (total - addend)) + (other_high - addend) + (low + other_low)
    high = total + error
    return high, error - (high - total)


@inline
def _multiply_double(high: float, low: float, factor: float) -> tuple[float, float]:
    product = high * factor
    return product, multiply_add(low, factor, multiply_add(high, factor, 0.0 - product))


@inline
def _accumulate_lanes(sums: OutFloats3, offset: int, stride: int, high: Any, low: Any) -> None:
    """Add `high` to the sums at `offset`, and `low` and the rounding error to those at `offset + stride`."""
    previous = load_lanes(sums, offset)
    total = previous + high
    addend = total - previous
    store_lanes(sums, offset, total)
    error = (previous - (total - addend)) + (high - addend) + low
    store_lanes(sums, offset + stride, load_lanes(sums, offset + stride) + error)


@kernel
def accumulate_rows(
    sums: OutFloats3,
    numbers: Floats2,
    origins: Floats,
    class_map: Ids,
    class_indices: Ids,
    weights: Floats,
    scratch: OutFloats,
) -> None:
    """Add each row to sums[class_map[class]]. `sums` and `origins` are padded to LANES, with unused values."""
    width, stride, is_weighted = numbers.shape[1], sums.shape[2], False
    for row in range(len(weights)):
        is_weighted |= weights[row] != 1
    for row in range(len(class_indices)):
        class_offset, weight = 6 * stride * class_map[class_indices[row]], weights[row]
        for column in range(0, width, LANES):
            if row * width + column + LANES <= numbers.size:
                values = load_lanes(numbers, row * width + column)
            else:
                for lane in range(width - column):
                    scratch[lane] = numbers[row, column + lane]
                values = load_lanes(scratch, 0)
            distance = select_unless_nan(values, clip_lanes(values - load_lanes(origins, column), MAX_DISTANCE))
            count, offset = select_unless_nan(values, weight), class_offset + column
            if is_weighted:
                high = distance * weight
                low = multiply_add(distance, weight, 0.0 - high)
                _accumulate_lanes(sums, offset + COUNT * stride, stride, count, -0.0)
                _accumulate_lanes(sums, offset + SUM * stride, stride, high, low)
                high, low = _multiply_double(high, low, distance)
            else:  # the same, without the error terms that are exactly zero
                store_lanes(sums, offset + COUNT * stride, load_lanes(sums, offset + COUNT * stride) + count)
                _accumulate_lanes(sums, offset + SUM * stride, stride, distance, -0.0)
                high = distance * distance
                low = multiply_add(distance, distance, 0.0 - high)
            _accumulate_lanes(sums, offset + SQUARES * stride, stride, high, low)


@kernel
def add_shifted_sums(out: OutFloats3, sums: Floats3, shifts: Floats2, sign: float) -> None:
    """Add `sign` × `sums` to `out`, with every distance d increased by its shift s.

    Σw(d + s) = Σwd + sΣw, and Σw(d + s)² = Σwd² + s(Σwd + Σw(d + s)).
    """
    for i in range(len(sums)):
        for j in range(sums.shape[2]):
            shift, source = shifts[i, j], sums[i]
            high, low = _multiply_double(source[0, j], source[1, j], shift)
            shifted_sum = _add_double(source[2, j], source[3, j], high, low)
            high, low = _add_double(source[2, j], source[3, j], shifted_sum[0], shifted_sum[1])
            high, low = _multiply_double(high, low, shift)
            shifted = (source[0, j], source[1, j]), shifted_sum, _add_double(source[4, j], source[5, j], high, low)
            for k in range(3):
                out[i, 2 * k, j], out[i, 2 * k + 1, j] = _add_double(
                    out[i, 2 * k, j], out[i, 2 * k + 1, j], sign * shifted[k][0], sign * shifted[k][1]
                )
