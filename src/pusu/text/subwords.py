"""Subwords: the character 4-grams of a word with a boundary mark at each end, as 56-bit hashes."""

import numpy as np

from pusu.native.intrinsics import mix_hash, to_unsigned
from pusu.native.jit import Bytes, Ids, Ints, OutInts, inline, kernel
from pusu.text.hash_table import LONG_FLAG, PAYLOAD_MASK
from pusu.text.vocabulary import Vocabulary

MAX_WORD_BYTES = 48
"""A longer token, such as a hash or an encoded attachment, has no subwords."""

_START_MARK, _END_MARK = 1, 2
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15 - (1 << 64)
_KEY_PREFIX = 7 << 56  # the key of a seven-byte word, which a Vocabulary stores and saves as it is


@inline
def write_subword_keys(text: Bytes, start: int, end: int, keys: OutInts, offset: int) -> int:
    """Write the keys of the word text[start:end] from keys[offset] on. Returns the offset after them.

    A word of n characters has n − 1 subwords. The window holds the last four characters, at 16 bits each.
    """
    window, code, character_count = _START_MARK, 0, 0
    for index in range(start, end + 1 if end - start <= MAX_WORD_BYTES else start):
        code = (code << 6 ^ text[to_unsigned(index)]) & 0xFFFF if index < end else _END_MARK
        if index + 1 >= end or text[to_unsigned(index + 1)] & 0xC0 != 0x80:
            window, code, character_count = window << 16 | code, 0, character_count + 1
            keys[to_unsigned(offset)] = mix_hash(window, _HASH_MULTIPLIER) & PAYLOAD_MASK | _KEY_PREFIX
            offset += character_count >= 3
    return offset


def split_subwords(vocabulary: Vocabulary, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and keys of the subwords of each term in `ids`. A term that is not a word has none."""
    _, term_keys, long_words, _ = vocabulary.table
    offsets, keys = np.empty(len(ids) + 1, np.int64), np.empty(MAX_WORD_BYTES * len(ids) + 1, np.int64)
    _split_subwords(term_keys, term_keys.view(np.uint8), long_words, long_words.view(np.uint8), ids, offsets, keys)
    return offsets, keys[: offsets[-1]]


@kernel
def _split_subwords(
    term_keys: Ints, key_bytes: Bytes, long_words: Ints, long_bytes: Bytes, ids: Ids, offsets: OutInts, keys: OutInts
) -> None:
    offsets[0] = 0
    for index in range(len(ids)):
        key, is_long = term_keys[ids[index]], term_keys[ids[index]] & LONG_FLAG != 0
        offsets[index + 1] = offsets[index]
        if key > 0:
            start = 8 * ((key & PAYLOAD_MASK) + 1 if is_long else ids[index])
            end = start + (long_words[key & PAYLOAD_MASK] if is_long else key >> 56)
            offsets[index + 1] = write_subword_keys(
                long_bytes if is_long else key_bytes, start, end, keys, offsets[index]
            )
