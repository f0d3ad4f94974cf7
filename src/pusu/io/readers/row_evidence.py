"""Evidence on whether a row is data: its cells compared with the columns below it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import islice
from statistics import median
from typing import NamedTuple

from pusu.data.parsers.number import MISSING_NUMBERS

type Row = Sequence[str]

# The shape of a number, a date or a time, for which `parse_candidates` is too slow and too narrow.
is_numeric_token = re.compile(r"[-+(]?[$€£¥]?\.?\d[\d.,:/ \xa0T+-]{0,40}(?:[eE][-+]?\d+)?[%)Z]?|-?(?i:inf)").fullmatch
_is_unit = re.compile(r"(?!.?\d|.*\d\d).{1,12}").fullmatch
# Cells that describe a column: a ruled line, Qualtrics' import id, SurveyMonkey's answer type, a data type,
# or one of Orange's flags.
_is_declaration = re.compile(
    r':?[-=]{3,}:?|\{"ImportId".*|continuous|discrete|string|numeric|int(?:eger|64)?|float(?:64)?|meta|class|ignore'
    r"|(?:Open-Ended )?Response"
).fullmatch
_ORANGE_ABBREVIATIONS = tuple("cdimstw")
_MAX_COMPARED_COLUMNS = 200
_MAX_NOVELTY_PROBABILITY = 0.1


class RowRole(IntEnum):
    """Ordered by the evidence that a row is a header."""

    DATA = 0
    UNKNOWN = 1
    UNLIKE_DATA = 2
    HEADER = 3


class _Column(NamedTuple):
    counts: Counter[str]
    """Without missing values."""
    is_numeric: bool

    def fits(self, cell: str) -> bool:
        return cell in self.counts or bool(is_numeric_token(cell))

    def estimate_novelty(self) -> float:
        """The Good-Turing probability of an unseen value: (singletons + 1) / (cells + 1)."""
        return (list(self.counts.values()).count(1) + 1) / (self.counts.total() + 1)

    def is_prose(self, cell: str) -> bool:
        """Whether `cell` is a sentence among sentences. A survey's question is longer than its answers."""
        size = len(cell.encode())
        is_sentence = size >= 24 and (cell.count(" ") >= 3 or not cell.isascii())
        return is_sentence and size <= 3 * median(len(value.encode()) for value in self.counts)


class TableProfile:
    """The values of each column in those `rows` that have at least `width` cells."""

    def __init__(self, rows: Iterable[Row], width: int) -> None:
        rows = [row for row in rows if len(row) >= width]
        self.row_count = len(rows)
        self.columns = []
        for cells in islice(zip(*rows, strict=False), _MAX_COMPARED_COLUMNS):
            counts = Counter(cells)
            for value in [value for value in counts if value.lower() in MISSING_NUMBERS]:
                del counts[value]
            self.columns.append(_Column(counts, bool(counts) and all(map(is_numeric_token, counts))))

    def infer_role(self, row: Row) -> RowRole:
        pairs = self._pair_cells(row)
        if any(column.is_numeric and not is_numeric_token(cell) for cell, column in pairs):
            return RowRole.HEADER
        # pandas names columns 0, 1, 2, ...
        has_default_names = len(row) > 2 and list(row) == list(map(str, range(len(row))))
        if has_default_names and not all(value.isdecimal() for column in self.columns for value in column.counts):
            return RowRole.HEADER
        dissimilar = [column for cell, column in pairs if not (column.fits(cell) or column.is_prose(cell))]
        novel_count = sum(3 * len(column.counts) <= self.row_count for column in dissimilar)
        if len(pairs) - len(dissimilar) >= max(1, novel_count):
            return RowRole.DATA
        if not self.row_count and any(map(is_numeric_token, row)):
            return RowRole.DATA
        return RowRole.UNLIKE_DATA if novel_count else RowRole.UNKNOWN

    def has_data_cell(self, row: Row) -> bool:
        return any(column.fits(cell) for cell, column in self._pair_cells(row))

    def is_annotation(self, row: Row) -> bool:
        """Whether a row without data cells has only units over numbers, or two signs that it is not data."""
        pairs = self._pair_cells(row)
        if pairs and all(column.is_numeric and _is_unit(cell) for cell, column in pairs):
            return True
        improbable_count = sum(
            column.is_numeric or column.estimate_novelty() <= _MAX_NOVELTY_PROBABILITY for _, column in pairs
        )
        abbreviations = _ORANGE_ABBREVIATIONS if self.row_count >= 10 else ()
        return improbable_count + sum(bool(_is_declaration(cell) or cell in abbreviations) for cell in row) >= 2

    def _pair_cells(self, row: Row) -> list[tuple[str, _Column]]:
        pairs = zip(row, self.columns, strict=False)
        return [(cell, column) for cell, column in pairs if column.counts and cell.lower() not in MISSING_NUMBERS]


def count_values(row: Row) -> int:
    return len(row) - row.count("")


def get_modal_width(rows: Iterable[Row]) -> int:
    widths = Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], width), default=0)
