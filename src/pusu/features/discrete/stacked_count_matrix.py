"""A count matrix under `auto`: the word views, which use the presence of ids, and one view of their amounts."""

from dataclasses import replace
from typing import Self

import numpy as np

from pusu.data.batch import CsrMatrix, FeatureBatch
from pusu.features.base import State, WeightPrior
from pusu.features.discrete.count_matrix import CountMatrixFeature
from pusu.features.discrete.stacked_terms import StackedTermFeature, TermScorer
from pusu.features.discrete.term_views import WORD_VIEWS
from pusu.native.arrays import require_valid
from pusu.native.threads import OrderedLock
from pusu.text.ngrams import compute_repeat_emphasis

MAX_ROW_TOTAL = 1e6
"""A row with a larger sum is scaled down to this, which keeps its view within the float32 range of stacking."""

_MULTINOMIAL_PRECISION = 4.0
_MULTINOMIAL_PREFIX = "amounts."


def _limit_row_totals(batch: FeatureBatch) -> FeatureBatch:
    assert batch.counts is not None
    offsets, _, amounts, _ = batch.counts
    row_lengths = np.diff(offsets)
    if amounts.max(initial=0) <= MAX_ROW_TOTAL / row_lengths.max(initial=1):
        return batch
    row_indices = np.arange(batch.size).repeat(row_lengths)
    divisors = np.maximum(np.bincount(row_indices, amounts / MAX_ROW_TOTAL), 1)
    return replace(batch, counts=batch.counts._replace(values=amounts / divisors[row_indices]))


class StackedCountMatrixFeature(StackedTermFeature, CountMatrixFeature):
    type_name = "auto counts"
    default_weights = np.array([1.09, 2.03, 0.23, 2.62, -0.64, 0.0])  # format 1 models depend on these
    term_view_indices = WORD_VIEWS + np.arange(6)
    multinomial: CountMatrixFeature  # the same rows, counted by their amounts; it provides the last view

    def with_width(self, width: int) -> Self:
        self.multinomial = CountMatrixFeature(self.name).with_width(width)
        return super().with_width(width)

    @property
    def view_count(self) -> int:
        return len(self.default_weights) + 1

    def encode_with_emphasis(self, batch: FeatureBatch) -> CsrMatrix:
        """An amount below 1, such as a TF-IDF weight, is unchanged."""
        matrix = self.encode_batch(batch, True)
        return matrix._replace(
            values=np.minimum(matrix.values, 1) * compute_repeat_emphasis(np.maximum(matrix.values, 1))
        )

    def count_batch(
        self, batch: FeatureBatch, class_indices: np.ndarray, weights: np.ndarray, class_count: int, lock: OrderedLock
    ) -> None:
        super().count_batch(batch, class_indices, weights, class_count, lock)
        self.multinomial.count_batch(_limit_row_totals(batch), class_indices, weights, class_count, lock)

    def add_counts(self, other: Self, class_map: np.ndarray, class_count: int, sign: float = 1.0) -> None:
        super().add_counts(other, class_map, class_count, sign)
        self.multinomial.add_counts(other.multinomial, class_map, class_count, sign)

    def get_weight_prior(self, total_weight: float) -> WeightPrior:
        mean, precision, lower_bounds, l1 = super().get_weight_prior(total_weight)
        precision = np.pad(precision, (0, 1))
        precision[-1, -1] = _MULTINOMIAL_PRECISION
        return WeightPrior(np.append(mean, 0), precision, np.append(lower_bounds, 0), np.append(l1, 0))

    def compute_views(
        self, batch: FeatureBatch, class_indices: np.ndarray, excluded_weights: np.ndarray, class_counts: np.ndarray
    ) -> np.ndarray:
        last_view = self.multinomial.compute_views(
            _limit_row_totals(batch), class_indices, excluded_weights, class_counts
        )
        last_view -= last_view.max(axis=2, keepdims=True)
        word_views = super().compute_views(batch, class_indices, excluded_weights, class_counts)
        return np.concatenate([word_views, last_view], dtype=np.float32)

    def create_scorer(self, class_counts: np.ndarray, view_weights: np.ndarray) -> StackedCountMatrixScorer:
        return StackedCountMatrixScorer(self, class_counts, view_weights)

    def export_state(self) -> State:
        (settings, arrays), nested = super().export_state(), self.multinomial.export_state()
        arrays |= {_MULTINOMIAL_PREFIX + name: array for name, array in nested.arrays.items()}
        return State(settings | {"amounts": nested.settings}, arrays)

    @classmethod
    def import_state(cls, state: State, class_count: int) -> Self:
        feature = super().import_state(state, class_count)
        names = (name for name in state.arrays if name.startswith(_MULTINOMIAL_PREFIX))
        arrays = {name.removeprefix(_MULTINOMIAL_PREFIX): state.arrays[name] for name in names}
        feature.multinomial = CountMatrixFeature.import_state(State(state.settings["amounts"], arrays), class_count)
        require_valid(feature.multinomial.width == feature.width, "counts")
        return feature


class StackedCountMatrixScorer(TermScorer):
    def __init__(self, feature: StackedCountMatrixFeature, class_counts: np.ndarray, view_weights: np.ndarray) -> None:
        super().__init__(feature, class_counts, view_weights[:-1])
        self.multinomial = feature.multinomial.create_event_scorer(
            feature.multinomial.get_likelihoods(class_counts, 0.0)
        )
        self.multinomial_weight = view_weights[-1]

    def add_scores(self, batch: FeatureBatch, scores: np.ndarray) -> None:
        super().add_scores(batch, scores)
        if self.multinomial_weight:
            multinomial_scores = np.zeros_like(scores)
            self.multinomial.add_scores(_limit_row_totals(batch), multinomial_scores)
            scores += self.multinomial_weight * multinomial_scores

    def compute_contributions(self, row: FeatureBatch) -> tuple[np.ndarray, np.ndarray, None]:
        ids, scores, _ = super().compute_contributions(row)
        amounts = self.multinomial.feature.encode_batch(_limit_row_totals(row), True).values
        return ids, scores + self.multinomial_weight * self.multinomial.likelihoods.score_ids(ids, amounts), None
