"""Decoding of the wrappers that exporters put around a cell's text."""

import re
from collections.abc import Sequence

from pusu.io.readers.row_evidence import Row

_FORMULA_STRING = re.compile(r'="((?:[^"]|"")*+)"')
_BYTES_LITERAL = re.compile(r"""b(?:'((?:[^'\\]|\\.)*+)'|"((?:[^"\\]|\\.)*+)")""", re.ASCII)
_ESCAPE = re.compile(rb"\\(?:x([0-9a-f]{2})|(.))")
_ESCAPED_CONTROLS = {b"n": b"\n", b"r": b"\r", b"t": b"\t"}


def unwrap_cell(cell: str) -> str:
    """The text of ="00123", which stops a spreadsheet from converting it. A cell of only NUL is empty."""
    if match := _FORMULA_STRING.fullmatch(cell):
        return match[1].replace('""', '"')
    return cell if cell.strip("\0") else ""


def find_bytes_columns(rows: Sequence[Row]) -> list[int]:
    """The columns in which most values are Python bytes literals, as `str(text.encode())` writes them."""
    indices = {index for row in rows[:20] for index, cell in enumerate(row) if cell.startswith(("b'", 'b"'))}
    columns = {index: [row[index] for row in rows if index < len(row) and row[index]] for index in sorted(indices)}
    return [
        index
        for index, cells in columns.items()
        if 2 * sum(bool(_BYTES_LITERAL.fullmatch(cell)) for cell in cells) > len(cells)
    ]


def decode_bytes_literal(cell: str) -> str:
    if not (match := _BYTES_LITERAL.fullmatch(cell)):
        return cell
    return _ESCAPE.sub(_decode_escape, (match[1] or match[2] or "").encode()).decode(errors="replace")


def _decode_escape(match: re.Match[bytes]) -> bytes:
    return bytes([int(match[1], 16)]) if match[1] else _ESCAPED_CONTROLS.get(match[2], match[2])
