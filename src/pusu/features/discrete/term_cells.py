"""Reading the counts of one term, subword or length bin as rates, without the contribution of an excluded row.

The non-zero rates of many ids are packed into one list of cells, so that one SIMD loop computes all their logs. The
list is stored in a scratch array, as columns of `get_cell_stride` values each.
"""

from typing import NamedTuple

import numpy as np

from pusu.counts.sparse_counts import ROUNDING_TOLERANCE, SIZE_MASK, START_SHIFT, CountStorage
from pusu.native.intrinsics import select_value, to_unsigned
from pusu.native.jit import Floats, Ints, OutFloats, OutInts, inline, kernel
from pusu.native.simd import LANES, load_lanes, log, multiply_add, select_if_above, store_lanes, sum_lanes

MAX_PENDING_CELLS = 256
"""A list is processed once it has this many cells, so it stays in the CPU's first cache."""

# Documents per stored count, log(rows + added_rows), the cache epoch, and two attributes of the feature.
COUNT_SCALE, LOG_ROW_COUNT, CURRENT_EPOCH, LONG_DOCUMENT_TERMS, MIN_JOIN_COUNT = range(5)

DOCUMENT_SCALE = 256
"""A document of d terms adds DOCUMENT_SCALE / √(d + 1) to each, rounded so that counts are integers."""

SHALLOW_FACTOR = 1 / 20  # the basis function "shallow" is log(1 + SHALLOW_FACTOR × rate)


class CorpusStatistics(NamedTuple):
    """The totals that normalize a term's counts."""

    keys: OutInts  # the vocabulary's term keys; empty if every id is a word
    shares: OutFloats  # q: each class's share of all counts
    rate_factors: OutFloats  # settings[COUNT_SCALE] / q, which converts a count to a rate; then LANES zeros
    settings: OutFloats  # indexed by the constants above


class ExcludedRow(NamedTuple):
    class_index: int  # −1 if no row is excluded
    term_count: float  # the count that the row added to the id
    class_scale: float  # the factor that restores its class's total weight


@inline
def get_cell_stride(class_count: int) -> int:
    """A column's capacity: the cells of one more id fit after MAX_PENDING_CELLS, and so does a SIMD store."""
    return MAX_PENDING_CELLS + (class_count + 2 * LANES & -LANES)


@inline
def compute_increment(term_count: float, size: float, long_document_terms: float) -> float:
    """What a document adds to a term: its weight, times a count that saturates later the longer it is."""
    weight, max_repeats = max(1.0, np.rint(DOCUMENT_SCALE / np.sqrt(size + 1))), (size / long_document_terms) ** 3
    if max_repeats <= 1 or term_count <= 1:
        return weight
    return np.rint(weight * term_count * max_repeats / (term_count + max_repeats - 1))


@kernel
def fill_increments(
    offsets: Ints, term_counts: Floats, sizes: Ints, long_document_terms: float, increments: OutFloats
) -> None:
    for row in range(len(offsets) - 1):
        size = sizes[row]
        weight = compute_increment(1.0, size, long_document_terms)
        for entry in range(offsets[row], offsets[row + 1]):
            count = term_counts[to_unsigned(entry)]
            is_repeated = count > 1 and size > long_document_terms
            increments[to_unsigned(entry)] = (
                compute_increment(count, size, long_document_terms) if is_repeated else weight
            )


@inline
def exclude_row(count: float, class_index: int, excluded: ExcludedRow) -> float:
    """`count` without the excluded row's contribution. Integer masks avoid branches that would be mispredicted."""
    is_own_class = class_index == excluded.class_index
    remaining = count - excluded.term_count * is_own_class
    scale = 1 + (excluded.class_scale - 1) * is_own_class
    return remaining * scale * (remaining > ROUNDING_TOLERANCE * abs(count))


