"""Splits UTF-8 bytes into normalized tokens."""

import re
import threading
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pusu.data.batch import TOKEN_SEPARATOR, StringColumn
from pusu.native.intrinsics import (
    BLOCK_SIZE,
    copy_lowercase,
    count_trailing_zeros,
    load8,
    match_byte_range,
    shift_right,
    store8,
    to_unsigned,
)
from pusu.native.jit import Bytes, Ints, OutBytes, OutInts, inline, kernel
from pusu.text import characters
from pusu.text.characters import (
    CATEGORY_COUNT,
    CATEGORY_SHIFT,
    CHARACTER_TABLE,
    CODE_POINT_COUNT,
    COMBINING_SHIFT,
    CONTEXTUAL_SHIFT,
    DOT,
    INVISIBLE,
    JOINER,
    LENGTH_SHIFT,
    LETTER,
    MARK,
    NEXT_SHIFT,
    PUNCTUATION,
    REGIONAL_INDICATOR,
    SEPARATOR,
    SKIN_TONE,
    SKIN_TONES,
    SPACE,
    SYMBOL,
    UNSPACED,
    ZERO_WIDTH_JOINER,
)
from pusu.text.lexicon import HAN, NO_LEXICON, Lexicon
lazy from pusu.text.stop_words import MASK_CHARACTER, StopWordMatcher, remove_tokens

TOKENIZERS = ("unicode", "jieba", "whitespace")
_OTHER_SCRIPT = re.compile("[^\x00-\x7f\u3000-\u9fff]")

# Token flags: it is one character of a script written without spaces; a delimiter precedes it.
IS_UNSPACED, AFTER_GAP = 1, 2

PADDING_BYTES = BLOCK_SIZE + 16
"""The SIMD path needs this many readable bytes, so the tail of the input is read byte by byte."""

_MAX_RETAINED_BUFFER_SIZE = 1 << 22


class Tokens(NamedTuple):
    """Token t is text[starts[t]:starts[t + 1]]; document d has tokens documents[d] to documents[d + 1].

    The arrays are buffers, longer than their contents.
    """

    text: OutBytes
    starts: OutInts
    flags: OutBytes
    document_offsets: OutInts
    needs_normalization: OutBytes  # per document: CHARACTER_TABLE alone cannot normalize one of its characters

    @classmethod
    def allocate(cls, size: int) -> Tokens:
        """Buffers for up to `size` bytes and documents. Normalization yields at most one character per input byte."""
        return cls(
            np.empty(4 * size + 32, np.uint8),
            np.empty(size + 1, np.int64),
            np.empty(size + 1, np.uint8),
            np.empty(size + 1, np.int64),
            np.empty(size + 1, np.uint8),
        )


def _pack_rules(overrides: dict[int, int]) -> int:
    """Map each character category to the category that it is treated as, in four bits per category."""
    return sum(overrides.get(category, category) << 4 * category for category in range(CATEGORY_COUNT))


_ALL_LETTERS = dict.fromkeys(set(range(CATEGORY_COUNT)) - {INVISIBLE}, LETTER) | {JOINER: INVISIBLE}
_WORD_RULES = {PUNCTUATION: SPACE, SEPARATOR: SPACE, DOT: MARK}
_PUNCTUATION_RULES = {SEPARATOR: SPACE, DOT: MARK}
_WHITESPACE_RULES = _ALL_LETTERS | {SPACE: SPACE, SEPARATOR: SPACE}
_PRETOKENIZED_RULES = _ALL_LETTERS | {SEPARATOR: SPACE}

_SPLIT_EMOJI_RULES = {JOINER: INVISIBLE, SKIN_TONE: SYMBOL}
_JOINER_UTF8 = int.from_bytes(ZERO_WIDTH_JOINER.encode(), "little")

_thread_local = threading.local()


