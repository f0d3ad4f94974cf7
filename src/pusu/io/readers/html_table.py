"""One table of an HTML page, which many programs export under the extension .xls.

The table is streamed as tab-separated text, so its header and footer are found as in any delimited file.
"""

import io
from collections.abc import Buffer, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import IO

from pusu.data.cells import CellError
from pusu.data.html import HIDDEN_TAGS, INLINE_TAGS, HtmlTarget
from pusu.data.limits import MAX_COLUMNS, MAX_ROW_BYTES
from pusu.errors import DataError, OptionError
from pusu.io.readers.base import Reader, ReadRequest, check_width, create_size_error
from pusu.io.readers.delimited import DelimitedReader
from pusu.io.readers.storage import InputFile
from pusu.io.readers.text_stream import HEAD_BYTES, TextStream
from pusu.messages import Message, Parameter, join_messages

_MAX_PARSER_BYTES = 2**22
"""libxml2 keeps all the input that a parser was fed, so the parser is restarted at the next end of a row."""


@dataclass
class _Table:
    number: int
    row_count: int = 0
    width: int = 0
    cells: list[str] = field(default_factory=list)
    """The current row."""
    spans: dict[int, tuple[str, int]] = field(default_factory=dict)
    """By column index, the text of a cell from an earlier row, and the number of rows that it still covers."""
    cell_parts: list[str] | None = None
    cell_spans: tuple[int, int] = (1, 1)

    def add_spanning_cells(self) -> None:
        while span := self.spans.pop(len(self.cells), None):
            if span[1] > 1:
                self.spans[len(self.cells)] = span[0], span[1] - 1
            self.cells.append(span[0])


class _TableTarget(HtmlTarget):
    """Measures every table, and adds the rows of table `selected_number` to `lines`."""

    def __init__(self, name: str, selected_number: int) -> None:
        super().__init__()
        self.name, self.selected_number = name, selected_number
        self.tables: list[_Table] = []
        self.lines: list[str] = []
        self.pending_bytes = 0  # fed to the parser since the end of the last row
        self._open_tables = [_Table(0)]  # the first receives the text outside any table
        self._hidden_depth = 0
        self.open_tags: list[str] = []
        self.replayed_tag_count = 0  # start events to ignore, after the parser was restarted
        self.is_paused = False  # ignore the end events of a restart

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if self.replayed_tag_count:
            self.replayed_tag_count -= 1
            return
        super().start(tag, attributes)
        self.open_tags.append(tag)
        table = self._open_tables[-1]
        if tag in ("td", "th"):
            table.cell_parts = []
            table.cell_spans = (
                (_parse_span(attributes.get("colspan")), _parse_span(attributes.get("rowspan")))
                if attributes
                else (1, 1)
            )
        elif tag == "table":
            self.tables.append(_Table(len(self.tables) + 1))
            self._open_tables.append(self.tables[-1])
        elif tag in HIDDEN_TAGS:
            self._hidden_depth += 1
        elif tag not in INLINE_TAGS and table.cell_parts is not None:
            table.cell_parts.append(" ")

    def data(self, text: str) -> None:
        if (parts := self._open_tables[-1].cell_parts) is not None and not self._hidden_depth:
            parts.append(text)

    def end(self, tag: str) -> None:
        if self.is_paused:
            return
        self.depth -= 1
        self.open_tags.pop()
        table = self._open_tables[-1]
        if tag in ("td", "th"):
            self._end_cell(table)
        elif tag == "tr":
            self._end_row(table)
        elif tag == "table":
            self._end_row(self._open_tables.pop())
        elif tag in HIDDEN_TAGS:
            self._hidden_depth -= 1
        elif tag not in INLINE_TAGS and table.cell_parts is not None:
            table.cell_parts.append(" ")

    def _end_cell(self, table: _Table) -> None:
        text, table.cell_parts = " ".join("".join(table.cell_parts or ()).split()), None
        if table.spans:
            table.add_spanning_cells()
        if table.cell_spans == (1, 1):
            table.cells.append(text)
            return
        column_span, row_span = table.cell_spans
        check_width(len(table.cells) + column_span, self.name)
        for cell in [text] + [""] * (column_span - 1):  # as in a workbook, only the first column has the value
            if row_span > 1:
                table.spans[len(table.cells)] = cell, row_span - 1
            table.cells.append(cell)

    def _end_row(self, table: _Table) -> None:
        if not table.cells:
            return
        table.add_spanning_cells()
        cells, table.cells, self.pending_bytes = table.cells, [], 0
        table.row_count, table.width = table.row_count + 1, max(table.width, len(cells))
        if table.number == self.selected_number:
            cells += [""] * (table.width - len(cells))  # HTML lets a row omit its last cells
            self.lines.append('"' + "\t".join(cells).replace('"', '""').replace("\t", '"\t"') + '"\n')


