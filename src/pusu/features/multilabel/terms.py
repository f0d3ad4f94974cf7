"""Text and count matrices under `auto`: views of how each term of a row goes with a label.

Of N rows, n have the term, m have the label and a have both; q is the label's rate. Then

    p = (a + 2q) / (n + 2)          lift = max(0, ln(p / q))        excess = max(0, p − q)
    match = √(p · a / (m + 2))      rate = ln(1 + a / (q (n + 10)))     support = max(0, (a + 10q) / (n + 10) − q)

Every one is 0 unless a > 0, so the cost of a row follows the non-zero counts of its terms.
"""

from typing import NamedTuple

import numpy as np

from pusu.data.batch import CsrMatrix, FeatureBatch
from pusu.features.base import WeightPrior
from pusu.features.discrete.base import DiscreteFeature
from pusu.features.discrete.count_matrix import CountMatrixFeature
from pusu.features.discrete.text import TextFeature
from pusu.features.multilabel.base import LabelFeature, LabelScorer, PrunableLabelFeature, compute_label_rates
from pusu.features.summaries import Contribution
from pusu.native.jit import Floats, Ids, Ints, OutSingles2, OutViews, kernel

# The views of a row: the largest match, lift, √excess and support; lift, excess and rate summed over words, and rate
# over n-grams, each divided by √(words + 1); the second largest match; and ln(words + 1), for words with no evidence.
_MAXIMUM_COUNT, _TERM_VIEW_COUNT = 4, 8
_SECOND_MATCH, _LENGTH = _TERM_VIEW_COUNT, _TERM_VIEW_COUNT + 1
_DEFAULT_WEIGHTS = np.array([0.8, 0.1, 1.8, 0.5, 0.2, 1.5, 0.4, 0.1, 0.3, -0.6])  # for each of words and stems
_PRECISION = 4.0
_CHUNK_VALUES = 1 << 20
_SIMULATED_ROWS = 256


class PresenceTextFeature(TextFeature):
    """The number of rows that have each term, punctuation included."""

    type_name = "label text"
    is_stacked = True


class PresenceMatrixFeature(CountMatrixFeature):
    type_name = "label counts"
    is_stacked = True


class _Terms(NamedTuple):
    """The distinct terms of a batch, with the views of each for each label that it has occurred with."""

    row_offsets: np.ndarray
    row_terms: np.ndarray  # indices into the distinct terms
    row_ids: np.ndarray  # the same terms, as ids
    word_counts: np.ndarray  # by row
    term_offsets: np.ndarray
    labels: np.ndarray
    views: np.ndarray  # float32: entries × _TERM_VIEW_COUNT


class LabelTermFeature(LabelFeature):
    type_name = "label terms"
    inner: DiscreteFeature

    @property
    def view_count(self) -> int:
        return len(_DEFAULT_WEIGHTS)

    def get_weight_prior(self, total_weight: float) -> WeightPrior:
        size = self.view_count
        return WeightPrior(_DEFAULT_WEIGHTS, np.full(size, _PRECISION), np.full(size, -np.inf), np.zeros(size))

    def read_terms(self, batch: FeatureBatch, label_counts: np.ndarray) -> _Terms:
        return self._read_matrix(self.inner.encode_batch(batch, True), label_counts)

    def _read_matrix(self, matrix: CsrMatrix, label_counts: np.ndarray) -> _Terms:
        if not matrix.values.all():  # a count matrix may store zeros
            offsets = np.concatenate([[0], np.cumsum(matrix.values > 0)])[matrix.offsets]
            matrix = matrix._replace(offsets=offsets, ids=matrix.ids[matrix.values > 0])
        ids, row_terms = np.unique(matrix.ids, return_inverse=True)
        self.inner.counts.reserve(self.inner.width, 0)
        terms, classes, counts = self.inner.counts.list_entries(ids)
        term_totals, keys = np.zeros(len(ids), np.float32), self.inner.get_term_keys()
        term_totals[terms[classes == 0]] = counts[classes == 0]
        is_word = (keys[ids] >= 0 if len(keys) else True) & (term_totals > 0)
        terms, labels, counts = (array[classes > 0] for array in (terms, classes - 1, counts))
        n, q = term_totals[terms], compute_label_rates(label_counts, self.total_weight).astype(np.float32)[labels]
        a = np.minimum(counts.astype(np.float32), n)
        p = (a + 2 * q) / (n + 2)
        lift, excess, rate = np.maximum(np.log(p / q), 0), np.maximum(p - q, 0), np.log1p(a / (q * (n + 10)))
        match = np.sqrt(p * a / (label_counts.astype(np.float32)[labels] + 2)) * (p > q)
        support, words = np.maximum((a + 10 * q) / (n + 10) - q, 0), is_word[terms]
        views = np.column_stack(
            [match, lift, np.sqrt(excess), support, lift * words, excess * words, rate * words, rate * ~words]
        )
        word_counts = np.diff(np.concatenate([[0.0], np.cumsum(is_word[row_terms])])[matrix.offsets])
        term_offsets = np.searchsorted(terms, np.arange(len(ids) + 1))
        return _Terms(matrix.offsets.copy(), row_terms, matrix.ids.copy(), word_counts, term_offsets, labels, views)

    def compute_views(
        self, batch: FeatureBatch, class_indices: np.ndarray, excluded_weights: np.ndarray, class_counts: np.ndarray
    ) -> np.ndarray:
        terms = self.read_terms(batch, class_counts)
        return _compute_row_views(terms, slice(0, batch.size), len(class_counts)).transpose(2, 0, 1)

    def create_scorer(self, class_counts: np.ndarray, view_weights: np.ndarray) -> LabelTermScorer:
        return LabelTermScorer(self, class_counts, view_weights)


