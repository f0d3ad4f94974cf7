"""The character table: each code point's normalized form and its token category.

Entries are computed on demand, because computing all of Unicode takes a second.
"""

import threading
import unicodedata
from functools import cache
from itertools import chain

import numpy as np

SPACE, LETTER, MARK, UNSPACED, SYMBOL, PUNCTUATION, INVISIBLE, REGIONAL_INDICATOR, SEPARATOR, DOT = range(10)
JOINER, SKIN_TONE, CATEGORY_COUNT = range(10, 13)
DOT_ABOVE = "\u0307"
"""Case folding turns İ into i and this mark. Its category in CHARACTER_TABLE is DOT, so that rules can drop it."""
ZERO_WIDTH_JOINER, SKIN_TONES = "\u200d", "🏻🏼🏽🏾🏿"
_TABLE_CATEGORIES = {DOT_ABOVE: DOT, ZERO_WIDTH_JOINER: JOINER} | dict.fromkeys(SKIN_TONES, SKIN_TONE)

# An entry's bit fields, from the lowest: the normalized character's UTF-8 (32 bits), its byte length (3), its category
# (4), its combining class (8), whether normalization depends on context (1), and, if it normalizes to several
# characters, the index of the next entry minus CODE_POINT_COUNT (15). An entry of 0 has not been computed.
LENGTH_SHIFT, CATEGORY_SHIFT, COMBINING_SHIFT, CONTEXTUAL_SHIFT, NEXT_SHIFT = 32, 35, 39, 47, 48
CODE_POINT_COUNT = 0x110000

CHARACTER_TABLE = np.zeros(CODE_POINT_COUNT + (1 << 15), np.int64)

_HAN, _HANGUL = (0x4E00, 0x9FFF), (0xAC00, 0xD7A3)
_UNSPACED_RANGES = (
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1100, 0x11FF),  # Hangul jamo
    (0x1780, 0x17FF),  # Khmer
    (0x3005, 0x3007),  # 々, 〆, 〇
    (0x3021, 0x31FF),  # kana, Bopomofo
    (0x3400, 0x9FFF),  # Han
    (0xA960, 0xA97F),  # Hangul jamo
    (0xA9E0, 0xA9FF),  # Myanmar
    (0xAA60, 0xAA7F),  # Myanmar
    (0xAC00, 0xD7FF),  # Hangul
    (0xF900, 0xFAFF),  # Han
    (0x1AFF0, 0x1B16F),  # kana
    (0x20000, 0x3FFFF),  # Han
)
_ASCII_PUNCTUATION = {"‘": "'", "’": "'", "“": '"', "”": '"', "–": "-", "—": "-"}
_CATEGORIES = {"L": LETTER, "N": LETTER, "M": MARK, "S": SYMBOL, "P": PUNCTUATION, "Z": SPACE}

_table_lock = threading.Lock()
_continuation_indices = iter(range(1, 1 << 15))


def normalize_text(text: str) -> str:
    """Apply NFKC and case folding, and replace typographic quotes and dashes with their ASCII equivalents."""
    text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    for typographic, replacement in _ASCII_PUNCTUATION.items():
        text = text.replace(typographic, replacement)
    return text


def get_category(character: str) -> int:
    """The token category (SPACE, LETTER, ...) of a normalized character."""
    code, general_category = ord(character), unicodedata.category(character)
    if code == 0x1F:
        return SEPARATOR
    if code == 0x200B or general_category in ("Cc", "Cs"):
        return SPACE
    if general_category == "Cf" or 0xFE00 <= code <= 0xFE0F or 0xE0100 <= code <= 0xE01EF:
        return INVISIBLE
    if 0x1F1E6 <= code <= 0x1F1FF:
        return REGIONAL_INDICATOR
    if (general_category[0] == "L" or general_category in ("Nl", "Cn")) and any(
        a <= code <= b for a, b in _UNSPACED_RANGES
    ):
        return UNSPACED
    # Code points that this Python's Unicode version leaves unassigned are mostly new emoji.
    return _CATEGORIES.get(general_category[0], SYMBOL)


def add_table_entries(text: str) -> None:
    """Compute the missing CHARACTER_TABLE entries for the characters of `text`."""
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    with _table_lock:
        for code in set(codes[CHARACTER_TABLE[codes] == 0].tolist()):
            CHARACTER_TABLE[code] = _compute_entry(chr(code))


def _compute_entry(character: str) -> int:
    normalized = normalize_text(character)
    first = unicodedata.normalize("NFKD", character)[0]
    is_contextual = not first.isascii() and first in _find_composing_characters()
    is_contextual |= character == "\u037a"  # a combining mark until case folding makes it a letter
    if len(normalized) > len(character.encode()):  # would overflow the tokenizer's output buffer
        normalized, is_contextual = " ", True
    entry = 0
    for part in reversed(normalized):
        next_index = next(_continuation_indices) if entry else 0
        CHARACTER_TABLE[CODE_POINT_COUNT + next_index] = entry
        utf8 = part.encode()
        category = _TABLE_CATEGORIES.get(part) or get_category(part)
        entry = int.from_bytes(utf8, "little") | len(utf8) << LENGTH_SHIFT | category << CATEGORY_SHIFT
        entry |= unicodedata.combining(part) << COMBINING_SHIFT | next_index << NEXT_SHIFT
    return entry | is_contextual << CONTEXTUAL_SHIFT


@cache
def _find_composing_characters() -> frozenset[str]:
    """The characters that NFC can compose with the preceding character."""
    composing = set(map(chr, chain(range(0x1161, 0x1176), range(0x11A8, 0x11C3))))
    for character in map(chr, chain(range(0xC0, 0x3100), range(0x11000, 0x11A00), range(0x16100, 0x16E00))):
        parts = unicodedata.decomposition(character).split()
        if len(parts) == 2 and parts[0][0] != "<" and unicodedata.is_normalized("NFC", character):
            composing.add(chr(int(parts[1], 16)))
    return frozenset(composing)


def _initialize_table() -> None:
    add_table_entries(bytes(range(128)).decode())
    for first, last in (_HAN, _HANGUL):
        code = np.arange(first, last + 1)
        utf8 = 0x8080E0 | code >> 12 | (code >> 6 & 63) << 8 | (code & 63) << 16
        CHARACTER_TABLE[first : last + 1] = utf8 | 3 << LENGTH_SHIFT | UNSPACED << CATEGORY_SHIFT


_initialize_table()
