"""A single-label feature adapted to label sets.

The inner feature has one class more than there are labels. Class 0 counts every row once, and class l + 1 counts the
rows that have label l, so the rows without a label are their difference.
"""

from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.schema import Schema
from pusu.features.base import Feature, Scorer, State, split_class_map
from pusu.features.discrete.base import DiscreteFeature
from pusu.features.discrete.text import TextFeature
from pusu.features.drift.rates import DriftProvider, DriftReference
from pusu.features.summaries import CategoryProvider, TermCountProvider, TermCounts, ValueCounts
from pusu.features.typical_ranges import Range, RangeProvider
from pusu.native.arrays import require_valid, validate_array
from pusu.native.threads import OrderedLock
from pusu.text.ngrams import TermEncoder


def compute_label_rates(label_counts: np.ndarray, total_weight: float) -> np.ndarray:
    """The smoothed fraction of rows that have each label."""
    return (np.minimum(label_counts, total_weight) + 0.5) / (total_weight + 1)


class LabelFeature(Feature):
    """Its `class_indices` are 2 × pairs: the row index and the label index of each label of each row.

    `compute_views` excludes nothing: rows are left out by subtracting their fold.
    """

    inner_types: ClassVar[dict[str, type[Feature]]]  # by type name; the registry sets it

    def __init__(self, inner: Feature, total_weight: float = 0.0) -> None:
        self.inner, self.total_weight = inner, total_weight

    @property
    def column_names(self) -> tuple[str, ...]:
        return self.inner.column_names

    @property
    def key(self) -> str:
        return f"{self.type_name} {self.inner.key}"

    def create_empty(self) -> Self:
        return type(self)(self.inner.create_empty())

    def check_compatible(self, other: Self) -> None:
        self.inner.check_compatible(other.inner)

    def check_schema(self, schema: Schema, stacked: bool) -> None:
        require_valid(schema.is_multilabel, "columns")
        self.inner.check_schema(schema, stacked)

    def get_inner_counts(self, label_counts: np.ndarray) -> np.ndarray:
        return np.concatenate([[self.total_weight], label_counts])

    def count_batch(
        self, batch: FeatureBatch, class_indices: np.ndarray, weights: np.ndarray, class_count: int, lock: OrderedLock
    ) -> None:
        rows = np.concatenate([np.arange(batch.size), class_indices[0]])
        inner_indices = np.concatenate([np.zeros(batch.size, np.int32), class_indices[1] + 1], dtype=np.int32)
        if isinstance(self.inner, DiscreteFeature):  # each row is tokenized once, not once for each label
            increments = self.inner.encode_increments(batch, lock).take(rows)
            with lock:
                self.inner.counts.count_rows(increments, inner_indices, weights[rows], class_count + 1)
        else:
            self.inner.count_batch(batch.take(rows), inner_indices, weights[rows], class_count + 1, lock)
        with lock:
            self.total_weight += float(weights.sum())

    def add_counts(self, other: Self, class_map: np.ndarray, class_count: int, sign: float = 1.0) -> None:
        """Unlike other features, it takes a `class_map` that is not injective: class 0 must be added only once."""
        inner_map = np.concatenate([[0], np.where(class_map < 0, -1, class_map + 1)]).astype(np.int32)
        for injective_map in split_class_map(inner_map):
            self.inner.add_counts(other.inner, injective_map, class_count + 1, sign)
        self.total_weight = max(0.0, self.total_weight + sign * other.total_weight)

    def iterate_categories(self, max_count: int) -> Iterator[tuple[str, list[str]]]:
        return self.inner.iterate_categories(max_count) if isinstance(self.inner, CategoryProvider) else iter(())

    def export_state(self) -> State:
        settings, arrays = self.inner.export_state()
        return State({"type": self.inner.type_name, "rows": self.total_weight, "inner": settings}, arrays)

    @classmethod
    def import_state(cls, state: State, class_count: int) -> Self:
        settings, arrays = state
        inner = cls.inner_types[settings["type"]].import_state(State(settings["inner"], arrays), class_count + 1)
        return cls(inner, validate_array(np.array([settings["rows"]]), "counts", np.float64, (1,), 0, 1e300).item())


class PrunableLabelFeature(LabelFeature):
    """For an inner feature of text, whose `Prunable` and `TermLimited` methods it forwards."""

    inner: TextFeature

    @property
    def term_count(self) -> int:
        return self.inner.term_count

    def rank_terms(self) -> tuple[np.ndarray, np.ndarray]:
        return self.inner.rank_terms()

    def prune_terms(self, mask: np.ndarray, class_count: int) -> Self:
        return type(self)(self.inner.prune_terms(mask, class_count + 1), self.total_weight)

    @property
    def has_dropped_joins(self) -> bool:
        return self.inner.has_dropped_joins

    def get_join_encoder(self) -> TermEncoder | None:
        return self.inner.get_join_encoder()

    def set_join_filter(self, join_filter: np.ndarray | None) -> None:
        self.inner.set_join_filter(join_filter)

    def set_joins_frozen(self, is_frozen: bool) -> None:
        self.inner.set_joins_frozen(is_frozen)

    def enforce_term_limit(self, max_terms: int, share: float) -> bool:
        return self.inner.enforce_term_limit(max_terms, share)


class LabelScorer(Scorer):
    """Summaries come from the inner feature's scorer, without class 0.

    `explain_row` gives the log odds of having the label `class_index`, and does not use `other_index`.
    """

    def __init__(self, feature: LabelFeature, label_counts: np.ndarray, inner_weights: np.ndarray) -> None:
        self.label_counts, self.total_weight = label_counts, feature.total_weight
        self.inner_scorer = feature.inner.create_scorer(feature.get_inner_counts(label_counts), inner_weights)

    def compute_importances(self) -> dict[str, float]:
        return self.inner_scorer.compute_importances()

    def summarize_column(self, name: str, limit: int) -> ValueCounts:
        summary = self.inner_scorer.summarize_column(name, limit)
        class_values = summary.class_values and summary.class_values[1:]
        return summary._replace(counts=summary.counts[:, 1:], totals=summary.totals[1:], class_values=class_values)

    def create_drift_references(self, class_factors: np.ndarray) -> list[DriftReference]:
        """The inner counts weigh a row by 1 + its number of labels, which changes rates too little to be reported."""
        scorer, factors = self.inner_scorer, np.concatenate([[1], class_factors])
        return scorer.create_drift_references(factors) if isinstance(scorer, DriftProvider) else []

    def estimate_range(self, name: str) -> Range | None:
        return self.inner_scorer.estimate_range(name) if isinstance(self.inner_scorer, RangeProvider) else None

    def get_term_counts(self) -> TermCounts | None:
        terms = self.inner_scorer.get_term_counts() if isinstance(self.inner_scorer, TermCountProvider) else None
        if terms is None:
            return None
        is_label = terms.class_indices > 0
        ids, class_indices, counts = (array[is_label] for array in (terms.ids, terms.class_indices, terms.counts))
        return terms._replace(ids=ids, class_indices=class_indices - 1, counts=counts, totals=terms.totals[1:])
