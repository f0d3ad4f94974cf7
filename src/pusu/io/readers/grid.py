"""What the readers of grids share: delimited text, workbooks and other formats that do not declare their columns."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from pusu.data.arrow import create_column_array, format_cell
from pusu.data.source import SourceBatch
from pusu.formatting import quote_value
from pusu.io.readers.base import BATCH_BYTES, WIDE_BATCH_ROWS, Reader, ReadRequest, create_empty_error
from pusu.io.readers.footer import TAIL_ROWS, Footer, find_footer, matches_column_sums
from pusu.io.readers.layout import SAMPLE_ROWS, TableLayout, detect_layout
from pusu.io.readers.row_evidence import Row
from pusu.messages import Message, Parameter

VALUE_SEPARATOR = "\n"
"""Joins the values of a multi-valued column."""


class LayoutReader(Reader):
    """A reader that detects a `TableLayout`, and reports what it skips."""

    layout: TableLayout

    def _locate_grid_row(self, number: int) -> str:
        raise NotImplementedError

    def _apply_layout(
        self, layout: TableLayout, grid: Sequence[Row], numbers: Sequence[int], request: ReadRequest
    ) -> None:
        """`numbers` has the line or row number of each row in `grid`."""
        self.layout, self.headerless = layout, layout.header is None
        self._set_columns(layout.names, request)
        if layout.is_guessed:
            self.notify(
                Message(
                    t"{self.name}: the first line, {quote_value(self.columns[0])}, was taken for the header. "
                    t"If it is a document, use {Parameter('header', False)}."
                )
            )
        if skipped := layout.skipped_rows:
            location = self._locate_grid_row(numbers[skipped[0]])
            self.notify(t"{location}: {_describe_rows(grid, skipped)} taken for a heading and left out.")
        for name, group in zip(self.columns, layout.column_groups, strict=True):
            if len(group) > 1:
                self.notify(t"{self.name}: the columns called {quote_value(name)} were joined into one.")

    def _notify_empty_rows(self) -> None:
        self.notify(t"{self.name}: rows with every cell empty were left out.")

    def _notify_unnamed_column(self, number: int) -> None:
        self.notify(t"{self.name}: column {number} has no name and is mostly empty, so it was left out.")

    def _notify_footer(self, footer: Footer, tail: Sequence[Row], numbers: Sequence[int]) -> None:
        """`numbers` has the line or row number of each row in `tail`."""
        location = self._locate_grid_row(numbers[footer.rows[0]])
        if footer.totals:
            if footer.notes:
                self.notify(t"{location} is a row of totals, and was left out with the footer below it.")
            else:
                self.notify(t"{location} is a row of totals, and was left out.")
        else:
            self.notify(t"{location}: {_describe_rows(tail, footer.notes)} taken for a footer and left out.")


class GridReader(LayoutReader):
    """A grid of typed cells in memory. A column with cells of one type keeps that type; any other is text."""

    header_description: str

    def load_grid(
        self,
        rows: list[list[Any]],
        row_numbers: Sequence[int],
        request: ReadRequest,
        location: str,
        merged_ranges: Sequence[tuple[int, int, int]] = (),
        column_numbers: Sequence[int] = (),
    ) -> None:
        """`rows` have equal length, and None for an empty cell. `location` precedes "row 3" in messages.

        `merged_ranges` are (first row, last row, column) in `rows`. `column_numbers` defaults to 1, 2, ...
        """
        self._location = location
        sample = _format_rows(rows[:SAMPLE_ROWS])
        if not any(cell.strip() for row in sample for cell in row):
            raise create_empty_error(location)
        layout = detect_layout(sample, request)
        if merged_ranges:
            # A cell merged over several rows is the value of each. Above the data it is a name.
            for first, last, column in merged_ranges:
                for row in rows[first + 1 : last + 1 if first >= layout.start else min(last + 1, layout.start)]:
                    row[column] = rows[first][column]
            if layout.header is not None:
                header = _format_rows([rows[layout.header]])[0]
                layout.names[:] = [
                    header[group[0]].strip() or name
                    for name, group in zip(layout.names, layout.column_groups, strict=True)
                ]
        self._apply_layout(layout, sample, row_numbers, request)
        self.header_description = (
            Message("no header") if layout.header is None else Message(t"header on row {row_numbers[layout.header]}")
        )
        self._load_body(rows[layout.start :], row_numbers[layout.start :], column_numbers or range(1, len(rows[0]) + 1))

    def _load_body(self, rows: list[list[Any]], row_numbers: Sequence[int], column_numbers: Sequence[int]) -> None:
        used = self.layout.column_indices
        for index in sorted(set(range(len(column_numbers))).difference(used)):
            if any(format_cell(row[index]).strip() for row in rows):
                self._notify_unnamed_column(column_numbers[index])
        indices = [index for index, row in enumerate(rows) if any(format_cell(row[column]).strip() for column in used)]
        end = indices[-1] + 1 if indices else 0
        tail_start = max(0, end - TAIL_ROWS)
        tail = _format_rows([[row[column] for column in used] for row in rows[tail_start:end]])
        footer = find_footer(
            tail, len(used), lambda totals: matches_column_sums(totals, [[[row[i] for row in rows] for i in used]])
        )
        if footer.rows:
            self._notify_footer(footer, tail, row_numbers[tail_start:end])
            indices = [index for index in indices if index - tail_start not in footer.rows]
        if indices and indices[-1] >= len(indices):
            self._notify_empty_rows()
        self._row_numbers = [row_numbers[index] for index in indices]
        arrays = []
        for group in self.layout.column_groups:
            columns = [[rows[index][column] for index in indices] for column in group]
            cells = (
                columns[0]
                if len(group) == 1
                else list(map(join_values, _format_rows(list(zip(*columns, strict=True)))))
            )
            arrays.append(create_column_array(cells, set(map(type, cells))))
        self._table = pa.RecordBatch.from_arrays(arrays, self.columns)

    def _read_batches(self, columns: list[str]) -> Iterator[SourceBatch]:
        table = self._table.select(columns)
        batch_size = max(WIDE_BATCH_ROWS, table.num_rows * BATCH_BYTES // max(1, table.nbytes))
        for start in range(0, table.num_rows, batch_size):
            progress = min(1.0, (start + batch_size) / table.num_rows)
            yield SourceBatch(table.slice(start, batch_size), partial(self._locate_row, start), progress)

    def _locate_row(self, start: int, row: int) -> str:
        return self._locate_grid_row(self._row_numbers[start + row])

    def _locate_grid_row(self, number: int) -> str:
        return Message(t"{self._location} row {number}")


def join_values(values: Row) -> str:
    return VALUE_SEPARATOR.join(filter(str.strip, values))


def _describe_rows(grid: Sequence[Row], indices: list[int]) -> str:
    first_value = quote_value(next(filter(str.strip, grid[indices[0]])))
    return (
        Message(t"{first_value} and {len(indices) - 1} more lines were")
        if indices[1:]
        else Message(t"{first_value} was")
    )


def _format_rows(rows: Sequence[Sequence[Any]]) -> list[list[str]]:
    return [list(map(format_cell, row)) for row in rows]
