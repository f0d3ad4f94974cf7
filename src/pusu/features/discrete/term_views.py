"""The views that `auto` computes from a term's counts. docs/auto.md gives the formulas.

A view is a coefficient of the term times a basis function of its count in a class, of the form log(1 + x).
Every basis function is zero for a zero count, so the cost is proportional to the number of non-zero counts.
"""

from typing import Any, NamedTuple

import numpy as np

from pusu.counts.score_cache import EPOCH, SCALAR, ScoreCache, compute_damping, find_stale_ids
from pusu.counts.sparse_counts import START_SHIFT, CountStorage, get_count
from pusu.features.discrete.term_cells import (
    COUNT_SCALE,
    CURRENT_EPOCH,
    LOG_ROW_COUNT,
    LONG_DOCUMENT_TERMS,
    MAX_PENDING_CELLS,
    MIN_JOIN_COUNT,
    SHALLOW_FACTOR,
    CorpusStatistics,
    ExcludedRow,
    append_cells,
    apply_log,
    compute_strength,
    exclude_row,
    get_cell_class,
    get_cell_stride,
    get_slot_range,
    is_vectorizable,
    write_dense_rates,
)
from pusu.native.intrinsics import BLOCK_SIZE, count_trailing_zeros, fence, prefetch, shift_right, to_unsigned
from pusu.native.jit import Floats, Ids, Ints, OutBytes, OutFloats, OutInts, OutViews, inline, kernel
from pusu.native.simd import LANES, load_lanes, multiply_add, store_lanes, sum_lanes
from pusu.text.vocabulary import ID_MASK, PAIR, SUFFIX_WORD, TERM_TYPE_COUNT, TRIPLE

# The views of each group of terms are the lanes of one SIMD vector. These are the indices of the first lanes.
WORD_VIEWS, NGRAM_VIEWS, POSITIONAL_VIEWS, TERM_VIEW_COUNT = range(0, 4 * LANES, LANES)

# With r the rate, n the count and e the count that an n-gram's parts predict, the basis functions are log(1 + x) of:
_STEEP, _SHALLOW, _MEDIUM, _COUNT, _BASIS_COUNT = range(5)  # 5r, r / 20, r / 2, n
_STEEP_LIFT, _SHALLOW_LIFT = _SHALLOW, _MEDIUM  # for n-grams: n / 2e, n / 20e

# The scratch array has the two columns of `append_cells`, one for each basis function, and two for the cells of a part.
# Then it has a log for each term of a block, and a record for each: LANES coefficients by basis, and these fields.
_PART_COLUMN, _COLUMN_COUNT = 2 + _BASIS_COUNT, 4 + _BASIS_COUNT
_CELL_END, _GROUP, _STRENGTH = range(_BASIS_COUNT * LANES, _BASIS_COUNT * LANES + 3)
_RECORD_SIZE = (_BASIS_COUNT + 1) * LANES

_MEMO_SLOTS, _MEMO_FIELDS = 1 << 12, 3


class RowParts(NamedTuple):
    """What the n-grams of an excluded row need to know of their parts. Empty if no row is excluded."""

    counts: OutFloats  # by id, what the row added; empty if that is the same for all its terms
    memo: OutFloats  # a direct-mapped cache of (row << 30 | id) + 1, total and strength
    row: int


def get_scratch_size(class_count: int) -> int:
    return _get_record.py_func(get_cell_stride.py_func(class_count), BLOCK_SIZE)  # type: ignore[attr-defined]


def allocate_memo() -> np.ndarray:
    return np.zeros(_MEMO_FIELDS * _MEMO_SLOTS)


@inline
def _get_record(stride: int, index: int) -> int:
    return _COLUMN_COUNT * stride + BLOCK_SIZE + _RECORD_SIZE * index


