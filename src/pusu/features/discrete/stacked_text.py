"""Text under `auto`: the views of its terms, of its subwords and of its length."""

import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from pusu.counts.score_cache import SCALAR, SCALAR_IS_STRENGTH, compute_damping
from pusu.counts.sparse_counts import CountEntries
from pusu.data.batch import CsrMatrix, DictionaryColumn, FeatureBatch
from pusu.features.base import SingleTextFunction, State, WeightPrior
from pusu.features.discrete.single_text import bind_kernel, predict_stacked
from pusu.features.discrete.stacked_terms import StackedTermFeature, TermScorer, create_term_prior
from pusu.features.discrete.subword_counts import SubwordCounts
from pusu.features.discrete.subword_view import (
    NO_CACHE,
    SUBWORD_VIEW_COUNT,
    SubwordBuffers,
    WordScoreCache,
    add_subword_scores,
    compute_subword_views,
)
from pusu.features.discrete.term_cells import DOCUMENT_SCALE
from pusu.features.discrete.term_views import (
    NGRAM_VIEWS,
    POSITIONAL_VIEWS,
    TERM_VIEW_COUNT,
    WORD_VIEWS,
    get_scratch_size,
)
from pusu.features.discrete.text import TextFeature
from pusu.features.discrete.text_lengths import LENGTH_VIEW_COUNT, LengthCounts, compute_rate_factors, get_token_bytes
from pusu.features.discrete.word_reasons import WordSelector, compute_entry_log_odds
from pusu.features.reasons import ClassPairs, ReasonColumn
from pusu.features.summaries import Contribution
from pusu.messages import Message
from pusu.native.arrays import require_valid
from pusu.native.threads import OrderedLock
from pusu.text.hash_table import find_ids
from pusu.text.long_documents import find_long_rows
from pusu.text.ngram_layers import MAX_POSITIONAL_TERMS, POSITIONAL_LAYER_COUNT
from pusu.text.ngrams import EMPHASIS, TERM_COUNTS, TermBuffers
from pusu.text.tokenizer import Tokens

type Words = tuple[Tokens, TermBuffers, SubwordBuffers]  # the result of `find_words`

_NO_INDICES, _NO_FLOATS = np.zeros(0, np.int64), np.zeros(0)

MIN_SAVED_SUBWORD_TERMS = 1 << 19
"""A model with this many terms saves its subword counts. A smaller one derives them in milliseconds."""

_FORMAT_1_WEIGHTS = np.array(
    [1.53, 2.1, 0.21, 1.76, -0.58, -0.06, 1.63, 1.89, 1.19, 0.78, -0.91, -0.74, -0.02, 0.64, 1.36]
)
_FORMAT_1_VIEWS = np.r_[WORD_VIEWS : WORD_VIEWS + 6, NGRAM_VIEWS : POSITIONAL_VIEWS + 1]
# For under about _FEW_CLASS_ROWS long documents a class: "medium" of words, s·steep lift and "steep" of n-grams, and
# s·shallow of subwords.
_FEW_CLASS_ROWS, _FEW_DOCUMENT_VIEWS, _FEW_DOCUMENT_WEIGHTS = 6, [5, 6, 12, 15], np.array([0.8, 2.0, 0.2, 0.8])
_SUBWORD_PREFIX, _LENGTH_PREFIX = "subwords.", "length_bins."
_NO_SUBWORDS = SubwordCounts()
_subwords_lock = threading.Lock()


