"""A column of event counts: a Poisson distribution for each class, with rate (Σ x + α) / n_c.

n_c is the weight of the class's rows in which the column is not missing. A class with none uses the pooled sums.
"""

import math
from fractions import Fraction
from typing import Any, ClassVar, Self

import numpy as np
lazy from scipy.special import pdtr

from pusu.counts.sparse_counts import ROUNDING_TOLERANCE
from pusu.data.batch import FeatureBatch
from pusu.data.schema import Schema
from pusu.features.base import (
    Feature,
    PlanRequest,
    Scorer,
    State,
    WeightPrior,
    create_underflow_error,
    require_equal_parameters,
)
from pusu.features.drift.numbers import NumberReference
from pusu.features.drift.rates import DriftReference
from pusu.features.factors import Factor, FactorTable, LogNumber
from pusu.features.fit_scores import Exclusion
from pusu.features.gaussian.feature import GaussianFeature
from pusu.features.gaussian.moments import COUNT, SUM
from pusu.features.importance import compute_margin, discount_counts
from pusu.features.summaries import ConditionalTable, Contribution, ValueCounts
from pusu.features.typical_ranges import Range, estimate_range_from_moments
from pusu.formatting import quote_value
from pusu.messages import Message
from pusu.native.arrays import require_valid
from pusu.native.jit import Floats, OutFloats2, kernel
from pusu.native.threads import OrderedLock

COMPRESSION_SCALE = 4.0
"""Under auto, a log likelihood ratio r becomes s·asinh(r / s) with this s, which limits the influence of an outlier."""

_WEIGHT_PRECISION, _WEIGHT_L1 = 4.0, 1.0
_LEAVE_ONE_OUT_LOG_ALPHA = -690.0  # log 1e-300: keeps the views finite when alpha is 0


class PoissonFeature(Feature):
    type_name: ClassVar[str] = "poisson"

    def __init__(self, name: str, alpha: float, stacked: bool) -> None:
        self.name, self.alpha, self.stacked = name, alpha, stacked
        # Its double-double sums about the origin 0 allow rows with fractional weights to be subtracted exactly.
        self._moments = GaussianFeature([name], np.zeros(1))

    @classmethod
    def plan_features(cls, request: PlanRequest) -> list[Self]:
        alpha = 1.0 if request.alpha is None else float(request.alpha)
        return [cls(name, alpha, request.stacked) for name in request.schema.get_columns(cls.type_name)]

    @property
    def column_names(self) -> tuple[str, ...]:
        return (self.name,)

    def create_empty(self) -> Self:
        return type(self)(self.name, self.alpha, self.stacked)

    def check_compatible(self, other: Self) -> None:
        require_equal_parameters({"alpha": self.alpha}, {"alpha": other.alpha})

    def check_schema(self, schema: Schema, stacked: bool) -> None:
        require_valid(stacked == self.stacked and self.name in schema.get_columns(self.type_name), "columns")

    def count_batch(
        self, batch: FeatureBatch, class_indices: np.ndarray, weights: np.ndarray, class_count: int, lock: OrderedLock
    ) -> None:
        numbers = FeatureBatch(batch.size, {}, {}, batch.arrays[self.name].reshape(-1, 1))
        self._moments.count_batch(numbers, class_indices, weights, class_count, lock)

    def add_counts(self, other: Self, class_map: np.ndarray, class_count: int, sign: float = 1.0) -> None:
        self._moments.add_counts(other._moments, class_map, class_count, sign)
        if (self._moments.sums[:, SUM] < 0).any():
            raise create_underflow_error(Message(t"the counts in column {quote_value(self.name)}"))

    def get_statistics(self, class_count: int) -> tuple[np.ndarray, np.ndarray]:
        """n_c and Σ x, by class."""
        statistics, sums = np.zeros((2, class_count)), self._moments.sums[:class_count, :, 0]
        statistics[:, : len(sums)] = sums[:, COUNT], sums[:, SUM]
        return statistics[0], statistics[1]

    def get_weight_prior(self, total_weight: float) -> WeightPrior:
        return WeightPrior(np.ones(1), np.array([_WEIGHT_PRECISION]), np.zeros(1), np.array([_WEIGHT_L1]))

    def compute_views(
        self, batch: FeatureBatch, class_indices: np.ndarray, excluded_weights: np.ndarray, class_counts: np.ndarray
    ) -> np.ndarray:
        values, (counts, sums) = batch.arrays[self.name], self.get_statistics(len(class_counts))
        excluded = np.zeros((batch.size, len(class_counts)))
        excluded[np.arange(batch.size), class_indices] = excluded_weights
        counts, sums = _subtract(counts, excluded), _subtract(sums, excluded * np.nan_to_num(values)[:, None])
        values = np.where(counts.any(1), values, np.nan)
        rates, log_rates = _compute_rates(*_pool_empty_classes(counts, sums), self.alpha, _LEAVE_ONE_OUT_LOG_ALPHA)
        views = _score_values(values, rates, log_rates, self.stacked)[None]
        return views.astype(np.float32) if self.stacked else views

    def create_scorer(self, class_counts: np.ndarray, view_weights: np.ndarray) -> PoissonScorer:
        return PoissonScorer(self, class_counts, view_weights.item(0), 0.0)

    def create_fit_scorer(self, class_counts: np.ndarray) -> PoissonScorer:
        return PoissonScorer(self, class_counts, 1.0, 0.0)

    def create_zero_probe(self, class_counts: np.ndarray) -> PoissonScorer:
        return PoissonScorer(self, class_counts, 1.0, -1.0)

    def export_state(self) -> State:
        return State({"name": self.name, "alpha": self.alpha, "stacked": self.stacked}, {"sums": self._moments.sums})

    @classmethod
    def import_state(cls, state: State, class_count: int) -> Self:
        feature = cls(state.settings["name"], state.settings["alpha"], state.settings["stacked"])
        require_valid(type(feature.alpha) is float and 0 <= feature.alpha < math.inf, "alpha")
        require_valid(type(feature.stacked) is bool, "columns")
        settings, arrays = feature._moments.export_state()
        arrays["sums"] = state.arrays["sums"]
        feature._moments = GaussianFeature.import_state(State(settings, arrays), class_count)
        require_valid((feature._moments.sums[:, SUM] >= 0).all(), "counts")
        return feature


