"""Drift in a text column: the rates of empty texts and of unknown words."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from pusu.counts.sparse_counts import SparseCounts
from pusu.data.batch import CsrMatrix, FeatureBatch, StringColumn
from pusu.features.drift.rates import MIN_ROW_COUNT, DriftReference, RateChange, compare_rates, exceeds_rate
from pusu.text.ngrams import TermEncoder

# Below these rates no change is significant, and the expected rates, which read every word's counts, are not computed.
_MIN_EMPTY_RATE, _MIN_UNKNOWN_RATE = 0.1, 0.15
_MAX_SCREENED_TEXTS, _ROWS_PER_SCREENED_TEXT = 64, 64
# Tokenizing has a fixed cost, so a long series of small calls is screened for unknown words once in this many rows.
_ROWS_PER_SCREEN, _MAX_SCREEN_BURST = 1_000, 32


class _TextCounts(Protocol):
    name: str
    encoder: TermEncoder
    counts: SparseCounts

    def encode_increments(self, batch: FeatureBatch) -> CsrMatrix: ...


class _WordStatistics(NamedTuple):
    top_id: int  # of the most frequent word
    top_count: float
    max_unknown_rate: float


@dataclass(eq=False)
class TextReference(DriftReference):
    feature: _TextCounts
    count_scale: float  # converts a stored count to a number of occurrences
    total_weight: float
    _screen_tokens: float = _MAX_SCREEN_BURST  # a token bucket, which rows fill

    @cached_property
    def _statistics(self) -> _WordStatistics:
        counts, is_word = self.feature.counts, self.feature.encoder.vocabulary.get_term_types() == 0
        word_ids = np.flatnonzero(is_word[: len(counts.storage.headers)])
        entries = counts.list_entries(word_ids)
        totals = np.bincount(entries.ids, entries.counts, len(word_ids) + 1) * self.count_scale
        # Each distinct word was unknown once, and the rate of new words only falls as rows are added.
        max_unknown_rate = len(word_ids) / max(totals.sum(), 1)
        return _WordStatistics(np.append(word_ids, -1)[totals.argmax()], totals.max(), max_unknown_rate)

    def _measure_texts(self, texts: StringColumn, weights: np.ndarray) -> tuple[float, float, np.ndarray]:
        """The rate of empty texts, the mean rate of unknown words in the others, and the weights of those."""
        tokens, buffers = self.feature.encoder.split_words(texts)
        offsets = tokens.document_offsets[: len(weights) + 1]
        ids = self.feature.encoder.vocabulary.find_words(buffers.keys[: offsets[-1]], tokens.text, tokens.starts)
        known_offsets, word_counts = (ids >= 0).nonzero()[0].searchsorted(offsets), offsets[1:] - offsets[:-1]
        known_rates, has_words = (known_offsets[1:] - known_offsets[:-1]) / np.maximum(word_counts, 1), word_counts > 0
        present_weight = weights @ has_words
        unknown_rate = 1 - weights @ known_rates / present_weight if present_weight else 0
        return 1 - present_weight / weights.sum(), unknown_rate, weights[has_words]

    def screen_columns(self, batch: FeatureBatch, step: int, threshold: float) -> list[str]:
        """A text costs far more than a number and has many words, so fewer rows are read than `step` gives."""
        texts, unknown_rate = batch.texts[self.feature.name], 0.0
        empty_rate = int(np.count_nonzero(texts.offsets[1::step] == texts.offsets[:-1:step])) * step / batch.size
        self._screen_tokens = min(_MAX_SCREEN_BURST, self._screen_tokens + batch.size / _ROWS_PER_SCREEN)
        if self._screen_tokens >= 1:
            self._screen_tokens -= 1
            size = min(_MAX_SCREENED_TEXTS, max(MIN_ROW_COUNT // 2, batch.size // _ROWS_PER_SCREENED_TEXT))
            rows = np.arange(1, 2 * size, 2) * batch.size // (2 * size)
            wordless_rate, unknown_rate, _ = self._measure_texts(texts.take(rows), np.ones(size))
            empty_rate = max(empty_rate, wordless_rate)
        exceeds = exceeds_rate.py_func  # type: ignore[attr-defined]
        is_changed = (
            empty_rate > _MIN_EMPTY_RATE
            and exceeds(empty_rate, 1 - self._statistics.top_count / self.total_weight, threshold)
        ) or (unknown_rate > _MIN_UNKNOWN_RATE and exceeds(unknown_rate, self._statistics.max_unknown_rate, threshold))
        return [self.feature.name] if is_changed else []

    def compare_columns(self, sample: FeatureBatch) -> Iterator[tuple[str, Iterator[RateChange]]]:
        yield self.feature.name, self._compare_texts(sample)

    def _compare_texts(self, sample: FeatureBatch) -> Iterator[RateChange]:
        weights, total = sample.get_weights(), self.total_weight
        empty_rate, unknown_rate, present_weights = self._measure_texts(sample.texts[self.feature.name], weights)
        if empty_rate > _MIN_EMPTY_RATE:
            # Empty texts are not counted, but the rows that contain the most frequent word were not empty.
            increments = self.feature.encode_increments(sample)
            occurrences = increments.values[increments.ids == self._statistics.top_id] * self.count_scale
            repeats = max(1, occurrences.mean()) if len(occurrences) else 1
            max_rate = 1 - self._statistics.top_count / repeats / total
            yield from compare_rates(
                "missing", lambda _, rate: t"is empty in {rate} of rows", empty_rate, max_rate, weights, total, True
            )
        if unknown_rate > _MIN_UNKNOWN_RATE:
            rates = unknown_rate, self._statistics.max_unknown_rate
            yield from compare_rates(
                "unknown words", lambda _, rate: t"has {rate} unknown words", *rates, present_weights, total, True
            )
