"""The textbook methods for label sets: for each label, the two-class model of the rows with it and without it."""

from functools import cached_property

import numpy as np
lazy from scipy import sparse

from pusu.data.batch import CsrMatrix, FeatureBatch
from pusu.features.base import Scorer
from pusu.features.discrete.event_models import BERNOULLI, EVENT_MODELS, PRESENCE, subtract_counts
from pusu.features.discrete.textbook import EventFeature
from pusu.features.multilabel.base import LabelFeature, LabelScorer, PrunableLabelFeature
from pusu.features.summaries import Contribution

_MIN_ALPHA = 1e-100  # stands for α = 0, whose limit it gives to within rounding
_CHUNK_VALUES = 1 << 20


class BinaryRelevanceFeature(LabelFeature):
    type_name = "binary relevance"

    def compute_views(
        self, batch: FeatureBatch, class_indices: np.ndarray, excluded_weights: np.ndarray, class_counts: np.ndarray
    ) -> np.ndarray:
        scores = np.zeros((batch.size, len(class_counts)))
        self.create_scorer(class_counts, np.ones(1)).add_scores(batch, scores)
        return scores[None]

    def create_scorer(self, class_counts: np.ndarray, view_weights: np.ndarray) -> LabelScorer:
        if isinstance(self.inner, EventFeature):
            return EventRelevanceScorer(self, self.inner, class_counts)
        return ComplementScorer(self, class_counts)


class BinaryRelevanceTextFeature(PrunableLabelFeature, BinaryRelevanceFeature):
    type_name = "binary relevance text"


class ComplementScorer(LabelScorer):
    """For a feature with few counts: a copy in which class l has label l, and class K + l has the other rows."""

    def __init__(self, feature: LabelFeature, label_counts: np.ndarray) -> None:
        super().__init__(feature, label_counts, np.ones(1))
        self.feature = feature

    @cached_property
    def _paired_scorer(self) -> Scorer:
        inner, label_count = self.feature.inner, len(self.label_counts)
        paired, labels = inner.create_empty(), np.arange(label_count, dtype=np.int32)
        paired.add_counts(inner, np.insert(labels, 0, -1), 2 * label_count)
        for label in labels:
            paired.add_counts(inner, np.insert(np.full_like(labels, -1), 0, label_count + label), 2 * label_count)
        paired.add_counts(inner, np.insert(label_count + labels, 0, -1), 2 * label_count, -1.0)
        other_counts = subtract_counts(np.full(label_count, self.total_weight), self.label_counts)
        return paired.create_scorer(np.concatenate([self.label_counts, other_counts]), np.ones(1))

    def add_scores(self, batch: FeatureBatch, scores: np.ndarray) -> None:
        paired_scores = np.zeros((batch.size, 2, scores.shape[1]))
        self._paired_scorer.add_scores(batch, paired_scores.reshape(batch.size, 2 * scores.shape[1]))
        scores += paired_scores[:, 0] - paired_scores[:, 1]

    def explain_row(self, row: FeatureBatch, class_index: int, other_index: int) -> list[Contribution]:
        return self._paired_scorer.explain_row(row, class_index, len(self.label_counts) + class_index)


class EventRelevanceScorer(LabelScorer):
    """For ids, whose counts without each label would be dense: they are derived for the ids of a batch."""

    def __init__(self, feature: LabelFeature, inner: EventFeature, label_counts: np.ndarray) -> None:
        super().__init__(feature, label_counts, np.ones(1))
        self.inner, self.event_model = inner, EVENT_MODELS[inner.event_model]
        self.alpha, self.chunk_size = (
            max(float(np.mean(inner.alpha)), _MIN_ALPHA),
            _CHUNK_VALUES // len(label_counts) + 1,
        )
        inner.counts.reserve(inner.width, len(label_counts) + 1)
        is_per_row = self.event_model.formula in (PRESENCE, BERNOULLI)
        self.totals = _split_counts(feature.get_inner_counts(label_counts) if is_per_row else inner.counts.totals)
        self.log_denominators = np.log(self.totals + self.alpha * (2 if is_per_row else max(inner.width, 1)))

    def _score_ids(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Ids × labels: the log likelihood ratio of each id's presence, and of its absence."""
        counts = _split_counts(self.inner.counts.to_dense(ids, len(self.label_counts) + 1))
        is_known = (counts[0, :, :1] + counts[1, :, :1] > 0) | self.inner.has_fixed_ids

        def compute_ratios(counts: np.ndarray) -> np.ndarray:
            logs = np.log(counts + self.alpha) - self.log_denominators[:, None]
            return (logs[0] - logs[1]) * is_known

        present = compute_ratios(counts)
        if self.event_model.formula != BERNOULLI:
            return present, np.zeros((len(ids), 1))
        return present, compute_ratios(subtract_counts(self.totals[:, None], counts))

    @cached_property
    def _all_absent(self) -> np.ndarray:
        ids = np.arange(self.inner.width if self.event_model.formula == BERNOULLI else 0)
        chunks = (ids[start : start + self.chunk_size] for start in range(0, len(ids), self.chunk_size))
        return sum((self._score_ids(chunk)[1].sum(0) for chunk in chunks), np.zeros(len(self.label_counts)))

    def _encode_amounts(self, batch: FeatureBatch) -> CsrMatrix:
        matrix = self.inner.encode_batch(batch, True)
        return matrix if self.event_model.scores_repeats else matrix._replace(values=(matrix.values > 0) * 1.0)

    def add_scores(self, batch: FeatureBatch, scores: np.ndarray) -> None:
        matrix = self._encode_amounts(batch)
        ids, columns = np.unique(matrix.ids, return_inverse=True)
        amounts = sparse.csr_array((matrix.values, columns, matrix.offsets), (batch.size, len(ids))).tocsc()
        for start in range(0, len(ids), self.chunk_size):
            present, absent = self._score_ids(ids[start : start + self.chunk_size])
            scores += amounts[:, start : start + self.chunk_size] @ (present - absent)
        if self.event_model.formula == BERNOULLI:  # an empty text is a missing value, unlike a row of zeros
            scores[(np.diff(matrix.offsets) > 0) | self.inner.has_fixed_ids] += self._all_absent

    def explain_row(self, row: FeatureBatch, class_index: int, other_index: int) -> list[Contribution]:
        matrix = self._encode_amounts(row)
        ids, amounts = matrix.ids[matrix.values > 0], matrix.values[matrix.values > 0]
        (present, absent), absent_log_odds = self._score_ids(ids), None
        if self.event_model.formula == BERNOULLI and (len(ids) or self.inner.has_fixed_ids):
            absent_log_odds = float(self._all_absent[class_index] - absent[:, class_index].sum())
        log_odds = (amounts * present[:, class_index]).tolist()
        return self.inner.create_contributions(row, ids.tolist(), log_odds, absent_log_odds)


def _split_counts(counts: np.ndarray) -> np.ndarray:
    """From counts whose last axis is the inner classes: those with each label, and those without it."""
    return np.stack([counts[..., 1:], subtract_counts(counts[..., :1], counts[..., 1:])])
