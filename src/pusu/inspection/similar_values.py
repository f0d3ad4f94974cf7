"""Notices for categories and labels that differ only in case, spacing, a final period or leading zeros.

Such values are never merged, since "Aa" and "AA" may be different genotypes.
"""

import copy
from collections.abc import Container, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any, Self

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.column_index import normalize_name
from pusu.features.summaries import CategoryProvider
from pusu.formatting import quote_value
from pusu.messages import Message
from pusu.model.model import Model

_MAX_VALUE_COUNT = 1000  # in a column with more values, such as codes, some are similar by chance

type SimilarPair = tuple[str | None, str]
"""A column's name, or None for the labels, and two similar values, formatted."""


def _compute_key(value: Any) -> str:
    text = " ".join(normalize_name(str(value)).rstrip(".。").split())
    return text.lstrip("0") or "0" if text.isdigit() else text  # spreadsheets drop leading zeros


def _collect_categories(model: Model) -> dict[str, list[str]]:
    providers = (feature for feature in model.features if isinstance(feature, CategoryProvider))
    return {name: values for feature in providers for name, values in feature.iterate_categories(_MAX_VALUE_COUNT)}


def find_similar_pairs(model: Model) -> Iterator[SimilarPair]:
    for name, values in [(None, model.classes), *_collect_categories(model).items()]:
        first_by_key: dict[str, Any] = {}
        for value in values:
            if (first := first_by_key.setdefault(_compute_key(value), value)) != value:
                yield name, Message(t"{quote_value(first)} and {quote_value(value)}")


def iterate_similarity_notices(model: Model, reported: Container[SimilarPair] = ()) -> Iterator[str]:
    """One notice for the labels, and one for each column, that has a similar pair which is not in `reported`."""
    remedy = t"If they mean the same, write them in one way."
    for name, pairs in groupby((pair for pair in find_similar_pairs(model) if pair not in reported), itemgetter(0)):
        _, values = next(pairs)
        if name is None:
            yield Message(t"the labels {values} are different classes. {remedy}")
        else:
            yield Message(t"column {quote_value(name)} has {values}, which are different categories. {remedy}")


class SimilarValueObserver:
    """A `BatchObserver` that finds, in each column, the first unseen value that is similar to a known one."""

    def __init__(self, model: Model) -> None:
        self._columns = {
            name: (set(values), {_compute_key(value): value for value in values})
            for name, values in _collect_categories(model).items()
        }
        self._notices: dict[str, str] = {}

    @property
    def notices(self) -> list[str]:
        return list(self._notices.values())

    def observe_batch(self, batch: FeatureBatch, probabilities: np.ndarray) -> None:
        for name, (known_values, values_by_key) in self._columns.items():
            for value in () if name in self._notices else batch.categories[name].values[:_MAX_VALUE_COUNT]:
                if value not in known_values and (similar := values_by_key.get(_compute_key(value))) is not None:
                    self._notices.setdefault(
                        name,
                        Message(
                            t"column {quote_value(name)} has {quote_value(value)}, which training never saw. "
                            t"If it means {quote_value(similar)}, write it that way."
                        ),
                    )
                    break

    def create_empty(self) -> Self:
        observer = copy.copy(self)
        observer._notices = {}
        return observer

    def merge(self, other: Self) -> None:
        for name, notice in other._notices.items():
            self._notices.setdefault(name, notice)
