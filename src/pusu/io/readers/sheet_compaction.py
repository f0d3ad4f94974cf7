"""Removal of the empty rows and columns of a sparse sheet, before calamine allocates its full rectangle.

One value in a far corner would otherwise cost 32 bytes for each cell in between, and a failed allocation aborts the
process. No value is removed, and one empty row of each gap is kept.
"""

import html
import io
import re
import zipfile
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import PurePosixPath
from xml.etree import ElementTree

from pusu.io.readers.base import BATCH_BYTES

MAX_UNCOMPACTED_CELLS = 2**20
MAX_REPEATED_VALUES = 2**16
_MIN_CELL_BYTES = 10
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')
_NONEMPTY_CELL = re.compile(rb'(<(?:\w+:)?c\s(?:[^<>]*?\s)??r=")([A-Z]{1,3})(\d{1,9})("[^<>/]*+>(?!</))')
_ODS_ELEMENT = re.compile(rb"<table:(?:covered-)?(table|table-row|table-cell)([\s/][^<>]*+|)>")
_ODS_NAME = re.compile(rb'table:name="([^"]*)"')
_REPEAT_COUNT = re.compile(rb'(?<=-repeated=")\d{1,18}')
_ODS_CONTENT = "content.xml"

type SizeCheck = Callable[[int, int], None]
"""Raises an error if a sheet of that height and width is too large."""


class RepeatLimitError(Exception):
    """The repeat counts of an ods file give more values than MAX_REPEATED_VALUES, and than it has bytes."""


@dataclass
class SheetAxes:
    """The sorted 0-based indices of the rows and columns that remain."""

    rows: list[int] = field(default_factory=list)
    columns: list[int] = field(default_factory=list)


