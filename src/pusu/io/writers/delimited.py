"""CSV and TSV output, escaped against formula injection and terminal control characters."""

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from pusu.data.arrow import create_string_array
from pusu.errors import PusuError
from pusu.formatting import UNSAFE_CHARACTERS, escape_controls
from pusu.io.writers.cells import Batches, concatenate_bytes, create_scalar, format_column, is_number_type, join_cells

_FORMULA = r"^(?:[\t\r]|[\s\x{a0}\x{3000}]*[=+\-@＝＋－＠])"
_NUMBER_OR_CHARACTER = r"^(?s:.| *[+-]?(?:\d+(?:[.,]\d+)*\.?|\.\d+)(?:[eE][+-]?\d+)?%? *)$"
# Excel splits at semicolons in much of the world, so a cell that holds one is quoted too.
_QUOTED_BYTES = b'",;\t\r\n'
TERMINAL_CONTROLS = re.compile(f"(?![\t\n])[{UNSAFE_CHARACTERS}]")
_PIPE_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_CONTROL_BYTES = bytes([*range(9), 11, 12, *range(14, 32), 127])


def write_stdout(batches: Batches) -> None:
    try:
        sys.stdout.flush()
        if hasattr(sys.stdout, "buffer"):
            write_delimited(batches, sys.stdout.buffer, delimiter=",")
        else:  # a notebook, or redirect_stdout
            for data in _format_batches(batches, ","):
                sys.stdout.write(_escape_unsafe(data, _PIPE_CONTROLS).decode())
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PusuError(t"cannot write to standard output: {error.strerror or error}.") from error


def _get_unsafe_pattern(stream: BinaryIO) -> re.Pattern[str] | None:
    """The characters to escape on `stream`. A pipe often ends on a terminal, as `| head` does."""
    if stream.isatty():
        return TERMINAL_CONTROLS
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
            return None
    return _PIPE_CONTROLS


def _escape_unsafe(data: bytes, unsafe: re.Pattern[str] | None) -> bytes:
    if unsafe is None:
        return data
    if unsafe is _PIPE_CONTROLS and b"\xc2" not in data and not _contains_any(data, _CONTROL_BYTES):
        return data
    return unsafe.sub(lambda match: escape_controls(match[0]), data.decode()).encode()


def _contains_any(data: bytes, candidates: bytes) -> bool:
    return any(byte in data for byte in candidates)


def _format_cells(column: pa.Array, is_only_column: bool) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        cells = _format_cells(column.dictionary, is_only_column).take(column.indices)
        return pc.coalesce(cells, create_scalar('""' if is_only_column else ""))
    cells = pc.coalesce(format_column(column), create_scalar(""))
    if not is_number_type(column.type):
        is_formula = pc.match_substring_regex(cells, _FORMULA)
        if is_formula.true_count:
            is_formula = pc.and_not(is_formula, pc.match_substring_regex(cells, _NUMBER_OR_CHARACTER))
            cells = pc.if_else(is_formula, join_cells("'", cells), cells)
    # An empty line would be no row at all, so a lone empty cell is quoted.
    if is_only_column or _contains_any(concatenate_bytes(cells), _QUOTED_BYTES):
        needs_quotes = pc.match_substring_regex(cells, f"[{_QUOTED_BYTES.decode()}]" + "|^ *$" * is_only_column)
        cells = pc.if_else(needs_quotes, join_cells('"', pc.replace_substring(cells, '"', '""'), '"'), cells)
    return cells


def _format_batches(batches: Batches, delimiter: str) -> Iterator[bytes]:
    for index, batch in enumerate(batches):
        is_only_column = batch.num_columns == 1
        if index == 0:
            names = _format_cells(create_string_array(batch.schema.names), is_only_column)
            yield (delimiter.join(names.to_pylist()) + "\n").encode()
        cells = [_format_cells(column, is_only_column) for column in batch.columns]
        yield concatenate_bytes(join_cells(*cells[:-1], join_cells(cells[-1], "\n"), separator=delimiter))


def write_delimited(batches: Batches, stream: BinaryIO, delimiter: str, bom: bytes = b"") -> None:
    unsafe = _get_unsafe_pattern(stream)
    if unsafe is None:
        stream.write(bom)
    for data in _format_batches(batches, delimiter):
        stream.write(_escape_unsafe(data, unsafe))