@inline
def get_slot_range(header: int, class_count: int) -> tuple[int, int]:
    """The index of an id's first slot, and the number of its slots that can belong to a class."""
    size = header >> 1 & SIZE_MASK
    return header >> START_SHIFT, size if size < class_count else class_count


@inline
def compute_strength(rate_sum: float, square_sum: float, class_count: int) -> float:
    """The dispersion of an id's rates across the classes."""
    dispersion = square_sum - rate_sum * rate_sum * (1 / class_count)
    return np.sqrt(max(dispersion, 0.0)) / (rate_sum + 2 * class_count)


@inline
def append_cells(
    storage: CountStorage,
    header: int,
    excluded: ExcludedRow,
    rate_factors: OutFloats,
    class_count: int,
    scratch: OutFloats,
    cell: int,
) -> tuple[int, float, float, float]:
    """Append an id's non-zero rates to the first column of `scratch` from `cell` on, and their classes to the second.

    Returns the next cell, and the sums of the counts, of the rates and of the squared rates.
    """
    (start, size), stride = get_slot_range(header, class_count), get_cell_stride(class_count)
    class_mask, total, rate_sum, square_sum = (header & 1) - 1, 0.0, 0.0, 0.0
    for index in range(size):
        # A dense segment's classes are not read, so their pages stay unmapped. An unused slot has a count of 0.
        class_index = storage.classes[to_unsigned(start + index & class_mask)]
        class_index = select_value((class_index >= 0) & (class_index < class_count), class_index, index)
        count = exclude_row(storage.counts[to_unsigned(start + index)], class_index, excluded)
        rate = count * rate_factors[to_unsigned(class_index)]
        scratch[to_unsigned(cell)], scratch[to_unsigned(stride + cell)] = rate, class_index
        cell, total, rate_sum, square_sum = cell + (count > 0), total + count, rate_sum + rate, square_sum + rate * rate
    return cell, total, rate_sum, square_sum


@inline
def is_vectorizable(header: int, class_count: int) -> bool:
    """Whether an id has a slot for each class, and enough of them for `write_dense_rates` to be the faster."""
    return (header & 1 == 1) & (header >> 1 & SIZE_MASK >= class_count) & (class_count >= LANES)


@inline
def write_dense_rates(
    storage: CountStorage,
    header: int,
    excluded: ExcludedRow,
    rate_factors: OutFloats,
    class_count: int,
    scratch: OutFloats,
    offset: int,
) -> tuple[float, float, float]:
    """Write the rate of every class to `scratch` from `offset` on. Returns the same sums as `append_cells`."""
    start, own = header >> START_SHIFT, excluded.class_index
    totals = sums = squares = load_lanes(rate_factors, class_count)
    for index in range(0, class_count, LANES):
        counts, factors = load_lanes(storage.counts, start + index), load_lanes(rate_factors, index)
        # This masks the lanes after the last class, and negative rounding error from subtraction.
        counts = select_if_above(counts * factors, 0.0, counts, 0.0)
        store_lanes(scratch, offset + index, counts * factors)
        totals = totals + counts
    total = sum_lanes(totals)
    if own >= 0:
        stored = storage.counts[start + own]
        remaining = exclude_row(stored, own, excluded)
        scratch[offset + own], total = remaining * rate_factors[own], total - stored + remaining
    for index in range(0, class_count, LANES):
        rates = load_lanes(scratch, offset + index)
        sums, squares = sums + rates, multiply_add(rates, rates, squares)
    return total, sum_lanes(sums), sum_lanes(squares)


@inline
def get_cell_class(scratch: OutFloats, stride: int, cell: int) -> int:
    return int(scratch[to_unsigned(stride + cell)])


@inline
def apply_log(scratch: OutFloats, source: int, target: int, size: int, factor: float) -> None:
    """scratch[target:][:size] = log(1 + factor × scratch[source:][:size]), with `size` rounded up to LANES."""
    for index in range(0, size, LANES):
        store_lanes(scratch, target + index, log(multiply_add(load_lanes(scratch, source + index), factor, 1.0)))
