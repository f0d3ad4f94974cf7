"""The range that contains most of a numeric column's training values, as a hint in forms."""

import math
from typing import Protocol, runtime_checkable

import numpy as np

type Range = tuple[float, float]

_TAIL_FRACTION, _TAIL_Z_SCORE = 0.05, 1.645


@runtime_checkable
class RangeProvider(Protocol):
    def estimate_range(self, name: str) -> Range | None:
        """Approximately the 5th and 95th percentiles. None if the column is not numeric, or has no values."""


def estimate_range_from_bins(edges: list[float], bin_counts: np.ndarray) -> Range | None:
    """Bin b counts edges[b − 1] < x ≤ edges[b]."""
    if not (total := bin_counts.sum()):
        return None
    indices = bin_counts.cumsum().searchsorted([_TAIL_FRACTION * total, (1 - _TAIL_FRACTION) * total])
    bounds = np.array([edges[0], *edges, edges[-1]])
    low, high = ((bounds[indices] + bounds[indices + 1]) / 2).tolist()
    return _round_range(low, high)


def estimate_range_from_moments(mean: float, variance: float) -> Range:
    """Assumes a normal distribution."""
    radius = _TAIL_Z_SCORE * math.sqrt(variance)
    return _round_range(float(mean - radius), float(mean + radius))


def _round_range(low: float, high: float) -> Range:
    """To two significant digits of its width."""
    digits = 1 - math.floor(math.log10(high - low)) if high > low else 6
    return round(low, digits) + 0, round(high, digits) + 0  # + 0 turns −0.0 into 0.0
