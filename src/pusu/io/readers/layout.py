"""The position of the table in a grid of cells, for every format that does not declare its columns.

A grid is a preamble, a header, annotation rows, data and a footer, any of which may be absent. Each leading row is
compared with the rows below it. footer.py handles the end of the grid.
"""

import re
from dataclasses import dataclass
from itertools import zip_longest
from statistics import median_high

from pusu.data.column_index import normalize_name
from pusu.io.readers.base import ReadRequest
from pusu.io.readers.row_evidence import Row, RowRole, TableProfile, count_values, get_modal_width, is_numeric_token

SAMPLE_ROWS = 500
MAX_PREAMBLE_ROWS = 120
MAX_ANNOTATION_ROWS = 3
_MAX_OVERFLOW_FRACTION = 0.25
_is_column_name = re.compile(
    r"[\w.-]+(?<=[a-z\d])|\w{1,4}|.{0,20}(?:text|message|review|comment|description|feedback|文本|评论|内容)s?",
    re.IGNORECASE,
).fullmatch


@dataclass(frozen=True)
class TableLayout:
    header: int | None
    """The index of the header row."""
    start: int
    """The index of the first data row."""
    width: int
    """The maximum number of cells in a row, without trailing empty ones."""
    names: list[str]
    column_groups: list[list[int]]
    """For each of `names`, the indices of its grid columns: several for a multi-valued column."""
    skipped_rows: list[int]
    """The non-empty rows above the data, other than the header."""
    is_certain: bool
    """Whether there is evidence that the header is not data."""
    is_guessed: bool
    """Whether the header may instead be the first document of a single column."""

    @property
    def column_indices(self) -> list[int]:
        return [index for group in self.column_groups for index in group]


def detect_layout(grid: list[list[str]], request: ReadRequest) -> TableLayout:
    """`grid` is the first rows of a file, including empty ones; at least one is not empty."""
    return _LayoutDetector([[cell.strip() for cell in row] for row in grid], request).detect()


def _strip_orange_flags(names: list[str]) -> list[str]:
    """Orange's one-row header has names such as cD#label. C# alone is no evidence of it."""
    if not any(re.match("[cimw][CDST]#", name) for name in names):
        return names
    return [re.sub("^[cimw]?[CDST]?#", "", name) for name in names]


