"""JSON Lines and JSON arrays. Opening a file scans all of it, because any row may add a key."""

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json

from pusu.data.arrow import create_column_array, infer_arrow_type
from pusu.data.cells import fill_nulls
from pusu.data.column_index import find_key_aliases, generate_column_names, normalize_name
from pusu.data.limits import MAX_JSON_DEPTH, MAX_ROW_BYTES
from pusu.data.source import SourceBatch
from pusu.errors import DataError
from pusu.formatting import deduplicate_names, quote_value
from pusu.io.readers.base import (
    BATCH_BYTES,
    ReadRequest,
    check_width,
    create_empty_error,
    create_size_error,
)
from pusu.io.readers.json_rows import exceeds_depth, find_nested_rows, flatten_object, is_table
from pusu.io.readers.splits import select_split
from pusu.io.readers.text_stream import HEAD_BYTES, TextChunk, TextReader, TextStream, count_lines, find_last_line_end
from pusu.messages import Message

_SEPARATORS = re.compile(r"(?:[\s,\ufeff]++|```\w*+)*+")  # with the fences of a Markdown code block
_ARRAY_LINES = re.compile(r'\[(?:"(?:[^"\\]|\\.)*+"|[^][{"\n])*+\]\s*?\n\s*\[')  # an array of scalars, and then another
_NOT_AN_OBJECT = re.compile(rb"\n[^{\r\n]")
_LONG_INTEGER = re.compile(rb":\s*-?[0-9]{16}")
# The most frequent errors of `json`, in a form that can be translated.
_SYNTAX_CAUSES = {
    cause.capitalize(): cause
    for cause in (
        Message("expecting value"),
        Message("expecting property name enclosed in double quotes"),
        Message("expecting ',' delimiter"),
        Message("expecting ':' delimiter"),
        Message("unterminated string"),
        Message("illegal trailing comma before end of object"),
    )
}
_BATCH_CELLS = 2_000_000
_ROW_KEYS = {"data", "rows", "records", "items", "results", "result", "list", "value", "values"}


class _JsonRow(NamedTuple):
    cells: dict[str, Any]
    line: int
    item: int | None
    """The 1-based index in an array, where rows may share a line."""


class _JsonChunk(NamedTuple):
    chunk: TextChunk
    rows: list[_JsonRow] | pa.Table


def _create_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        seen: set[str] = set()
        key = next(key for key, _ in pairs if key in seen or seen.add(key))  # type: ignore[func-returns-value]
        raise ValueError(Message(t"the key {quote_value(key)} appears twice"))
    return result


_DECODER = json.JSONDecoder(object_pairs_hook=_create_object, strict=False)


