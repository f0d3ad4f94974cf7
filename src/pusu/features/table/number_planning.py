"""Selecting a number column's bins from a sample."""

import math
from collections.abc import Iterator

import numpy as np

from pusu.features.table.plan import PAIR, NumberPlan
from pusu.native.jit import Floats, Ids, OutFloats, OutFloats2, OutIds, kernel

QUANTILE_BIN_COUNT = 190  # _FIXED_EDGES adds further bins
PAIR_BIN_COUNT, TRIPLE_BIN_COUNT = 12, 8
RESERVE_CUT_COUNT = 9  # of a pair axis, on each side of a first batch's range
MAX_BIN_ENTRIES = 1_000_000  # bins × classes, of all columns

# Edges avoid round fractions: a value could equal such an edge, and rounding error would then select its bin.
_EDGE_POSITION = 0.4871
_POSITIVE_EDGES = np.concatenate([np.arange(0.1213, 4, 0.25), 4.37 * 1.6 ** np.arange(12)])
_FIXED_EDGES = np.concatenate([-_POSITIVE_EDGES[::-1], _POSITIVE_EDGES])  # standardized: (edge − center) / scale
_MAX_MAGNITUDE = 1e300
_LOW_QUANTILE, _HIGH_QUANTILE = 0.0201, 0.9799
_BLOCK_COLUMNS = 16


