"""How often labels occur together. It is a model's last feature, and adjusts the scores that the others gave."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
lazy from scipy import sparse, special

from pusu.counts.sparse_counts import ROUNDING_TOLERANCE
from pusu.data.batch import FeatureBatch
from pusu.data.schema import Schema
from pusu.features.base import Feature, Scorer, State, WeightPrior, create_underflow_error
from pusu.features.multilabel.base import compute_label_rates
from pusu.features.summaries import Contribution, ValueCounts
from pusu.messages import Message
from pusu.native.arrays import downcast_array, require_valid, validate_array
from pusu.native.threads import OrderedLock

_MIN_PROBABILITY = 0.02  # a less probable label says nothing about the others
_SMOOTHING = 5.0
_VIEW_COUNT = 6
_PRECISION = 10.0


class LabelPairFeature(Feature):
    """Its `class_indices` are those of a `LabelFeature`."""

    type_name = "label pairs"

    def __init__(self) -> None:
        self.total_weight = 0.0
        self.counts: Any = sparse.csr_array((0, 0))  # labels × labels, with no diagonal

    @property
    def column_names(self) -> tuple[str, ...]:
        return ()

    @property
    def view_count(self) -> int:
        return _VIEW_COUNT

    def create_empty(self) -> Self:
        return type(self)()

    def check_compatible(self, other: Self) -> None:
        """It has no parameters."""

    def check_schema(self, schema: Schema, stacked: bool) -> None:
        require_valid(schema.is_multilabel, "columns")

    def get_weight_prior(self, total_weight: float) -> WeightPrior:
        zeros = np.zeros(_VIEW_COUNT)
        return WeightPrior(zeros, np.full(_VIEW_COUNT, _PRECISION), np.full(_VIEW_COUNT, -np.inf), zeros)

    def _add_pairs(self, first: np.ndarray, second: np.ndarray, counts: np.ndarray, label_count: int) -> None:
        is_pair = (first != second) & (first >= 0) & (second >= 0)
        added = sparse.csr_array((counts[is_pair], (first[is_pair], second[is_pair])), (label_count, label_count))
        self.counts.resize(added.shape)
        self.counts = self.counts + added
        tolerance = ROUNDING_TOLERANCE * np.abs(counts).max(initial=0)
        if self.counts.data.min(initial=0) < -tolerance:
            raise create_underflow_error(Message("a combination of labels"))
        self.counts.data[self.counts.data <= tolerance * (counts.min(initial=0) < 0)] = 0
        self.counts.eliminate_zeros()

    def count_batch(
        self, batch: FeatureBatch, class_indices: np.ndarray, weights: np.ndarray, class_count: int, lock: OrderedLock
    ) -> None:
        labels = sparse.csr_array((np.ones(class_indices.shape[1]), tuple(class_indices)), (batch.size, class_count))
        pairs = (labels.T @ labels.multiply(weights[:, None])).tocoo()
        with lock:
            self._add_pairs(pairs.row, pairs.col, pairs.data, class_count)
            self.total_weight += float(weights.sum())

    def add_counts(self, other: Self, class_map: np.ndarray, class_count: int, sign: float = 1.0) -> None:
        pairs = other.counts.tocoo()
        self._add_pairs(class_map[pairs.row], class_map[pairs.col], sign * pairs.data, class_count)
        if (total_weight := self.total_weight + sign * other.total_weight) < -ROUNDING_TOLERANCE * self.total_weight:
            raise create_underflow_error(Message("rows"))
        self.total_weight = max(0.0, total_weight)

    def compute_views(
        self, batch: FeatureBatch, class_indices: np.ndarray, excluded_weights: np.ndarray, class_counts: np.ndarray
    ) -> np.ndarray:
        raise TypeError("these views depend on the other features' scores: use LabelPairScorer.compute_views")

    def create_scorer(self, class_counts: np.ndarray, view_weights: np.ndarray) -> LabelPairScorer:
        return LabelPairScorer(self, class_counts, view_weights)

    def export_state(self) -> State:
        pairs = sparse.triu(self.counts, format="csr").sorted_indices().tocoo()
        arrays = {"first": pairs.row, "second": pairs.col, "counts": pairs.data}
        return State({"rows": self.total_weight}, {name: downcast_array(array) for name, array in arrays.items()})

    @classmethod
    def import_state(cls, state: State, class_count: int) -> Self:
        feature, (settings, arrays) = cls(), state
        counts = validate_array(arrays["counts"], "counts", np.float64, (None,), 0, 1e300)
        first, second = (
            validate_array(arrays[name], "counts", np.int32, counts.shape, 0, class_count)
            for name in ("first", "second")
        )
        feature._add_pairs(np.append(first, second), np.append(second, first), np.tile(counts, 2), class_count)
        feature.total_weight = validate_array(np.array([settings["rows"]]), "counts", np.float64, (1,), 0, 1e300).item()
        return feature


class LabelPairScorer(Scorer):
    compute_input_scores: Callable[[FeatureBatch], np.ndarray]
    """The scores before this scorer's adjustment. The model sets it."""

    def __init__(self, feature: LabelPairFeature, label_counts: np.ndarray, view_weights: np.ndarray) -> None:
        # An update replaces `feature.counts`, so this keeps the counts as they are now.
        self.pair_counts, self.total_weight = feature.counts, feature.total_weight
        self.label_counts, self.view_weights = label_counts, view_weights

    @cached_property
    def _lifts(self) -> tuple[Any, np.ndarray]:
        """ln P(l | k) / P(l), smoothed, as a sparse part by k and l plus a part by k alone."""
        lifts, rates = self.pair_counts.copy(), compute_label_rates(self.label_counts, self.total_weight)
        lifts.data = np.log1p(lifts.data / (_SMOOTHING * rates[lifts.indices]))
        return lifts, -np.log1p(self.label_counts / _SMOOTHING)

    def compute_views(self, scores: np.ndarray) -> list[np.ndarray]:
        """From log odds (rows × labels), views that broadcast to that shape.

        They are: the log odds itself, and its positive part; the log of the expected number of other labels; the mean
        lift from those labels; the row's highest log odds; and a constant.
        """
        probabilities, (sparse_lifts, absent_lifts) = special.expit(scores), self._lifts
        probabilities[probabilities < _MIN_PROBABILITY] = 0
        totals = probabilities.sum(axis=1, keepdims=True)
        lifts = (sparse.csr_array(probabilities) @ sparse_lifts).toarray() - probabilities * absent_lifts
        lifts += (probabilities @ absent_lifts)[:, None]
        other_counts = np.log(np.maximum(totals - probabilities, 0) + 0.05)
        lifts /= np.maximum(totals, 1)
        return [scores, np.maximum(scores, 0), other_counts, lifts, scores.max(1, keepdims=True), np.ones((1, 1))]

    def add_scores(self, batch: FeatureBatch, scores: np.ndarray) -> None:
        if self.view_weights.any():
            scores += sum(
                weight * view for weight, view in zip(self.view_weights, self.compute_views(scores), strict=True)
            )

    def explain_row(self, row: FeatureBatch, class_index: int, other_index: int) -> list[Contribution]:
        if not self.view_weights.any():
            return []
        scores = self.compute_input_scores(row)
        adjusted = scores.copy()
        self.add_scores(row, adjusted)
        return [Contribution(("labels",), Message("(other labels)"), (adjusted - scores).item(class_index), "absent")]

    def compute_importances(self) -> dict[str, float]:
        return {}

    def summarize_column(self, name: str, limit: int) -> ValueCounts:
        raise KeyError(name)  # it reads no column