class LabelTextFeature(PrunableLabelFeature, LabelTermFeature):
    type_name = "label text terms"
    inner: TextFeature

    def estimate_pruned_evidence(self, mask: np.ndarray, label_counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """By label, the mean log odds that the terms outside `mask` add to a row. Even noise terms add some.

        Rows are simulated by drawing terms independently, each by its count less 1: a term seen once rarely recurs.
        """
        ids, classes, counts = self.inner.counts.list_entries()
        ids, counts = ids[classes == 0], np.maximum(counts[classes == 0] - 1, 0)
        row_count = max(1, min(_SIMULATED_ROWS, _CHUNK_VALUES // len(label_counts)))
        draws = np.random.default_rng(0).binomial(row_count, np.minimum(counts / self.total_weight, 1))
        ids = ids.repeat(draws)
        # Consecutive rows give each term distinct rows; a random start makes the terms independent.
        starts = np.random.default_rng(1).integers(row_count, size=len(draws)).repeat(draws)
        rows, means = (starts + np.arange(len(ids))) % row_count, []
        order = rows.argsort(kind="stable")
        for entries in (order, order[mask[ids[order]]]):
            offsets = rows[entries].searchsorted(np.arange(row_count + 1))
            terms = self._read_matrix(CsrMatrix(offsets, ids[entries], np.ones(len(entries)), len(mask)), label_counts)
            means.append(_compute_row_views(terms, slice(0, row_count), len(label_counts)).mean(axis=0) @ weights)
        return means[0] - means[1]


def _compute_row_views(terms: _Terms, rows: slice, label_count: int) -> np.ndarray:
    """Rows × labels × views."""
    views = np.zeros((rows.stop - rows.start, label_count, len(_DEFAULT_WEIGHTS)), np.float32)
    offsets, word_counts = terms.row_offsets[rows.start : rows.stop + 1], terms.word_counts[rows]
    _aggregate_terms(offsets, terms.row_terms, word_counts, terms.term_offsets, terms.labels, terms.views, views)
    return views


@kernel
def _aggregate_terms(
    row_offsets: Ints,
    row_terms: Ints,
    word_counts: Floats,
    term_offsets: Ints,
    labels: Ids,
    term_views: OutSingles2,
    views: OutViews,
) -> None:
    for row in range(len(views)):
        scale = np.float32(1 / np.sqrt(word_counts[row] + 1))
        views[row, :, _LENGTH] = np.log(word_counts[row] + 1)
        for position in range(row_offsets[row], row_offsets[row + 1]):
            for entry in range(term_offsets[row_terms[position]], term_offsets[row_terms[position] + 1]):
                source, target = term_views[entry], views[row, labels[entry]]
                target[_SECOND_MATCH] = max(target[_SECOND_MATCH], min(target[0], source[0]))
                for view in range(_MAXIMUM_COUNT):
                    target[view] = max(target[view], source[view])
                for view in range(_MAXIMUM_COUNT, _TERM_VIEW_COUNT):
                    target[view] += scale * source[view]


class LabelTermScorer(LabelScorer):
    def __init__(self, feature: LabelTermFeature, label_counts: np.ndarray, view_weights: np.ndarray) -> None:
        super().__init__(feature, label_counts, np.ones(1))
        self.feature, self.view_weights = feature, view_weights

    def add_scores(self, batch: FeatureBatch, scores: np.ndarray) -> None:
        terms, weights = self.feature.read_terms(batch, self.label_counts), self.view_weights.astype(np.float32)
        chunk_rows = max(1, _CHUNK_VALUES // (scores.shape[1] * len(weights)))
        for start in range(0, batch.size, chunk_rows):
            rows = slice(start, min(start + chunk_rows, batch.size))
            scores[rows] += np.einsum("rlv,v->rl", _compute_row_views(terms, rows, scores.shape[1]), weights)

    def explain_row(self, row: FeatureBatch, class_index: int, other_index: int) -> list[Contribution]:
        """A maximum is attributed to the term that has it, and the length to all terms equally."""
        terms, weights = self.feature.read_terms(row, self.label_counts), self.view_weights
        if not len(terms.row_ids):
            return self.feature.inner.create_contributions(row, [], [], None)
        entries, views = np.flatnonzero(terms.labels == class_index), np.zeros((len(terms.row_ids), _TERM_VIEW_COUNT))
        views[np.searchsorted(terms.term_offsets, entries, "right") - 1] = terms.views[entries]
        views, word_count = views[terms.row_terms], terms.word_counts.item()
        log_odds = views[:, _MAXIMUM_COUNT:] @ weights[_MAXIMUM_COUNT:_TERM_VIEW_COUNT] / np.sqrt(word_count + 1)
        log_odds += weights[_LENGTH] * np.log(word_count + 1) / len(views)
        for view in range(_MAXIMUM_COUNT):
            log_odds[views[:, view].argmax()] += weights[view] * views[:, view].max()
        for second in np.argsort(-views[:, 0], kind="stable")[1:2]:
            log_odds[second] += weights[_SECOND_MATCH] * views[second, 0]
        return self.feature.inner.create_contributions(row, terms.row_ids.tolist(), log_odds.tolist(), None)