class _LayoutDetector:
    def __init__(self, grid: list[list[str]], request: ReadRequest) -> None:
        self.grid, self.request = grid, request
        self.nonempty = [index for index, row in enumerate(grid) if any(row)]
        self.candidates = self.nonempty[:MAX_PREAMBLE_ROWS]

    def detect(self) -> TableLayout:
        grid, has_header = self.grid, self.request.options.header
        first = self._find_first_row()
        named = None if has_header is False else self._find_named_row(first)
        first, role = (first, self._infer_role(first)) if named is None else (named, RowRole.HEADER)
        is_guessed = False
        if has_header is None:
            is_guessed = named is None and len(grid[first]) == 1 and self.request.lines and not self.request.expected
            has_header = named is not None or self._is_header(grid[first], role, is_guessed)
        if has_header:
            header, start, names = first, self._skip_annotations(first), _strip_orange_flags(grid[first])
        else:
            width = get_modal_width(self._list_rows(first))
            # A sparse row that is adjacent to the table is data with missing values.
            while first and len(grid[first - 1]) == width and any(grid[first - 1]):
                first -= 1
            header, start, names = None, first, [""] * width
        groups = self._group_columns(names, self._list_rows(start))
        return TableLayout(
            header,
            start,
            len(names),
            [names[group[0]] or str(group[0] + 1) for group in groups],
            groups,
            [index for index in self.nonempty if index < start and index != header],
            is_certain=has_header and role >= RowRole.UNLIKE_DATA,
            is_guessed=has_header and is_guessed,
        )

    def _list_rows(self, start: int) -> list[list[str]]:
        return [self.grid[index] for index in self.nonempty if index >= start]

    def _infer_role(self, index: int) -> RowRole:
        row = self.grid[index]
        return TableProfile((other for other in self._list_rows(index) if other != row), len(row)).infer_role(row)

    def _has_table_width(self, index: int) -> bool:
        return len(self.grid[index]) == get_modal_width(self._list_rows(index + 1))

    def _find_first_row(self) -> int:
        """The first row that is not preamble. A later row replaces it by having more values and being a header."""
        grid = self.grid
        width = get_modal_width(self._list_rows(0))
        regular = [index for index in self.nonempty if len(grid[index]) == width]
        typical_count = median_high(count_values(grid[index]) for index in regular)

        def is_preamble(index: int) -> bool:
            row, count = grid[index], count_values(grid[index])
            is_separated = regular[0] < self.nonempty[-1] and not all(map(any, grid[index : regular[0]]))
            if index < regular[0] and (is_separated or row[0].startswith("#")):
                return True
            # A narrow row without empty cells may be a header over rows with unquoted delimiters.
            return 2 * count <= typical_count and not (1 < count == len(row) and index + 1 == regular[0])

        first = next((index for index in self.candidates if not is_preamble(index)), self.nonempty[0])
        max_count = count_values(grid[first])
        for index in self.candidates:
            if index > first and (count := count_values(grid[index])) > max_count:
                is_similar = len(grid[index]) == len(grid[first]) and 2 * max_count > count
                max_count, min_role = count, RowRole.HEADER if is_similar else RowRole.UNLIKE_DATA
                if self._has_table_width(index) and self._can_replace(first, index, min_role):
                    first = index
        return first

    def _can_replace(self, first: int, index: int, min_role: RowRole) -> bool:
        """Whether row `index` is a header, so that the rows from `first` up to it are preamble."""
        row = self.grid[index]
        if count_values(row) < 2 or (role := self._infer_role(index)) < min_role:
            return False
        profile = TableProfile(self._list_rows(index + 1), len(row))
        if profile.has_data_cell(row) or any(map(is_numeric_token, row)):
            return False
        if role is RowRole.HEADER and min_role is RowRole.UNKNOWN:  # it has an expected name, and words over numbers
            return True
        # One row of details, such as an account number, may resemble data by chance. An empty row ends a block.
        block_start = max((other + 1 for other in range(first, index) if not any(self.grid[other])), default=first)
        above = (other for other in self.grid[block_start:index] if len(other) == len(row))
        return sum(profile.infer_role(other) is RowRole.DATA for other in above) <= (profile.row_count > 2)

    def _find_named_row(self, first: int) -> int | None:
        """The row with the most of `request.header_names`, among those that can be the header."""
        grid, names = self.grid, self.request.header_names
        indices = (index for index in self.candidates if index <= first or not any(map(is_numeric_token, grid[index])))
        counts = {index: len(names.intersection(map(normalize_name, grid[index]))) for index in indices}
        matches = [index for index, count in counts.items() if count]
        for index in sorted(matches, key=lambda index: (-counts[index], index < first))[:5]:
            if index < first:
                if count_values(grid[index]) > 1 or (index + 1 == first and self.request.lines):
                    return index
            elif index == first or self._can_replace(first, index, RowRole.UNKNOWN):
                return index
        return None

    def _is_header(self, row: Row, role: RowRole, is_guessed: bool) -> bool:
        numbers = [name for name in (self.request.target, *self.request.expected) if name and name.isdecimal()]
        if any(name in row and not 0 < int(name[:9]) <= len(row) for name in numbers):
            return True  # such as target="2024", which cannot be a column number
        if is_guessed and role is RowRole.UNKNOWN:
            return bool(_is_column_name(row[0]))
        return role >= (RowRole.HEADER if numbers else RowRole.UNKNOWN)

    def _skip_annotations(self, header: int) -> int:
        """The index after the rows of units, types or questions that directly follow the header."""
        width, start = len(self.grid[header]), header + 1
        last_end = min(start + MAX_ANNOTATION_ROWS, self.nonempty[-1]) if width > 1 else 0
        for end in range(last_end, start, -1):
            rows, profile = self.grid[start:end], TableProfile(self._list_rows(end), width)
            if profile.has_data_cell(rows[0]):
                break
            if not any(map(profile.has_data_cell, rows)) and profile.is_annotation(rows[-1]):
                return end
        return start

    def _group_columns(self, names: list[str], rows: list[list[str]]) -> list[list[int]]:
        """Drop unnamed columns that are empty or only hold overflow, and group repeated names."""
        if all(names) and len(set(names)) == len(names):
            return [[index] for index in range(len(names))]
        expected = set(map(normalize_name, self.request.expected))
        columns = [list(filter(None, cells)) for cells in zip_longest(names, *rows, fillvalue="")][: len(names)]
        named_end = max((index + 1 for index, name in enumerate(names) if name), default=0)
        if not named_end:
            return [[index] for index in range(max(index + 1 for index, cells in enumerate(columns) if cells))]
        groups: list[list[int]] = []
        for index, (name, cells) in enumerate(zip(names, columns, strict=True)):
            if name and index and name == names[index - 1] and self._is_multi_valued(name, cells[1:], expected):
                groups[-1].append(index)
            elif (
                name
                or len(cells) > (_MAX_OVERFLOW_FRACTION * len(rows) if index >= named_end else 0)
                or str(index + 1) in (*expected, self.request.target)
            ):
                groups.append([index])
        return groups

    def _is_multi_valued(self, name: str, values: list[str], expected: set[str]) -> bool:
        """Whether a column continues the one before it, which has the same name. A model's columns decide."""
        name = normalize_name(name)
        if name == normalize_name(self.request.label_column) or f"{name} (2)" in expected:
            return False
        return name in expected or not values or not all(map(is_numeric_token, values))