@inline
def _has_log_counts(statistics: CorpusStatistics) -> bool:
    """For count matrices and format 1, views of log(1 + n) replace two views, and n-grams have an eighth."""
    return statistics.settings[LONG_DOCUMENT_TERMS] == np.inf


@kernel
def _summarize_part(
    storage: CountStorage, statistics: CorpusStatistics, term: int, excluded: ExcludedRow, scratch: OutFloats
) -> tuple[float, float]:
    """The total and the strength of a part of an n-gram."""
    class_count = len(statistics.shares)
    cell, header, factors = _PART_COLUMN * get_cell_stride(class_count), storage.headers[term], statistics.rate_factors
    if is_vectorizable(header, class_count):
        total, rate_sum, square_sum = write_dense_rates(storage, header, excluded, factors, class_count, scratch, cell)
    else:
        _, total, rate_sum, square_sum = append_cells(storage, header, excluded, factors, class_count, scratch, cell)
    return total * statistics.settings[COUNT_SCALE], compute_strength(rate_sum, square_sum, class_count)


@inline
def _read_part(
    storage: CountStorage,
    statistics: CorpusStatistics,
    term: int,
    excluded: ExcludedRow,
    parts: RowParts,
    scratch: OutFloats,
) -> tuple[float, float, ExcludedRow]:
    """The total and the strength of a part of an n-gram, and the excluded row's contribution to it."""
    counts, memo, row = parts
    if len(counts):
        excluded = ExcludedRow(excluded.class_index, counts[term], excluded.class_scale)
    slot = _MEMO_FIELDS * (term & _MEMO_SLOTS - 1)
    if len(memo) and memo[slot] == (row << 30 | term) + 1:
        return memo[slot + 1], memo[slot + 2], excluded
    total, strength = _summarize_part(storage, statistics, term, excluded, scratch)
    return total, strength, excluded


