"""Normal log densities, from each class's moments."""

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from pusu.counts.sparse_counts import ROUNDING_TOLERANCE
from pusu.data.batch import FeatureBatch
from pusu.data.schema import Schema
from pusu.features.base import Scorer
from pusu.features.drift.numbers import NumberReference, QuantileReference, SampleQuantiles
from pusu.features.drift.rates import DriftReference
from pusu.features.factors import Factor, FactorTable, LogNumber
from pusu.features.fit_scores import Exclusion
from pusu.features.gaussian.moments import MAX_DISTANCE, RELATIVE_ERROR, Moments
from pusu.features.importance import compute_margin
from pusu.features.reasons import ClassPairs, ReasonColumn
from pusu.features.summaries import ConditionalTable, Contribution, ValueCounts, format_ranges
from pusu.features.typical_ranges import Range, estimate_range_from_moments
from pusu.messages import Message
from pusu.native.intrinsics import to_unsigned
from pusu.native.jit import Floats, Floats2, Floats3, Ids, OutFloats, OutFloats2, inline, kernel
from pusu.native.simd import (
    LANES,
    allocate_aligned,
    clip_lanes,
    load_lanes,
    log,
    multiply_add,
    round_up_to_lanes,
    select_if_above,
    store_lanes,
    sum_lanes,
)

VARIANCE_FLOOR = 1e-9
"""The minimum variance of a class, as a fraction of its column's variance."""

_MAX_Z_SCORE = 1e100
_MAX_IMPORTANCE_CLASS_COUNT = 32
_NORMAL_QUANTILES = np.array([NormalDist().inv_cdf((i + 0.5) / 8) for i in range(8)])


def compute_variance(
    count: Any, squares: Any, pooled_variance: Any, ddof: int, smoothing: float, pseudocount: float
) -> Any:
    """A class with `count` ≤ `ddof` gets `pooled_variance`. The arguments are floats or arrays.

    A class whose variance is below the floor gets `pseudocount` (0 or 1) rows of `pooled_variance`, so that one
    unusual value does not rule it out.
    """
    is_defined = 1.0 * (count - ddof > ROUNDING_TOLERANCE * count)
    numerator = is_defined * squares + (1 - is_defined) * pooled_variance
    variance = numerator / (is_defined * (count - ddof) + (1 - is_defined))
    floor = VARIANCE_FLOOR * pooled_variance
    variance = variance + (variance < floor) * pseudocount * pooled_variance / (count + 1)
    return np.maximum(variance, floor) + smoothing * pooled_variance


_compute_variance = inline(compute_variance)


