"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import time, timedelta
from typing import Any

from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from pusu.data.column_index import normalize_name
from pusu.data.limits import MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES
from pusu.errors import DataError, OptionError, PusuError
from pusu.formatting import format_names, quote_value
from pusu.io.readers.base import ReadRequest, create_empty_error
from pusu.io.readers.grid import GridReader
from pusu.io.readers.sheet_compaction import MAX_REPEATED_VALUES, RepeatLimitError, SheetAxes, compact_workbook
from pusu.io.readers.splits import parse_split, select_split
from pusu.io.readers.storage import InputFile, create_corruption_error
from pusu.messages import Message, Parameter

_ENCRYPTED_STREAM_NAME = "EncryptedPackage".encode("utf-16-le")
_ISO_DURATION = re.compile(r"(-?)P(?:(\d+)D)?T(?=\d)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?")


class WorkbookReader(GridReader):
    has_sheets = True

    def __init__(self, file: InputFile, request: ReadRequest) -> None:
        super().__init__(file.name, file.paths, file.size)
        with file.open() as (stream, _):
            self._check_bytes(file.size)
            data = stream.read(MAX_WORKBOOK_BYTES + 1) if file.compression else stream.read()
        self._check_bytes(len(data))
        is_ods, axes = b"opendocument" in data[:200], dict[str, SheetAxes]()
        with self._translate_errors(data):
            if data.startswith(b"PK"):
                self._check_bytes(sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()))
                data, axes = compact_workbook(data, self._check_cells)
            with CalamineWorkbook.from_filelike(io.BytesIO(data)) as workbook:
                sheet = self._select_sheet(workbook, request, load_merged_cells=not is_ods)
                self._sheet_name = sheet.name
                rows, row_indices, column_indices = _read_rows(sheet, axes.get(sheet.name))
                merged_ranges = [
                    (
                        bisect_left(row_indices, first),
                        bisect_left(row_indices, last + 1) - 1,
                        bisect_left(column_indices, column),
                    )
                    for (first, column), (last, _) in ([] if is_ods else sheet.merged_cell_ranges)
                    if column in column_indices and _contains(row_indices, first)
                ]
        if is_ods:
            _convert_durations(rows)
        row_numbers, column_numbers = ([index + 1 for index in indices] for indices in (row_indices, column_indices))
        location = Message(t"{self.name} sheet {quote_value(self._sheet_name)}")
        self.load_grid(rows, row_numbers, request, location, merged_ranges, column_numbers)

    @property
    def description(self) -> str:
        return Message(t"workbook, sheet {quote_value(self._sheet_name)}, {self.header_description}")

    @contextmanager
    def _translate_errors(self, data: bytes) -> Iterator[None]:
        try:
            yield
        except RepeatLimitError:
            raise DataError(
                t"{self.name} repeats cells to more than {MAX_REPEATED_VALUES:,} values, which is the limit.\n"
                t"Delete the repeated rows or columns, or save the sheet as CSV."
            ) from None
        except PusuError, KeyboardInterrupt, SystemExit:
            raise
        except BaseException as error:  # a panic in the Rust reader is not an Exception
            if isinstance(error, PasswordError) or (not data.startswith(b"PK") and _ENCRYPTED_STREAM_NAME in data):
                raise DataError(t"{self.name} is locked with a password.\nSave a copy without one.") from None
            if "detect file format" in str(error):
                raise DataError(
                    t"{self.name} is not a workbook, or is damaged.\n"
                    t"Unpack it if it is an archive, or save it again as xlsx or CSV."
                ) from None
            raise create_corruption_error(self.name, error) from error

    def _check_bytes(self, size: int) -> None:
        if size > MAX_WORKBOOK_BYTES:
            raise DataError(
                t"{self.name} unpacks to more than {MAX_WORKBOOK_BYTES >> 20:,} MB, which is the limit.\n"
                t"Save the sheet as CSV, which may be of any size."
            )

    def _check_cells(self, height: int, width: int) -> None:
        if height * width > MAX_SHEET_CELLS:
            raise DataError(
                t"{self.name} has a sheet that spans {height:,} rows and {width:,} columns; "
                t"the limit is {MAX_SHEET_CELLS:,} cells.\n"
                t"Save the sheet as CSV, which may be of any size."
            )

    def _select_sheet(self, workbook: CalamineWorkbook, request: ReadRequest, load_merged_cells: bool) -> CalamineSheet:
        def load_sheet(name: str) -> CalamineSheet:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=load_merged_cells)
            self._check_cells(sheet.height, sheet.width)
            return sheet

        sheets = [metadata for metadata in workbook.sheets_metadata if metadata.typ == SheetTypeEnum.WorkSheet]
        names = [metadata.name for metadata in sheets]
        requested = request.options.sheet
        has_splits = requested is None and (request.options.split is not None or all(map(parse_split, names)))
        selection = select_split(names, request, self.name) if has_splits else None
        if selection and len(selection.names) == 1:
            self.notify(selection.notice)
            self.splits, requested = selection.available, selection.names[0]
        if requested is not None:
            requested = str(requested)
            matches = (
                [requested]
                if requested in names
                else [name for name in names if normalize_name(name) == normalize_name(requested)]
            )
            if not matches and requested.isdecimal() and 0 < int(requested) <= len(names):
                matches = [names[int(requested) - 1]]
            if not matches:
                raise OptionError(
                    t"{self.name} has no sheet {quote_value(requested)}.\n"
                    t"Give {Parameter('sheet')} one of {format_names(names)}."
                )
            return load_sheet(matches[0])
        visible = (load_sheet(metadata.name) for metadata in sheets if metadata.visible == SheetVisibleEnum.Visible)
        nonempty = [sheet for sheet in visible if sheet.height]
        # One row, or one column beside a real table, is a note.
        tables = [sheet for sheet in nonempty if sheet.height > 1 and sheet.width > 1] or nonempty
        if not tables:
            raise create_empty_error(self.name)
        if len(tables) > 1:
            raise DataError(
                t"{self.name} has several sheets of data: {format_names([sheet.name for sheet in tables])}.\n"
                t"Choose one with {Parameter('sheet')}."
            )
        if skipped_names := [sheet.name for sheet in nonempty if sheet is not tables[0]]:
            self.notify(t"{self.name}: sheets that hold no table were left out: {format_names(skipped_names)}.")
        return tables[0]