def plan_numbers(
    names: list[str], matrix: np.ndarray, weights: np.ndarray, class_count: int, is_first_batch: bool
) -> Iterator[tuple[NumberPlan, np.ndarray]]:
    """For each column of `matrix`: its plan, and each row's slot on its pair axis."""
    total_bins = len(names) * (QUANTILE_BIN_COUNT + len(_FIXED_EDGES) + PAIR_BIN_COUNT)
    fraction = MAX_BIN_ENTRIES / (total_bins * class_count)
    bin_count = max(4, int(QUANTILE_BIN_COUNT * min(fraction, 1)))
    bin_counts = np.minimum([PAIR_BIN_COUNT, TRIPLE_BIN_COUNT, bin_count], bin_count).astype(np.int32)
    fixed_edges = _FIXED_EDGES[:: min(math.ceil(1 / fraction), len(_FIXED_EDGES) // 3)].copy()
    has_equal_weights = weights.min(initial=np.inf) == weights.max(initial=0)
    for name, column in zip(names, _iterate_columns(matrix), strict=True):
        if has_equal_weights:
            values, sorted_weights = np.sort(column), weights
        else:
            order = np.where(np.isnan(column), np.inf, column).argsort()  # NaN sorts slowly
            values, sorted_weights = column.take(order), weights.take(order)
        plan = _plan_sorted_column(name, values, sorted_weights, bin_counts, fixed_edges, is_first_batch)
        yield plan, encode_axis(plan, PAIR, column)


def _iterate_columns(matrix: np.ndarray) -> Iterator[np.ndarray]:
    """Contiguous, clipped copies. Transposing a block at a time reads each cache line of `matrix` only once."""
    for start in range(0, matrix.shape[1], _BLOCK_COLUMNS):
        block = np.ascontiguousarray(matrix[:, start : start + _BLOCK_COLUMNS])
        yield from np.ascontiguousarray(block.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE).T)


def _plan_sorted_column(
    name: str,
    values: np.ndarray,
    weights: np.ndarray,
    bin_counts: np.ndarray,
    fixed_edges: np.ndarray,
    is_first_batch: bool,
) -> NumberPlan:
    """`values` has its NaNs last, and is overwritten."""
    edge_sets, statistics = np.full((4, max(bin_counts[-1], len(fixed_edges)) + 1), np.inf), np.empty(4)
    _select_edges(weights, bin_counts, fixed_edges, values, np.empty(len(values)), edge_sets, statistics)
    edges = np.sort(edge_sets, None)  # the padding sorts last
    edges = edges[:-1][edges[1:] != edges[:-1]]
    first_bin, last_bin = edges.searchsorted(statistics[2:]).tolist()
    invalid_cuts, inner_cuts = {0, len(edges) + 1}, (edges.searchsorted(edge_sets[:2, :PAIR_BIN_COUNT]) + 1).tolist()
    pair_cuts, triple_cuts = (sorted({*cuts, first_bin, last_bin + 1} - invalid_cuts) for cuts in inner_cuts)
    if is_first_batch:
        for outside in (np.arange(1, first_bin), np.arange(last_bin + 2, len(edges) + 1)[::-1]):
            indices = np.linspace(0, len(outside), min(RESERVE_CUT_COUNT, len(outside)) + 1, endpoint=False)
            pair_cuts = sorted({*pair_cuts, *outside[indices[1:].astype(int)].tolist()})
    return NumberPlan(name, 0, statistics.item(0), statistics.item(1), pair_cuts, triple_cuts, edges.tolist())


def encode_axis(plan: NumberPlan, resolution: int, column: np.ndarray) -> np.ndarray:
    """The slot of each value of `column` on the axis of `resolution`, as int8."""
    cuts, slots = plan.pair_cuts if resolution == PAIR else plan.triple_cuts, np.zeros(len(column), np.int32)
    _count_lower_edges(np.ascontiguousarray(column), np.array([plan.edges[cut - 1] for cut in cuts], np.float64), slots)
    return slots.astype(np.int8)


@kernel
def _count_lower_edges(values: Floats, edges: Floats, slots: OutIds) -> None:
    for edge in edges:
        for row in range(len(values)):
            slots[row] += edge < values[row]
    for row in range(len(values)):
        slots[row] = slots[row] if values[row] == values[row] else len(edges) + 1


@kernel
def _select_edges(
    weights: Floats,
    bin_counts: Ids,
    fixed_edges: Floats,
    values: OutFloats,
    cumulative: OutFloats,
    edges: OutFloats2,
    statistics: OutFloats,
) -> None:
    """From sorted `values`: a row of `edges` for each of `bin_counts`, and a last row from `fixed_edges`.

    `statistics` gets the center, scale, minimum and maximum. The first two are the mean and standard deviation,
    winsorized at 2% on each side unless that leaves a constant. A column with no value is treated as one 0.
    """
    size, total, previous = 0, 0.0, math.nan
    for i in range(len(values)):  # reduces `values` to the distinct ones, with the weight up to and including each
        if values[i] != values[i]:
            break
        size, previous, total = size + (1 if values[i] != previous else 0), values[i], total + weights[i]
        values[np.uint32(size - 1)], cumulative[np.uint32(size - 1)] = previous, total
    if not size:
        size, total, values[0], cumulative[0] = 1, 1.0, 0.0, 1.0

    first, last = 0, size - 1
    while cumulative[first] < _LOW_QUANTILE * total:
        first += 1
    while last > 0 and cumulative[last - 1] >= _HIGH_QUANTILE * total:
        last -= 1
    low, high = (values[0], values[size - 1]) if first == last else (values[first], values[last])
    center, scale = low, abs(low) if low else 1.0
    if low < high:
        mean = squares = below = 0.0
        for i in range(size):
            value = (min(max(values[i], low), high) - low) / (high - low)
            mean, squares = mean + (cumulative[i] - below) * value, squares + (cumulative[i] - below) * value * value
            below = cumulative[i]
        mean /= total
        deviation = math.sqrt(max(squares / total - mean * mean, 0.0))
        center, scale = low + mean * (high - low), max(deviation * (high - low), 1 / _MAX_MAGNITUDE)
    statistics[0], statistics[1], statistics[2], statistics[3] = center, scale, values[0], values[size - 1]
    for i in range(len(fixed_edges)):
        edges[len(bin_counts), i] = min(max(center + scale * fixed_edges[i], -_MAX_MAGNITUDE), _MAX_MAGNITUDE)

    # Quantiles are half by rows and half by distinct values, so a zero-inflated column still resolves its other values.
    below, row_factor, value_factor = 0.0, 0.25 / total, 0.5 / size
    for i in range(size):
        cumulative[i], below = (below + cumulative[i]) * row_factor + (i + 0.5) * value_factor + 1e-7, cumulative[i]
    for row in range(len(bin_counts)):
        # An edge goes in each gap between values where the quantile reaches a multiple of 1 / bin_count.
        bin_count, edge_count = bin_counts[row], 0
        threshold = int(cumulative[0] * bin_count) + 1.0
        for i in range(1, size):
            if size <= bin_count or cumulative[i] * bin_count >= threshold:
                edges[row, edge_count] = values[i - 1] + _EDGE_POSITION * (values[i] - values[i - 1])
                threshold, edge_count = int(cumulative[i] * bin_count) + 1.0, edge_count + 1
