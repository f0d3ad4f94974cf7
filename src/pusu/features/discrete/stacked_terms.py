"""Terms under `auto`: the textbook methods' ids, with length-normalized counts and several views."""

from typing import NamedTuple, Self

import numpy as np

from pusu.counts.score_cache import (
    SCALAR,
    SCALAR_IS_STRENGTH,
    SCALAR_UNUSED,
    ScoreCache,
    add_row_scores,
    compute_damping,
    create_epoch,
    get_buffer_size,
)
from pusu.data.batch import CsrMatrix, FeatureBatch
from pusu.features.base import State, WeightPrior
from pusu.features.discrete.base import DiscreteFeature, DiscreteScorer
from pusu.features.discrete.term_cells import COUNT_SCALE, DOCUMENT_SCALE, CorpusStatistics, fill_increments
from pusu.features.discrete.term_views import (
    TERM_VIEW_COUNT,
    allocate_memo,
    compute_leave_one_out_views,
    derive_term_scores,
    get_scratch_size,
)
from pusu.features.importance import compute_margin, discount_counts
from pusu.features.priors import compute_scale_precision
from pusu.features.summaries import ConditionalTable
from pusu.messages import Message
from pusu.native.arrays import validate_array
from pusu.native.simd import LANES, allocate_aligned
from pusu.native.threads import OrderedLock

_NO_TERM_WEIGHTS = np.zeros(TERM_VIEW_COUNT)
_compute_damping = compute_damping.py_func  # type: ignore[attr-defined]


def create_term_prior(mean: np.ndarray, prior_rows: float, total_weight: float, width: float = 1.0) -> WeightPrior:
    """`width` multiplies the standard deviations."""
    precision = compute_scale_precision(mean, 1.0, prior_rows, total_weight) / width**2
    return WeightPrior(mean, precision, np.full(len(mean), -np.inf), np.zeros(len(mean)))


class TermViews(NamedTuple):
    views: np.ndarray  # all of a feature's views, of which those of terms are filled in
    sizes: np.ndarray  # of the rows
    class_scales: np.ndarray  # by row: the factor that restores its class's weight
    is_unknown: np.ndarray  # by id: 1 for a word that only an excluded row has


class StackedTermFeature(DiscreteFeature):
    is_stacked = True
    max_stacking_rows = 5_000  # there are few weights to fit
    default_weights: np.ndarray  # by view; see benchmarks/fit_text_weights.py
    term_view_indices: np.ndarray  # of its first views, among those that term_views.py computes
    long_document_terms = np.inf  # in a longer document, repeats count
    min_join_count = 0.0
    added_rows = 2  # in the denominator of an n-gram's part frequency, so that a tiny corpus has no frequent part
    prior_rows = 10_000  # the prior variance of a weight is half its maximum at this total weight
    _cache: ScoreCache | None = None

    def encode_with_emphasis(self, batch: FeatureBatch) -> CsrMatrix:
        """Each row's distinct ids, with their weights in its score."""
        raise NotImplementedError

    @property
    def view_count(self) -> int:
        return len(self.default_weights)

    def compute_sizes(self, matrix: CsrMatrix, token_counts: np.ndarray | None) -> np.ndarray:
        """The number of terms in each row, which determines its weight."""
        return matrix.offsets[1:] - matrix.offsets[:-1]

    def compute_increments(self, matrix: CsrMatrix, token_counts: np.ndarray | None = None) -> np.ndarray:
        increments, sizes = np.empty(len(matrix.ids)), self.compute_sizes(matrix, token_counts)
        fill_increments(matrix.offsets, matrix.values, sizes, self.long_document_terms, increments)
        return increments

    def encode_increments(self, batch: FeatureBatch, lock: OrderedLock | None = None) -> CsrMatrix:
        matrix = self.encode_batch(batch, True, lock)
        return matrix._replace(values=self.compute_increments(matrix))

    def compute_count_scale(self, class_counts: np.ndarray) -> float:
        return self.compute_corpus_statistics(class_counts).settings[COUNT_SCALE]

    def get_weight_prior(self, total_weight: float) -> WeightPrior:
        return create_term_prior(self.default_weights, self.prior_rows, total_weight)

    def compute_corpus_statistics(self, class_counts: np.ndarray) -> CorpusStatistics:
        self.counts.reserve(self.width, len(class_counts))
        totals = self.counts.totals
        total, row_count = sum(totals.tolist()), sum(class_counts.tolist())
        count_scale = total / (DOCUMENT_SCALE**2 * row_count)
        shares = (totals * count_scale + 1) / (total * count_scale + len(totals))
        settings = np.array(
            [
                count_scale,
                np.log(row_count + self.added_rows),
                create_epoch(),
                self.long_document_terms,
                self.min_join_count,
            ]
        )
        rate_factors = np.zeros(len(shares) + LANES)
        rate_factors[: len(shares)] = count_scale / shares
        return CorpusStatistics(self.get_term_keys(), shares, rate_factors, settings)

    def compute_views(
        self, batch: FeatureBatch, class_indices: np.ndarray, excluded_weights: np.ndarray, class_counts: np.ndarray
    ) -> np.ndarray:
        return self.compute_term_views(batch, class_indices, excluded_weights, class_counts).views

    def compute_term_views(
        self, batch: FeatureBatch, class_indices: np.ndarray, excluded_weights: np.ndarray, class_counts: np.ndarray
    ) -> TermViews:
        # The excluded row's class is rescaled to its original weight. Otherwise terms that occur in every row, as in a
        # signature, would be slightly rarer in that class, which would leak the label to the stacking model.
        remaining = class_counts[class_indices] - excluded_weights
        class_scales = np.divide(class_counts[class_indices], remaining, out=np.ones(batch.size), where=remaining > 0)
        statistics, class_count = self.compute_corpus_statistics(class_counts), len(class_counts)
        matrix, increments, sizes = self.encode_for_views(batch)
        part_counts = np.empty(self.width if sizes.max(initial=0) > self.long_document_terms else 0)
        excluded_counts = increments * excluded_weights.repeat(np.diff(matrix.offsets))
        views = np.empty((len(self.default_weights), batch.size, class_count), np.float32)
        scratch, sums = allocate_aligned(get_scratch_size(class_count)), allocate_aligned(TERM_VIEW_COUNT * class_count)
        is_unknown = np.zeros(self.width, np.uint8)
        compute_leave_one_out_views(
            self.counts.storage, statistics, *matrix[:3], class_indices.astype(np.int64), excluded_counts, class_scales,
            self.term_view_indices, part_counts, allocate_memo(), scratch, sums, is_unknown, views,
        )  # fmt: skip
        return TermViews(views, sizes, class_scales, is_unknown)

    def encode_for_views(self, batch: FeatureBatch) -> tuple[CsrMatrix, np.ndarray, np.ndarray]:
        """The matrix of `encode_with_emphasis`, each entry's increment, and each row's size."""
        matrix = self.encode_with_emphasis(batch)
        return matrix, self.compute_increments(matrix), self.compute_sizes(matrix, None)

    def allocate_cache(self) -> ScoreCache:
        self._cache = cache = ScoreCache.allocate(self.counts.storage, self._cache)
        return cache

    def export_state(self) -> State:
        settings, arrays = super().export_state()
        # The totals equal the sums of the counts, except in a compacted model.
        return State(settings, arrays | {"totals": self.counts.totals})

    @classmethod
    def import_state(cls, state: State, class_count: int) -> Self:
        feature = super().import_state(state, class_count)
        feature.counts.totals = validate_array(state.arrays["totals"], "counts", np.float64, (class_count,), 0, 1e100)
        return feature


