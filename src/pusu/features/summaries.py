"""What scorers report for explanations and inspection, in forms that do not depend on the feature type."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from pusu.data.schema import Schema
from pusu.messages import Message

ZERO_FACTOR_TOLERANCE = 1e-6
"""A smaller difference between a scorer and its zero probe is rounding error, not a zero factor."""


class Contribution(NamedTuple):
    """What one part of a row adds to the log odds of one class against another."""

    columns: tuple[str, ...]  # several for a combination
    value: Any  # a word, category, number or matrix column index; a tuple for a combination; None if missing
    log_odds: float | None  # None if the value gives no evidence
    kind: str = "value"  # EvidenceItem.kind, or UnusedValue.reason if log_odds is None
    spans: tuple[tuple[int, int], ...] = ()  # text[start:end] is each occurrence of a word

    def mark_zero_factor(self, probed: Contribution) -> Contribution:
        """Infinite if `probed`, the same contribution from the zero probe, shows that the other class is ruled out."""
        is_zero_factor = (probed.log_odds or 0) > (self.log_odds or 0) + ZERO_FACTOR_TOLERANCE
        return self._replace(log_odds=np.inf) if is_zero_factor else self


class ConditionalTable(NamedTuple):
    """A column's conditional probabilities, or its distribution's parameters."""

    description: str
    values: list[Any]  # the row headers
    entries: np.ndarray  # values × classes
    omitted_count: int = 0  # less frequent values that are not listed


class ValueCounts(NamedTuple):
    """A column's most frequent values, or its numeric ranges, with their counts."""

    values: list[Any]  # None is the missing value
    counts: np.ndarray  # values × classes
    totals: np.ndarray  # by class, including the omitted values
    omitted_count: int = 0
    note: str = ""  # how the counts were estimated, if they were not observed
    class_values: list[str] | None = None  # for estimated counts: a description of each class's distribution

    def to_conditionals(self) -> ConditionalTable:
        probabilities = self.counts / np.where(self.totals > 0, self.totals, np.inf)
        return ConditionalTable(Message("P(value | class), unsmoothed"), self.values, probabilities, self.omitted_count)


class TermCounts(NamedTuple):
    """The nonzero counts, in coordinate form, of the terms that may be listed as a class's top terms."""

    column: str
    term_count: int  # the vocabulary size, including the terms that are not listed
    ids: np.ndarray
    class_indices: np.ndarray
    counts: np.ndarray
    totals: np.ndarray  # by class, over all terms
    format_term: Callable[[int], str]
    has_character_pairs: bool = False  # some terms are bigrams of an unspaced script, and so parts of words


@runtime_checkable
class TermCountProvider(Protocol):
    """A scorer whose column is summarized by its top terms."""

    def get_term_counts(self) -> TermCounts | None:
        """None if the values are not terms."""


@runtime_checkable
class CategoryProvider(Protocol):
    """A feature that stores the values of category columns."""

    def iterate_categories(self, max_count: int) -> Iterator[tuple[str, list[str]]]:
        """The name and sorted values of each category column that has at most `max_count` values."""


def resolve_cell(schema: Schema, name: str, value: Any) -> tuple[str, Any]:
    """The input column and display value of a cell. Date parts share the date's name, so an hour becomes "09:00"."""
    source = schema.get_source_column(name)
    return source, f"{value:0>2}:00" if source != name and value is not None and value.isdigit() else value


def select_most_frequent(
    cell_ids: np.ndarray, cell_counts: np.ndarray, ids: np.ndarray, limit: int
) -> tuple[np.ndarray, int]:
    """The `limit` most frequent of `ids`, and the number of other ids with a nonzero count."""
    frequencies = np.bincount(cell_ids, cell_counts, ids.max(initial=0) + 1)[ids]
    order = np.argsort(-frequencies, kind="stable")[: np.count_nonzero(frequencies)]
    return ids[order[:limit]].astype(np.int32), max(0, len(order) - limit)


def format_ranges(edges: list[float]) -> list[str]:
    """Labels for the len(edges) + 1 intervals, each of which includes its upper edge."""
    if not edges:
        return ["any"]
    digits = next((n for n in range(6, 17) if len({f"{edge:.{n}g}" for edge in edges}) == len(edges)), 17)
    labels = [f"{edge:.{digits if abs(edge) < 1e5 else max(digits, 12)}g}" for edge in edges]
    return [f"≤ {labels[0]}", *(Message(t"{low} to {high}") for low, high in pairwise(labels)), f"> {labels[-1]}"]
