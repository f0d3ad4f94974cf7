"""Encodes documents as sparse rows of term ids: tokens, n-grams and positional terms."""

import threading
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from pusu.data.batch import CsrMatrix, StringColumn
from pusu.native.intrinsics import select_value, shift_right, to_unsigned
from pusu.native.jit import Bytes, OutFloats, OutIds, OutIds2, OutInts, inline, kernel
from pusu.native.threads import NO_LOCK, OrderedLock
from pusu.text.long_documents import count_terms_in_chunks, excerpt_texts, find_long_rows
from pusu.text.ngram_layers import MAX_POSITIONAL_TERMS, PREFIX_LAYER, get_layer_range, get_left_token
from pusu.text.term_filter import hash_joins, query_joins
from pusu.text.tokenizer import AFTER_GAP, IS_UNSPACED, Tokenizer, Tokens
from pusu.text.vocabulary import (
    FIRST_WORD,
    JOIN,
    PAIR,
    PREFIX_PAIR,
    TRIPLE,
    UNKNOWN,
    HashTable,
    Vocabulary,
    compute_word_keys,
    find_ids,
)

# Encoding modes: an entry per occurrence; an entry per term, with its count; an entry per term, with its emphasis.
OCCURRENCES, TERM_COUNTS, EMPHASIS = range(3)


ADMIT_ALL = np.zeros(0, np.uint8)
_MAX_RETAINED_BUFFER_SIZE = 1 << 21
_thread_local = threading.local()


class TermBuffers(NamedTuple):
    """Intermediate results between tokens and sparse rows. The arrays are longer than their contents."""

    keys: OutInts
    ngram_ids: OutIds2  # [n, t]: the id of the (n + 1)-gram that ends at known token t, or UNKNOWN; then other layers
    slots: OutIds  # a hash set of one document's terms
    ids: OutIds
    amounts: OutFloats
    positions: OutIds  # the token position at which each of one document's terms first occurs

    @classmethod
    def allocate(cls, token_count: int) -> TermBuffers:
        return cls(
            np.empty(token_count + 1, np.int64),
            np.empty((5, token_count + 1), np.int32),
            np.empty(24 * token_count + 512, np.int32),
            np.empty(5 * token_count + 1, np.int32),
            np.empty(5 * token_count + 1),
            np.empty(5 * token_count + 1, np.int32),
        )


