"""Drift in numeric columns: the rate of missing cells, and the rate of values on either side of each edge."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from string.templatelib import Template
from typing import NamedTuple, Self

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.features.drift.rates import DriftReference, RateChange, compare_missing, compare_rates, exceeds_rate
from pusu.native.arrays import require_valid, validate_array
from pusu.native.jit import Floats, Floats2, Ints, OutBytes, OutFloats, kernel

_Z_SCORES = np.geomspace(0.25, 32, 29)
_MEAN_FACTORS = np.geomspace(1.5, 1000, 30)
_MIN_QUANTILE_ROWS, _MAX_QUANTILE_ROWS, _MAX_QUANTILE_CELLS = 128, 2048, 1 << 16
_QUANTILE_LEVELS = np.array([1, 4, 8, 16, 24, 32, 40, 48, 56, 60, 63]) / 64
_MIN_MEAN_SHIFT, _MIN_DEVIATION_RATIO = 0.25, 1.5  # the shift is in standard deviations
_SCREEN_STANDARD_ERRORS = 3.0
_SCREEN_LEVELS = 12  # the screen tests only the edges at which the expected rate crosses a multiple of 1 / this


class Tails(NamedTuple):
    """Column i has the sorted edges[offsets[i]:offsets[i + 1]]."""

    offsets: Ints
    edges: Floats
    below: Floats  # the expected rate of x ≤ edge, among the present values
    above: Floats  # and of x > edge

    @classmethod
    def from_matrix(cls, edges: np.ndarray, below: np.ndarray, above: np.ndarray) -> Self:
        """`edges` is columns × edges, and the rates are broadcast to it."""
        arrays = (np.broadcast_to(array, edges.shape).ravel() for array in (edges, below, above))
        return cls(np.arange(len(edges) + 1) * edges.shape[1], *arrays)


class SampleQuantiles(NamedTuple):
    """Quantiles of a training sample, rounded so that they store no row's exact value."""

    edges: np.ndarray  # columns × levels
    below: np.ndarray  # as in `Tails`
    above: np.ndarray
    row_counts: np.ndarray  # of present values, by column

    @classmethod
    def from_sample(cls, numbers: np.ndarray, weights: np.ndarray, oversampled_share: float) -> Self:
        """Up to `oversampled_share` of the weight may overstate rare classes, so the rates are raised to bounds."""
        size = min(len(numbers), _MAX_QUANTILE_ROWS, max(_MIN_QUANTILE_ROWS, _MAX_QUANTILE_CELLS // numbers.shape[1]))
        cumulative = weights.cumsum()
        columns = numbers[cumulative.searchsorted((np.arange(size) + 0.5) * (cumulative[-1] / size))].T.copy()
        columns.sort()  # NaN sorts last
        row_counts = size - np.isnan(columns).sum(1)
        quantiles = np.take_along_axis(columns, np.outer(row_counts, _QUANTILE_LEVELS).astype(int), 1)
        mantissas, exponents = np.frexp(np.nan_to_num(quantiles))
        edges = np.ldexp(np.trunc(mantissas * 2**8), exponents - 8)
        counts = np.array([column.searchsorted(each, "right") for column, each in zip(columns, edges, strict=True)])
        below = counts / np.maximum(row_counts, 1)[:, None]
        below, above = np.minimum(np.array([below, 1 - below]) / (1 - oversampled_share), 1)
        return cls(edges, below, above, row_counts.astype(np.float64))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {f"quantile_{name}": array for name, array in self._asdict().items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], column_count: int) -> Self | None:
        if "quantile_edges" not in arrays:
            return None
        edges = validate_array(arrays["quantile_edges"], "numbers", np.float64, (column_count, None), -np.inf)
        require_valid((edges[:, 1:] >= edges[:, :-1]).all(), "numbers")
        return cls(
            edges,
            validate_array(arrays["quantile_below"], "numbers", np.float64, edges.shape, 0, 1.001),
            validate_array(arrays["quantile_above"], "numbers", np.float64, edges.shape, 0, 1.001),
            validate_array(arrays["quantile_row_counts"], "numbers", np.float64, (column_count,), 0, 1e9),
        )


@dataclass(eq=False)
class NumberReference(DriftReference):
    names: Sequence[str]
    tails: Tails
    present_weights: np.ndarray
    total_weight: float
    is_upper_bound: bool = False

    @classmethod
    def from_moments(
        cls, names: Sequence[str], means: np.ndarray, variances: np.ndarray, weights: np.ndarray, total_weight: float
    ) -> Self:
        """By Cantelli's inequality, which holds for any distribution: P(x − mean ≥ k·deviation) ≤ 1 / (1 + k²)."""
        deviations = np.maximum(np.sqrt(variances), np.maximum(1e-9 * abs(means), 1e-150))
        edges = means[:, None] + np.outer(deviations, np.concatenate([-_Z_SCORES[::-1], _Z_SCORES]))
        max_below = np.concatenate([1 / (1 + _Z_SCORES[::-1] ** 2), np.ones(len(_Z_SCORES))])
        return cls(names, Tails.from_matrix(edges, max_below, max_below[::-1]), weights, total_weight, True)

    @classmethod
    def from_mean(cls, name: str, mean: float, present_weight: float, total_weight: float) -> Self:
        """For non-negative values, by Markov's inequality: P(x > k·mean) ≤ 1 / k. It cannot detect a decrease."""
        tails = Tails.from_matrix(mean * _MEAN_FACTORS[None], np.ones(1), 1 / _MEAN_FACTORS)
        return cls([name], tails, np.array([present_weight], np.float64), total_weight, True)

    def _get_values(self, batch: FeatureBatch) -> np.ndarray:
        """Rows × columns. A vector's leading coordinates stand for it."""
        array = batch.arrays.get(self.names[0], batch.numbers)
        assert array is not None
        return array.reshape(batch.size, -1)

    def screen_columns(self, batch: FeatureBatch, step: int, threshold: float) -> list[str]:
        values, flags = self._get_values(batch), np.zeros(len(self.names), np.uint8)
        if values.dtype != np.float64:
            values, step = values[::step, : len(self.names)].astype(np.float64), 1
        scratch = np.empty(len(values) // step + 1)
        _screen_numbers(values, step, *self.tails, self.present_weights, self.total_weight, threshold, scratch, flags)
        return [self.names[index] for index in flags.nonzero()[0].tolist()]

    def compare_columns(self, sample: FeatureBatch) -> Iterator[tuple[str, Iterator[RateChange]]]:
        values, weights = self._get_values(sample), sample.get_weights()
        for index, name in enumerate(self.names):
            yield name, self._compare_column(index, values[:, index], weights)

    def _compare_column(self, index: int, values: np.ndarray, weights: np.ndarray) -> Iterator[RateChange]:
        is_missing, present_weight = np.isnan(values), self.present_weights.item(index)
        yield from compare_missing(is_missing, weights, present_weight, self.total_weight)
        if not is_missing.all():
            yield from self._compare_tails(index, values[~is_missing], weights[~is_missing], present_weight)

    def _compare_tails(
        self, index: int, values: np.ndarray, weights: np.ndarray, training_weight: float
    ) -> Iterator[RateChange]:
        edges, *rates = (array[slice(*self.tails.offsets[index : index + 2])] for array in self.tails[1:])
        if not len(edges):
            return
        below = np.bincount(edges.searchsorted(values), weights, len(edges) + 1).cumsum()[:-1] / weights.sum()
        observed, expected = np.concatenate([below, 1 - below]).clip(0, 1), np.concatenate(rates)

        def describe_tail(tail: int, rate: str) -> Template:
            edge = f"{edges[tail % len(edges)]:.4g}"
            return t"is at most {edge} in {rate} of rows" if tail < len(edges) else t"is above {edge} in {rate} of rows"

        yield from compare_rates(
            "distribution", describe_tail, observed, expected, weights, training_weight, self.is_upper_bound
        )


@dataclass(eq=False)
class QuantileReference(DriftReference):
    """Cantelli's bound misses a change of scale in a skewed column, which the planning sample's quantiles show.

    Those do not follow `learn`, `forget` or `merge`, so a change is reported only if the exact moments differ too.
    """

    bounds: NumberReference
    quantiles: SampleQuantiles
    means: np.ndarray
    variances: np.ndarray
    tolerance: float  # a factor on the minimum differences in moments, for another class mix than that of the quantiles

    def __post_init__(self) -> None:
        self._sampled = replace(self.bounds, tails=Tails.from_matrix(*self.quantiles[:3]), is_upper_bound=False)

    def screen_columns(self, batch: FeatureBatch, step: int, threshold: float) -> list[str]:
        # In a wide table the quantiles come from few rows, whose sampling error would flag many columns.
        extra_error = math.sqrt(1 / batch.size + 1 / self.quantiles.row_counts.max(initial=1)) - batch.size**-0.5
        sampled_threshold = math.sin(min(math.asin(threshold) + _SCREEN_STANDARD_ERRORS * extra_error / 2, math.pi / 2))
        names = self.bounds.screen_columns(batch, step, threshold)
        return names + self._sampled.screen_columns(batch, step, sampled_threshold)

    def compare_columns(self, sample: FeatureBatch) -> Iterator[tuple[str, Iterator[RateChange]]]:
        assert sample.numbers is not None
        yield from self.bounds.compare_columns(sample)
        weights = sample.get_weights()
        for index, name in enumerate(self.bounds.names):
            yield name, self._compare_quantiles(index, sample.numbers[:, index], weights)

    def _compare_quantiles(self, index: int, values: np.ndarray, weights: np.ndarray) -> Iterator[RateChange]:
        if not (is_present := ~np.isnan(values)).any():
            return
        values, weights, deviation = values[is_present], weights[is_present], math.sqrt(self.variances[index])
        for change in self._sampled._compare_tails(index, values, weights, self.quantiles.row_counts.item(index)):
            with np.errstate(all="ignore"):
                mean = np.average(values, weights=weights)
                ratio = np.sqrt(np.average((values - mean) ** 2, weights=weights)) / deviation
                is_shifted = abs(mean - self.means[index]) > self.tolerance * _MIN_MEAN_SHIFT * deviation
                is_scaled = max(ratio, 1 / ratio) > self.tolerance * _MIN_DEVIATION_RATIO
            if is_shifted or is_scaled:
                yield change


@kernel
def _screen_numbers(
    numbers: Floats2,
    step: int,
    offsets: Ints,
    edges: Floats,
    below: Floats,
    above: Floats,
    present_weights: Floats,
    total_weight: float,
    threshold: float,
    values: OutFloats,
    flags: OutBytes,
) -> None:
    """Flag each column that has a rate beyond `threshold` in every `step`th row. `values` is scratch space."""
    row_count = (len(numbers) + step - 1) // step
    for column in range(len(flags)):
        size = 0
        for row in range(row_count):
            values[size] = value = numbers[row * step, column]
            size += value == value
        observed, expected = size / row_count, present_weights[column] / total_weight
        is_changed = exceeds_rate(observed, expected, threshold) or exceeds_rate(expected, observed, threshold)
        start, end = offsets[column], offsets[column + 1]
        for edge in range(start, end if size else start):
            if start < edge < end - 1:
                low = _SCREEN_LEVELS * (below[edge - 1] - above[edge - 1]) / 2
                high = _SCREEN_LEVELS * (below[edge + 1] - above[edge + 1]) / 2
                if math.floor(low) == math.floor(high) and math.ceil(low) == math.ceil(high):
                    continue
            count, limit = 0, edges[edge]
            for row in range(size):
                count += values[row] <= limit
            is_changed |= exceeds_rate(count / size, below[edge], threshold)
            is_changed |= exceeds_rate(1 - count / size, above[edge], threshold)
        flags[column] = is_changed