def _parse_span(value: str | None) -> int:
    return min(max(1, int(value)), MAX_COLUMNS) if value and value.isdecimal() and len(value) < 10 else 1


def _parse_page(page: TextStream, target: _TableTarget) -> Iterator[float]:
    """Feed `page` to `target`, and yield the fraction read after each block."""
    parser, parser_bytes = target.create_parser(), 0
    try:
        for block in page.iterate_blocks(HEAD_BYTES):
            target.pending_bytes += len(block.data)
            if target.pending_bytes > MAX_ROW_BYTES:
                raise create_size_error(Message(t"{page.file.name} line {block.line}"))
            data, parser_bytes = block.data, parser_bytes + len(block.data)
            if parser_bytes > _MAX_PARSER_BYTES and (position := data.lower().rfind(b"</tr>")) >= 0:
                parser.feed(data[:position])
                depth, data = target.depth, data[position + len(b"</tr>") :]
                parser.feed(b"</tr>")
                if target.depth < depth:  # it was a tag, and not part of a comment or a script
                    target.is_paused = True
                    parser.close()
                    parser_bytes, target.replayed_tag_count, target.is_paused = 0, target.depth, False
                    data = "".join(f"<{tag}>" for tag in target.open_tags).encode() + data
            parser.feed(data)
            if block.is_last:
                parser.close()
            yield block.progress
    except CellError as error:
        raise DataError(t"{page.file.name} {error.cause}.\nSave the table as CSV or xlsx.") from None


class _RowStream(io.RawIOBase):
    def __init__(self, page: TextStream, table_number: int) -> None:
        self._target = _TableTarget(page.file.name, table_number)
        self._blocks = _parse_page(page, self._target)
        self._pending = memoryview(b"")
        self.progress = 0.0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        while not self._pending and (progress := next(self._blocks, None)) is not None:
            self._pending, self.progress = memoryview("".join(self._target.lines).encode()), progress
            self._target.lines.clear()
        output = memoryview(buffer)
        size = min(len(output), len(self._pending))
        output[:size], self._pending = self._pending[:size], self._pending[size:]
        return size


@dataclass
class _TableFile(InputFile):
    """The rows of a table of `page`, as quoted, tab-separated lines."""

    page: TextStream = field(kw_only=True)
    table_number: int = field(kw_only=True)

    @contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], Callable[[], float]]]:
        rows = _RowStream(self.page, self.table_number)
        with io.BufferedReader(rows) as stream:
            yield stream, lambda: rows.progress


class HtmlTableReader(DelimitedReader):
    has_sheets = True

    @property
    def description(self) -> str:
        return Message("HTML table")

    def locate_line(self, line: int, offset: int = 0) -> str:
        return Message(t"{self.name} row {line + offset}")


def open_html_table(page: TextStream, request: ReadRequest) -> Reader:
    file, table_number = page.file, _select_table(page, request.options.sheet)
    rows = _TableFile(file.name, file.location, file.size, page=page, table_number=table_number)
    stream = TextStream(rows, "utf-8")
    stream.notices += page.notices
    request = replace(request, options=replace(request.options, delimiter="\t"))
    return HtmlTableReader(stream, *stream.read_head(), request)


def _count_table_tags(page: TextStream) -> int:
    """A byte search, which saves a parse of the whole page in the common case of one table."""
    count, tail = 0, b""
    for block in page.iterate_blocks():
        data = tail + block.data.lower()
        count, tail = count + data.count(b"<table"), data[-5:]
    return count


def _select_table(page: TextStream, requested: str | None) -> int:
    name, sheet = page.file.name, Parameter("sheet")
    if requested is None and _count_table_tags(page) == 1:
        return 1
    target = _TableTarget(name, -1)
    for _ in _parse_page(page, target):
        pass
    # One row or one column is a page layout or a note.
    tables = [table for table in target.tables if table.row_count > 1 and table.width > 1] or target.tables
    if not tables:
        raise DataError(t"{name} is a web page with no table.\nSave the data as CSV or xlsx.")
    choices = join_messages(", ", (t"{table.number} ({table.row_count:,} rows)" for table in tables[:10]))
    if requested is not None:
        if str(requested) not in (str(table.number) for table in target.tables):
            raise OptionError(t"{name} has no table {requested}.\nGive {sheet} one of {choices}.")
        return int(requested)
    if len(tables) > 1:
        raise DataError(t"{name} has several tables: {choices}.\nChoose one by number with {sheet}.")
    if len(target.tables) > 1:
        page.notices.append(Message(t"{name}: tables of one row or one column were left out."))
    return tables[0].number