class TokenizerVersion(NamedTuple):
    """What a model's tokens depend on besides its options. A model keeps the version that it was first trained with."""

    keeps_dot_above: bool = False  # true in format 1, where İstanbul and istanbul are different tokens
    unicode: str | None = unicodedata.unidata_version  # unknown in format 1
    splits_emoji: bool = False  # true in format 1, where each part of a joined emoji, and a skin tone, is a token


CURRENT_VERSION = TokenizerVersion()


class Tokenizer:
    """`name` is one of TOKENIZERS. If `punctuation` is true, each punctuation mark is a token."""

    def __init__(
        self,
        name: str,
        punctuation: bool = False,
        version: TokenizerVersion = CURRENT_VERSION,
        lexicon: Lexicon = NO_LEXICON,
    ) -> None:
        self.name, self.punctuation, self.version, self.lexicon = name, punctuation, version, lexicon
        dot_rules = {} if version.keeps_dot_above else {DOT: INVISIBLE}
        emoji_rules = _SPLIT_EMOJI_RULES if version.splits_emoji else {}
        unicode_rules = (_PUNCTUATION_RULES if punctuation else _WORD_RULES) | emoji_rules
        rules = {"unicode": unicode_rules, "whitespace": _WHITESPACE_RULES, "jieba": _PRETOKENIZED_RULES}[name]
        self.rules, self._pretokenized_rules = (
            _pack_rules(rules | dot_rules),
            _pack_rules(_PRETOKENIZED_RULES | dot_rules),
        )

    def __call__(self, texts: StringColumn) -> Tokens:
        """The result is valid until the next call on this thread."""
        if not self.lexicon.stop_words:
            return self._split_texts(texts)
        tokens, is_stopped = self._find_stop_words(texts)
        bounds = tokens.document_offsets[: len(texts.offsets)]
        remove_tokens(is_stopped.view(np.uint8), AFTER_GAP, tokens.text, tokens.starts, tokens.flags, bounds)
        return tokens

    def _split_texts(self, texts: StringColumn) -> Tokens:
        if self.name == "jieba" and not texts.is_tokenized:
            texts = StringColumn.from_texts(map(self._segment_with_jieba, texts.list_texts()), is_tokenized=True)
        rules = self._pretokenized_rules if texts.is_tokenized else self.rules
        tokens = _get_buffers(texts)
        if split_tokens(texts.data, texts.offsets, CHARACTER_TABLE, rules, False, tokens):
            texts = _normalize_rows(texts, np.flatnonzero(tokens.needs_normalization[: len(texts.offsets) - 1]))
            tokens = _get_buffers(texts)
            split_tokens(texts.data, texts.offsets, CHARACTER_TABLE, rules, True, tokens)
        return tokens

    def tokenize(self, texts: StringColumn) -> list[list[str]]:
        tokens = self(texts)
        bounds = tokens.document_offsets[: len(texts.offsets)].tolist()
        words = StringColumn(tokens.starts[: bounds[-1] + 1], tokens.text).list_texts()
        return [words[bounds[row] : bounds[row + 1]] for row in range(len(bounds) - 1)]

    def list_skipped_tokens(self, texts: StringColumn) -> dict[int, list[str]]:
        """The tokens of the stop words in one text, by the index of the next token that is kept."""
        skipped: dict[int, list[str]] = {}
        if self.lexicon.stop_words:
            tokens = Tokenizer(self.name, self.punctuation, self.version, Lexicon((), self.lexicon.dictionary))
            words = tokens.tokenize(texts)[0]
            for count, index in enumerate(np.flatnonzero(self._find_stop_words(texts)[1][: len(words)]).tolist()):
                skipped.setdefault(index - count, []).append(words[index])
        return skipped

    def _find_stop_words(self, texts: StringColumn) -> tuple[Tokens, np.ndarray]:
        """Every token, and a mask of those that are part of a stop word."""
        matcher = self._token_matcher if texts.is_tokenized else self._text_matcher
        if self._chinese_stop_words and not texts.is_tokenized and texts.data.max(initial=0) >= 0xE3:
            texts = StringColumn.from_texts([HAN.sub(self._mask_stop_words, text) for text in texts.list_texts()])
        tokens = self._split_texts(texts)
        bounds = tokens.document_offsets[: len(texts.offsets)]
        starts = tokens.starts[: bounds[-1] + 1]
        return tokens, matcher.match_tokens(StringColumn(starts, tokens.text[: starts[-1]]), bounds)

    def _mask_stop_words(self, match: re.Match[str]) -> str:
        words, stop_words = self.lexicon.cut_words(match[0], False), self._chinese_stop_words
        return "".join(MASK_CHARACTER * len(word) if word in stop_words else word for word in words)

    @cached_property
    def _chinese_stop_words(self) -> set[str]:
        """Where tokens are characters, these match only whole words of jieba's dictionary: 的, but not in 目的."""
        return set(filter(HAN.fullmatch, self.lexicon.stop_words)) if self.name == "unicode" else set()

    @cached_property
    def _token_matcher(self) -> StopWordMatcher:
        return StopWordMatcher([word] for word in self.lexicon.stop_words)

    @cached_property
    def _text_matcher(self) -> StopWordMatcher:
        words = [word for word in self.lexicon.stop_words if word not in self._chinese_stop_words]
        tokenizer = Tokenizer(self.name, self.punctuation, self.version, Lexicon((), self.lexicon.dictionary))
        return StopWordMatcher([*tokenizer.tokenize(StringColumn.from_texts(words)), *([word] for word in words)])

    def _segment_with_jieba(self, text: str) -> str:
        dropped = {SPACE, SEPARATOR} if self.punctuation else {SPACE, SEPARATOR, PUNCTUATION}
        words = self.lexicon.cut_words(text := characters.normalize_text(text))
        if _OTHER_SCRIPT.search(text):
            words = _merge_split_words(words, not self.version.splits_emoji)
        return TOKEN_SEPARATOR.join(w for w in words if w.isalnum() or characters.get_category(w[0]) not in dropped)