class JsonReader(TextReader):
    """Nested objects become columns such as "user.age"; a list becomes a list of strings."""

    omits_missing_columns = True

    def __init__(self, stream: TextStream, start: str, request: ReadRequest) -> None:
        super().__init__(stream)
        start = start[_SEPARATORS.match(start).end() :]  # type: ignore[union-attr]
        self._is_array = start.startswith("[") and not _ARRAY_LINES.match(start)
        self.format = Message("JSON array") if self._is_array else "JSON Lines"
        self._label_column = normalize_name(request.label_column)
        self._text_column = request.text_column if request.lines else None
        self._needs_labels = request.needs_labels
        self._expected_names = request.header_names if request.expected or request.lines else set()
        self._request, self._header_names = request, request.header_names
        self._array_names: list[str] | None = None
        self._header_row: list[str] | None = None
        self._types: dict[str, set[type]] = {}
        self._long_integer_keys: set[str] = set()  # keys with an integer whose last digits a float would lose
        self._aliases: dict[str, str] = {}
        self._is_flat = not self._is_array
        for chunk, rows in self._iterate_chunks(HEAD_BYTES):
            if isinstance(rows, list):
                self._record_types(rows)
            elif (large_keys := _find_large_columns(rows) - self._long_integer_keys) and _LONG_INTEGER.search(
                chunk.data
            ):
                self._long_integer_keys |= large_keys
        self._merge_key_aliases()
        for key in self._long_integer_keys:
            if float in (types := self._types[self._aliases.get(key, key)]):
                types.add(str)
        if not self._types:
            raise create_empty_error(self.name)
        self._set_columns([key.encode(errors="replace").decode() for key in self._types], request)

    def _record_types(self, rows: list[_JsonRow]) -> None:
        for row in rows:
            for key, value in row.cells.items():
                if key not in self._types:
                    self._types[key] = set()
                    check_width(len(self._types), self.name)
                self._types[key].add(type(value))
                if type(value) is int and abs(value) >= 2**53:
                    self._long_integer_keys.add(key)
                    if abs(value) >= 2**63:
                        self._types[key].add(str)

    def _merge_key_aliases(self) -> None:
        """Keys that differ only in case or surrounding spaces are one column, unless some row has both."""
        was_flat, self._is_flat = self._is_flat, False  # so that each row shows its own keys
        all_rows = (row.cells for _, rows in self._iterate_chunks(HEAD_BYTES) for row in rows)
        self._aliases, self._is_flat = find_key_aliases(self._types, all_rows), was_flat
        for key, first in self._aliases.items():
            self._types[first] |= self._types.pop(key)

    def _read_batches(self, columns: list[str]) -> Iterator[SourceBatch]:
        keys = dict(zip(self.columns, self._types, strict=True))
        batch_size = max(1, _BATCH_CELLS // len(keys))
        for chunk_index, (chunk, rows) in enumerate(self._iterate_chunks(BATCH_BYTES)):
            for start in range(0, len(rows), batch_size):
                part = rows[start : start + batch_size]
                arrays = [
                    create_column_array([row.cells.get(keys[name]) for row in part], self._types[keys[name]])
                    if isinstance(part, list)
                    else part[keys[name]].combine_chunks()
                    for name in columns
                ]
                table = pa.RecordBatch.from_arrays(arrays or [pa.nulls(len(part))], columns or [""])
                locate = partial(self._locate_row, chunk_index, start)
                yield SourceBatch(table.select(range(len(columns))), locate, chunk.progress, decimal=".")

    def _locate_row(self, chunk_index: int, start: int, row: int) -> str:
        for chunk, rows in islice(self._iterate_chunks(BATCH_BYTES), chunk_index, None):
            result = (rows if isinstance(rows, list) else self._parse_rows(chunk, 0)[0])[start + row]
            return self._locate_item(result.line, result.item)
        return self.name

    def _locate_item(self, line: int, item: int | None) -> str:
        return Message(t"{self.locate_line(line)}, item {item}") if item else self.locate_line(line)

    def _iterate_chunks(self, probe_bytes: int) -> Iterator[_JsonChunk]:
        """Rows by chunk, parsed by Arrow while they match the keys and types seen so far."""
        pending, line, retry_bytes, item_count, is_open, is_closed = b"", 1, 0, 0, False, not self._is_array
        for block in self.stream.iterate_blocks():
            pending += block.data
            if self._is_array and not is_open and (offset := pending.find(b"[") + 1):
                pending, line, is_open = pending[offset:], line + count_lines(pending[:offset]), True
            while pending and (len(pending) >= retry_bytes or block.is_last):
                # Python parses a short prefix, which gives Arrow its schema.
                probe_end = self._is_flat and not self._types and find_last_line_end(pending, probe_bytes)
                end = probe_end or (len(pending) if block.is_last else find_last_line_end(pending))
                is_last = block.is_last and not (probe_end and end < len(pending))
                chunk = TextChunk(pending[:end], line, block.progress, is_last)
                rows: Any = self._parse_flat(chunk.data)
                if rows is None:
                    chunk = chunk if probe_end else chunk._replace(data=pending)
                    rows, end, ends_array = self._parse_rows(chunk, item_count)
                    item_count, is_closed = item_count + len(rows), is_closed or ends_array
                if probe_end and not any(row.cells for row in rows):
                    self._is_flat = False
                yield _JsonChunk(chunk, rows)
                line += count_lines(pending[:end])
                pending = pending[end:]
                if len(pending) > MAX_ROW_BYTES:
                    raise create_size_error(self.locate_line(line))
                if not probe_end:
                    retry_bytes = min(4 * len(pending), MAX_ROW_BYTES)
                    break
        if not is_closed:
            raise DataError(
                t"{self.locate_line(line)}: the array is not closed, so the file is cut short.\nExport it again."
            )

    def _parse_flat(self, data: bytes) -> pa.Table | None:
        if not self._is_flat or not self._types or not data.startswith(b"{") or _NOT_AN_OBJECT.search(data):
            return None
        try:
            # A key that has been null so far must not be typed as a string, or its first value would not be detected.
            schema = pa.schema(
                (key, infer_arrow_type(types) if types != {type(None)} else pa.null())
                for key, types in self._types.items()
            )
            if len(schema) * count_lines(data) > 10 * _BATCH_CELLS:
                return None
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
            )
            table.validate(full=True)
        except pa.ArrowException, UnicodeError:
            return None
        return table

    def _parse_rows(self, chunk: TextChunk, item_count: int) -> tuple[list[_JsonRow], int, bool]:
        """The complete rows of `chunk`, their size in bytes, and whether the array ended."""
        text, rows, is_closed = chunk.data.decode(), list[_JsonRow](), False
        newline = "\n" if "\n" in text else "\r"
        offset, counted_offset, line = 0, 0, chunk.line
        while (offset := _SEPARATORS.match(text, offset).end()) < len(text):  # type: ignore[union-attr]
            line, counted_offset = line + text.count(newline, counted_offset, offset), offset
            if self._is_array and text[offset] == "]":
                offset, is_closed = offset + 1, True
                continue
            try:
                value, end = _DECODER.raw_decode(text, offset)
            except json.JSONDecodeError as error:
                if not chunk.is_last and (error.pos > len(text) - 16 or error.msg.startswith("Unterminated")):
                    break
                if self._is_array or text[offset + 1 : offset + 2] in "\r\n":
                    line += text.count(newline, offset, error.pos)
                cause = error.msg.removesuffix(" at").removesuffix(" starting")
                raise self._create_syntax_error(
                    line, _SYNTAX_CAUSES.get(cause, cause[:1].lower() + cause[1:])
                ) from None
            except RecursionError:
                raise self._create_depth_error(line) from None
            except ValueError as error:
                raise self._create_syntax_error(
                    line, cause if isinstance(cause := error.args[0], Message) else str(error).partition(";")[0].lower()
                ) from None
            is_whole_file = chunk.is_last and not (
                self._is_array or item_count or rows or chunk.line > 1 or text[end:].strip()
            )
            nested_rows = self._find_nested_rows(value) if is_whole_file else None
            for element in nested_rows or [value]:
                item = item_count + len(rows) + 1 if self._is_array or nested_rows else None
                if isinstance(element, list) and self._is_header(element):
                    continue
                cells = self._convert_to_cells(element, line, item)
                if self._aliases:
                    cells = {self._aliases.get(key, key): cell for key, cell in cells.items()}
                rows.append(_JsonRow(cells, line, item))
            offset = end
        if re.search(r"\\u[dD][89a-fA-F]", text) and any(map(_has_lone_surrogate, rows)):
            self.notify(t'{self.name}: characters that were cut in half were read as "?".')
        return rows, len(text[:offset].encode()), is_closed

    def _find_nested_rows(self, value: Any) -> list[Any] | None:
        if self.stream.file.suffix in (".jsonl", ".ndjson"):
            return None
        tables = [key for key, part in value.items() if is_table(part)] if isinstance(value, dict) else []
        if selection := select_split(tables, self._request, self.name):
            self.notify(selection.notice)
            self.splits, rows = selection.available, [row for key in selection.names for row in value[key]]
        else:
            rows = find_nested_rows(value, self._header_names) or []
        if not rows or self._is_single_row(value, rows):
            return None
        self.format, self._is_flat = "JSON", False
        return rows

    def _is_header(self, row: list[Any]) -> bool:
        """Rows that are arrays have the columns 1, 2, ..., unless the first one has an expected name."""
        if self._array_names is None:
            has_name = set(map(type, row)) == {str} and not self._header_names.isdisjoint(map(normalize_name, row))
            self._array_names = deduplicate_names(row) if has_name else list(generate_column_names(len(row)))
            self._header_row, self.headerless, self._is_flat = row if has_name else None, not has_name, False
        return row == self._header_row

    def _is_single_row(self, value: dict[str, Any], nested_rows: list[Any]) -> bool:
        """Whether an object with a list of objects is a row with details, such as a ticket and its attachments."""
        key = next((key for key, part in value.items() if part is nested_rows), None)
        if key is None or normalize_name(key) in _ROW_KEYS:
            return False
        outer_names = self._expected_names.intersection(normalize_name(name) for name in value if name != key)
        inner_names = self._expected_names.intersection(
            normalize_name(name) for row in nested_rows if isinstance(row, dict) for name in row
        )
        if outer_names and outer_names == inner_names:
            raise DataError(
                t"{self.name} has {quote_value(min(outer_names))} both at the top and in the list {quote_value(key)}, "
                t"so it is unclear which are the rows.\n"
                t'For one row, put [ and ] around the whole file. For a row for each item, rename the list "data".'
            )
        return len(outer_names) >= max(1, len(inner_names))

    def _convert_to_cells(self, value: Any, line: int, item: int | None) -> dict[str, Any]:
        if isinstance(value, str) and self._text_column:
            return {self._text_column: value}
        if isinstance(value, list) and self._array_names:
            if len(value) != len(self._array_names):
                raise DataError(
                    t"{self._locate_item(line, item)} has {len(value):,} values, but the first row has "
                    t"{len(self._array_names):,}.\nComplete or remove the row."
                )
            value = dict(zip(self._array_names, value, strict=True))
        if not isinstance(value, dict):
            raise DataError(
                t"{self._locate_item(line, item)} is not a JSON object.\n"
                t'Write each row with named values, such as {{"text": "...", "label": "..."}}.'
            )
        if {dict, list}.isdisjoint(map(type, value.values())):
            return value
        self._is_flat = False
        if exceeds_depth(value, MAX_JSON_DEPTH):
            raise self._create_depth_error(line)
        cells = {}
        for key, cell in flatten_object(value, self._header_names):
            if key in cells:
                raise self._create_syntax_error(line, Message(t"the key {quote_value(key)} appears twice"))
            if isinstance(cell, list) and normalize_name(key) == self._label_column and self._needs_labels:
                cell = cell[0] if len(cell) == 1 else cell  # a list's items would all become text
            elif cell == []:
                cell = None
            cells[key] = cell
        return cells

    def _create_syntax_error(self, line: int, cause: str) -> DataError:
        return DataError(t"{self.locate_line(line)} is not valid JSON: {cause}.\nFix or remove it.")

    def _create_depth_error(self, line: int) -> DataError:
        return DataError(
            t"{self.locate_line(line)} is nested more than {MAX_JSON_DEPTH} levels deep, which is the limit.\n"
            t"Flatten the row."
        )


def _find_large_columns(table: pa.Table) -> set[str]:
    """The columns with a number of 2**53 or more."""
    return {
        name
        for name, column in zip(table.schema.names, table.columns, strict=True)
        if column.type in (pa.int64(), pa.float64())
        and any((np.abs(fill_nulls(part, str(column.type), 0)) >= 2**53).any() for part in column.chunks)
    }


def _has_lone_surrogate(row: _JsonRow) -> bool:
    return any(isinstance(cell, str) and re.search("[\ud800-\udfff]", cell) for cell in row.cells.values())
