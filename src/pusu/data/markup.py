"""Text cells that hold HTML or a raw mail message, converted to the text that a reader would see."""

import numpy as np

from pusu.data.batch import StringColumn
from pusu.data.cells import CellError, match_pattern, take_cells, wrap_string_buffers
lazy from pusu.data.html import HTML_PATTERN, strip_html
lazy from pusu.data.mail import MAIL_CANDIDATE_PATTERN, decode_mail, is_mail

_MAX_LOOP_ROWS, _MAX_LOOP_BYTES = 256, 1 << 15


def may_have_markup(text: str) -> bool:
    """If false, `decode_text` returns `text` unchanged."""
    return "<" in text or "&" in text or "@" in text


def decode_text(text: str) -> str:
    if not may_have_markup(text):
        return text
    if is_mail(text):
        text = decode_mail(text.encode(errors="replace"), is_transcoded=True)
    return strip_html(text)


def decode_texts(texts: StringColumn) -> StringColumn:
    """Apply `decode_text` to each cell. Returns `texts` itself if no cell changes."""
    offsets, data = texts.offsets, texts.data.data
    parts: list[bytes | memoryview] = []
    sizes, position = None, offsets[0]
    for row in [] if texts.is_tokenized else _find_candidate_rows(texts):
        text = texts.get_text(row)
        try:
            decoded = decode_text(text)
        except CellError as error:
            error.row = row
            raise
        if decoded != text:
            parts += data[position : offsets[row]], decoded.encode(errors="replace")
            sizes = np.diff(offsets) if sizes is None else sizes
            sizes[row], position = len(parts[-1]), offsets[row + 1]
    if sizes is None:
        return texts
    parts.append(data[position : offsets[-1]])
    return StringColumn(np.concatenate([[0], np.cumsum(sizes)]), np.frombuffer(b"".join(parts), np.uint8))


def _find_candidate_rows(texts: StringColumn) -> list[int]:
    """A superset of the rows that `decode_text` changes. Most batches cost only three byte searches."""
    offsets = texts.offsets
    data = texts.data[offsets[0] : offsets[-1]]
    content = data.tobytes()
    patterns = {b"<&": lambda: HTML_PATTERN, b"@": lambda: MAIL_CANDIDATE_PATTERN}
    candidates: set[int] = set()
    for triggers, get_pattern in patterns.items():
        positions = [np.flatnonzero(data == byte) for byte in triggers if byte in content]
        if not positions:
            continue
        rows = np.flatnonzero(
            np.bincount(np.searchsorted(offsets, np.concatenate(positions) + offsets[0], "right") - 1)
        )
        if len(rows) > _MAX_LOOP_ROWS or (offsets[rows + 1] - offsets[rows]).sum() > _MAX_LOOP_BYTES:
            rows = rows[match_pattern(take_cells(wrap_string_buffers(offsets, texts.data), rows), get_pattern())]
        candidates.update(rows.tolist())
    return sorted(candidates)
