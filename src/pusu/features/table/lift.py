"""Scores from cell counts: the log of each class's observed rate over its expected rate.

A class's rate in a cell is its count there divided by its proportion of all rows. Excluding a row changes only the
counts of its true class, so leave-one-out needs one new score for each row and table.
"""

from typing import NamedTuple, Self

import numpy as np

from pusu.counts.sparse_counts import ROUNDING_TOLERANCE
from pusu.native.jit import Floats, Floats2, Ids, Ids2, OutSingles2, kernel

_MAX_RATIO = 1e37  # leave-one-out ratios are float32, whose logarithm NumPy vectorizes


class ExcludedRows(NamedTuple):
    """Rows that are each left out of the counts."""

    class_indices: np.ndarray
    weights: np.ndarray
    scales: np.ndarray  # 1 / the remaining proportion of the row's class; 0 if the class becomes empty

    @classmethod
    def create(cls, class_indices: np.ndarray, weights: np.ndarray, class_counts: np.ndarray) -> Self:
        remaining = class_counts[class_indices] - weights
        remaining[remaining <= ROUNDING_TOLERANCE * weights] = np.inf
        return cls(class_indices, weights, class_counts.sum() / remaining)


def _compute_rates(counts: np.ndarray, class_counts: np.ndarray) -> np.ndarray:
    return counts * (class_counts.sum() / np.where(class_counts > 0, class_counts, np.inf))


def _compute_log_ratio(observed: np.ndarray, expected: np.ndarray, smoothing: float) -> np.ndarray:
    """Overwrites `observed`."""
    observed += smoothing
    observed /= expected + smoothing
    return np.log(observed, out=observed)


class Lift:
    """For one column: log (rate + a) / (cell total + a), a shrunk estimate of log P(class | cell) / P(class)."""

    def __init__(self, counts: np.ndarray, class_counts: np.ndarray, smoothing: float) -> None:
        self.smoothing = smoothing
        self.counts, self.totals = np.ascontiguousarray(counts), np.einsum("ck->c", counts)
        self.scores = _compute_log_ratio(_compute_rates(counts, class_counts), self.totals[:, None], smoothing)
        self.scores[:, class_counts <= 0] = 0

    def score_true_classes(self, cells: np.ndarray, excluded: ExcludedRows) -> np.ndarray:
        """Tables × rows, as `cells` is."""
        ratios = np.empty(cells.shape, np.float32)
        _compute_lift_ratios(cells, self.counts, self.totals, self.smoothing, *excluded, ratios)
        return np.log(ratios, out=ratios)


class JointLift:
    """For a group: log (rate + a) / (the rate if its last column were independent of the others + a).

    Its cells start at `offset` in `counts`. `leading` and `last` are the cells of their two marginals.
    """

    def __init__(
        self,
        counts: np.ndarray,
        class_counts: np.ndarray,
        smoothing: float,
        offset: int,
        leading: np.ndarray,
        last: np.ndarray,
    ) -> None:
        self.counts, self.offset, self.leading, self.last = counts, offset, leading, last
        self.total_weight, self.smoothing = class_counts.sum() or 1.0, smoothing
        rates = _compute_rates(counts, class_counts)
        expected = rates.take(last, axis=0)
        expected /= self.total_weight
        expected *= rates.take(leading, axis=0)
        self.scores = _compute_log_ratio(rates[offset : offset + len(leading)], expected, smoothing)

    def score_true_classes(self, cells: np.ndarray, excluded: ExcludedRows) -> np.ndarray:
        """`cells` is tables × rows, less `offset`."""
        ratios, marginals = np.empty(cells.shape, np.float32), (self.leading, self.last)
        _compute_joint_ratios(
            cells, self.counts, self.offset, *marginals, self.total_weight, self.smoothing, *excluded, ratios
        )
        return np.log(ratios, out=ratios)


@kernel
def _compute_lift_ratios(
    cells: Ids2,
    counts: Floats2,
    totals: Floats,
    smoothing: float,
    class_indices: Ids,
    weights: Floats,
    scales: Floats,
    ratios: OutSingles2,
) -> None:
    for table in range(len(cells)):
        for row in range(len(class_indices)):
            cell = np.uint32(cells[table, row])
            rate = max(counts[cell, np.uint32(class_indices[row])] - weights[row], 0.0) * scales[row]
            ratio = (rate + smoothing) / (totals[cell] + smoothing) if scales[row] > 0 else 1.0
            ratios[table, row] = min(max(ratio, 1 / _MAX_RATIO), _MAX_RATIO)


@kernel
def _compute_joint_ratios(
    cells: Ids2,
    counts: Floats2,
    offset: int,
    leading: Ids,
    last: Ids,
    total_weight: float,
    smoothing: float,
    class_indices: Ids,
    weights: Floats,
    scales: Floats,
    ratios: OutSingles2,
) -> None:
    for table in range(len(cells)):
        for row in range(len(class_indices)):
            cell, class_index = np.uint32(cells[table, row]), np.uint32(class_indices[row])
            rate = max(counts[np.uint32(offset + cell), class_index] - weights[row], 0.0) * scales[row]
            expected = max(counts[np.uint32(last[cell]), class_index] - weights[row], 0.0) * scales[row] / total_weight
            expected *= max(counts[np.uint32(leading[cell]), class_index] - weights[row], 0.0) * scales[row]
            ratios[table, row] = min(max((rate + smoothing) / (expected + smoothing), 1 / _MAX_RATIO), _MAX_RATIO)
