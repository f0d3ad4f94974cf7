"""Drift in a category column: the rates of missing cells, of unseen values and of each known value."""

from collections.abc import Callable, Iterator, Sequence
from string.templatelib import Template

import numpy as np

from pusu.data.batch import MAX_UNPACKED_VALUES, DictionaryColumn, FeatureBatch
from pusu.features.drift.rates import DriftReference, RateChange, compare_missing, compare_rates, exceeds_rate
from pusu.formatting import quote_value
from pusu.native.jit import Floats, Ids, OutInts, kernel


class CategoryReference(DriftReference):
    def __init__(
        self,
        name: str,
        get_value_counts: Callable[[Sequence[str]], np.ndarray],
        all_counts: np.ndarray,
        total_weight: float,
    ) -> None:
        """`all_counts` are the training counts of every learned value."""
        self._name, self._get_value_counts, self._total_weight = name, get_value_counts, total_weight
        counts = all_counts[all_counts > 0]
        self._present_weight = float(counts.sum())
        # Each distinct value was unseen once, and the rate of new values only falls as rows are added.
        self._max_unseen_rate = float(len(counts) * counts.min(initial=1) / (self._present_weight or 1))
        self._last_counts: tuple[Sequence[str], np.ndarray] = [], np.zeros(0)

    def screen_columns(self, batch: FeatureBatch, step: int, threshold: float) -> list[str]:
        cells = batch.categories[self._name]
        if len(cells.values) > MAX_UNPACKED_VALUES:
            cells, step = cells.take(np.arange(0, batch.size, step)), 1
        values, counts = self._last_counts
        if values != cells.values:
            self._last_counts = _, counts = cells.values, self._get_value_counts(cells.values)
        weights, scratch = (self._present_weight, self._total_weight), np.zeros(len(counts) + 1, np.int64)
        is_changed = _screen_codes(cells.codes, step, counts, *weights, self._max_unseen_rate, threshold, scratch)
        return [self._name] if is_changed else []

    def compare_columns(self, sample: FeatureBatch) -> Iterator[tuple[str, Iterator[RateChange]]]:
        yield self._name, self._compare_cells(sample.categories[self._name], sample.get_weights())

    def _compare_cells(self, cells: DictionaryColumn, weights: np.ndarray) -> Iterator[RateChange]:
        is_present, present_weight = cells.codes >= 0, self._present_weight
        yield from compare_missing(~is_present, weights, present_weight, self._total_weight)
        if not (is_present.any() and present_weight):
            return
        weights, value_counts = weights[is_present], self._get_value_counts(cells.values)
        rates = np.bincount(cells.codes[is_present], weights, len(cells.values)) / weights.sum()
        unseen_rates = np.where(value_counts > 0, 0, rates)

        def describe_unseen(_: int, rate: str) -> Template:
            example = quote_value(cells.values[int(unseen_rates.argmax())])
            return t"has values that training never saw, such as {example}, in {rate} of rows"

        def describe_value(index: int, rate: str) -> Template:
            return t"is {quote_value(cells.values[index])} in {rate} of rows"

        yield from compare_rates(
            "unseen", describe_unseen, unseen_rates.sum(), self._max_unseen_rate, weights, present_weight, True
        )
        observed, expected = rates - unseen_rates, value_counts / present_weight
        yield from compare_rates("distribution", describe_value, observed, expected, weights, present_weight)


@kernel
def _screen_codes(
    codes: Ids,
    step: int,
    value_counts: Floats,
    present_weight: float,
    total_weight: float,
    max_unseen_rate: float,
    threshold: float,
    counts: OutInts,
) -> bool:
    """Whether every `step`th code has a rate beyond `threshold`. `counts` is zeros, for missing and for each value."""
    row_count = (len(codes) + step - 1) // step
    for row in range(row_count):
        counts[codes[row * step] + 1] += 1
    size, unseen_count = row_count - counts[0], 0
    observed, expected = size / row_count, present_weight / total_weight
    is_changed = exceeds_rate(observed, expected, threshold) or exceeds_rate(expected, observed, threshold)
    for value in range(len(value_counts)):
        if value_counts[value] <= 0:
            unseen_count += counts[value + 1]
        elif counts[value + 1]:
            is_changed |= exceeds_rate(counts[value + 1] / size, value_counts[value] / present_weight, threshold)
    return is_changed or (unseen_count > 0 and exceeds_rate(unseen_count / size, max_unseen_rate, threshold))