class StackedTextFeature(StackedTermFeature, TextFeature):
    type_name = "auto text"
    positional_layers = POSITIONAL_LAYER_COUNT
    term_view_indices = np.r_[
        WORD_VIEWS : WORD_VIEWS + 6, NGRAM_VIEWS : NGRAM_VIEWS + 7, POSITIONAL_VIEWS : POSITIONAL_VIEWS + 2
    ]
    default_weights = np.array(
        [
            *(1.93, 1.21, 0.35, 1.46, -0.92, -0.04),  # words
            *(1.64, 2.58, -0.09, 0.7, -1.34, -1.25, 0.64),  # n-grams
            *(1.04, 0.23),  # positional terms
            *(0.38, 0.73),  # subwords
            *(0.03, 0.15),  # length
        ]
    )
    has_subwords = True  # and length views
    prior_rows = 1_000
    long_document_terms = 350.0
    added_rows = 30
    _subwords: SubwordCounts | None = None  # derived when first needed, and from then on updated with the words
    _word_cache = 0, 0, NO_CACHE

    @cached_property
    def lengths(self) -> LengthCounts:
        return LengthCounts()

    def use_format_1_views(self) -> None:
        """Without subwords, lengths, suffix words or the repeats of long documents."""
        self.long_document_terms, self.can_drop_joins, self.prior_rows = np.inf, False, StackedTermFeature.prior_rows
        self.has_subwords, self.positional_layers, self.default_weights = False, 1, _FORMAT_1_WEIGHTS
        self.term_view_indices, self.added_rows = _FORMAT_1_VIEWS, StackedTermFeature.added_rows

    def create_empty(self) -> Self:
        feature = super().create_empty()
        if not self.has_subwords:
            feature.use_format_1_views()
            feature.encoder.positional_layers = self.encoder.positional_layers
        return feature

    def get_parameters(self) -> dict[str, Any]:
        return super().get_parameters() | {
            Message("their views of text, as one was trained by pusu 0.1"): self.has_subwords
        }

    def encode_with_emphasis(self, batch: FeatureBatch) -> CsrMatrix:
        return self.encoder.encode_texts(batch.texts[self.name], EMPHASIS)

    def compute_sizes(self, matrix: CsrMatrix, token_counts: np.ndarray | None) -> np.ndarray:
        """Occurrences, not distinct terms, so that a row's weight does not depend on which joins are counted."""
        if not self.has_subwords:
            return super().compute_sizes(matrix, token_counts)
        assert token_counts is not None
        positional_counts = np.minimum(token_counts * self.encoder.positional_layers, MAX_POSITIONAL_TERMS)
        return (token_counts * self.encoder.ngrams + positional_counts).astype(np.int64, copy=False)

    def encode_increments(self, batch: FeatureBatch, lock: OrderedLock | None = None) -> CsrMatrix:
        return self._encode_increments(batch, *self.encoder.split_words(batch.texts[self.name]), lock)

    def _encode_increments(
        self, batch: FeatureBatch, tokens: Tokens, buffers: TermBuffers, lock: OrderedLock | None
    ) -> CsrMatrix:
        token_counts = tokens.document_offsets[1 : batch.size + 1] - tokens.document_offsets[: batch.size]
        if find_long_rows(batch.texts[self.name]):  # of which `tokens` has only excerpts
            matrix = self.encode_batch(batch, True, lock)
        else:
            matrix = self.encoder.encode_tokens(tokens, buffers, batch.size, TERM_COUNTS, lock)
        return matrix._replace(values=self.compute_increments(matrix, token_counts))

    def encode_for_views(self, batch: FeatureBatch) -> tuple[CsrMatrix, np.ndarray, np.ndarray]:
        """The increments of a long document need its term counts, which the emphasis overwrites."""
        tokens, buffers, layer_count = self.encoder.locate_terms(batch.texts[self.name])
        token_counts = np.diff(tokens.document_offsets[: batch.size + 1])
        counts = matrix = self.encoder.gather_matrix(tokens, buffers, batch.size, layer_count, EMPHASIS)
        if (sizes := self.compute_sizes(matrix, token_counts)).max(initial=0) > self.long_document_terms:
            matrix = matrix._replace(values=matrix.values.copy())
            counts = self.encoder.gather_matrix(tokens, buffers, batch.size, layer_count, TERM_COUNTS)
        return matrix, self.compute_increments(counts, token_counts), sizes

    def get_weight_prior(self, total_weight: float) -> WeightPrior:
        """With a few long documents a class, it moves to views that are close to the multinomial model, and is narrow.

        The other views are biased toward the classes with more text, and so few rows cannot correct that.
        """
        mean, width = self.default_weights, 1.0
        if self.has_subwords and (total := self.counts.totals.sum()):
            mean_terms = (total / (DOCUMENT_SCALE * total_weight)) ** 2
            few_rows = 1 / (1 + (total_weight / (_FEW_CLASS_ROWS * len(self.counts.totals))) ** 4)
            share = few_rows / (1 + (self.long_document_terms / max(mean_terms, 1)) ** 4)
            mean, width = (1 - share) * mean, 1 - 0.9 * share
            mean[_FEW_DOCUMENT_VIEWS] += share * _FEW_DOCUMENT_WEIGHTS
        return create_term_prior(mean, self.prior_rows, total_weight, width)

    def list_display_ids(self) -> np.ndarray:
        """Words only, since positional terms are not phrases of the text."""
        return np.flatnonzero(self.encoder.vocabulary.get_term_types() == 0)

    def get_subwords(self) -> SubwordCounts:
        if not self.has_subwords:
            return _NO_SUBWORDS
        with _subwords_lock:
            if self._subwords is None:
                self._subwords = SubwordCounts.from_words(self.encoder.vocabulary, self.counts, len(self.counts.totals))
        return self._subwords

    def get_word_cache(self, class_count: int) -> WordScoreCache:
        """It is replaced only when the vocabulary has grown by a quarter, so that a small update costs by its rows."""
        cached_class_count, cached_width, cache = self._word_cache
        if self.has_subwords and (cached_class_count != class_count or self.width > 1.25 * cached_width):
            cache = WordScoreCache.allocate(self.encoder.vocabulary, class_count)
            self._word_cache = class_count, self.width, cache
        return cache

    def find_words(self, batch: FeatureBatch) -> Words:
        """The result of `split_words`, with the word ids in `ngram_ids[0]`, and buffers for the rows' subwords."""
        tokens, buffers = self.encoder.split_words(batch.texts[self.name])
        count, table = tokens.document_offsets.item(batch.size), self.encoder.vocabulary.table
        find_ids(table, buffers.keys, count, tokens.text, tokens.starts, False, buffers.ngram_ids[0])
        return tokens, buffers, SubwordBuffers.allocate(get_token_bytes(tokens, batch.size).max(initial=0))

    def count_batch(
        self, batch: FeatureBatch, class_indices: np.ndarray, weights: np.ndarray, class_count: int, lock: OrderedLock
    ) -> None:
        tokens, buffers = self.encoder.split_words(batch.texts[self.name])
        lengths, matrix = get_token_bytes(tokens, batch.size), self._encode_increments(batch, tokens, buffers, lock)
        with lock:
            if self.has_subwords:
                self.lengths.count_rows(lengths, class_indices, weights, class_count)
            self.counts.count_rows(matrix, class_indices, weights, class_count)
            if self._subwords is not None:
                sizes = matrix.offsets[1:] - matrix.offsets[:-1]
                entries = CountEntries(matrix.ids, class_indices.repeat(sizes), matrix.values * weights.repeat(sizes))
                self._subwords.add_entries(self.encoder.vocabulary, entries, class_count)

    def add_counts(self, other: Self, class_map: np.ndarray, class_count: int, sign: float = 1.0) -> None:
        super().add_counts(other, class_map, class_count, sign)
        self.lengths.add_counts(other.lengths, class_map, class_count, sign)
        if self._subwords is not None:
            self._subwords.add_words(other.encoder.vocabulary, other.counts, class_map, class_count, sign)

    def compute_views(
        self, batch: FeatureBatch, class_indices: np.ndarray, excluded_weights: np.ndarray, class_counts: np.ndarray
    ) -> np.ndarray:
        views, sizes, scales, is_unknown = self.compute_term_views(batch, class_indices, excluded_weights, class_counts)
        if self.has_subwords:
            (tokens, buffers, subword_buffers), subwords = self.find_words(batch), self.get_subwords()
            class_indices, excluded_weights = class_indices.astype(np.int64), excluded_weights.astype(float)
            subword_views, length_views = np.split(views[len(self.term_view_indices) :], [SUBWORD_VIEW_COUNT])
            compute_subword_views(
                subwords.get_table(), self.compute_corpus_statistics(class_counts), tokens, buffers, class_indices,
                excluded_weights, sizes, scales, np.zeros(len(subwords.vocabulary), np.int64), subword_buffers,
                np.empty(get_scratch_size(len(class_counts))), subword_views,
            )  # fmt: skip
            for view, weights in zip(length_views, np.eye(LENGTH_VIEW_COUNT), strict=True):
                view[:] = self.lengths.compute_scores(
                    class_counts,
                    tokens,
                    buffers,
                    batch.size,
                    weights,
                    (is_unknown, class_indices, excluded_weights, scales),
                )
        return views

    def create_scorer(self, class_counts: np.ndarray, view_weights: np.ndarray) -> StackedTextScorer:
        return StackedTextScorer(self, class_counts, view_weights)

    def prune_terms(self, mask: np.ndarray, class_count: int) -> Self:
        pruned = super().prune_terms(mask, class_count)
        pruned.counts.totals = self.counts.totals.copy()  # so that the remaining terms keep their scores
        # Without some of the words, texts would seem shorter than those that were counted.
        if mask[self.encoder.vocabulary.get_term_types() == 0].all():
            pruned.lengths.add_counts(self.lengths, np.arange(class_count), class_count, 1.0)
        return pruned

    def export_state(self) -> State:
        settings, arrays = super().export_state()
        if self.has_subwords and self.width >= MIN_SAVED_SUBWORD_TERMS:
            if self.get_subwords().has_removals:  # the file must not keep the subwords of forgotten rows
                self._subwords = None
            arrays |= {_SUBWORD_PREFIX + name: array for name, array in self.get_subwords().to_arrays().items()}
        arrays |= {
            _LENGTH_PREFIX + name: array for name, array in self.lengths.to_arrays().items() if self.has_subwords
        }
        return State(settings | {"subwords": self.has_subwords}, arrays)

    def import_values(self, state: State) -> None:
        require_valid(type(state.settings["subwords"]) is bool, "tokenizer settings")
        if not state.settings["subwords"]:
            self.use_format_1_views()
        super().import_values(state)

    @classmethod
    def import_state(cls, state: State, class_count: int) -> Self:
        feature = super().import_state(state, class_count)
        if feature.has_subwords:
            feature.lengths = LengthCounts.from_arrays(_select_arrays(state, _LENGTH_PREFIX), class_count)
            if arrays := _select_arrays(state, _SUBWORD_PREFIX):
                feature._subwords = SubwordCounts.from_arrays(arrays, class_count)
        return feature