def _read_rows(sheet: CalamineSheet, axes: SheetAxes | None) -> tuple[list[list[Any]], list[int], Sequence[int]]:
    """The rows of `sheet`, with one empty row for each gap, and the indices of the rows and columns in the file."""
    first_row, first_column = sheet.start or (0, 0)
    column_indices: Sequence[int] = range(first_column, first_column + sheet.width)
    rows, row_indices, follows_value = [], [], False
    # `iter_rows` starts at row 0, and at the first column that has a value.
    for index, row in enumerate(sheet.iter_rows(preserve_errors=True, empty_as_none=True)):
        has_value = row.count(None) < len(row)
        if index >= first_row and (has_value or follows_value):
            rows.append(list(map(_convert_cell, row)))
            row_indices.append(axes.rows[index] if axes else index)
        follows_value = has_value
    return rows, row_indices, [axes.columns[index] for index in column_indices] if axes else column_indices


def _contains(sorted_indices: list[int], index: int) -> bool:
    position = bisect_left(sorted_indices, index)
    return sorted_indices[position : position + 1] == [index]


def _convert_durations(rows: list[list[Any]]) -> None:
    """Convert durations to seconds. calamine gives one under 24 hours as a time, and any other in ISO 8601."""
    for index, cells in enumerate(zip(*rows, strict=True)):
        matches = [isinstance(cell, str) and _ISO_DURATION.fullmatch(cell) for cell in cells]
        for row, cell, match in zip(rows, cells, matches, strict=True) if any(matches) else ():
            if match:
                seconds = sum(
                    float(part or 0) * unit for part, unit in zip(match.groups()[1:], (86400, 3600, 60, 1), strict=True)
                )
                row[index] = _convert_cell(-seconds if match[1] else seconds)
            elif isinstance(cell, time):
                row[index] = _convert_cell(3600 * cell.hour + 60 * cell.minute + cell.second + cell.microsecond / 1e6)


def _convert_cell(cell: Any) -> Any:
    """A workbook has only floats, and an error such as #N/A is the text that it shows."""
    if type(cell) is timedelta:
        cell = cell.total_seconds()
    if type(cell) is float and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return cell.value if type(cell) is CellError else None if cell == "" else cell
