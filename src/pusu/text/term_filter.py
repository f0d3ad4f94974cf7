"""Choosing which joins (n-grams and positional terms) to count, in fixed memory and independently of the row order.

Each row has a pseudorandom priority, and a join has the lowest priority of its rows. The joins with the lowest
priorities are admitted: a sample without replacement, in proportion to frequency. A Bloom filter holds the result.
"""

from typing import NamedTuple, Self

import numpy as np

from pusu.native.intrinsics import mix_hash, shift_right, to_unsigned
from pusu.native.jit import Bytes, Ints, OutBytes, OutInts, inline, kernel
from pusu.text.ngram_layers import get_layer_range, get_left_token
from pusu.text.tokenizer import IS_UNSPACED, Tokens

PRIORITY_BITS = 22
MAX_PRIORITY = (1 << PRIORITY_BITS) - 1

_HASH_MULTIPLIER = 0x9E3779B97F4A7C15 - (1 << 64)
_TERMS_PER_FILTER_WORD = 2
_NO_INTS = np.zeros(0, np.int64)
_NO_QUERY = _NO_INTS, np.zeros(0, np.uint8)


class _JoinOutput(NamedTuple):
    """Each join's hash or, if `filter_words` is not empty, whether the filter has it."""

    hashes: OutInts
    filter_words: OutInts
    is_present: OutBytes


def hash_joins(
    tokens: Tokens, word_keys: np.ndarray, document_count: int, ngrams: int, positional_layers: int
) -> np.ndarray:
    """Layers × tokens: a hash of the words of the join that ends at each token, or 0 if there is none.

    The layers are those of `find_ngrams` after the words. A hash is positive, and its low PRIORITY_BITS are 0.
    """
    bounds = tokens.document_offsets[: document_count + 1]
    hashes = np.zeros((max(ngrams - 1, 1) + positional_layers, bounds.item(-1)), np.int64)
    _visit_joins(word_keys, tokens.flags, bounds, ngrams, positional_layers, _JoinOutput(hashes.ravel(), *_NO_QUERY))
    return hashes


def query_joins(
    words: np.ndarray, tokens: Tokens, word_keys: np.ndarray, document_count: int, ngrams: int, positional_layers: int
) -> np.ndarray:
    """In the flattened layout of `hash_joins`: 1 for each join that is in the filter `words`, and 0 elsewhere."""
    bounds = tokens.document_offsets[: document_count + 1]
    is_present = np.zeros((max(ngrams - 1, 1) + positional_layers) * bounds.item(-1), np.uint8)
    _visit_joins(word_keys, tokens.flags, bounds, ngrams, positional_layers, _JoinOutput(_NO_INTS, words, is_present))
    return is_present


@inline
def _combine_hashes(left: int, right: int, layer: int) -> int:
    mixed = mix_hash(mix_hash(left + layer, _HASH_MULTIPLIER) ^ right, _HASH_MULTIPLIER)
    return (shift_right(mixed, PRIORITY_BITS + 1) | 1) << PRIORITY_BITS


@inline
def _locate_bits(join_hash: int, word_count: int) -> tuple[int, int]:
    """A hash sets six bits of one word of the filter, so a query has one cache miss. Returns that word and mask."""
    bits, mask = mix_hash(join_hash, _HASH_MULTIPLIER), 0
    for shift in range(0, 36, 6):
        mask |= 1 << (bits >> shift & 63)
    return shift_right(bits, 36) & word_count - 1, mask


@inline
def _write_join(output: _JoinOutput, index: int, join_hash: int) -> None:
    if len(output.filter_words):
        word, mask = _locate_bits(join_hash, len(output.filter_words))
        output.is_present[to_unsigned(index)] = output.filter_words[to_unsigned(word)] & mask == mask
    else:
        output.hashes[to_unsigned(index)] = join_hash


@kernel
def _visit_joins(
    word_keys: Ints, flags: Bytes, bounds: Ints, ngrams: int, positional_layers: int, output: _JoinOutput
) -> None:
    token_count, ngram_layers = bounds[len(bounds) - 1], max(ngrams - 1, 1)
    for document in range(len(bounds) - 1):
        first, last = bounds[document], bounds[document + 1]
        for index in range(first + 1, last):
            if ngrams > 1 or (flags[index] == IS_UNSPACED and flags[index - 1] & IS_UNSPACED):
                pair = _combine_hashes(word_keys[to_unsigned(index - 1)], word_keys[to_unsigned(index)], 0)
                _write_join(output, index, pair)
                if ngrams > 2 and index + 1 < last:
                    _write_join(output, token_count + index + 1, _combine_hashes(pair, word_keys[index + 1], 1))
        for layer in range(positional_layers):
            start, end = get_layer_range(layer, first, last)
            for index in range(start, end):
                join_hash = _combine_hashes(word_keys[get_left_token(layer, first, index)], word_keys[index], 2 + layer)
                _write_join(output, (ngram_layers + layer) * token_count + index, join_hash)


def deduplicate_joins(entries: np.ndarray) -> np.ndarray:
    """From hash | priority entries, which it sorts in place: each hash's entry with the lowest priority."""
    entries.sort()
    is_first = np.ones(len(entries), bool)
    np.greater(entries[1:] ^ entries[:-1], MAX_PRIORITY, out=is_first[1:])
    return entries[is_first]


class JoinSample:
    """All joins or, once they exceed `capacity`, the `truncated_size` with the lowest priorities.

    Samples of any parts of the input can be merged.
    """

    def __init__(self, capacity: int, truncated_size: int) -> None:
        self.capacity, self.max_priority = capacity, MAX_PRIORITY  # a row with a higher priority cannot add a join
        self.truncated_size, self.is_truncated = truncated_size, False
        self._parts: list[np.ndarray] = [np.zeros(0, np.int64)]

    def add_entries(self, entries: np.ndarray) -> None:
        self._parts.append(entries)
        if sum(map(len, self._parts)) > 2 * (self.truncated_size if self.is_truncated else self.capacity):
            self.select_entries()

    def merge(self, other: Self) -> None:
        entries = other.select_entries()
        self.is_truncated |= other.is_truncated
        self.add_entries(entries)

    def select_entries(self) -> np.ndarray:
        """Reduce the entries so far to the sample, and return it. Ties go to the lowest hashes."""
        entries = deduplicate_joins(np.concatenate(self._parts))
        self.is_truncated |= len(entries) > self.capacity
        if self.is_truncated and len(entries) > (count := self.truncated_size):
            priorities = (entries & MAX_PRIORITY).astype(np.int32)
            self.max_priority = int(np.partition(priorities, count - 1)[count - 1])
            is_kept = priorities < self.max_priority
            is_kept[np.flatnonzero(priorities == self.max_priority)[: count - is_kept.sum()]] = True
            entries = entries[is_kept]
        self._parts = [entries]
        return entries


def create_filter(entries: np.ndarray) -> np.ndarray:
    """A Bloom filter of the joins in `entries`, with about one false positive in 5,000."""
    words = np.zeros(1 << (len(entries) // _TERMS_PER_FILTER_WORD).bit_length(), np.int64)
    _add_to_filter(words, entries & ~MAX_PRIORITY)
    return words


@kernel
def _add_to_filter(words: OutInts, hashes: Ints) -> None:
    for index in range(len(hashes)):
        word, mask = _locate_bits(hashes[index], len(words))
        words[word] |= mask