class PoissonScorer(Scorer):
    statistic_name = "rates"

    def __init__(self, feature: PoissonFeature, class_counts: np.ndarray, weight: float, log_alpha: float) -> None:
        self.feature, self.name, self.class_counts = feature, feature.name, class_counts
        self.counts, self.sums = feature.get_statistics(len(class_counts))
        self.weight = weight if self.counts.any() else 0.0
        self._rate_terms = _pool_empty_classes(self.counts, self.sums)
        self.rates, self._log_rates = _compute_rates(*self._rate_terms, feature.alpha, log_alpha)

    def _score(self, values: np.ndarray) -> np.ndarray:
        return self.weight * _score_values(values, self.rates, self._log_rates, self.feature.stacked)

    def add_scores(self, batch: FeatureBatch, scores: np.ndarray) -> None:
        if self.weight:
            scores += self._score(batch.arrays[self.name])

    def score_fit(self, batch: FeatureBatch, exclusion: Exclusion | None) -> np.ndarray:
        """Minus the squared residual of √x, whose variance is about 1/4 at any rate; 0 for a missing cell."""
        values = batch.arrays[self.name]
        rates = np.tile(self.rates, (batch.size, 1))
        if exclusion:
            classes, weights = exclusion
            counts, sums = _subtract(self.counts[classes], weights), _subtract(self.sums[classes], weights * values)
            rates[np.arange(batch.size), classes] = (sums + self.feature.alpha) / np.where(counts > 0, counts, 1)
        return np.nan_to_num(-4 * np.square(np.sqrt(values)[:, None] - np.sqrt(rates)))

    def explain_row(self, row: FeatureBatch, class_index: int, other_index: int) -> list[Contribution]:
        values = row.arrays[self.name]
        if math.isnan(value := values.item(0)):
            return [Contribution((self.name,), None, None, "blank")]
        if not self.weight:
            return [Contribution((self.name,), value, None, "no effect")]
        scores = self._score(values)[0]
        return [Contribution((self.name,), value, float(scores[class_index] - scores[other_index]))]

    def list_factors(self, row: FeatureBatch, schema: Schema, labels: dict[int, Any], zero_probe: Any) -> FactorTable:
        values = row.arrays[self.name]
        if math.isnan(value := values.item(0)) or not self.weight:
            return FactorTable({index: [] for index in labels})
        scores, (counts, sums), factors = self._score(values)[0], self._rate_terms, {}
        for index, label in labels.items():
            is_degenerate = self.rates[index] == 0  # all probability is on the count 0
            pmf = LogNumber.from_fraction(Fraction(value == 0)) if is_degenerate else LogNumber(scores.item(index))
            formula = Message(t"Poisson(rate ({sums[index]:.10g} + {self.feature.alpha:.10g}) / {counts[index]:.10g})")
            factors[index] = [Factor(f"P({self.name} = {value:.0f} | {label})", formula, pmf)]
        return FactorTable(factors)

    def compute_importances(self) -> dict[str, float]:
        """Log likelihood ratios are linear in the count, so each class is evaluated at its mean."""
        indices = np.arange(len(self.counts))
        _, classes, weights = discount_counts(indices, indices, self.counts, len(indices))
        scores = self._score(self.sums[classes] / self.counts[classes])
        return {self.name: compute_margin(scores, classes, weights, self.class_counts)}

    def create_drift_references(self, class_factors: np.ndarray) -> list[DriftReference]:
        present_weight = self.counts.sum()
        mean = self.sums.sum() / (present_weight or 1)
        return [NumberReference.from_mean(self.name, mean, present_weight, self.class_counts.sum())]

    def estimate_range(self, name: str) -> Range | None:
        if not self.counts.any():
            return None
        mean = np.average(self.rates, weights=self.counts)
        low, high = estimate_range_from_moments(
            mean, np.average(self.rates + (self.rates - mean) ** 2, weights=self.counts)
        )
        return max(0, round(low)), round(high)

    def summarize_column(self, name: str, limit: int) -> ValueCounts:
        """The expected number of rows in each range under the fitted distributions; the model stores no histogram."""
        note = Message("rows as the Poisson rates expect them")
        if not self.counts.any():
            return ValueCounts([], np.zeros((0, len(self.counts))), self.counts, note=note)
        mean = np.average(self.rates, weights=self.counts)
        deviation = math.sqrt(np.average(self.rates + (self.rates - mean) ** 2, weights=self.counts))
        upper_bounds = sorted({max(0, math.floor(mean + deviation * z)) for z in (-1, -0.5, 0, 0.5, 1)})
        lower_bounds = [0, *(bound + 1 for bound in upper_bounds)]
        labels = [Message(t"{a} to {b}") if a < b else str(a) for a, b in zip(lower_bounds, upper_bounds, strict=False)]
        cdf = pdtr(np.array(upper_bounds, float)[:, None], self.rates)
        counts = np.diff(cdf, axis=0, prepend=0, append=1) * self.counts
        class_values: list[str] = [
            Message(t"high (rate {rate:.4g})" if rate > mean else t"low (rate {rate:.4g})")
            for rate in self.rates.tolist()
        ]
        return ValueCounts([*labels, f"≥ {lower_bounds[-1]}"], counts, self.counts, 0, note, class_values)

    def compute_conditionals(self, name: str, limit: int) -> ConditionalTable:
        description = Message(t"the Poisson rate of each class, with α = {self.feature.alpha:g}")
        return ConditionalTable(description, [Message("rate")], self.rates[None] * self.counts.any())


