"""Excel workbook output."""

import math
import re
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
lazy import xlsxwriter

from pusu.data.parsers.number import detect_decimal_marks
from pusu.errors import DataError
from pusu.io.writers.cells import Batches, format_column, is_number_type

MAX_SHEET_ROWS = 1_048_576
MAX_SHEET_COLUMNS = 16_384
MAX_CELL_LENGTH = 32_767
"""In UTF-16 code units."""
_MAX_DIGITS = 15  # Excel's precision
_EXCEL_EPOCH_YEAR = 1900  # Excel has no earlier dates, and counts a 29 February in that year
_DECIMAL = re.compile(r"(?!-0\.?0*$)-?(0|[1-9][0-9]*)(?:\.([0-9]+))?")


def write_xlsx(batches: Batches, stream: BinaryIO) -> None:
    with tempfile.TemporaryDirectory(prefix="pusu-", ignore_cleanup_errors=True) as temporary_directory:
        # Zipped to a temporary file first: a ZipFile left open by a full disk raises in its finalizer.
        archive_path = Path(temporary_directory, "book.xlsx")
        workbook = xlsxwriter.Workbook(
            archive_path, {"constant_memory": True, "tmpdir": temporary_directory, "use_zip64": True}
        )
        sheet = workbook.add_worksheet()
        try:
            _write_sheet(workbook, sheet, batches)
            workbook.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None
        finally:
            with suppress(OSError):
                sheet.row_data_fh.close()
        with archive_path.open("rb") as source:
            shutil.copyfileobj(source, stream)


def _write_sheet(workbook: Any, sheet: Any, batches: Batches) -> None:
    @cache
    def get_format(number_format: str) -> Any:
        return workbook.add_format({"num_format": number_format})

    row = 0
    for batch in batches:
        if max(row, 1) + batch.num_rows > MAX_SHEET_ROWS or batch.num_columns > MAX_SHEET_COLUMNS:
            raise DataError(
                t"a sheet holds at most {MAX_SHEET_ROWS:,} rows and {MAX_SHEET_COLUMNS:,} columns.\n"
                t"Write .csv or .parquet instead."
            )
        columns = list(map(_convert_column, batch.columns))
        for column, field in enumerate(batch.schema if row == 0 else ()):
            if pa.types.is_temporal(field.type):  # a date that does not fit is shown as ####
                sheet.set_column(column, column, len("yyyy-mm-dd hh:mm:ss"))
        for cells in [*([batch.schema.names] if row == 0 else []), *zip(*columns, strict=True)]:
            for column, cell in enumerate(cells):
                if type(cell) is tuple:
                    sheet.write(row, column, cell[0], get_format(cell[1]))
                elif cell is not None:
                    _write_cell(sheet, row, column, cell)
            row += 1


def _convert_column(array: pa.Array) -> list[Any]:
    """The cells of `array`. Text that Excel can show unchanged as a number becomes (value, format), as does a date."""
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        return array.to_pylist()
    texts = format_column(array)
    if pa.types.is_date(array.type) or (pa.types.is_timestamp(array.type) and array.type.tz is None):
        is_date = pa.types.is_date(array.type)
        values = (array if is_date else array.cast(pa.timestamp("us"), safe=False)).to_pylist()
        date_format = "yyyy-mm-dd" if is_date else "yyyy-mm-dd hh:mm:ss"
        pairs = zip(values, texts.to_pylist(), strict=True)
        return [(value, date_format) if value and value.year > _EXCEL_EPOCH_YEAR else text for value, text in pairs]
    has_decimal_point = is_number_type(array.type) or detect_decimal_marks(texts) == "."

    def convert_text(text: str | None) -> Any:
        if not text or not (match := _DECIMAL.fullmatch(text)):
            return text
        digits, decimals = match[1], match[2] or ""
        may_be_thousands = len(decimals) == 3 and len(digits) <= 3 and digits != "0" and not has_decimal_point
        return (
            text
            if may_be_thousands or len(digits + decimals) > _MAX_DIGITS
            else (float(text), f"{0:.{len(decimals)}f}")
        )

    return list(map(convert_text, texts.to_pylist()))


def _write_cell(sheet: Any, row: int, column: int, cell: Any) -> None:
    # Excel keeps 15 digits, so a longer integer is written as text.
    if (type(cell) is float and math.isfinite(cell)) or (type(cell) is int and abs(cell) < 10**_MAX_DIGITS):
        sheet.write_number(row, column, cell)
    elif (length := len((text := str(cell)).encode("utf-16-le")) // 2) > MAX_CELL_LENGTH:
        raise DataError(
            t"row {row:,} has a cell of {length:,} characters (an emoji counts as two), "
            t"and a sheet's cell holds {MAX_CELL_LENGTH:,}.\nWrite .csv or .parquet instead."
        )
    elif text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would write this unescaped, as rich text XML
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text)
