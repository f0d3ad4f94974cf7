"""One-vs-rest ranking metrics: ROC AUC, average precision, curves and lift.

They are exact up to `_MAX_STORED_SCORES` distinct probabilities. Beyond that, they are counted in a histogram of
their log odds, so memory does not depend on the row count.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pusu.model.intervals import compute_wilson_interval

type Interval = tuple[float, float]

_MAX_STORED_SCORES = _HISTOGRAM_SIZE = 1 << 20
_LOG_ODDS_SCALE = 8.0  # half of the bins cover the log odds within ± this
_CURVE_QUANTILES = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class CurvePoint:
    """The result of selecting the rows whose probability of the positive class is at least `threshold`."""

    threshold: float
    precision: float
    recall: float
    false_positive_rate: float
    coverage: float
    """The fraction of rows that are selected."""


@dataclass(frozen=True)
class LiftDecile:
    """One tenth of the rows, by descending probability of the positive class. Tied rows are divided in proportion."""

    decile: int
    positive_rate: float
    lift: float
    """`positive_rate` divided by that of all rows."""
    cumulative_recall: float


class RankedCounts(NamedTuple):
    """The weight of the positive and negative rows at each distinct probability, in descending order."""

    thresholds: np.ndarray
    positives: np.ndarray
    negatives: np.ndarray

    def compute_roc_auc(self, count_scale: float) -> tuple[float, float, float]:
        """The AUC and its 95% interval. `count_scale` converts weights to effective row counts."""
        positive_total, negative_total = self.positives.sum(), self.negatives.sum()
        positives, negatives = self.positives / positive_total, self.negatives / negative_total
        # The fraction of the other side that each positive, and each negative, is ordered correctly against.
        below, above = 1 - negatives.cumsum() + negatives / 2, positives.cumsum() - positives / 2
        auc = min(1.0, max(0.0, float(positives @ below)))
        variance = positives @ (below - auc) ** 2 / positive_total + negatives @ (above - auc) ** 2 / negative_total
        # DeLong's variance, as the size of a binomial sample, which keeps the interval within [0, 1].
        size = (
            auc * (1 - auc) / variance if 1e-12 < auc < 1 - 1e-12 and variance else min(positive_total, negative_total)
        )
        return auc, *compute_wilson_interval(auc, size * count_scale)

    def compute_average_precision(self, count_scale: float) -> tuple[float, float, float]:
        """Σ Δrecall × precision, and its 95% interval as a proportion of the positive rows."""
        true_positives = self.positives.cumsum()
        precisions = true_positives / (true_positives + self.negatives.cumsum())
        average = min(1.0, float(self.positives @ precisions / true_positives[-1]))
        return average, *compute_wilson_interval(average, true_positives[-1] * count_scale)

    def list_curve_points(self) -> list[CurvePoint]:
        """At each percentile of the positive rows, and of the negative rows."""
        true_positives, false_positives = self.positives.cumsum(), self.negatives.cumsum()
        selected = true_positives + false_positives
        recalls, false_positive_rates = true_positives / true_positives[-1], false_positives / false_positives[-1]
        indices = np.union1d(
            recalls.searchsorted(_CURVE_QUANTILES), false_positive_rates.searchsorted(_CURVE_QUANTILES)
        )
        fields = self.thresholds, true_positives / selected, recalls, false_positive_rates, selected / selected[-1]
        return [CurvePoint(*values) for values in np.transpose(fields)[indices].tolist()]

    def list_lift_deciles(self) -> list[LiftDecile]:
        selected, true_positives = (
            np.append(0, counts.cumsum()) for counts in (self.positives + self.negatives, self.positives)
        )
        recalls = np.interp(np.linspace(0, selected[-1], 11), selected, true_positives / true_positives[-1])
        base_rate = float(true_positives[-1] / selected[-1])
        return [
            LiftDecile(index, lift * base_rate, lift, recalls.item(index))
            for index, lift in enumerate((10 * np.diff(recalls)).tolist(), 1)
        ]


class RankingAccumulator:
    """Ranks the rows by each of `column_count` columns of probabilities."""

    def __init__(self, column_count: int) -> None:
        self._bin_count = _HISTOGRAM_SIZE // max(column_count, 1)
        self._batches: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._buffered_count = 0
        # By column: the distinct probabilities in ascending order, and their (negative, positive) weights.
        self._distinct = [(np.zeros(0), np.zeros((0, 2)))] * column_count
        self._histogram: np.ndarray | None = None  # columns × bins × 2, which replaces `_distinct`

    def add_batch(self, probabilities: np.ndarray, is_positive: np.ndarray, weights: np.ndarray) -> None:
        """`probabilities` and `is_positive` are rows × columns. The arrays must not be modified afterwards."""
        self._batches.append((probabilities, is_positive, weights))
        self._buffered_count += probabilities.size
        if self._buffered_count > _MAX_STORED_SCORES:
            self._flush_batches()

    def _flush_batches(self) -> None:
        probabilities, is_positive, weights = map(np.concatenate, zip(*self._batches, strict=True))
        self._batches, self._buffered_count = [], 0
        if self._histogram is None and sum(len(values) for values, _ in self._distinct) > _MAX_STORED_SCORES:
            binned = [
                _sum_counts(self._find_bins(values), counts, self._bin_count) for values, counts in self._distinct
            ]
            self._histogram, self._distinct = np.array(binned), []
        if self._histogram is not None:
            bins = self._find_bins(probabilities) + np.arange(len(self._histogram)) * self._bin_count
            cells, cell_weights = (2 * bins + is_positive).ravel(), weights.repeat(len(self._histogram))
            self._histogram += np.bincount(cells, cell_weights, self._histogram.size).reshape(self._histogram.shape)
        for column, (values, counts) in enumerate(self._distinct):
            values, inverse = np.unique(np.concatenate([values, probabilities[:, column]]), return_inverse=True)
            new_counts = weights[:, None] * (is_positive[:, column, None] == [False, True])
            self._distinct[column] = values, _sum_counts(inverse, np.concatenate([counts, new_counts]), len(values))

    def _find_bins(self, probabilities: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            log_odds = np.log(probabilities / (1 - probabilities)).clip(-1e4, 1e4)
        return ((log_odds / (np.abs(log_odds) + _LOG_ODDS_SCALE) + 1) * (self._bin_count / 2)).astype(np.intp)

    def rank_column(self, column: int) -> RankedCounts | None:
        """None unless the column has both positive and negative rows."""
        if self._batches:
            self._flush_batches()
        if self._histogram is None:
            thresholds, counts = self._distinct[column]
        else:
            lower_edges, counts = 2 * np.arange(self._bin_count) / self._bin_count - 1, self._histogram[column]
            with np.errstate(divide="ignore", over="ignore"):
                thresholds = 1 / (1 + np.exp(-_LOG_ODDS_SCALE * lower_edges / (1 - np.abs(lower_edges))))
        order = np.flatnonzero(counts.any(1))[::-1]
        return RankedCounts(thresholds[order], counts[order, 1], counts[order, 0]) if counts.any(0).all() else None


def _sum_counts(indices: np.ndarray, counts: np.ndarray, size: int) -> np.ndarray:
    return np.column_stack([np.bincount(indices, weights, size) for weights in counts.T])