def _subtract(totals: np.ndarray, excluded: np.ndarray) -> np.ndarray:
    remaining = totals - excluded
    return np.where(remaining > ROUNDING_TOLERANCE * totals, remaining, 0)


def _pool_empty_classes(counts: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Classes are the last axis. The returned counts are positive."""
    is_empty = counts == 0
    pooled_counts = np.where(is_empty, counts.sum(-1, keepdims=True), counts)
    return np.maximum(pooled_counts, 1e-100), np.where(is_empty, sums.sum(-1, keepdims=True), sums)


def _compute_rates(
    counts: np.ndarray, sums: np.ndarray, alpha: float, log_alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    """The rates and their logs. A rate of 0 is the limit of α / n_c, and `log_alpha` replaces log α in its log."""
    numerators = sums + alpha
    log_numerators = np.log(numerators, where=numerators > 0, out=np.full(numerators.shape, log_alpha))
    return numerators / counts, log_numerators - np.log(counts)


def _score_values(values: np.ndarray, rates: np.ndarray, log_rates: np.ndarray, stacked: bool) -> np.ndarray:
    """Rows × classes: log P(x | rate), or if `stacked` its compressed log ratio to the row's maximum; 0 for NaN."""
    scores = values[:, None] * log_rates - rates
    _normalize_scores(values, COMPRESSION_SCALE if stacked else 0.0, scores)
    return scores


@kernel
def _normalize_scores(values: Floats, compression_scale: float, scores: OutFloats2) -> None:
    for row in range(len(values)):
        if values[row] != values[row]:
            for class_index in range(scores.shape[1]):
                scores[row, class_index] = 0.0
        elif compression_scale:
            max_score = scores[row, 0]
            for class_index in range(1, scores.shape[1]):
                max_score = max(max_score, scores[row, class_index])
            for class_index in range(scores.shape[1]):
                log_ratio = scores[row, class_index] - max_score
                scores[row, class_index] = compression_scale * math.asinh(log_ratio / compression_scale)
        else:
            log_factorial = math.lgamma(values[row] + 1)
            for class_index in range(scores.shape[1]):
                scores[row, class_index] -= log_factorial
