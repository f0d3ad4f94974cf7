"""Typicality: the share of leave-one-out training rows that fit the model less well than a row does.

Each statistic is a goodness of fit in the predicted class, plus a multiple of the log confidence. A row's rank is
its lowest percentile over the statistics, and its typicality is the percentile of that among the training rows.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.features.base import Feature
from pusu.features.fit_scores import Exclusion, FitProvider
from pusu.model.records import ScoreRecords

ATYPICAL_LEVEL = 0.01
"""A row is clearly atypical if its conformal p-value is at most this."""

_CONFIDENCE_EXPONENT = 0.25
_LOWEST_STATISTIC = -1e30


class FitStatistics:
    """The goodness of fit of all of a model's features."""

    def __init__(self, features: Sequence[Feature], class_counts: np.ndarray) -> None:
        self._scorers = [each.create_fit_scorer(class_counts) for each in features if isinstance(each, FitProvider)]
        self.names = {scorer.statistic_name for scorer in self._scorers}

    def score_fits(self, batch: FeatureBatch, exclusion: Exclusion | None = None) -> dict[str, np.ndarray]:
        """Rows × classes for each statistic."""
        fits: dict[str, np.ndarray] = {}
        for scorer in self._scorers:
            fits[scorer.statistic_name] = fits.get(scorer.statistic_name, 0) + scorer.score_fit(batch, exclusion)
        return fits


def _select_statistics(fits: dict[str, np.ndarray], predicted: np.ndarray, confidences: np.ndarray) -> np.ndarray:
    """Statistics × rows, in float32. NaN in `fits` is kept, unless a row has no input at all: that ranks lowest."""
    rows = np.arange(len(predicted))
    values = np.array([fit[rows, predicted] for fit in fits.values()]).reshape(len(fits), len(rows))
    values = np.maximum(values + _CONFIDENCE_EXPONENT * np.log(confidences), _LOWEST_STATISTIC)
    values[:, np.isnan(values).all(0)] = _LOWEST_STATISTIC
    return values.astype(np.float32)


def create_records(
    probabilities: np.ndarray, class_indices: np.ndarray, weights: np.ndarray, fits: dict[str, np.ndarray]
) -> ScoreRecords:
    """From leave-one-out rows in random order. `probabilities` covers a prefix of them, and `fits` a shorter one."""
    weights = weights[: len(probabilities)]
    predicted, confidences = probabilities.argmax(1), probabilities.max(1)
    statistics = np.full((len(fits), len(weights)), np.nan, np.float32)
    prefix = slice(min(map(len, fits.values()), default=0))
    statistics[:, prefix] = _select_statistics(fits, predicted[prefix], confidences[prefix])
    return ScoreRecords(
        weights / weights.mean(),
        class_indices[: len(weights)],
        predicted.astype(np.int32),
        confidences.astype(np.float32),
        dict(zip(fits, statistics, strict=True)),
    )


class _Distribution(NamedTuple):
    values: np.ndarray  # sorted
    cumulative: np.ndarray  # the share of the weight before each value, then 1

    @classmethod
    def from_sample(cls, values: np.ndarray, weights: np.ndarray) -> Self:
        order = np.argsort(values)[: np.count_nonzero(values == values)]
        cumulative = np.concatenate([[0], weights[order].cumsum()])
        return cls(values[order], cumulative / (cumulative[-1] or 1))

    def compute_percentiles(self, values: np.ndarray) -> np.ndarray:
        """Ties count half. NaN stays NaN."""
        lower, upper = (self.cumulative[np.searchsorted(self.values, values, side)] for side in ("left", "right"))
        return np.where(values == values, (lower + upper) / 2, np.nan)


class TypicalityScorer:
    def __init__(
        self, statistics: FitStatistics, distributions: dict[str, _Distribution], records: ScoreRecords
    ) -> None:
        self._statistics, self._distributions = statistics, distributions
        ranks = self._compute_ranks(records.statistics)
        self._ranks, weights = _Distribution.from_sample(ranks, records.weights), records.weights[ranks == ranks]
        # With n records, a typicality t has the p-value (t n + 1) / (n + 1), so under 100 rows none is atypical.
        size = weights.sum() ** 2 / (weights @ weights)
        self.atypical_threshold = max(0.0, float((ATYPICAL_LEVEL * (size + 1) - 1) / size))

    @classmethod
    def create(cls, features: Sequence[Feature], class_counts: np.ndarray, records: ScoreRecords) -> Self | None:
        """None if the records have no statistic of these features."""
        statistics = FitStatistics(features, class_counts)
        distributions = {
            name: _Distribution.from_sample(values, records.weights)
            for name, values in records.statistics.items()
            if name in statistics.names and not np.isnan(values).all()
        }
        return cls(statistics, distributions, records) if distributions else None

    def _compute_ranks(self, statistics: dict[str, np.ndarray]) -> np.ndarray:
        return np.fmin.reduce(
            [each.compute_percentiles(statistics[name]) for name, each in self._distributions.items()]
        )

    def score_rows(self, batch: FeatureBatch, probabilities: np.ndarray) -> np.ndarray:
        """Each row's typicality, from 0 to 1."""
        fits = self._statistics.score_fits(batch)
        values = _select_statistics(fits, probabilities.argmax(1), probabilities.max(1))
        ranks = self._compute_ranks(dict(zip(fits, values, strict=True)))
        return np.nan_to_num(self._ranks.compute_percentiles(ranks))
