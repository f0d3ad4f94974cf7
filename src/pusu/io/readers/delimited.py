"""CSV, TSV and other delimited text. Every cell is a string."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice

import pyarrow as pa

from pusu.data.arrow import create_boolean_array, create_string_array
from pusu.data.column_index import normalize_name
from pusu.data.limits import MAX_ROW_BYTES
from pusu.data.source import SourceBatch
from pusu.errors import DataError
from pusu.formatting import format_quantity, quote_value
from pusu.io.readers import arrow_csv
from pusu.io.readers.base import (
    ReadRequest,
    check_width,
    compute_batch_bytes,
    create_empty_error,
)
from pusu.io.readers.delimited_cells import decode_bytes_literal, find_bytes_columns, unwrap_cell
from pusu.io.readers.dialect import DECLARATION, DELIMITERS, detect_dialect
from pusu.io.readers.footer import TAIL_ROWS, TOTAL, Footer, find_footer, is_trailer, matches_column_sums
from pusu.io.readers.grid import LayoutReader, join_values
from pusu.io.readers.layout import SAMPLE_ROWS, detect_layout
from pusu.io.readers.records import NO_DELIMITER, Record
from pusu.io.readers.row_evidence import Row, TableProfile, get_modal_width
from pusu.io.readers.text_stream import TextChunk, TextReader, TextStream, count_lines
from pusu.messages import Message, Parameter

_EMPTY_LINES = re.compile(r"(?:[ \t,;|\r\n]*[\r\n])?")
_FOOTER_LINE = re.compile(rf'[\s,;|"]*+(?:{TOTAL.pattern})\W|[,;|\t]|.*[,;|\t](?:"")? *$', re.IGNORECASE)
_DELIMITER = Parameter("delimiter")


class DelimitedReader(TextReader, LayoutReader):
    def __init__(self, stream: TextStream, head: str, is_complete: bool, request: ReadRequest) -> None:
        super().__init__(stream)
        head, records = self._read_sample(head, is_complete, request)
        rows = [record.cells for record in records]
        if not any(cell.strip(" \t,;|").strip() for row in rows for cell in row):
            raise create_empty_error(self.name)
        check_width(get_modal_width(rows), self.name)
        layout = detect_layout(rows, request)
        self._apply_layout(layout, rows, [record.line + 1 for record in records], request)
        body = [row for row in rows[layout.start :] if any(map(str.strip, row))]
        self._used_indices = layout.column_indices
        self._min_width = self._used_indices[-1] + 1
        self._width = max(self._min_width, get_modal_width(body))
        self._header = None if layout.header is None else [rows[layout.header][index] for index in self._used_indices]
        self._data_offset = len(head[: records[layout.start - 1].end if layout.start else records[0].start].encode())
        self._chunk_bytes = compute_batch_bytes(records[-1].end / len(records), self._width)
        self._sum_row_cache: dict[tuple[str, ...], bool] = {}
        self._bytes_columns = []
        bytes_columns = find_bytes_columns(body)
        for name, group in zip(self.columns, layout.column_groups, strict=True):
            if group[0] in bytes_columns:
                self._bytes_columns += group
                self.notify(t"{self.name}: the b'...' literals in column {quote_value(name)} were decoded.")
        delimiter = self.dialect.delimiter
        self.format = "TSV" if delimiter == "\t" else "CSV"
        separator = DELIMITERS.get(delimiter, Message(t"separated by {quote_value(delimiter)}"))
        self.details = (
            Message("one column") if delimiter == NO_DELIMITER else separator,
            Message("no header")
            if layout.header is None
            else Message(t"header on line {records[layout.header].line + 1}"),
        )
        self.is_table = request.lines and self._is_table(body, request)

    def _read_sample(self, head: str, is_complete: bool, request: ReadRequest) -> tuple[str, list[Record]]:
        """Set `dialect`, and return the head and its records. The head grows until it has three records."""
        while True:
            start = _EMPTY_LINES.match(head).end()  # type: ignore[union-attr]
            self.dialect = detect_dialect(head[start:], is_complete, self.stream, request)
            skipped_line_count = count_lines(head[:start].encode())
            parsed = islice(self.dialect.iterate_records(head, is_complete, offset=start), SAMPLE_ROWS)
            records = [
                record._replace(cells=list(map(unwrap_cell, record.cells)), line=skipped_line_count + record.line)
                for record in parsed
            ]
            nonempty_count = sum(any(map(str.strip, record.cells)) for record in records)
            if is_complete or nonempty_count >= 3 or len(records) == SAMPLE_ROWS:
                break
            size, consumed = len(head.encode()), head[: records[-1].end if records else 0].encode()
            if size - len(consumed) > MAX_ROW_BYTES:
                raise self._create_quote_error(count_lines(consumed) + 1)
            if len(consumed) > MAX_ROW_BYTES:
                break
            head, is_complete = self.stream.read_head(min_bytes=min(8 * size, len(consumed) + MAX_ROW_BYTES) + 1)
        if len(records) > 1 and head[start] == '"' and head.startswith('"1"', records[1].start):
            names, first = records[0].cells, records[1].cells
            if len(names) + 1 == len(first):  # R's write.table gives no name to its column of row numbers
                names.insert(0, "")
        return head, records[1:] if DECLARATION.match(head, start) else records

    def _is_table(self, body: list[list[str]], request: ReadRequest) -> bool:
        """Whether text that could be read as plain lines is a table. Commas alone are not sufficient."""
        delimiter, layout = self.dialect.delimiter, self.layout
        has_table_suffix = self.stream.file.suffix in (".csv", ".tsv")
        names = set() if self.headerless else set(map(normalize_name, self.columns))
        if normalize_name(request.text_column) in names:
            return True
        if delimiter == NO_DELIMITER and len(self.columns) == 1:
            if self.headerless:
                self.columns = [request.text_column]
            return has_table_suffix
        is_regular = all(len(row) == layout.width for row in body)
        # In prose a space follows every comma.
        is_unspaced = is_regular and not (body and all(cell.startswith(" ") for row in body for cell in row[1:]))
        if not request.header_names.isdisjoint(names):
            return has_table_suffix or is_regular
        if layout.skipped_rows:
            return layout.is_certain and is_unspaced and (has_table_suffix or len(body) > 5)
        has_short_names = bool(names) and all(len(name.split()) < 4 and len(name.encode()) < 24 for name in names)
        if has_table_suffix:
            return is_unspaced or has_short_names
        if not is_regular or len(body) < 2:
            return False
        if delimiter == "\t" or len(delimiter) > 1 or (layout.is_certain and has_short_names):
            return True
        has_numbers = any(column.is_numeric for column in TableProfile(map(_strip_cells, body), 0).columns)
        if layout.width > 2 and len(body) > 2 and (is_unspaced or has_numbers):
            return True
        # A table in the layout of the training data has repeated values.
        if request.text_column.isdecimal() or len(request.expected) == layout.width:
            return is_unspaced and any(len(set(column)) < len(body) for column in zip(*body, strict=True))
        has_identifier_header = all(map(str.isidentifier, names)) and all(" " in "".join(row) for row in body)
        return has_short_names and is_unspaced and has_identifier_header and len(body) > 2

    def _read_batches(self, columns: list[str]) -> Iterator[SourceBatch]:
        groups = dict(zip(self.columns, self.layout.column_groups, strict=True))
        delimiter = None if self.dialect.delimiter == NO_DELIMITER else self.dialect.delimiter
        for chunk, arrays in self._iterate_columns():
            selected = [
                _join_columns([arrays[index] for index in groups[name]]) for name in columns or self.columns[:1]
            ]
            table = pa.RecordBatch.from_arrays(selected, columns or self.columns[:1]).select(columns)
            yield SourceBatch(table, partial(self._locate_row, chunk.line), chunk.progress, delimiter=delimiter)

    def _locate_row(self, line: int, row: int) -> str:
        """Rereads the file, so that a batch need not retain its text for error messages."""
        for chunk, _ in self._iterate_columns():
            if chunk.line == line:
                for record in islice(self._parse_rows(chunk)[0], row, None):
                    return self.locate_line(line, record.line)
        return self.name

    def _locate_grid_row(self, number: int) -> str:
        return self.locate_line(number)

    def _iterate_columns(self, with_totals: bool = False) -> Iterator[tuple[TextChunk, list[pa.Array]]]:
        """Complete records, as text and as one array for each column of the file."""
        skip_bytes, pending, line, retry_bytes = self._data_offset, b"", 1, 0
        for data, first_line, progress, is_last in self.stream.iterate_chunks(self._chunk_bytes):
            if not pending:
                line = first_line
            if skip_bytes:
                line += count_lines(data[:skip_bytes])
                data, skip_bytes = data[skip_bytes:], max(0, skip_bytes - len(data))
            pending += data
            # A cell that spans many chunks is parsed again only when the buffer has doubled.
            if not pending or (len(pending) < retry_bytes and not is_last):
                continue
            chunk, arrays = TextChunk(pending, line, progress, is_last), None
            needs_python = self._bytes_columns or (is_last and _may_have_footer(pending))
            end = None if needs_python else self.dialect.find_regular_end(pending, is_last)
            if end:
                arrays = self._parse_regular(pending[:end].rstrip(b"\r\n") + b"\n" if is_last else pending[:end])
            if arrays is None and end != 0:
                records, end = self._parse_rows(chunk, with_totals)
                arrays = [
                    create_string_array([row.cells[index] for row in records]) for index in range(self._min_width)
                ]
            if end and arrays:
                yield chunk, arrays
            remainder = pending[end:]
            if remainder:
                line += count_lines(pending[:end])
            if len(remainder) > MAX_ROW_BYTES:
                raise self._create_quote_error(line)
            pending, retry_bytes = remainder, min(2 * len(remainder), MAX_ROW_BYTES)

    def _parse_regular(self, data: bytes) -> list[pa.Array] | None:
        """Well-formed text parsed by Arrow, or None if a row needs `_parse_rows`."""
        if not (arrays := arrow_csv.parse_columns(data, self.dialect, self._width)):
            return None
        used = [arrays[index] for index in self._used_indices]
        unused_indices = set(range(self._width)).difference(self._used_indices)
        if any(arrow_csv.get_lengths(arrays[index]).any() for index in unused_indices):
            return None
        if self._header and len(used) > 1 and arrow_csv.contains_row(used[1:], self._header[1:]):
            return None
        if not (is_empty := arrow_csv.find_empty_rows(used)).any():
            return arrays
        if self._width == 1 and self.dialect.quote.encode() in data:
            return None
        self._notify_empty_rows()
        mask = create_boolean_array(~is_empty)
        return [array.filter(mask) for array in arrays]

    def _parse_rows(self, chunk: TextChunk, with_totals: bool = False) -> tuple[list[Record], int]:
        """The validated rows of `chunk`, and the size in bytes of the text that was parsed."""
        text, rows = chunk.data.decode(), []
        records = list(self.dialect.iterate_records(text, chunk.is_last, self._width))
        byte_count = len(text[: records[-1].end].encode()) if records else 0
        if '="' in text or "\0" in text:
            records = [self._unwrap_cells(record) for record in records]
        if chunk.is_last:
            self._remove_footer(records, text, chunk.line, with_totals)
        unused_indices = sorted(set(range(self.layout.width)).difference(self._used_indices))
        for record in records:
            cells = record.cells
            if self._is_empty(record, text):
                self._notify_empty_rows()
                continue
            if len(cells) < self._min_width or any(map(str.strip, cells[self.layout.width :])):
                raise self._create_width_error(record, chunk.line, text)
            if self._repeats_header(cells):
                self.notify(t"{self.name}: rows that repeat the header were left out.")
                continue
            if record.repaired:
                self.notify(t"{self.name}: quotes that do not pair up were kept as part of the text.")
            for index in unused_indices:
                if index < len(cells) and cells[index].strip():
                    self._notify_unnamed_column(index + 1)
            for index in self._bytes_columns:
                cells[index] = decode_bytes_literal(cells[index])
            rows.append(record)
        return rows, byte_count

    def _is_empty(self, record: Record, text: str) -> bool:
        """In a file of one column, "" is a row with an empty cell."""
        if any(map(str.strip, record.cells)):
            return False
        return self._width > 1 or self.dialect.quote not in text[record.start : record.end]

    def _unwrap_cells(self, record: Record) -> Record:
        cells = list(map(unwrap_cell, record.cells))
        for original in set(record.cells).difference(cells):
            if original[0] == "=":
                self.notify(t'{self.name}: cells such as ="007" were read as their text.')
            else:
                self.notify(t"{self.name}: cells of only NUL were read as blank.")
        return record._replace(cells=cells)

    def _remove_footer(self, records: list[Record], text: str, line: int, with_totals: bool) -> None:
        while records and len(records[-1].cells) == 1 and self._is_empty(records[-1], text):
            records.pop()
        records_tail = records[-TAIL_ROWS:]
        tail = [record.cells for record in records_tail]
        footer = find_footer(tail, self._min_width, (lambda _: True) if with_totals else self._is_sum_row)
        if with_totals:  # the pass of `_is_sum_row`, which includes the row that it tests
            footer = Footer([index for index in footer.totals if len(tail[index]) < self._min_width], footer.notes)
        if footer.rows:
            if not with_totals:
                self._notify_footer(footer, tail, [line + record.line for record in records_tail])
            records[-len(tail) :] = [record for index, record in enumerate(records_tail) if index not in footer.rows]
            while records and self._is_empty(records[-1], text):
                records.pop()

    def _is_sum_row(self, row: Row) -> bool:
        """Cached, since it takes a full pass."""
        if (key := tuple(row)) not in self._sum_row_cache:
            batches = (arrays for _, arrays in self._iterate_columns(with_totals=True))
            self._sum_row_cache[key] = matches_column_sums(row, batches)
        return self._sum_row_cache[key]

    def _repeats_header(self, cells: list[str]) -> bool:
        """Concatenated files repeat the header."""
        header, indices = self._header, self._used_indices
        if not header or len(indices) < 2 or cells[indices[1]] != header[1]:
            return False
        return [cells[index] for index in indices[1:]] == header[1:] and header[0] in cells[indices[0]]

    def _create_width_error(self, record: Record, line: int, text: str) -> DataError:
        count, width = len(record.cells), self.layout.width
        if record.repaired:
            remedy = t"A quote there is not closed. Close it, and double any quote inside a cell."
        elif count > width:
            remedy = t"Put quotes around a cell that holds the separator, or name another with {_DELIMITER}."
        else:
            remedy = (
                t"Complete or remove the row, put quotes around a cell that holds a line break, "
                t"or name another separator with {_DELIMITER}."
            )
        return DataError(
            t"{self.locate_line(line, record.line)} has {format_quantity(count, 'cell')}, but "
            t"{Message('other rows have') if self.headerless else Message('the header has')} {width:,}: "
            t"{quote_value(text[record.start : record.end].rstrip())}.\n{remedy}"
        )

    def _create_quote_error(self, line: int) -> DataError:
        return DataError(
            t"{self.locate_line(line)}: a quoted cell runs on for more than {MAX_ROW_BYTES >> 20} MB, "
            t"which is the limit for a row.\nClose the quote, or shorten the cell."
        )


def _may_have_footer(data: bytes) -> bool:
    """Whether the last line is totals, or a note that is padded with empty cells. Arrow rejects any other footer."""
    lines = (line for line in reversed(data[-(2**16) :].decode(errors="ignore").splitlines()) if line.strip(',;\t|" '))
    last_line = next(lines, "")
    return bool(_FOOTER_LINE.match(last_line) or is_trailer(last_line.strip('"')))


def _join_columns(arrays: list[pa.Array]) -> pa.Array:
    if len(arrays) == 1:
        return arrays[0]
    return create_string_array(list(map(join_values, zip(*(array.to_pylist() for array in arrays), strict=True))))


def _strip_cells(row: Row) -> Row:
    return [cell.strip() for cell in row]