class GaussianScorer(Scorer):
    """log N(x; mean, variance), summed over the columns that are neither constant nor missing."""

    statistic_name = "numbers"

    def __init__(
        self,
        names: Sequence[str],
        origins: np.ndarray,
        moments: Moments,
        ddof: int,
        smoothing: float,
        pseudocount: float,
        class_counts: np.ndarray,
        quantiles: SampleQuantiles | None,
    ) -> None:
        self.names, self.origins, self.moments, self.quantiles = names, origins, moments, quantiles
        self._smoothing, self.class_counts = (ddof, smoothing, pseudocount), class_counts
        totals, pooled_means, pooled_squares = moments.pool_classes()
        pooled_variances = pooled_squares / np.where(totals > 0, totals, 1)
        self.is_varying = is_varying = pooled_variances > np.maximum(RELATIVE_ERROR * pooled_means**2, 1e-290)
        self._pooled = np.array([pooled_means, pooled_variances, is_varying])
        variances = compute_variance(moments.counts, moments.squares, pooled_variances, *self._smoothing)
        self.variances = variances = np.where(is_varying, variances, 1)
        self.means = np.where(moments.counts > 0, moments.means, pooled_means)  # relative to the origins
        self._max_distances = np.minimum(_MAX_Z_SCORE * np.sqrt(variances.min(0)), MAX_DISTANCE)
        self._parameters = allocate_aligned(len(names), 3, round_up_to_lanes(len(variances)))
        parameters = self.means, is_varying / np.sqrt(2 * variances), is_varying * np.log(2 * np.pi * variances) / 2
        self._parameters[:, :, : len(variances)] = np.transpose(parameters, (2, 0, 1))

    def get_distributions(self, columns: int | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """The means and variances of `columns`, by class. A constant column has variance 0."""
        return self.means[:, columns] + self.origins[columns], self.variances[:, columns] * self.is_varying[columns]

    def add_scores(self, batch: FeatureBatch, scores: np.ndarray) -> None:
        assert batch.numbers is not None
        _add_log_densities(batch.numbers, self.origins, self._max_distances, self._parameters, np.empty(LANES), scores)

    def score_leave_one_out(
        self, batch: FeatureBatch, class_indices: np.ndarray, excluded_weights: np.ndarray
    ) -> np.ndarray:
        """1 × rows × classes."""
        assert batch.numbers is not None
        scores = np.zeros((batch.size, len(self.class_counts)))
        self.add_scores(batch, scores)
        scratch = allocate_aligned(2, round_up_to_lanes(len(self.names)))
        scratch[0] = 1
        statistics = self.origins, *self.moments, self._pooled, *self._smoothing
        _score_true_classes(batch.numbers, class_indices, excluded_weights, *statistics, scratch, scores)
        return scores[None]

    def score_fit(self, batch: FeatureBatch, exclusion: Exclusion | None) -> np.ndarray:
        """The log densities minus their expectations, so that a missing cell is neither typical nor atypical."""
        assert batch.numbers is not None
        scores = ~np.isnan(batch.numbers) @ (self.is_varying * np.log(2 * math.pi * math.e * self.variances) / 2).T
        if exclusion:
            return scores + self.score_leave_one_out(batch, *exclusion)[0]
        self.add_scores(batch, scores)
        return scores

    def _score_value(self, index: int, value: float) -> np.ndarray | None:
        """The log density in each class, or None if `value` is missing or column `index` is constant."""
        if value != value or not self.is_varying[index]:
            return None
        return self._score_column(index, np.array([value]))[0]

    def _score_column(self, index: int, values: np.ndarray) -> np.ndarray:
        scores, column = np.zeros((len(values), len(self.means))), slice(index, index + 1)
        parameters = self.origins[column], self._max_distances[column], self._parameters[column]
        _add_log_densities(values[:, None].copy(), *parameters, np.empty(LANES), scores)
        return scores

    def explain_row(self, row: FeatureBatch, class_index: int, other_index: int) -> list[Contribution]:
        assert row.numbers is not None
        contributions = []
        for index, (name, value) in enumerate(zip(self.names, row.numbers[0].tolist(), strict=True)):
            if (scores := self._score_value(index, value)) is not None:
                contributions.append(Contribution((name,), value, float(scores[class_index] - scores[other_index])))
            elif value == value:
                contributions.append(Contribution((name,), value, None, "no effect"))
            else:
                contributions.append(Contribution((name,), None, None, "blank"))
        return contributions

    def iterate_reasons(self, batch: FeatureBatch, pairs: ClassPairs, limit: int) -> Iterator[ReasonColumn]:
        assert batch.numbers is not None
        for index in np.flatnonzero(self.is_varying).tolist():
            yield ReasonColumn(
                (self.names[index],), pairs.compute_log_odds(self._score_column(index, batch.numbers[:, index]))
            )

    def list_factors(self, row: FeatureBatch, schema: Schema, labels: dict[int, Any], zero_probe: Any) -> FactorTable:
        assert row.numbers is not None
        factors: dict[int, list[Factor]] = {class_index: [] for class_index in labels}
        for index, (name, value) in enumerate(zip(self.names, row.numbers[0].tolist(), strict=True)):
            if (scores := self._score_value(index, value)) is None:
                continue
            means, variances = self.get_distributions(index)
            for class_index, label in labels.items():
                mean, variance = means[class_index], variances[class_index]
                formula = Message(t"N(mean {mean:.{12 if mean**2 > 1e6 * variance else 6}g}, variance {variance:.6g})")
                density = LogNumber(scores.item(class_index))
                factors[class_index].append(Factor(f"p({name} = {value:.10g} | {label})", formula, density))
        return FactorTable(factors)

    def compute_importances(self) -> dict[str, float]:
        """Evaluated at eight quantiles of each of the largest classes. Missing values contribute nothing."""
        classes = np.argsort(-self.class_counts, kind="stable")[:_MAX_IMPORTANCE_CLASS_COUNT]
        class_counts, point_classes = self.class_counts[classes], np.arange(len(classes)).repeat(len(_NORMAL_QUANTILES))
        scale = self.class_counts.sum() / class_counts[point_classes].sum()
        importances = {}
        for index in np.flatnonzero(self.is_varying).tolist():
            means, variances = self.means[classes, index], self.variances[classes, index]
            points = (means[:, None] + np.sqrt(variances)[:, None] * _NORMAL_QUANTILES).reshape(-1, 1)
            scores = -((points - means) ** 2 / variances + np.log(variances)) / 2
            weights = self.moments.counts[classes[point_classes], index] * scale
            importances[self.names[index]] = compute_margin(scores, point_classes, weights, class_counts)
        return importances

    def create_drift_references(self, class_factors: np.ndarray) -> list[DriftReference]:
        counts, means, squares = (array[: len(class_factors)] for array in self.moments)
        factors = class_factors[:, None]
        weights, means, squares = Moments(counts * factors, means, squares * factors).pool_classes()
        moments = means + self.origins, squares / np.where(weights > 0, weights, 1)
        bounds = NumberReference.from_moments(self.names, *moments, weights, self.class_counts.sum())
        tolerance = class_factors.max() ** 2
        return [QuantileReference(bounds, self.quantiles, *moments, tolerance) if self.quantiles else bounds]

    def estimate_range(self, name: str) -> Range | None:
        index = self.names.index(name)
        mean, variance, _ = self._pooled[:, index]
        has_values = self.moments.counts[:, index].any()
        return estimate_range_from_moments(mean + self.origins[index], variance) if has_values else None

    def summarize_column(self, name: str, limit: int) -> ValueCounts:
        """The expected count of each range under the fitted distributions, because the model stores no bins."""
        index, note = self.names.index(name), Message("rows as the normal curves expect them")
        (means, variances), totals = self.get_distributions(index), self.moments.counts[:, index]
        if not variances.any():
            return ValueCounts([], np.zeros((0, len(totals))), totals, note=note)
        center = np.average(means, weights=totals)
        deviation = math.sqrt(np.average(variances + (means - center) ** 2, weights=totals))
        digits = 1 - math.floor(math.log10(deviation))
        edges = [round(float(center + deviation * z), digits) for z in (-1, -0.5, 0, 0.5, 1)]
        cdf = np.vectorize(math.erfc)((means - np.array(edges)[:, None]) / np.sqrt(2 * variances)) / 2
        counts = np.diff(cdf, axis=0, prepend=0, append=1) * totals
        # A class is described by its mean, because a range in the tail may contain no observed value.
        class_values: list[str] = [
            Message(t"high (mean {mean:.4g})" if mean > center else t"low (mean {mean:.4g})") for mean in means.tolist()
        ]
        return ValueCounts(format_ranges(edges), counts, totals, note=note, class_values=class_values)

    def compute_conditionals(self, name: str, limit: int) -> ConditionalTable:
        parameters = np.array(self.get_distributions(self.names.index(name)))
        return ConditionalTable(
            Message("the normal curve of each class"), [Message("mean"), Message("variance")], parameters
        )


@kernel
def _add_log_densities(
    numbers: Floats2,
    origins: Floats,
    max_distances: Floats,
    parameters: Floats3,
    scratch: OutFloats,
    scores: OutFloats2,
) -> None:
    """`parameters` is columns × (mean, 1 / √(2 variance), log normalizer) × classes, padded to LANES."""
    class_count, stride = scores.shape[1], parameters.shape[2]
    for row in range(len(scores)):
        for first_class in range(0, class_count, LANES):
            total = load_lanes(parameters, 0) * 0.0
            for column in range(len(origins)):
                value, offset = numbers[to_unsigned(row), to_unsigned(column)], 3 * stride * column + first_class
                if value == value:
                    distance = clip_lanes(value - origins[to_unsigned(column)], max_distances[to_unsigned(column)])
                    z = (distance - load_lanes(parameters, offset)) * load_lanes(parameters, offset + stride)
                    total = total + multiply_add(z, z, load_lanes(parameters, offset + 2 * stride))
            store_lanes(scratch, 0, total)
            for lane in range(LANES if first_class + LANES < class_count else class_count - first_class):
                scores[to_unsigned(row), to_unsigned(first_class + lane)] -= scratch[lane]


@kernel
def _score_true_classes(
    numbers: Floats2,
    class_indices: Ids,
    excluded_weights: Floats,
    origins: Floats,
    counts: Floats2,
    means: Floats2,
    squares: Floats2,
    pooled: Floats2,
    ddof: int,
    smoothing: float,
    pseudocount: float,
    scratch: OutFloats2,
    scores: OutFloats2,
) -> None:
    """Overwrite each row's score for its true class, with its excluded weight removed from the moments.

    `pooled` is (mean, variance, is_varying) × columns. `scratch` is a row of ones and a row of zeros, padded to LANES.
    """
    stride = scratch.shape[1]
    for row in range(len(class_indices)):
        class_index, weight = to_unsigned(class_indices[row]), excluded_weights[row]
        for j in range(len(origins)):
            count, value = counts[class_index, j], clip_lanes(numbers[row, j] - origins[j], MAX_DISTANCE)
            remaining = select_if_above(count - weight, ROUNDING_TOLERANCE * count, count - weight, 0.0)
            ratio, deviation = select_if_above(remaining, 0.0, weight / remaining, 0.0), value - means[class_index, j]
            new_squares = squares[class_index, j] - ratio * count * deviation * deviation
            new_squares = select_if_above(new_squares, 0.0, new_squares, 0.0)
            variance = _compute_variance(remaining, new_squares, pooled[1, j], ddof, smoothing, pseudocount)
            residual = select_if_above(remaining, 0.0, deviation + ratio * deviation, value - pooled[0, j])
            is_scored = pooled[2, j] * (value == value)
            scratch[0, j] = select_if_above(is_scored, 0.0, 2 * np.pi * variance, 1.0)
            squared_z = clip_lanes(residual * residual / variance, _MAX_Z_SCORE**2)
            scratch[1, j] = select_if_above(is_scored, 0.0, squared_z, 0.0)
        total = load_lanes(scratch, 0) * 0.0
        for j in range(0, stride, LANES):
            total = total + (log(load_lanes(scratch, j)) + load_lanes(scratch, stride + j))
        scores[row, class_index] = -0.5 * sum_lanes(total)