def _select_arrays(state: State, prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): state.arrays[name] for name in state.arrays if name.startswith(prefix)}


class StackedTextScorer(TermScorer):
    feature: StackedTextFeature

    def __init__(self, feature: StackedTextFeature, class_counts: np.ndarray, view_weights: np.ndarray) -> None:
        if not feature.has_subwords:
            view_weights = np.pad(view_weights, (0, SUBWORD_VIEW_COUNT + LENGTH_VIEW_COUNT))
        super().__init__(feature, class_counts, view_weights)
        self.word_cache = feature.get_word_cache(len(class_counts))

    def _add_subword_scores(
        self, words: Words, class_pairs: np.ndarray, log_odds: np.ndarray, scores: np.ndarray
    ) -> None:
        (tokens, buffers, subword_buffers), scratch = words, np.empty(get_scratch_size(scores.shape[1]))
        add_subword_scores(
            self.feature.get_subwords().get_table(), self.statistics, self.word_cache, tokens, buffers,
            self.view_weights[TERM_VIEW_COUNT:], class_pairs, subword_buffers, scratch, log_odds, scores,
        )  # fmt: skip

    def _compute_length_scores(self, tokens: Tokens, buffers: TermBuffers, row_count: int) -> np.ndarray:
        weights = self.view_weights[-LENGTH_VIEW_COUNT:]
        return self.feature.lengths.compute_scores(self.class_counts, tokens, buffers, row_count, weights)

    def _format_length_label(self) -> Message:
        return Message(t"(length of {self.feature.name})")

    def _compute_subword_log_odds(self, words: Words, class_pairs: np.ndarray) -> np.ndarray:
        """By token, including the unknown ones. `class_pairs` is rows × 2."""
        log_odds = np.zeros(words[0].document_offsets.item(len(class_pairs)))
        scores = np.zeros((len(class_pairs), len(self.class_counts)))
        self._add_subword_scores(words, class_pairs.astype(np.int64).ravel(), log_odds, scores)
        return log_odds

    def add_scores(self, batch: FeatureBatch, scores: np.ndarray) -> None:
        tokens, buffers, _ = words = self.feature.find_words(batch)
        if self.feature.has_subwords:
            self._add_subword_scores(words, _NO_INDICES, _NO_FLOATS, scores)
            scores += self._compute_length_scores(tokens, buffers, batch.size)
        matrix = self.feature.encoder.encode_tokens(tokens, buffers, batch.size, EMPHASIS)
        self._add_matrix_scores(matrix, SCALAR_IS_STRENGTH, scores)

    def explain_row(self, row: FeatureBatch, class_index: int, other_index: int) -> list[Contribution]:
        tokens, buffers, _ = words = self.feature.find_words(row)
        subword_log_odds = self._compute_subword_log_odds(words, np.array([[class_index, other_index]])).tolist()
        (length_scores,) = self._compute_length_scores(tokens, buffers, 1).tolist()
        ids, scores, _ = self.compute_contributions(row)
        log_odds = (scores[:, class_index] - scores[:, other_index]).tolist()
        contributions = self.feature.create_contributions(row, ids.tolist(), log_odds, None, subword_log_odds)
        if length_log_odds := length_scores[class_index] - length_scores[other_index]:
            contributions.append(
                Contribution(self.feature.column_names, self._format_length_label(), length_log_odds, "length")
            )
        return contributions

    @cached_property
    def _word_selector(self) -> WordSelector:
        return WordSelector(self.feature.name, self.feature.encoder)

    def iterate_reasons(self, batch: FeatureBatch, pairs: ClassPairs, limit: int) -> Iterator[ReasonColumn]:
        tokens, buffers, _ = words = self.feature.find_words(batch)
        subword_log_odds = self._compute_subword_log_odds(words, np.transpose(pairs))
        length_log_odds = pairs.compute_log_odds(self._compute_length_scores(tokens, buffers, batch.size))
        matrix = self.feature.encode_with_emphasis(batch)
        values = compute_entry_log_odds(matrix, pairs, lambda ids: self._score_ids(ids, np.ones(len(ids)))[0])
        rows = np.arange(batch.size).repeat(np.diff(matrix.offsets))
        strengths = np.bincount(rows, (matrix.values * self.cache.metadata[matrix.ids, SCALAR]) ** 2, batch.size)
        log_odds = matrix._replace(values=values * compute_damping.py_func(strengths)[rows])  # type: ignore[attr-defined]
        name = self.feature.name
        yield from self._word_selector.iterate_reasons(batch.texts[name], log_odds, limit, subword_log_odds)
        yield ReasonColumn(
            (name,), length_log_odds, DictionaryColumn(np.zeros(batch.size, np.int32), [self._format_length_label()])
        )

    def create_single_text_scorer(self, base_scores: np.ndarray) -> SingleTextFunction | None:
        encoder = self.feature.encoder
        return bind_kernel(
            predict_stacked, encoder, base_scores, encoder.positional_layers, self.storage, self.cache, self.vectors,
            self.statistics, self.view_weights, self.feature.get_subwords().get_table(), self.word_cache,
            self.feature.lengths.counts.storage, compute_rate_factors(self.class_counts),
        )  # fmt: skip