class TermEncoder:
    """A tokenizer and a vocabulary, for n-grams of up to `ngrams` tokens and some layers of positional terms."""

    excerpts_long_documents = True
    """Whether all but the term counts of `encode_texts` come from the start and the end of a very long document."""

    def __init__(
        self, tokenizer: Tokenizer, ngrams: int, positional_layers: int = 0, vocabulary: Vocabulary | None = None
    ) -> None:
        self.tokenizer, self.ngrams, self.positional_layers = tokenizer, ngrams, positional_layers * (ngrams > 1)
        self.vocabulary = Vocabulary() if vocabulary is None else vocabulary
        self.join_filter: np.ndarray | None = None  # if set, only the joins in it are added to the vocabulary

    def hash_joins(self, tokens: Tokens, buffers: TermBuffers, document_count: int) -> np.ndarray:
        """From the result of `split_words`."""
        return hash_joins(tokens, buffers.keys, document_count, self.ngrams, self.positional_layers)

    def split_words(self, texts: StringColumn) -> tuple[Tokens, TermBuffers]:
        """The tokens, and buffers whose `keys` are theirs. Both are valid until the next call on this thread."""
        tokens = self.tokenizer(excerpt_texts(texts) if self.excerpts_long_documents else texts)
        count = tokens.document_offsets.item(len(texts.offsets) - 1)
        buffers = getattr(_thread_local, "buffers", None)
        if buffers is None or len(buffers.keys) <= count:
            buffers = TermBuffers.allocate(count + count // 4)
            if count <= _MAX_RETAINED_BUFFER_SIZE:
                _thread_local.buffers = buffers
        compute_word_keys(tokens.text, tokens.starts, count, buffers.keys)
        return tokens, buffers

    def _find_terms(self, tokens: Tokens, buffers: TermBuffers, document_count: int, lock: OrderedLock | None) -> int:
        is_admitted = ADMIT_ALL
        if lock and self.join_filter is not None:
            is_admitted = query_joins(
                self.join_filter, tokens, buffers.keys, document_count, self.ngrams, self.positional_layers
            )
        with lock or NO_LOCK:
            if lock:
                count = tokens.document_offsets.item(document_count)
                positional_count = min(self.positional_layers * count, MAX_POSITIONAL_TERMS * document_count)
                self.vocabulary.reserve(count * max(2, self.ngrams) + positional_count, tokens.starts.item(count))
            return find_ngrams(
                self.vocabulary.table,
                tokens,
                document_count,
                self.ngrams,
                self.positional_layers,
                bool(lock),
                is_admitted,
                buffers,
            )

    def locate_terms(self, texts: StringColumn, lock: OrderedLock | None = None) -> tuple[Tokens, TermBuffers, int]:
        """Returns the tokens, the buffers, and the number of filled layers (rows) of `buffers.ngram_ids`.

        With a `lock`, new terms are added to the vocabulary. Without one, unknown words are dropped before n-grams
        are formed, so that they never change the other terms.
        """
        tokens, buffers = self.split_words(texts)
        return tokens, buffers, self._find_terms(tokens, buffers, len(texts.offsets) - 1, lock)

    def encode_tokens(
        self, tokens: Tokens, buffers: TermBuffers, document_count: int, mode: int, lock: OrderedLock | None = None
    ) -> CsrMatrix:
        """One row of terms per document, from the result of `split_words`, which it overwrites."""
        layer_count = self._find_terms(tokens, buffers, document_count, lock)
        return self.gather_matrix(tokens, buffers, document_count, layer_count, mode)

    def gather_matrix(
        self, tokens: Tokens, buffers: TermBuffers, document_count: int, layer_count: int, mode: int
    ) -> CsrMatrix:
        """From the result of `locate_terms`. The matrix is a view of `buffers`."""
        offsets = np.empty(document_count + 1, np.int64)
        size = gather_terms(tokens.document_offsets, layer_count, self.positional_layers, mode, buffers, offsets)
        return CsrMatrix(offsets, buffers.ids[:size], buffers.amounts[:size], len(self.vocabulary))

    def encode_texts(self, texts: StringColumn, mode: int, lock: OrderedLock | None = None) -> CsrMatrix:
        """The result is valid until the next call on this thread."""
        if mode == EMPHASIS or not find_long_rows(texts):
            return self.encode_tokens(*self.split_words(texts), len(texts.offsets) - 1, mode, lock)

        def count_terms(chunk: StringColumn, is_positional: bool) -> CsrMatrix:
            encoder = copy(self)
            encoder.positional_layers *= is_positional
            return encoder.encode_texts(chunk, TERM_COUNTS, lock and NO_LOCK)

        with lock or NO_LOCK:
            return count_terms_in_chunks(texts, count_terms, self.positional_layers > 0)


@kernel
def find_ngrams(
    table: HashTable,
    tokens: Tokens,
    document_count: int,
    ngrams: int,
    positional_layers: int,
    add_unknown: bool,
    is_admitted: Bytes,
    buffers: TermBuffers,
) -> int:
    """Fill `buffers.ngram_ids` from the word keys, and return the layer count. Drops unknown words from `tokens`.

    `is_admitted` is a flat mask of the joins, in the layout of `hash_joins`; empty to admit all.
    """
    text, starts, flags, bounds, _ = tokens
    keys, ngram_ids = buffers.keys, buffers.ngram_ids
    words, count = ngram_ids[0], bounds[document_count]
    find_ids(table, keys, count, text, starts, add_unknown, words)
    any_unspaced = id_union = 0
    for index in range(count):
        any_unspaced, id_union = any_unspaced | flags[index] & IS_UNSPACED, id_union | words[index]
    if id_union < 0:
        known_count = first = 0
        for document in range(document_count):
            gap = 0
            for index in range(first, bounds[document + 1]):
                word, flag = words[to_unsigned(index)], flags[to_unsigned(index)] | gap
                words[to_unsigned(known_count)], flags[to_unsigned(known_count)] = word, flag
                gap, known_count = select_value(word == UNKNOWN, flag & AFTER_GAP, 0), known_count + (word != UNKNOWN)
            first, bounds[document + 1] = bounds[document + 1], known_count
    known_count = bounds[document_count]
    max_length = 2 if any_unspaced and ngrams == 1 else ngrams
    for length in range(1, max_length):
        prefix_ids, term_type = ngram_ids[length - 1], PAIR if length == 1 else TRIPLE
        for previous in range(known_count - 1):
            current = to_unsigned(previous + 1)
            is_adjacent = (flags[current] == IS_UNSPACED) & (flags[previous] & IS_UNSPACED != 0)
            is_term = (prefix_ids[previous] != UNKNOWN) & ((ngrams > 1) | is_adjacent)
            keys[current] = (JOIN | term_type << 60 | np.int64(prefix_ids[previous]) << 30 | words[current]) * is_term
        for document in range(document_count):
            keys[bounds[document]] = 0
        for index in range(known_count if len(is_admitted) else 0):
            keys[index] *= is_admitted[to_unsigned((length - 1) * count + index)]
        find_ids(table, keys, known_count, text, starts, add_unknown, ngram_ids[length])
    for layer in range(positional_layers):
        # The keys are packed for one lookup, and the ids are then unpacked from `buffers.positions`.
        key_count = 0
        for document in range(document_count):
            first = bounds[document]
            start, end = get_layer_range(layer, first, bounds[document + 1])
            for index in range(start, end):
                term_type = FIRST_WORD if layer == PREFIX_LAYER and index == first else PREFIX_PAIR + layer
                left = np.int64(words[get_left_token(layer, first, index)])
                keys[key_count] = JOIN | term_type << 60 | left << 30 | words[index]
                if len(is_admitted):
                    keys[key_count] *= is_admitted[(max_length - 1 + layer) * count + index]
                key_count += 1
        find_ids(table, keys, key_count, text, starts, add_unknown, buffers.positions)
        key_count = 0
        for document in range(document_count):
            start, end = get_layer_range(layer, bounds[document], bounds[document + 1])
            for index in range(start, end):
                ngram_ids[max_length + layer, index], key_count = buffers.positions[key_count], key_count + 1
    return max_length + positional_layers


def compute_repeat_emphasis(term_count: Any) -> Any:
    return 1 + 0.7 * np.log(term_count)


_compute_repeat_emphasis = inline(compute_repeat_emphasis)


@inline
def compute_emphasis(term_count: float, position: int) -> float:
    return (_compute_repeat_emphasis(term_count) if term_count > 1 else 1.0) * (1 + 10 / (20 + position))


@kernel
def gather_terms(
    bounds: OutInts, layer_count: int, positional_layers: int, mode: int, buffers: TermBuffers, offsets: OutInts
) -> int:
    """Convert `buffers.ngram_ids` to CSR rows in `buffers.ids` and `buffers.amounts`. Returns the entry count.

    A term's emphasis is (1 + 0.7 ln count) × (1 + 10 / (20 + the position of its first token)). That position
    is 0 for a positional term.
    """
    _, ngram_ids, slots, ids, amounts, positions = buffers
    size, ngram_layers = 0, layer_count - positional_layers
    for document in range(len(offsets) - 1):
        row_start = offsets[document] = size
        first, last = bounds[document], bounds[document + 1]
        bits = 2
        if mode != OCCURRENCES:
            positional_count = min(positional_layers * (last - first), MAX_POSITIONAL_TERMS)
            while 1 << bits < 4 * (ngram_layers * (last - first) + positional_count):
                bits += 1
            for slot in range(1 << bits):
                slots[slot] = -1
        for layer in range(layer_count):
            is_ngram = layer < ngram_layers
            start, end = (first, last) if is_ngram else get_layer_range(layer - ngram_layers, first, last)
            for index in range(start, end):
                term = ngram_ids[layer, to_unsigned(index)]
                if mode != OCCURRENCES and term != UNKNOWN:
                    slot = shift_right(term * 0x5851F42D4C957F2D, 64 - bits)
                    while slots[slot] >= 0 and ids[row_start + slots[slot]] != term:
                        slot = slot + 1 & (1 << bits) - 1
                    if slots[slot] >= 0:
                        amounts[row_start + slots[slot]] += 1
                        continue
                    slots[slot] = size - row_start
                    positions[size - row_start] = index - first - layer if is_ngram else 0
                ids[to_unsigned(size)], amounts[to_unsigned(size)] = term, 1
                size += term != UNKNOWN
        if mode == EMPHASIS:
            for index in range(row_start, size):
                amounts[index] = compute_emphasis(amounts[index], positions[index - row_start])
    offsets[len(offsets) - 1] = size
    return size