class TermScorer(DiscreteScorer):
    feature: StackedTermFeature

    def __init__(self, feature: StackedTermFeature, class_counts: np.ndarray, view_weights: np.ndarray) -> None:
        self.feature, self.class_counts, indices = feature, class_counts, feature.term_view_indices
        # The weights of all the views that term_views.py computes, and then those of the feature's other views.
        self.view_weights = np.concatenate([_NO_TERM_WEIGHTS, view_weights[len(indices) :]])
        self.view_weights[indices] = view_weights[: len(indices)]
        self.statistics = feature.compute_corpus_statistics(class_counts)  # first, as it may grow the storage
        self.storage, self.cache = feature.counts.storage, feature.allocate_cache()
        self.count_scale, self.vectors = self.statistics.settings[COUNT_SCALE], np.zeros((2, len(class_counts)))

    def _add_matrix_scores(self, matrix: CsrMatrix, scalar_mode: int, scores: np.ndarray) -> None:
        scratch = np.empty(get_scratch_size(scores.shape[1]))
        derive_term_scores(self.storage, self.statistics, self.cache, matrix.ids, self.view_weights, scratch)
        buffer = scratch[: get_buffer_size(scores.shape[1])]
        add_row_scores(self.storage, self.cache, *matrix[:3], self.vectors, scalar_mode, buffer, scores)

    def add_scores(self, batch: FeatureBatch, scores: np.ndarray) -> None:
        self._add_matrix_scores(self.feature.encode_with_emphasis(batch), SCALAR_IS_STRENGTH, scores)

    def _score_ids(self, ids: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The undamped score of each id (ids × classes), and its strength."""
        scores = np.zeros((len(ids), len(self.class_counts)))
        self._add_matrix_scores(
            CsrMatrix(np.arange(len(ids) + 1), ids, amounts, self.feature.width), SCALAR_UNUSED, scores
        )
        return scores, self.cache.metadata[ids, SCALAR]

    def compute_contributions(self, row: FeatureBatch) -> tuple[np.ndarray, np.ndarray, None]:
        _, ids, amounts, _ = self.feature.encode_with_emphasis(row)
        scores, strengths = self._score_ids(ids, amounts)
        strengths = amounts * strengths
        return ids.copy(), scores * _compute_damping(strengths @ strengths), None

    def compute_importances(self) -> dict[str, float]:
        """The margin of the terms, damped as in a row of average strength."""
        entries, class_counts = self.feature.counts.list_entries(), self.class_counts
        ids, class_indices, counts = discount_counts(*entries, len(class_counts), 1 / self.count_scale)
        scores, strengths = self._score_ids(ids, np.ones(len(ids)))
        damping = _compute_damping(counts @ strengths**2 / sum(class_counts.tolist()))
        return {self.feature.name: float(compute_margin(scores, class_indices, counts, class_counts) * damping)}

    def compute_conditionals(self, name: str, limit: int) -> ConditionalTable:
        table = super().compute_conditionals(name, limit)
        return table._replace(description=Message(t"{table.description}, with long rows weighed less"))