def _merge_split_words(segments: list[str], joins_emoji: bool) -> list[str]:
    """Merge the letters and combining marks into which jieba splits any word that is neither Chinese nor ASCII."""
    words: list[list[str]] = []
    previous = SPACE
    for segment in segments:
        category = characters.get_category(segment[0])
        is_emoji_part = joins_emoji and previous in (SYMBOL, INVISIBLE) and _continues_emoji(words[-1], segment)
        if is_emoji_part or (category == previous == LETTER) or (category == MARK and previous in (LETTER, UNSPACED)):
            words[-1].append(segment)
        else:
            words.append([segment])
        if (last := characters.get_category(segment[-1])) != MARK or previous not in (LETTER, UNSPACED):
            previous = last
    return ["".join(word) for word in words]


def _continues_emoji(parts: list[str], segment: str) -> bool:
    if parts[0].isascii() or characters.get_category(parts[0][0]) != SYMBOL:
        return False
    if parts[-1] == ZERO_WIDTH_JOINER:
        return not segment.isascii() and characters.get_category(segment[0]) == SYMBOL
    return segment in (*SKIN_TONES, ZERO_WIDTH_JOINER, "\ufe0f")


def join_tokens(tokens: Sequence[str]) -> str:
    """Join `tokens` with spaces, except between characters of a script written without spaces."""
    text = tokens[0]
    for previous, token in pairwise(tokens):
        is_unspaced = characters.get_category(previous[0]) == characters.get_category(token[0]) == UNSPACED
        text += token if is_unspaced else f" {token}"
    return text


