"""A number's bins, merged into a few labeled ranges for inspection."""

import math
from typing import Any

import numpy as np

from pusu.features.summaries import ValueCounts, format_ranges
from pusu.features.table.plan import NumberPlan
from pusu.messages import Message

MAX_RANGE_COUNT = 8


def summarize_bins(number: NumberPlan, bin_counts: np.ndarray) -> ValueCounts:
    """Ranges of approximately equal frequency, then the missing value. `bin_counts` is bins × classes."""
    nonempty = np.flatnonzero(bin_counts[:-1].any(1))
    totals, is_merged = bin_counts[nonempty].sum(1), len(nonempty) > MAX_RANGE_COUNT
    range_indices = (totals.cumsum() - totals / 2) * MAX_RANGE_COUNT // totals.sum() if is_merged else nonempty
    starts = nonempty[np.diff(range_indices, prepend=-1) > 0]
    cuts = [number.edges[start - 1] for start in starts[1:]]
    gaps = np.minimum(np.diff(cuts, prepend=-np.inf), np.diff(cuts, append=np.inf)).clip(None, number.scale)
    labels: list[Any] = format_ranges(list(map(_round_down, cuts, gaps.tolist(), strict=False))) if len(starts) else []
    if not is_merged:
        integer_labels = _format_integer_bins(number.edges, nonempty)
        labels = [integer or label for integer, label in zip(integer_labels, labels, strict=True)]
    counts = np.add.reduceat(bin_counts[:-1], starts) if len(starts) else bin_counts[:0]
    if bin_counts[-1].any():
        labels, counts = [*labels, None], np.vstack([counts, bin_counts[-1]])
    return ValueCounts(labels, counts, counts.sum(0))


def _format_integer_bins(edges: list[float], bins: np.ndarray) -> list[str]:
    """If all `bins` contain an integer, as those of a count do, each narrow bin is labeled by it. Others get ""."""
    lower, upper = np.array([-np.inf, *edges])[bins], np.array([*edges, np.inf])[bins]
    integers = np.floor(upper)
    is_labeled = (integers > lower).all() & (upper - lower < 0.5)
    return [
        Message(t"about {integer:.0f}") if labeled else ""
        for integer, labeled in zip(integers, is_labeled, strict=True)
    ]


def _round_down(edge: float, gap: float) -> float:
    """To within `gap` / 5. Rounding down keeps each integer on the same side of the edge."""
    unit = 10.0 ** math.floor(math.log10(max(gap / 5, abs(edge) * 1e-14, 1e-300)))
    return math.floor(edge / unit) * unit
