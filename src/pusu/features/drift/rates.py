"""Compares a sample of new rows with a feature's counts, one column at a time.

Every comparison is between two rates of one event, such as "the cell is missing". Its effect size is Cohen's
h = 2·asin(√observed) − 2·asin(√expected), whose standard error is √(1/n + 1/N) at any rate, for n new rows and N
training rows. Only the lower confidence bound of h is used, so neither a small sample nor a large one inflates it.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from string.templatelib import Template
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.formatting import format_percent
from pusu.messages import Message
from pusu.native.jit import inline

MIN_ROW_COUNT = 20
MIN_EFFECT_SIZE = 0.2
_MIN_RATE_DIFFERENCE = 0.05  # near 0 or 1, even a few rows give a large effect size
_STANDARD_ERRORS = 4.0  # wide, because every bin edge and value of every column is tested


class RateChange(NamedTuple):
    kind: str  # "missing", "unseen", "unknown words" or "distribution"
    event: Message  # completes 'column "amount" ...', and includes the observed rate
    observed: float
    expected: float
    is_upper_bound: bool  # the counts give only an upper bound on the expected rate
    effect_size: float


class DriftReference(Protocol):
    """What the counts say about the distribution of some columns. It is valid until the counts change."""

    def compare_columns(self, sample: FeatureBatch) -> Iterator[tuple[str, Iterable[RateChange]]]:
        """Each column's name and its significant changes, which are computed only if they are iterated."""

    def screen_columns(self, batch: FeatureBatch, step: int, threshold: float) -> list[str]:
        """The columns that are worth comparing: in every `step`th row, a rate `exceeds_rate` by `threshold`."""


@runtime_checkable
class DriftProvider(Protocol):
    """A scorer that can compare new rows with its feature's counts."""

    def create_drift_references(self, class_factors: np.ndarray) -> list[DriftReference]:
        """For the counts of each class multiplied by its factor, where the reference depends on the class mix."""


def compare_rates(
    kind: str,
    describe_event: Callable[[int, str], Template],
    observed: Any,
    expected: Any,
    weights: np.ndarray,
    training_weight: float,
    is_upper_bound: bool = False,
) -> Iterator[RateChange]:
    """The event whose rate rose most, if significantly. `observed` rates are among the rows that have `weights`."""
    if len(weights) < MIN_ROW_COUNT or training_weight <= 0:
        return
    row_count = weights.sum() ** 2 / (weights @ weights)  # Kish's effective sample size
    observed, expected = np.atleast_1d(observed), np.atleast_1d(expected).clip(0, 1)
    smoothed = (observed * row_count + 3 / 8) / (row_count + 3 / 4)  # Anscombe's correction, for rates near 0 or 1
    effect_sizes = 2 * (np.arcsin(np.sqrt(smoothed)) - np.arcsin(np.sqrt(expected)))
    effect_sizes[observed - expected < _MIN_RATE_DIFFERENCE] = 0
    index = int(effect_sizes.argmax())
    lower_bound = float(effect_sizes[index] - _STANDARD_ERRORS * np.sqrt(1 / row_count + 1 / training_weight))
    if lower_bound >= MIN_EFFECT_SIZE:
        rates = float(observed[index]), float(expected[index])
        event = Message(describe_event(index, format_percent(round(rates[0], 6), 0)))
        yield RateChange(kind, event, *rates, is_upper_bound, lower_bound)


def compare_missing(
    is_missing: np.ndarray, weights: np.ndarray, present_weight: float, training_weight: float
) -> Iterator[RateChange]:
    observed, expected = weights @ is_missing / weights.sum(), 1 - present_weight / training_weight

    def describe_event(is_present: int, rate: str) -> Template:
        return t"is present in {rate} of rows" if is_present else t"is missing in {rate} of rows"

    rates = [observed, 1 - observed], [expected, 1 - expected]
    return compare_rates("missing", describe_event, *rates, weights, training_weight)


@inline
def exceeds_rate(observed: float, expected: float, threshold: float) -> bool:
    """Whether sin(h / 2) > `threshold`, for the effect size h."""
    observed, expected = min(max(observed, 0.0), 1.0), min(max(expected, 0.0), 1.0)
    return math.sqrt(observed * (1 - expected)) - math.sqrt(expected * (1 - observed)) > threshold
