"""Documents too long to encode at once: the buffers between text and terms take over 50 bytes per byte of text."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from pusu.data.batch import CsrMatrix, StringColumn
from pusu.native.arrays import grow_array

MAX_DOCUMENT_BYTES = 1 << 21

_CONTEXT_BYTES = 1 << 12  # enough for the tokens that an n-gram or a positional term spans
_CHARACTER_START = re.compile(rb"[^\x80-\xbf]|$")

type Encode = Callable[[StringColumn, bool], CsrMatrix]
"""The term counts of some texts, with or without their positional terms. The next call may overwrite them."""


def find_long_rows(texts: StringColumn) -> list[int]:
    if texts.offsets.item(-1) - texts.offsets.item(0) <= MAX_DOCUMENT_BYTES:
        return []
    return np.flatnonzero(np.diff(texts.offsets) > MAX_DOCUMENT_BYTES).tolist()


def excerpt_texts(texts: StringColumn) -> StringColumn:
    """`texts`, with each long document reduced to its start and its end."""
    if not (long_rows := find_long_rows(texts)):
        return texts
    cells: list[bytes | memoryview] = [texts.data.data[start:end] for start, end in pairwise(texts.offsets.tolist())]
    for row in long_rows:
        cells[row] = _join_ends(memoryview(cells[row]), MAX_DOCUMENT_BYTES // 2 - _CONTEXT_BYTES, texts.is_tokenized)
    return StringColumn.from_bytes(cells, texts.is_tokenized)


def count_terms_in_chunks(texts: StringColumn, encode: Encode, has_positional_terms: bool) -> CsrMatrix:
    """The same counts as `encode(texts, True)`, in memory that does not depend on a document's length."""
    parts, first_row, row_count = [], 0, len(texts.offsets) - 1
    for row in [*find_long_rows(texts), row_count]:
        if first_row < row:
            matrix = encode(texts.take(slice(first_row, row)), True)
            parts.append(matrix._replace(ids=matrix.ids.copy(), values=matrix.values.copy()))
        if row < row_count:
            parts.append(
                _count_document(
                    texts.data.data[slice(*texts.offsets[row : row + 2])],
                    texts.is_tokenized,
                    encode,
                    has_positional_terms,
                )
            )
        first_row = row + 1
    return CsrMatrix.join(parts)._replace(width=parts[-1].width)


def _count_document(text: memoryview, is_tokenized: bool, encode: Encode, has_positional_terms: bool) -> CsrMatrix:
    counts, width = np.zeros(0), 0
    for chunk, is_positional, sign in _iterate_chunks(text, is_tokenized, has_positional_terms):
        _, ids, values, width = encode(StringColumn.from_bytes([chunk], is_tokenized), is_positional)
        counts = counts if width <= len(counts) else grow_array(counts, width)
        counts[ids] += sign * values
    ids = np.flatnonzero(counts > 0).astype(np.int32)
    return CsrMatrix(np.array([0, len(ids)]), ids, counts[ids], width)


def _iterate_chunks(
    text: memoryview, is_tokenized: bool, has_positional_terms: bool
) -> Iterator[tuple[bytes | memoryview, bool, int]]:
    """Texts whose signed term counts sum to those of `text`, and whether each includes positional terms.

    Each chunk repeats the end of the previous one, so that n-grams span the boundary; that context is then subtracted.
    """
    context_start = start = 0
    while start < len(text):
        end = _find_boundary(text, start + MAX_DOCUMENT_BYTES // 2, is_tokenized)
        yield text[context_start:end], False, 1
        yield text[context_start:start], False, -1
        context_start, start = _find_boundary(text, max(start, end - 2 * _CONTEXT_BYTES), is_tokenized), end
    if has_positional_terms:
        ends = _join_ends(text, _CONTEXT_BYTES, is_tokenized)
        yield ends, True, 1
        yield ends, False, -1


def _join_ends(text: memoryview, size: int, is_tokenized: bool) -> bytes:
    head_end, tail_start = (_find_boundary(text, offset, is_tokenized) for offset in (size, len(text) - size))
    return b"".join([text[:head_end], text[tail_start:]])


def _find_boundary(text: memoryview, offset: int, is_tokenized: bool) -> int:
    """The first delimiter soon after `offset`; if there is none, as in Chinese, the first character."""
    window = bytes(text[offset : offset + _CONTEXT_BYTES // 2])
    match = re.search(rb"\x1f" if is_tokenized else rb"\s", window) or _CHARACTER_START.search(window)
    return min(offset + (match.start() if match else 0), len(text))
