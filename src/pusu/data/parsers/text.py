"""Text cells as offsets and UTF-8 bytes."""

from typing import Any

import numpy as np

from pusu.data.batch import TOKEN_SEPARATOR, StringColumn
from pusu.data.cells import (
    CellError,
    Cells,
    convert_to_list,
    get_string_buffers,
    get_validity_mask,
    is_string_array,
    normalize_cells,
)
from pusu.data.parsers.category import convert_to_text


def is_list(cell: Any) -> bool:
    """A 0-dimensional array is a scalar, not a list."""
    return isinstance(cell, (list, tuple)) or (isinstance(cell, np.ndarray) and cell.ndim > 0)


def read_text(value: Any) -> StringColumn:
    if type(value) is not str:
        return _read_mixed_cells([value])
    data = value.encode("utf-8", "replace")
    return StringColumn(np.array((0, len(data)), np.int64), np.frombuffer(data, np.uint8))


def read_texts(cells: Cells) -> StringColumn:
    if type(cells) is list and len(cells) == 1:
        return read_text(cells[0])
    cells = normalize_cells(cells)
    if is_string_array(cells):
        offsets, data = get_string_buffers(cells)
        # Arrow allows a null to span bytes.
        if not cells.null_count or not np.diff(offsets)[~get_validity_mask(cells)].any():
            return StringColumn(np.subtract(offsets, offsets[0], dtype=np.int64), data[offsets[0] : offsets[-1]])
    cells = convert_to_list(cells)
    try:
        return StringColumn.from_texts(cells)
    except TypeError:
        return _read_mixed_cells(cells)


def _read_mixed_cells(cells: list[Any]) -> StringColumn:
    if not any(map(is_list, cells)):
        return StringColumn.from_texts(map(convert_to_text, cells))
    return StringColumn.from_texts([_join_tokens(cell, row) for row, cell in enumerate(cells)], is_tokenized=True)


def _join_tokens(tokens: Any, row: int) -> str:
    if is_list(tokens):
        try:
            return TOKEN_SEPARATOR.join(tokens)
        except TypeError:
            return TOKEN_SEPARATOR.join(filter(None, map(convert_to_text, tokens)))
    if convert_to_text(tokens).strip():
        raise CellError("holds lists of tokens, but this cell is not a list", "Split every text, or none of them.", row)
    return ""