def compact_workbook(data: bytes, check_size: SizeCheck) -> tuple[bytes, dict[str, SheetAxes]]:
    """An xlsx or ods file with its sparse sheets compacted, and the axes of those sheets by name."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    rewritten: dict[str, Iterator[bytes]] = {}
    axes: dict[str, SheetAxes] = {}
    if _ODS_CONTENT in archive.namelist():
        if axes := _measure_ods(archive, check_size):
            rewritten[_ODS_CONTENT] = _rewrite_ods(archive, axes)
    else:
        for member in archive.infolist():
            if re.search(r"worksheets/[^/]+\.xml$", member.filename) and (sheet := _measure_xlsx(archive, member)):
                check_size(len(sheet.rows), len(sheet.columns))
                axes[_find_sheet_name(archive, member.filename)] = sheet
                rewrite = partial(_NONEMPTY_CELL.sub, partial(_move_cell, sheet))
                rewritten[member.filename] = map(rewrite, _iterate_xml(archive, member.filename))
    if not rewritten:
        return data, {}
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as compacted:
        for name in dict.fromkeys(archive.namelist()):
            with compacted.open(name, "w") as stream:
                stream.writelines(rewritten.get(name) or _iterate_xml(archive, name))
    return output.getvalue(), axes


def _iterate_xml(archive: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    """The bytes of a member, in chunks that do not end inside a tag."""
    remainder = b""
    with archive.open(name) as stream:
        while block := stream.read(BATCH_BYTES):
            data = remainder + block
            end = data.rfind(b"<", -BATCH_BYTES // 2)
            data, remainder = (data[:end], data[end:]) if end >= 0 else (data, b"")
            yield data
    yield remainder


def _is_sparse(rows: set[int], columns: set[int]) -> bool:
    return bool(rows and columns) and (max(rows) + 1) * (max(columns) + 1) > MAX_UNCOMPACTED_CELLS


def _measure_xlsx(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> SheetAxes | None:
    # The declared dimension includes cells that only have a format, so a large one is inconclusive.
    if dimension := _DIMENSION.search(next(_iterate_xml(archive, member.filename))):
        cell_count = (_parse_column(dimension[1]) + 1) * int(dimension[2])
        if cell_count <= max(MAX_UNCOMPACTED_CELLS, member.file_size // _MIN_CELL_BYTES):
            return None
    rows, columns = set[int](), set[int]()
    for chunk in _iterate_xml(archive, member.filename):
        cells = _NONEMPTY_CELL.findall(chunk)
        rows.update(int(number) - 1 for number in {cell[2] for cell in cells})
        columns.update(map(_parse_column, {cell[1] for cell in cells}))
    return SheetAxes(sorted(rows | {row + 1 for row in rows}), sorted(columns)) if _is_sparse(rows, columns) else None


def _find_sheet_name(archive: zipfile.ZipFile, member_name: str) -> str:
    path = PurePosixPath(member_name)
    relationships = ElementTree.fromstring(archive.read(f"{path.parent.parent}/_rels/workbook.xml.rels"))
    ids = {item.get("Id") for item in relationships if item.get("Target", "").endswith(f"worksheets/{path.name}")}
    sheets = ElementTree.fromstring(archive.read(f"{path.parent.parent}/workbook.xml")).iterfind(".//{*}sheet")
    return next(
        (
            sheet.get("name", "")
            for sheet in sheets
            for key in sheet.attrib
            if key.endswith("}id") and sheet.get(key) in ids
        ),
        "",
    )


def _move_cell(axes: SheetAxes, match: re.Match[bytes]) -> bytes:
    column, row = bisect_left(axes.columns, _parse_column(match[2])), bisect_left(axes.rows, int(match[3]) - 1)
    return b"%s%s%d%s" % (match[1], _format_column(column), row + 1, match[4])


@cache
def _parse_column(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters))) - 1


@cache
def _format_column(index: int) -> bytes:
    return (_format_column(index // 26 - 1) if index >= 26 else b"") + bytes([65 + index % 26])


@dataclass
class _OdsCursor:
    """An ods cell has no address: its position is the sum of the repeat counts before it."""

    sheet_name: str = ""
    rows: range = range(0)
    columns: range = range(0)

    def advance(self, element: bytes, attributes: bytes) -> None:
        count = int(match[0]) if (match := _REPEAT_COUNT.search(attributes)) else 1
        if element == b"table":
            name = _ODS_NAME.search(attributes)
            self.sheet_name, self.rows = html.unescape(name[1].decode()) if name else "", range(0)
        elif element == b"table-row":
            self.rows, self.columns = range(self.rows.stop, self.rows.stop + count), range(0)
        else:
            self.columns = range(self.columns.stop, self.columns.stop + count)


def _measure_ods(archive: zipfile.ZipFile, check_size: SizeCheck) -> dict[str, SheetAxes]:
    """The first row or column of each element remains, so that no repeat count becomes 0."""
    cursor, value_count = _OdsCursor(), 0
    max_value_count = max(MAX_REPEATED_VALUES, archive.getinfo(_ODS_CONTENT).file_size)
    # By sheet: the rows and columns with a value, then the first row and column of every element.
    indices: dict[str, list[set[int]]] = defaultdict(lambda: [set(), set(), set(), set()])
    for chunk in _iterate_xml(archive, _ODS_CONTENT):
        for element, attributes in _ODS_ELEMENT.findall(chunk):
            cursor.advance(element, attributes)
            rows, columns, first_rows, first_columns = indices[cursor.sheet_name]
            first_rows.add(cursor.rows.start)
            first_columns.add(cursor.columns.start)
            if element == b"table-cell" and b"value" in attributes:
                check_size(max(len(rows), len(cursor.rows)), max(len(columns), len(cursor.columns)))
                if (value_count := value_count + len(cursor.rows) * len(cursor.columns)) > max_value_count:
                    raise RepeatLimitError
                if cursor.rows.start not in rows:
                    rows.update(cursor.rows)
                columns.update(cursor.columns)
    axes = {}
    for name, (rows, columns, first_rows, first_columns) in indices.items():
        if _is_sparse(rows, columns):
            axes[name] = sheet = SheetAxes(sorted(rows | first_rows), sorted(columns | first_columns))
            check_size(bisect_left(sheet.rows, max(rows)) + 1, bisect_left(sheet.columns, max(columns)) + 1)
    return axes


def _rewrite_ods(archive: zipfile.ZipFile, axes: dict[str, SheetAxes]) -> Iterator[bytes]:
    cursor = _OdsCursor()

    def rewrite_element(match: re.Match[bytes]) -> bytes:
        cursor.advance(match[1], match[2])
        if not (sheet := axes.get(cursor.sheet_name)):
            return match[0]
        remaining, span = (sheet.rows, cursor.rows) if match[1] == b"table-row" else (sheet.columns, cursor.columns)
        count = bisect_left(remaining, span.stop) - bisect_left(remaining, span.start)
        return _REPEAT_COUNT.sub(b"%d" % count, match[0])

    return (_ODS_ELEMENT.sub(rewrite_element, chunk) for chunk in _iterate_xml(archive, _ODS_CONTENT))