@kernel
def compute_term_block(
    storage: CountStorage,
    statistics: CorpusStatistics,
    ids: Ids,
    pending: int,
    excluded: ExcludedRow,
    excluded_counts: Floats,
    parts: RowParts,
    scratch: OutFloats,
) -> int:
    """Write to `scratch` the cells and records of the first of `ids` in the mask `pending`, until it is full.

    `excluded_counts` is parallel to `ids`, or empty. Returns the number of records.
    """
    keys, shares, rate_factors, settings = statistics
    count_scale, class_count, has_log_counts = settings[COUNT_SCALE], len(shares), _has_log_counts(statistics)
    stride, cell, record_count = get_cell_stride(class_count), 0, 0
    logs, ratios, counts = _COLUMN_COUNT * stride, (2 + _SHALLOW) * stride, (2 + _COUNT) * stride
    while pending and cell < MAX_PENDING_CELLS:
        index, pending = count_trailing_zeros(pending), pending & pending - 1
        term, first, record = ids[index], cell, _get_record(stride, record_count)
        key = keys[term] if term < len(keys) else 0
        term_type = key >> 60 & TERM_TYPE_COUNT - 1
        if len(excluded_counts):
            excluded = ExcludedRow(excluded.class_index, excluded_counts[index], excluded.class_scale)
        cell, total, rate_sum, square_sum = append_cells(
            storage, storage.headers[term], excluded, rate_factors, class_count, scratch, cell
        )
        if key < 0 and excluded.class_index >= 0 and settings[MIN_JOIN_COUNT] > 0:
            own_count = get_count(storage, storage.headers[term], excluded.class_index)
            own_count = exclude_row(own_count, excluded.class_index, excluded)
            if total - own_count + own_count / excluded.class_scale <= settings[MIN_JOIN_COUNT]:
                cell, total, rate_sum, square_sum = first, 0.0, 0.0, 0.0  # the term limit would have dropped it
        total, strength = total * count_scale, compute_strength(rate_sum, square_sum, class_count)
        if len(parts.memo) and term_type <= PAIR:
            slot = _MEMO_FIELDS * (term & _MEMO_SLOTS - 1)
            parts.memo[slot], parts.memo[slot + 1], parts.memo[slot + 2] = (parts.row << 30 | term) + 1, total, strength
        for basis in range(_BASIS_COUNT):
            store_lanes(scratch, record + basis * LANES, load_lanes(rate_factors, class_count))
        group, rarity, log_argument = WORD_VIEWS, 2 / (total + 2), total
        if PAIR <= term_type <= TRIPLE and cell > first:
            left, right = key >> 30 & ID_MASK, key & ID_MASK
            left_total, left_strength, left_excluded = _read_part(storage, statistics, left, excluded, parts, scratch)
            right_total, right_strength, right_excluded = _read_part(
                storage, statistics, right, excluded, parts, scratch
            )
            left_scale, right_scale = 1 / (left_total + 2), 1 / (right_total + 2)
            for each in range(first, cell):
                class_index = get_cell_class(scratch, stride, each)
                left_count = get_count(storage, storage.headers[left], class_index)
                right_count = get_count(storage, storage.headers[right], class_index)
                share = shares[to_unsigned(class_index)]
                expected = (exclude_row(left_count, class_index, left_excluded) * count_scale + 2 * share) * left_scale
                expected += (
                    exclude_row(right_count, class_index, right_excluded) * count_scale + 2 * share
                ) * right_scale
                scratch[to_unsigned(counts + each)] = count = scratch[to_unsigned(each)] * share
                scratch[to_unsigned(ratios + each)] = ratio = count / expected
                scratch[to_unsigned(ratios + stride + each)] = ratio * 0.1
            group, log_argument = NGRAM_VIEWS, min(left_total, right_total)
            cohesion = total / (log_argument + 1)
            scratch[record + _STEEP_LIFT * LANES] = strength / 2
            scratch[record + _STEEP_LIFT * LANES + 1] = min(left_strength, right_strength) / 2
            scratch[record + _SHALLOW_LIFT * LANES + 2] = max(left_strength, right_strength)
            scratch[record + _SHALLOW_LIFT * LANES + 3] = cohesion
            scratch[record + _STEEP * LANES + 4] = cohesion / 4
            scratch[record + _STEEP * LANES + 6] = 0.0 if has_log_counts else 0.25
            scratch[record + _COUNT * LANES + 6], scratch[record + _COUNT * LANES + 7] = strength, rarity
        else:
            excess = 0.0
            for each in range(first, cell):
                rate, share = scratch[to_unsigned(each)], shares[to_unsigned(get_cell_class(scratch, stride, each))]
                scratch[to_unsigned(counts + each)], excess = rate * share, max(excess, (rate - total) * share)
                scratch[to_unsigned(ratios + each)] = rate * SHALLOW_FACTOR
                scratch[to_unsigned(ratios + stride + each)] = rate * 0.5
            if term_type:
                group = POSITIONAL_VIEWS
                scratch[record + _STEEP * LANES + (term_type == SUFFIX_WORD)] = excess * rarity / 8
            else:
                scratch[record + _SHALLOW * LANES], scratch[record + _SHALLOW * LANES + 1] = strength, rarity
                scratch[record + _STEEP * LANES + 3] = excess * rarity / 8
                scratch[record + (_COUNT if has_log_counts else _MEDIUM) * LANES + 5] = 1
        scratch[record + _CELL_END], scratch[record + _GROUP], scratch[record + _STRENGTH] = cell, group, strength
        scratch[logs + record_count], record_count = log_argument, record_count + 1
    apply_log(scratch, logs, logs, record_count, 1.0)
    for index in range(record_count):
        record, log_total = _get_record(stride, index), scratch[logs + index]
        frequency = log_total * (scratch[record + _GROUP] == WORD_VIEWS) / 4
        scratch[record + _SHALLOW * LANES + 2] = frequency
        scratch[record + _STEEP * LANES + 4] += frequency / 4
        scratch[record + _STEEP * LANES + 5] = (
            log_total * (0.25 / settings[LOG_ROW_COUNT]) * (scratch[record + _GROUP] == NGRAM_VIEWS)
        )
    for basis in range(_BASIS_COUNT if has_log_counts else _COUNT):
        column = (2 + basis) * stride
        apply_log(scratch, 0 if basis == _STEEP else column, column, cell, 5.0 if basis == _STEEP else 1.0)
    return record_count


