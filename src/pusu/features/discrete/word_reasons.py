"""Each text's strongest words, with n-gram scores divided among their tokens as `SegmentedText` divides them."""

from collections.abc import Callable, Iterator

import numpy as np

from pusu.data.batch import CsrMatrix, DictionaryColumn, StringColumn
from pusu.features.reasons import ClassPairs, ReasonColumn
from pusu.native.jit import Floats, Ids, Ints, OutFloats, OutFloats2, OutIds, OutIds2, inline, kernel
from pusu.text.ngram_layers import get_layer_range, get_left_token
from pusu.text.ngrams import TermEncoder
from pusu.text.segmentation import HAN, segment_words
from pusu.text.tokenizer import IS_UNSPACED, Tokens, join_tokens


def compact_ids(ids: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct `ids` and each one's index among them, as from np.unique, without sorting."""
    is_used, indices = np.zeros(width, bool), np.empty(width, np.int32)
    is_used[ids] = True
    distinct = np.flatnonzero(is_used).astype(np.int32)
    indices[distinct] = np.arange(len(distinct))
    return distinct, indices.take(ids)


def compute_entry_log_odds(
    matrix: CsrMatrix, pairs: ClassPairs, score_ids: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """For each entry of `matrix`. `score_ids` gives ids × classes, for an amount of 1."""
    ids, indices = compact_ids(matrix.ids, matrix.width)
    entry_pairs = ClassPairs(*(classes.repeat(np.diff(matrix.offsets)) for classes in pairs))
    return matrix.values * entry_pairs.compute_log_odds(score_ids(ids), indices)


class WordSelector:
    def __init__(self, name: str, encoder: TermEncoder) -> None:
        self._name, self._encoder = name, encoder
        self._word_status = np.zeros(len(encoder.vocabulary), np.int8)  # of bigrams: 1 word, −1 not, 0 not looked up

    def iterate_reasons(
        self, texts: StringColumn, log_odds: CsrMatrix, limit: int, token_log_odds: np.ndarray | None = None
    ) -> Iterator[ReasonColumn]:
        """`log_odds` has each text's distinct terms, and `token_log_odds` a further value for every token."""
        encoder, row_count, width = self._encoder, len(texts.offsets) - 1, log_odds.width
        unknown_reasons = []
        if token_log_odds is not None:
            tokens, buffers = encoder.split_words(texts)
            is_known = (
                encoder.vocabulary.find_words(buffers.keys[: len(token_log_odds)], tokens.text, tokens.starts) >= 0
            )
            unknown_reasons = list(self._iterate_unknown_words(tokens, row_count, token_log_odds * ~is_known, limit))
            token_log_odds = token_log_odds[is_known]
        tokens, buffers, layer_count = encoder.locate_terms(texts)
        bounds, ngram_count = tokens.document_offsets[: row_count + 1], layer_count - encoder.positional_layers
        token_count = bounds.item(-1)
        words = buffers.ngram_ids[0, :token_count].copy()
        if ngram_count > 1 and encoder.tokenizer.name == "unicode":
            self._join_characters(words, buffers.ngram_ids[1, :token_count], tokens.flags[:token_count])
        top_ids, top_log_odds = np.full((limit, row_count), -1, np.int32), np.zeros((limit, row_count))
        _select_words(
            bounds, buffers.ngram_ids, ngram_count, encoder.positional_layers, words, *log_odds[:3],
            np.empty(width), np.empty(width, np.int32),
            np.zeros(token_count) if token_log_odds is None else token_log_odds,
            top_ids, top_log_odds,
        )  # fmt: skip
        ids, codes = np.unique(top_ids, return_inverse=True)
        labels = [f"{self._name}: {self._format_term(term)}" if term >= 0 else "" for term in ids.tolist()]
        for rank_codes, rank_log_odds in zip(codes, top_log_odds, strict=True):
            yield ReasonColumn((self._name,), rank_log_odds, DictionaryColumn(rank_codes, labels))
        yield from unknown_reasons

    def _iterate_unknown_words(
        self, tokens: Tokens, row_count: int, log_odds: np.ndarray, limit: int
    ) -> Iterator[ReasonColumn]:
        """The `limit` tokens of each row with the highest positive `log_odds`."""
        indices = np.flatnonzero(log_odds > 0)
        rows = np.searchsorted(tokens.document_offsets[: row_count + 1], indices, "right") - 1
        indices = indices[np.lexsort((-log_odds[indices], rows))]
        ranks, text = np.arange(len(rows)) - np.searchsorted(rows, rows), tokens.text.data
        for rank in range(min(limit, ranks.max(initial=-1) + 1)):
            selected, selected_rows = indices[ranks == rank], rows[ranks == rank]
            spans = zip(tokens.starts[selected].tolist(), tokens.starts[selected + 1].tolist(), strict=True)
            labels = ["", *(f"{self._name}: {str(text[start:end], 'utf-8', 'replace')}" for start, end in spans)]
            codes, values = np.zeros(row_count, np.int32), np.zeros(row_count)
            codes[selected_rows], values[selected_rows] = np.arange(1, len(labels)), log_odds[selected]
            yield ReasonColumn((self._name,), values, DictionaryColumn(codes, labels))

    def _format_term(self, term: int) -> str:
        return join_tokens(self._encoder.vocabulary.get_tokens(term))

    def _join_characters(self, words: np.ndarray, bigrams: np.ndarray, flags: np.ndarray) -> None:
        """Give two adjacent characters of an unspaced script their bigram's id, if it is a word."""
        ends = np.flatnonzero((flags[1:] == IS_UNSPACED) & (flags[:-1] & IS_UNSPACED > 0) & (bigrams[1:] >= 0)) + 1
        ids = bigrams[ends]
        for term in np.unique(ids[self._word_status[ids] == 0]).tolist():
            text = self._format_term(term)
            self._word_status[term] = 1 if not HAN.fullmatch(text) or len(segment_words(text)) == 1 else -1
        ends = ends[self._word_status[ids] > 0]
        # Of a sequence of overlapping words, every second one is used, from the first.
        positions = np.arange(len(ends))
        sequence_starts = np.maximum.accumulate(positions * (np.diff(ends, prepend=-1) > 1))
        ends = ends[(positions - sequence_starts) % 2 == 0]
        words[ends - 1] = words[ends] = bigrams[ends]


@inline
def _insert_word(word: int, log_odds: float, row: int, top_ids: OutIds2, top_log_odds: OutFloats2) -> None:
    rank = len(top_ids)
    while rank > 0 and log_odds > top_log_odds[rank - 1, row]:
        if rank < len(top_ids):
            top_ids[rank, row], top_log_odds[rank, row] = top_ids[rank - 1, row], top_log_odds[rank - 1, row]
        rank -= 1
    if rank < len(top_ids):
        top_ids[rank, row], top_log_odds[rank, row] = word, log_odds


@kernel
def _select_words(
    bounds: Ints,
    ngram_ids: OutIds2,
    ngram_count: int,
    positional_layers: int,
    words: Ids,
    offsets: Ints,
    ids: Ids,
    log_odds: Floats,
    term_scores: OutFloats,
    occurrences: OutIds,
    token_scores: OutFloats,
    top_ids: OutIds2,
    top_log_odds: OutFloats2,
) -> None:
    """`term_scores` and `occurrences` are scratch arrays by term id, and `token_scores` is added to."""
    for row in range(len(bounds) - 1):
        first, last = bounds[row], bounds[row + 1]
        for entry in range(offsets[row], offsets[row + 1]):
            term_scores[ids[entry]], occurrences[ids[entry]] = log_odds[entry], 0
        for layer in range(ngram_count):
            for token in range(first, last):
                if ngram_ids[layer, token] >= 0:
                    occurrences[ngram_ids[layer, token]] += 1
        for layer in range(ngram_count):
            for token in range(first, last):
                term = ngram_ids[layer, token]
                if term >= 0:
                    for part in range(token - layer, token + 1):
                        token_scores[part] += term_scores[term] / (occurrences[term] * (layer + 1))
        for layer in range(positional_layers):
            start, end = get_layer_range(layer, first, last)
            for token in range(start, end):
                term = ngram_ids[ngram_count + layer, token]
                if term >= 0:  # a repeated positional term has its score divided among the repeats
                    occurrences[term] += 1
            for token in range(start, end):
                term = ngram_ids[ngram_count + layer, token]
                if term >= 0:
                    token_scores[get_left_token(layer, first, token)] += term_scores[term] / (2 * occurrences[term])
                    token_scores[token] += term_scores[term] / (2 * occurrences[term])
        for token in range(first, last):
            term_scores[words[token]] = 0
        for token in range(first, last):
            term_scores[words[token]] += token_scores[token]
        for token in range(first, last):
            _insert_word(words[token], term_scores[words[token]], row, top_ids, top_log_odds)
            term_scores[words[token]] = 0  # so that a repeated word is inserted once
