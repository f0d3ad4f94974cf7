"""Weka's ARFF, dense or sparse. Numeric attributes are floats, and nominal ones are dictionary arrays."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import pyarrow as pa

from pusu.data.arrow import create_string_array, create_typed_array
from pusu.data.limits import MAX_ROW_BYTES
from pusu.data.source import SourceBatch
from pusu.errors import DataError
from pusu.formatting import quote_value
from pusu.io.readers.base import WEIGHT_COLUMN, ReadRequest, check_width
from pusu.io.readers.text_stream import TextReader, TextStream

_QUOTED = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
# A quote opens a string only at the start of a value. A percent sign directly after a digit is part of the value.
_BEFORE_COMMENT = re.compile(rf"(?:(?<![^\s,{{])(?:{_QUOTED})|[^%'\"]++|['\"]|(?<=\d)%(?=\s*+(?:[,}}]|\Z)))*+")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_VALUE = re.compile(rf"\s*+({_QUOTED}|(?!['\"])[^,\t]*+) *+([,\t]|\Z)")
_ENTRY = re.compile(rf"\s*+(\d{{1,9}})\s++({_QUOTED}|[^,]*+)\s*+(?:,|\Z)")
_WEIGHT = re.compile(r"(?<=[,}\s])\{\s*+([-+.\deE]++)\s*+\}\Z")
_DATE_FIELD = re.compile(r"'([^']*)'|([A-Za-z])\2*|%")
# Java's SimpleDateFormat to strptime.
_DATE_DIRECTIVES = {"yy": "%y", "y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "H": "%H", "h": "%I"}
_DATE_DIRECTIVES |= {"m": "%M", "s": "%S", "S": "%f", "a": "%p", "Z": "%z", "X": "%z", "EEEE": "%A", "E": "%a"}
_BATCH_CELLS = 1_000_000

type _Values = list[str | None]


class _ArffAttribute(NamedTuple):
    type_name: str
    default_value: str | None = None
    """The value in a sparse row that omits it: zero, or the first nominal value."""
    date_format: str | None = None


class ArffReader(TextReader):
    """If any row has a `{weight}`, the weights are the column WEIGHT_COLUMN."""

    format = "ARFF"

    def __init__(self, stream: TextStream, request: ReadRequest) -> None:
        super().__init__(stream)
        names: list[str] = []
        self._attributes: list[_ArffAttribute] = []
        lines = self._iterate_lines()
        for line_number, line, _ in lines:
            if line.lower().startswith("@data") and names:
                self._data_line = line_number
                break
            if line.lower().startswith("@relation"):
                continue
            # A list of nominal values, with its opening brace, may continue on later lines.
            parts, size = [line], 0
            is_open = "{" in line or len(line.split()) == 2
            while is_open and "}" not in parts[-1] and size < MAX_ROW_BYTES and (item := next(lines, None)):
                parts.append(item[1])
                size += len(item[1])
            match = _ATTRIBUTE.match(" ".join(parts))
            attribute = match and self._parse_attribute(match[2], line_number)
            if not match or not attribute:
                raise DataError(
                    t"{self.locate_line(line_number)} is not an attribute that pusu can read: {quote_value(line)}.\n"
                    t"Declare it as numeric, string, date or {{a list of values}}."
                )
            self._attributes.append(attribute)
            names.append(_unquote_value(match[1]) or "?")
            check_width(len(names), self.name)
        else:
            raise DataError(t"{self.name} has no @data line.\nCheck that it was saved in full.")
        self._has_weights = self._detect_weights()
        self._set_columns(names + [WEIGHT_COLUMN] * self._has_weights, request)

    @staticmethod
    def matches_format(head: str, suffix: str) -> bool:
        has_relation = re.match(r"(?:\s++|%[^\r\n]*+)*+@relation\s", head, re.IGNORECASE)
        return bool(has_relation) or (suffix == ".arff" and head.lstrip().startswith(("%", "@")))

    def _parse_attribute(self, declaration: str, line_number: int) -> _ArffAttribute | None:
        type_name, *arguments = declaration.split(maxsplit=1) or [""]
        if type_name.startswith("{") and "}" in declaration:
            return _ArffAttribute(
                "nominal", self._parse_values(declaration[1 : declaration.rindex("}")], line_number)[0]
            )
        if type_name.lower().startswith(("numeric", "real", "integer")):
            return _ArffAttribute("numeric", "0")
        if type_name.lower() == "date" and arguments:
            return _ArffAttribute("string", None, _convert_date_format(_unquote_value(arguments[0]) or ""))
        return _ArffAttribute("string") if type_name.lower() in ("string", "date") else None

    def _detect_weights(self) -> bool:
        """Any row may be the first with a weight, so this reads the whole file."""
        if not any(
            b"{" in chunk.data and re.search(rb"\{\s*+[-+.\deE]++\s*+\}", chunk.data)
            for chunk in self.stream.iterate_chunks()
        ):
            return False
        return any(number > self._data_line and _WEIGHT.search(line) for number, line, _ in self._iterate_lines())

    def _iterate_lines(self) -> Iterator[tuple[int, str, float]]:
        """The number, text and progress of each line that is not empty, without its comment."""
        for first_line, lines, progress in self.stream.iterate_lines():
            for line_number, line in enumerate(lines, first_line):
                if text := (_BEFORE_COMMENT.match(line)[0] if "%" in line else line).strip():  # type: ignore[index]
                    yield line_number, text, progress

    def _read_batches(self, columns: list[str]) -> Iterator[SourceBatch]:
        rows: list[_Values] = []
        line_numbers: list[int] = []
        batch_progress = 0.0
        for line_number, line, progress in self._iterate_lines():
            if line_number <= self._data_line:
                continue
            if rows and (progress > batch_progress or len(rows) * len(self.columns) > _BATCH_CELLS):
                yield self._create_batch(rows, line_numbers, columns, batch_progress)
                rows, line_numbers = [], []
            rows.append(self._parse_row(line, line_number))
            line_numbers.append(line_number)
            batch_progress = progress
        if rows:
            yield self._create_batch(rows, line_numbers, columns, 1.0)

    def _parse_row(self, line: str, line_number: int) -> _Values:
        weight = "1"
        if self._has_weights and (match := _WEIGHT.search(line)):
            weight, line = match[1], line[: match.start()].rstrip().removesuffix(",").rstrip()
        parse = self._parse_sparse_row if line.startswith("{") else self._parse_values
        row = parse(line, line_number)
        if len(row) == len(self._attributes) + 1 and line.endswith(","):
            row.pop()
        if len(row) != len(self._attributes):
            raise DataError(
                t"{self.locate_line(line_number)} has {len(row)} values, but {len(self._attributes)} are declared.\n"
                t"Fix the row, and put quotes around a value that has a comma or a percent sign."
            )
        return [*row, weight] if self._has_weights else row

    def _create_batch(
        self, rows: list[_Values], line_numbers: list[int], columns: list[str], progress: float
    ) -> SourceBatch:
        arrays = []
        attributes = [*self._attributes, _ArffAttribute("numeric")]
        for name, attribute, cells in zip(self.columns, attributes, zip(*rows, strict=True), strict=False):
            if attribute.type_name == "numeric":
                arrays.append(self._parse_numbers(cells, name, line_numbers))
            elif attribute.date_format:
                dates = {cell: _format_iso_date(cell, attribute.date_format) for cell in set(cells)}
                arrays.append(create_string_array([dates[cell] for cell in cells]))
            else:
                array = create_string_array(cells)
                arrays.append(array.dictionary_encode() if attribute.type_name == "nominal" else array)
        table = pa.RecordBatch.from_arrays(arrays, self.columns)
        return SourceBatch(table.select(columns), self.create_locator(line_numbers), progress, decimal=".")

    def _parse_numbers(self, cells: Sequence[str | None], name: str, line_numbers: list[int]) -> pa.Array:
        values: list[Any] = []
        try:
            values.extend(float(cell) if cell else None for cell in cells)
        except ValueError:
            raise DataError(
                t"{self.locate_line(line_numbers[len(values)])}: attribute {quote_value(name)} is numeric, "
                t"but this value is {quote_value(cells[len(values)])}.\nFix it, or write ? for a missing value."
            ) from None
        return create_typed_array(values, pa.float64())

    def _parse_values(self, line: str, line_number: int) -> _Values:
        if not re.search("['\"\t]", line):
            return [None if value == "?" else value for value in map(str.strip, line.split(","))]
        values, offset = [], 0
        while match := _VALUE.match(line, offset):
            values.append(_unquote_value(match[1]))
            if not match[2]:
                return values
            offset = match.end()
        raise DataError(
            t"{self.locate_line(line_number)}: a quote is not closed.\nClose it, and write \\' for one in a value."
        )

    def _parse_sparse_row(self, line: str, line_number: int) -> _Values:
        row = [attribute.default_value for attribute in self._attributes]
        entries, offset = line[1:-1].strip(), 0
        while (match := _ENTRY.match(entries, offset)) and int(match[1]) < len(row):
            row[int(match[1])], offset = _unquote_value(match[2]), match.end()
        if offset < len(entries) or not line.endswith("}"):
            raise DataError(
                t"{self.locate_line(line_number)} is not a sparse row of the declared attributes: "
                t"{quote_value(line)}.\nWrite it as {{index value, ...}}, counting attributes from 0."
            )
        return row


def _unquote_value(value: str) -> str | None:
    value = value.strip()
    if value.startswith(("'", '"')):
        return re.sub(r"\\(.)", lambda match: {"n": "\n", "r": "\r", "t": "\t"}.get(match[1], match[1]), value[1:-1])
    return None if value == "?" else value


def _convert_date_format(java_format: str) -> str | None:
    """The strptime format, or None unless `java_format` has a year, a month and a day."""

    def convert_field(match: re.Match[str]) -> str:
        if not match[2]:
            return (match[1] or match[0]).replace("%", "%%")
        return _DATE_DIRECTIVES.get(match[0]) or _DATE_DIRECTIVES.get(match[2], match[0])

    return _DATE_FIELD.sub(convert_field, java_format) if set("yMd") <= set(java_format) else None


def _format_iso_date(cell: str | None, date_format: str) -> str | None:
    """A cell that does not have the declared format is left to the general date parser."""
    with suppress(ValueError, re.PatternError):
        return cell and datetime.strptime(cell, date_format).replace(tzinfo=None).isoformat(" ").removesuffix(
            " 00:00:00"
        )
    return cell
