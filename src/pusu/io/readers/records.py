"""Splitting delimited text into records, with recovery from invalid quoting.

Arrow parses the prefix that follows RFC 4180, which `Dialect.find_regular_end` measures. Arrow would silently
join the rows of any other text, so that is split here.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from pusu.data.limits import MAX_COLUMNS
from pusu.io.readers.text_stream import find_last_line_end

NO_DELIMITER = "\x1f"
"""The placeholder delimiter of a file with one column."""

_LONE_CR = re.compile(r"\r[^\r\n]")
_LINE = re.compile(r"([^\r\n]*+)(?:\r\n?|\n|\Z)")


class Record(NamedTuple):
    cells: list[str]
    line: int
    """The number of preceding lines in the text."""
    start: int
    end: int
    repaired: bool = False
    """Whether a quote that opens a cell was unpaired, and kept as text."""


class _UnclosedQuoteError(Exception):
    """A quoted cell is still open at the end of the text."""


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    """A space matches any sequence of spaces and tabs."""
    quote: str = '"'
    literal: bool = False
    """Whether quotes are plain text, as in most TSV files that scripts write."""
    has_lf_lines: bool = False
    """Whether a CR without LF is part of a cell, unless it separates two complete rows."""

    def find_regular_end(self, data: bytes, is_last: bool) -> int | None:
        """The end offset of the last complete record of `data`, or None if Arrow might misparse `data`."""
        if self.delimiter == " " or b"\0" in data:
            return None
        if self.quote.encode() not in data:
            return len(data)
        if self.literal or len(self.delimiter.encode()) > 1:
            return len(data) if self.literal and not re.search(rb'="(?<![^\t\n]=")', data) else None
        array = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(array == ord(self.quote))
        # A doubled quote closes and reopens, so quotes alternate, each adjacent to a cell boundary or a quote.
        is_boundary = np.zeros(256, bool)
        is_boundary[[10, 13, ord(self.delimiter), ord(self.quote)]] = True
        before = array.take(quotes[::2] - 1, mode="clip")
        after = array.take(quotes[1::2] + 1, mode="clip")
        if not (is_boundary.take(before).all() and is_boundary.take(after).all()):
            return None
        formula_starts = quotes[::2][array.take(quotes[::2] + 1, mode="clip") == ord("=")]
        if (array.take(formula_starts + 2, mode="clip") == ord(self.quote)).any():
            return None  # perhaps ="007" in quotes, which has to be unwrapped
        if self.delimiter == "\t" and all(
            (np.searchsorted(quotes, np.flatnonzero(content)) & 1).any()
            for content in (array == 9, (array == 10) | (array == 13))
        ):
            return None  # perhaps two unpaired quotes, with complete rows between them
        if is_last and len(quotes) % 2:
            return None
        end = len(data)
        while (quote_count := int(np.searchsorted(quotes, end))) % 2:
            end = find_last_line_end(data, int(quotes[quote_count - 1]))
        return end

    def iterate_records(self, text: str, is_last: bool, width: int | None = None, offset: int = 0) -> Iterator[Record]:
        """Every record from `offset`, including empty ones. Unless `is_last`, stop at an unclosed quote."""
        records = self._split_records(text, is_last, width, offset)
        if not (self.has_lf_lines and _LONE_CR.search(text)):
            yield from records
            return
        previous, previous_width = None, 0
        for record in records:
            if previous is None:
                previous = record
            elif (
                text[previous.end - 1] == "\r"
                and text[previous.start] not in "\r\n"
                and text[record.start] not in "\r\n"
                and len(previous.cells) + len(record.cells) - 1 <= (width or previous_width)
            ):
                cells = [*previous.cells[:-1], f"{previous.cells[-1]}\r{record.cells[0]}", *record.cells[1:]]
                previous = previous._replace(cells=cells, end=record.end)
            else:
                yield previous
                previous, previous_width = record, len(previous.cells)
        # A record that ends in CR may continue in a quoted cell that is still open.
        if previous and (is_last or text[previous.end - 1] != "\r"):
            yield previous

    def _split_records(self, text: str, is_last: bool, width: int | None, offset: int) -> Iterator[Record]:
        line = previous_width = 0
        while offset < len(text):
            match = _LINE.match(text, offset)
            assert match
            record = Record(self._split_line(match[1]), line, offset, match.end())
            if self.quote in match[1] and not (self.literal and width in (None, len(record.cells))):
                try:
                    record = self._parse_quoted(
                        text, record, is_last, width, width or previous_width or len(record.cells)
                    )
                except _UnclosedQuoteError:
                    return
            yield record
            if len(record.cells) > 1:
                previous_width = len(record.cells)
            if record.end == match.end():
                line += 1
            else:
                span = text[offset : record.end]
                line += span.count("\n") + span.count("\r") - span.count("\r\n")
            offset = record.end

    def _split_line(self, line: str) -> list[str]:
        # One cell past the limit is enough to reject the row.
        if self.delimiter == " ":
            return re.split("[ \t]+", line.strip(" \t"), maxsplit=MAX_COLUMNS)
        return line.split(self.delimiter, MAX_COLUMNS)

    def _parse_quoted(self, text: str, unquoted: Record, is_last: bool, width: int | None, likely_width: int) -> Record:
        """The first parse that gives `width` cells: RFC 4180, backslash escapes, unescaped quotes, or literal text."""
        mismatched = None
        for pattern, escape in self._cell_patterns:
            try:
                parsed = self._match_cells(text, unquoted.start, pattern, escape)
            except _UnclosedQuoteError:
                if not is_last and not self._spans_rows(text, unquoted, len(text), likely_width):
                    raise
                continue
            if parsed is None or self._spans_rows(text, unquoted, parsed[1], likely_width):
                continue
            record = Record(parsed[0], unquoted.line, unquoted.start, parsed[1], repaired=not escape)
            if width in (None, len(record.cells)):
                return record
            if escape == self.quote and self.delimiter != "\t":
                return record  # validly quoted, so the width is a data error
            mismatched = mismatched or record
        return mismatched if mismatched and len(unquoted.cells) != width else unquoted._replace(repaired=True)

    def _spans_rows(self, text: str, unquoted: Record, end: int, width: int) -> bool:
        """Whether a quoted span of a TSV consists of complete rows."""
        if self.delimiter != "\t" or end <= unquoted.end or width < 2:
            return False
        lines = islice(_LINE.finditer(text, unquoted.start, end), 1000)
        return all(line[1].count("\t") == width - 1 for line in lines if line[1])

    def _match_cells(
        self, text: str, offset: int, pattern: re.Pattern[str], escape: str
    ) -> tuple[list[str], int] | None:
        cells = []
        while match := pattern.match(text, offset):
            content, unquoted_cell, separator, unclosed = match.group("quoted", "unquoted", "separator", "unclosed")
            if unclosed is not None:
                raise _UnclosedQuoteError
            if content is not None and escape:
                content = content.replace(escape + self.quote, self.quote)
            cells.append(unquoted_cell if content is None else content)
            offset = match.end()
            if not separator:
                return cells, offset
            if len(cells) > MAX_COLUMNS:
                return cells, len(text)
        return None

    @cached_property
    def _cell_patterns(self) -> list[tuple[re.Pattern[str], str]]:
        quote, delimiter = self.quote, re.escape(self.delimiter)
        padding = " *+" if self.delimiter[0] in " \t" else "[ \t]*+"
        separator, indent = rf"{padding}(?P<separator>{delimiter})", ""
        if self.delimiter == " ":
            delimiter, separator, indent = r"[ \t]", r"(?P<separator>[ \t]++(?![\r\n]|\Z))", padding
        elif self.delimiter[0] == " ":
            separator = f"(?P<separator>{delimiter})"
        character = rf"[^{delimiter}\r\n]" if len(delimiter) == 1 else rf"(?:(?!{delimiter})[^\r\n])"
        end = rf"(?:{separator}|{padding}(?:\r\n?|\n|\Z))"
        unquoted_cell = rf"(?!{padding}{quote}){indent}(?P<unquoted>{character}*+)"
        standard = rf"(?:[^{quote}]++|{quote}{quote})*+"
        backslashed = rf"(?:[^{quote}\\]++|\\.)*+"
        unescaped = rf"(?:[^{quote}\r\n]++|{quote}(?!{padding}(?:{delimiter}|[\r\n]|\Z)))*+"

        def compile_cell(content: str, unclosed: str) -> re.Pattern[str]:
            cell = rf"(?:{padding}{quote}(?P<quoted>{content}){quote}|{unquoted_cell}){end}"
            return re.compile(rf"{cell}|(?P<unclosed>{unclosed})", re.DOTALL)

        return [
            (compile_cell(standard, rf"{padding}{quote}{standard}\Z"), quote),
            (compile_cell(backslashed, rf"{padding}{quote}{backslashed}\Z"), "\\"),
            (compile_cell(unescaped, "(?!)"), ""),
        ]