def _get_buffers(texts: StringColumn) -> Tokens:
    """Thread-local buffers are reused, because faulting in new pages costs more than tokenizing."""
    size = max(texts.offsets[-1] - texts.offsets[0], len(texts.offsets))
    tokens = getattr(_thread_local, "tokens", None)
    if tokens is None or len(tokens.starts) <= size:
        tokens = Tokens.allocate(size + size // 4)
        if size <= _MAX_RETAINED_BUFFER_SIZE:
            _thread_local.tokens = tokens
    return tokens


def _normalize_rows(texts: StringColumn, rows: np.ndarray) -> StringColumn:
    """A copy of `texts` with `rows` normalized in Python. Their characters are added to CHARACTER_TABLE."""
    sizes, data = np.diff(texts.offsets), texts.data.data
    parts: list[bytes | memoryview] = []
    encountered: list[str] = []
    position = texts.offsets[0]
    for row in rows.tolist():
        text = texts.get_text(row)
        normalized = characters.normalize_text(text)
        encountered += text, normalized
        parts += data[position : texts.offsets[row]], normalized.encode()
        sizes[row], position = len(parts[-1]), texts.offsets[row + 1]
    parts.append(data[position : texts.offsets[-1]])
    characters.add_table_entries("".join(encountered))
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    return StringColumn(offsets, np.frombuffer(b"".join(parts), np.uint8), texts.is_tokenized)


@inline
def _scan_ascii_block(data: Bytes, index: int, end: int, rules: int) -> tuple[int, int, int]:
    """Classify up to BLOCK_SIZE bytes from data[index], stopping at a non-ASCII or control byte or at `end`.

    Returns a mask of the bytes in words, a mask of the single-byte tokens, and the number of bytes scanned.
    """
    letters, graphic = match_byte_range(data, index, "azAZ09"), match_byte_range(data, index, "!~")
    symbols, delimiters = 0, match_byte_range(data, index, "  \t\r") if rules >> 4 * SPACE & 15 == SPACE else 0
    punctuation = rules >> 4 * PUNCTUATION & 15
    if punctuation == LETTER:
        letters = graphic
    elif punctuation == PUNCTUATION:
        symbols = graphic & ~letters
    else:
        symbols = match_byte_range(data, index, "$$++<>^^``||~~")
        delimiters |= graphic & ~letters
    scanned = count_trailing_zeros(~(letters | symbols | delimiters))
    scanned = scanned if scanned < end - index else end - index
    scanned_mask = shift_right(-1, BLOCK_SIZE - scanned) if scanned else 0
    return letters & scanned_mask, symbols & scanned_mask, scanned


@inline
def _get_simple_unspaced_entry(table: Ints, utf8: int) -> int:
    """The entry of a three-byte UNSPACED character with no special handling, such as most Han; otherwise 0."""
    entry = table[to_unsigned((utf8 & 15) << 12 | (utf8 >> 2 & 0xFC0) | (utf8 >> 16 & 63))]
    return (
        entry if (utf8 & 0xF0 == 0xE0) & (entry >> LENGTH_SHIFT == 3 | UNSPACED << CATEGORY_SHIFT - LENGTH_SHIFT) else 0
    )


@kernel
def split_tokens(data: Bytes, offsets: Ints, table: Ints, rules: int, is_normalized: bool, tokens: Tokens) -> int:
    """Tokenize every document. Returns how many need normalization in Python, which is 0 if `is_normalized`."""
    text, starts, flags, documents, needs_normalization = tokens
    count = size = rejected_count = 0
    for document in range(len(offsets) - 1):
        documents[document] = count
        index, end = offsets[document], offsets[document + 1]
        # open_category is the category of the token being written, or SPACE between tokens.
        open_category, gap, combining_class, is_rejected = SPACE, AFTER_GAP, 0, False
        while index < end:
            byte = data[index] + 0  # widened to 64 bits
            if byte < 0x80 and index + PADDING_BYTES <= len(data):
                letters, symbols, scanned = _scan_ascii_block(data, index, end, rules)
                if scanned:
                    token_bytes = letters | symbols
                    start_mask = letters & ~(letters << 1) | symbols
                    end_mask = letters & ~shift_right(letters, 1) | symbols
                    if letters & 1 and open_category == LETTER:  # the current word continues
                        count -= 1
                        first_fields = starts[count], flags[count]
                    else:
                        first_fields = size, np.uint8(gap if token_bytes & 1 else AFTER_GAP)
                    first_token = count
                    while start_mask:
                        first, last = count_trailing_zeros(start_mask), count_trailing_zeros(end_mask)
                        starts[to_unsigned(count)] = size
                        flags[to_unsigned(count)] = AFTER_GAP * (~(token_bytes << 1) >> first & 1)
                        copy_lowercase(text, size, data, index + first)
                        if last - first >= 16:
                            for step in range(16, last - first + 1, 16):
                                copy_lowercase(text, size + step, data, index + first + step)
                        count, size = count + 1, size + last - first + 1
                        start_mask, end_mask = start_mask & start_mask - 1, end_mask & end_mask - 1
                    if token_bytes:
                        starts[first_token], flags[first_token] = first_fields
                    open_category = (
                        LETTER if letters >> scanned - 1 & 1 else PUNCTUATION if symbols >> scanned - 1 & 1 else SPACE
                    )
                    index, gap, combining_class = index + scanned, AFTER_GAP if open_category == SPACE else 0, 0
                    continue
            previous_index = index
            while index + 3 <= end and index + 8 <= len(data) and rules >> 4 * UNSPACED & 15 == UNSPACED:
                entry = _get_simple_unspaced_entry(table, load8(data, index))
                if not entry:
                    break
                starts[to_unsigned(count)], flags[to_unsigned(count)] = size, gap | IS_UNSPACED
                store8(text, size, entry)
                index, count, size, open_category, gap, combining_class = index + 3, count + 1, size + 3, UNSPACED, 0, 0
            if index > previous_index:
                continue
            code, length = byte, 1
            if byte >= 0x80:
                length = 2 + (byte >= 0xE0) + (byte >= 0xF0)
                if index + length > end:
                    break
                code = (byte & 0x7F >> length) << 6 | data[index + 1] & 0x3F
                if length > 2:
                    code = code << 6 | data[index + 2] & 0x3F
                if length > 3:
                    code = code << 6 | data[index + 3] & 0x3F
            index += length
            entry = table[code] if code < CODE_POINT_COUNT else 0
            if entry >> NEXT_SHIFT and byte < 0xC2:  # invalid UTF-8: the expansion could overflow `text`
                entry = 0
            is_rejected |= entry == 0 or entry >> CONTEXTUAL_SHIFT & 1 == 1
            while True:
                category = rules >> 4 * (entry >> CATEGORY_SHIFT & 15) & 15
                is_rejected |= 0 < entry >> COMBINING_SHIFT & 255 < combining_class
                combining_class = entry >> COMBINING_SHIFT & 255
                if category == SPACE:
                    open_category, gap = SPACE, AFTER_GAP
                elif category == JOINER:  # it is written only if another emoji follows
                    if open_category == SYMBOL and text[size - 1] >= 0x80:
                        open_category = JOINER
                elif category != INVISIBLE:
                    if category == SKIN_TONE:
                        category = MARK if open_category == SYMBOL and text[size - 1] >= 0x80 else SYMBOL
                    if category == MARK and open_category != SPACE:
                        pass
                    elif category == SYMBOL and open_category == JOINER and entry & 0x80:
                        store8(text, size, _JOINER_UTF8)
                        open_category, size = SYMBOL, size + 3
                    elif category == REGIONAL_INDICATOR and open_category == REGIONAL_INDICATOR:
                        open_category = PUNCTUATION  # a pair of regional indicators is one flag emoji
                    elif category != LETTER or open_category != LETTER:
                        starts[count], flags[count] = size, gap | (category == UNSPACED)
                        count += 1
                        open_category, gap = LETTER if category == MARK else category, 0
                    store8(text, size, entry)
                    size += entry >> LENGTH_SHIFT & 7
                if not entry >> NEXT_SHIFT:
                    break
                entry = table[CODE_POINT_COUNT + (entry >> NEXT_SHIFT)]
        needs_normalization[document] = is_rejected and not is_normalized
        rejected_count += needs_normalization[document]
    documents[len(offsets) - 1] = count
    starts[count] = size
    return rejected_count