@inline
def _prefetch_parts(storage: CountStorage, keys: OutInts, ids: Ids, block: int, mask: int) -> None:
    """Prefetch the keys of the terms in `mask`, then their parts' counts, so that the cache misses overlap."""
    for stage in range(2):
        pending = mask
        while pending:
            term, pending = ids[block + count_trailing_zeros(pending)], pending & pending - 1
            if stage == 0:
                prefetch(keys, term)
            elif term < len(keys) and keys[term] < 0:
                for part in (keys[term] >> 30 & ID_MASK, keys[term] & ID_MASK):
                    start = storage.headers[part] >> START_SHIFT
                    prefetch(storage.classes, start)
                    for cache_line in range(3):
                        prefetch(storage.counts, start + cache_line * LANES)


@inline
def _combine_coefficients(scratch: OutFloats, record: int, basis: int, view_weights: Floats) -> float:
    """Σ view weight × coefficient over the views of a term's group, for one basis function."""
    weights = load_lanes(view_weights, int(scratch[record + _GROUP]))
    return sum_lanes(load_lanes(scratch, record + basis * LANES) * weights)


@inline
def _combine_bases(
    scratch: OutFloats, stride: int, cell: int, has_log_counts: bool, steep: Any, shallow: Any, medium: Any, count: Any
) -> Any:
    """Σ coefficient × basis function for one cell. A coefficient is a scalar, or has a lane for each view."""
    cell += 2 * stride
    total = steep * scratch[to_unsigned(cell + _STEEP * stride)]
    total = multiply_add(shallow, scratch[to_unsigned(cell + _SHALLOW * stride)], total)
    total = multiply_add(medium, scratch[to_unsigned(cell + _MEDIUM * stride)], total)
    return multiply_add(count, scratch[to_unsigned(cell + _COUNT * stride)], total) if has_log_counts else total


@kernel
def derive_term_scores(
    storage: CountStorage,
    statistics: CorpusStatistics,
    cache: ScoreCache,
    ids: Ids,
    view_weights: Floats,
    scratch: OutFloats,
) -> None:
    """Cache the weighted sum of views of each stale id. Concurrent calls are safe, as they write identical values."""
    values, metadata = cache
    epoch, class_count = statistics.settings[CURRENT_EPOCH], len(statistics.shares)
    stride, empty, has_log_counts = get_cell_stride(class_count), scratch[:0], _has_log_counts(statistics)
    for block in range(0, len(ids), BLOCK_SIZE):
        pending = find_stale_ids(storage, cache, ids, block, epoch)
        _prefetch_parts(storage, statistics.keys, ids, block, pending)
        while pending:
            record_count = compute_term_block(
                storage, statistics, ids[block:], pending, ExcludedRow(-1, 0.0, 1.0), empty, RowParts(empty, empty, 0),
                scratch,
            )  # fmt: skip
            cell = 0
            for index in range(record_count):
                term, pending = ids[block + count_trailing_zeros(pending)], pending & pending - 1
                record, (start, size) = _get_record(stride, index), get_slot_range(storage.headers[term], class_count)
                steep = _combine_coefficients(scratch, record, _STEEP, view_weights)
                shallow = _combine_coefficients(scratch, record, _SHALLOW, view_weights)
                medium = _combine_coefficients(scratch, record, _MEDIUM, view_weights)
                count = _combine_coefficients(scratch, record, _COUNT, view_weights)
                for slot in range(start, start + size):
                    value = _combine_bases(scratch, stride, cell, has_log_counts, steep, shallow, medium, count)
                    is_counted = storage.counts[to_unsigned(slot)] > 0
                    values[to_unsigned(slot)], cell = value if is_counted else 0.0, cell + is_counted
                metadata[term, SCALAR] = scratch[record + _STRENGTH]
                fence("release")
                metadata[term, EPOCH] = epoch
    fence("acquire")


