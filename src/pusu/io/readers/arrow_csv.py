"""The fast path for delimited text: Arrow's parser, and vectorized checks for the rows that it cannot handle."""

import numpy as np
import pyarrow as pa
import pyarrow.csv

from pusu.data.cells import get_string_buffers
from pusu.io.readers.records import Dialect
from pusu.io.readers.row_evidence import Row

_SUBSTITUTE_DELIMITER = "\x1e"


def parse_columns(data: bytes, dialect: Dialect, width: int) -> list[pa.Array] | None:
    """The string columns of `data`, for which `dialect.find_regular_end` holds. None unless rows have `width` cells."""
    delimiter = dialect.delimiter
    if len(delimiter.encode()) > 1:  # Arrow takes one byte
        if _SUBSTITUTE_DELIMITER.encode() in data or dialect.quote.encode() in data:
            return None
        data, delimiter = data.replace(delimiter.encode(), _SUBSTITUTE_DELIMITER.encode()), _SUBSTITUTE_DELIMITER
    # Arrow would drop a byte-order mark, and split a single column at a CR.
    if data.startswith(b"\xef\xbb\xbf") or (width == 1 and data.count(b"\r") != data.count(b"\r\n")):
        return None
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                quote_char=not dialect.literal and dialect.quote,
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    if not table.num_rows:
        return None
    return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]


def get_lengths(column: pa.Array) -> np.ndarray:
    return np.diff(get_string_buffers(column)[0])


def find_empty_rows(columns: list[pa.Array]) -> np.ndarray:
    """The mask of rows in which every cell is empty or white space."""
    is_empty = np.ones(len(columns[0]), bool)
    for column in columns:
        is_empty &= _may_be_whitespace(column)
        if not is_empty.any():
            return is_empty
    for column in columns:
        for row in np.flatnonzero(is_empty & (get_lengths(column) > 0)).tolist():
            is_empty[row] = not column[row].as_py().strip()
    return is_empty


def _may_be_whitespace(column: pa.Array) -> np.ndarray:
    """Cells that are empty, or whose first and last bytes occur in some Unicode white space."""
    offsets, data = get_string_buffers(column)
    if not len(data):
        return np.ones(len(column), bool)
    starts, ends = offsets[:-1], offsets[1:]
    first, second, last = (data.take(indices, mode="clip") for indices in (starts, starts + 1, ends - 1))
    is_space = (
        (first <= 32) | (first == 0xC2) | (first == 0xE1) | (first == 0xE2) | ((first == 0xE3) & (second == 0x80))
    )
    return (starts == ends) | (is_space & ((last <= 32) | (last >= 0x80)))


def contains_row(columns: list[pa.Array], row: Row) -> bool:
    matches = np.ones(len(columns[0]), bool)
    for cell, column in zip(map(str.encode, row), columns, strict=True):
        offsets, data = get_string_buffers(column)
        matches &= np.diff(offsets) == len(cell)
        for index, byte in enumerate(cell):
            rows = np.flatnonzero(matches)
            if not len(rows):
                return False
            matches[rows] = data[offsets[rows] + index] == byte
    return bool(matches.any())