@kernel
def compute_leave_one_out_views(
    storage: CountStorage,
    statistics: CorpusStatistics,
    offsets: Ints,
    ids: Ids,
    amounts: Floats,
    class_indices: Ints,
    excluded_counts: Floats,
    class_scales: Floats,
    view_indices: Ints,
    part_counts: OutFloats,
    memo: OutFloats,
    scratch: OutFloats,
    sums: OutFloats,
    is_unknown: OutBytes,
    views: OutViews,
) -> None:
    """Fill `views` (`view_indices` × rows × classes), with each row's `excluded_counts` (by entry) subtracted.

    `sums` must contain TERM_VIEW_COUNT zeros for each class, and `part_counts` a slot for each id unless each row adds
    the same to all its terms. `is_unknown`, by id, is set to 1 for each word that has no count left.
    """
    class_count, has_log_counts = len(statistics.shares), _has_log_counts(statistics)
    stride, prefetched_end = get_cell_stride(class_count), 0
    for row in range(len(class_indices)):
        entry, end, square_sum = offsets[row], offsets[row + 1], 0.0
        for index in range(entry, end if len(part_counts) else 0):
            part_counts[ids[index]] = excluded_counts[index]
        excluded, parts = ExcludedRow(class_indices[row], 0.0, class_scales[row]), RowParts(part_counts, memo, row)
        while entry < end:
            while prefetched_end < min(entry + 2 * BLOCK_SIZE, len(ids)):
                prefetch(storage.headers, ids[prefetched_end])
                prefetch(statistics.keys, ids[prefetched_end])
                start = storage.headers[ids[max(prefetched_end - BLOCK_SIZE, 0)]] >> START_SHIFT
                prefetch(storage.counts, start)
                prefetch(storage.classes, start)
                prefetched_end += 1
            mask, cell = shift_right(-1, BLOCK_SIZE - min(end - entry, BLOCK_SIZE)), 0
            record_count = compute_term_block(
                storage, statistics, ids[entry:], mask, excluded, excluded_counts[entry:], parts, scratch
            )
            for index in range(record_count):
                record, amount = _get_record(stride, index), amounts[entry + index]
                cell_end, group = int(scratch[record + _CELL_END]), int(scratch[record + _GROUP])
                square_sum += (amount * scratch[record + _STRENGTH]) ** 2
                if group == WORD_VIEWS:
                    is_unknown[ids[entry + index]] |= cell_end == cell
                steep = load_lanes(scratch, record + _STEEP * LANES)
                shallow = load_lanes(scratch, record + _SHALLOW * LANES)
                medium = load_lanes(scratch, record + _MEDIUM * LANES)
                count = load_lanes(scratch, record + _COUNT * LANES)
                for each in range(cell, cell_end):
                    offset = TERM_VIEW_COUNT * get_cell_class(scratch, stride, each) + group
                    lanes = _combine_bases(scratch, stride, each, has_log_counts, steep, shallow, medium, count)
                    store_lanes(sums, offset, multiply_add(lanes, amount, load_lanes(sums, offset)))
                cell = cell_end
            entry += record_count
        damping = compute_damping(square_sum)
        for view in range(len(view_indices)):
            for class_index in range(class_count):
                offset = TERM_VIEW_COUNT * class_index + view_indices[view]
                views[view, row, class_index] = damping * sums[to_unsigned(offset)]
        for index in range(len(sums)):
            sums[index] = 0
