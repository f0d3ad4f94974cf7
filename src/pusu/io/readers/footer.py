"""Detection of the rows after a table: totals, and notes such as the date of the export."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pusu.data.cells import Cells
from pusu.data.parsers.number import parse_candidates, parse_number, parse_numbers
from pusu.io.readers.row_evidence import Row, count_values, is_numeric_token

TAIL_ROWS = 100
TOTAL = re.compile(
    r"(?:(?:grand )?totals?|total g[eé]n?[eé]?ral|totale(?: complessivo)?|totaal|totalt"
    r"|sum|summ[ae]|gesamt(?:ergebnis|summe)?|razem|suma"
    r"|celkem|összesen|toplam|yhteensä|[合总總総]\s*[计計]|[합총]\s*계|итого|общий итог|всего)\s*[:：]?",
    re.IGNORECASE,
)
# A comment, a ruled line, the end of a Markdown code block, a SQL client's row count, or the details of an export.
is_trailer = re.compile(
    r"#.*|[-=_*]{3,}.*|```|\(?\d+ (?:rows?|records?)\b[\w .()]{0,30}|(?:source|quelle|fuente|数据来源) ?[:：].*|©.*"
    r"|(?:exported|generated|printed|downloaded|exportiert|erstellt|exporté|exportado|导出|制表)\D{0,30}\d.*",
    re.IGNORECASE,
).fullmatch


class Footer(NamedTuple):
    """Indices in the tail of a grid."""

    totals: list[int]
    """Of the totals row, if there is one."""
    notes: list[int]

    @property
    def rows(self) -> list[int]:
        return self.totals + self.notes


def find_footer(tail: Sequence[Row], width: int, is_sum_row: Callable[[Row], bool]) -> Footer:
    """The footer in `tail`, which is the last rows of a grid, including empty ones. A data row has `width` cells.

    Notes are rows that do not fit the table, after an empty row or the totals. Otherwise they may be truncated data.
    A totals row has only numbers after a TOTAL word, or else numbers for which `is_sum_row` holds.
    """
    rows = [[cell.strip() for cell in row] for row in tail]
    indices = [index for index, row in enumerate(rows) if any(row)]
    for last in reversed(indices):
        row, following = rows[last], [index for index in indices if index > last]
        if _is_totals(row):
            if len(row) < width or ("" in row and not following) or is_sum_row(row):
                is_separated = last + 1 not in following
                return Footer([last], [index for index in following if is_separated or _is_note(rows[index], width)])
            break
        if not following and count_values(row) < width and _exceeds_sums(row, rows[:last]) and is_sum_row(row):
            return Footer([last], [])
        if 2 * count_values(row) > width and not _is_note(row, width):
            break
    end = len(indices)
    while end and _is_note(rows[indices[end - 1]], width):
        end -= 1
    # In a double-spaced file, an empty row separates nothing.
    is_single_spaced = end == 1 or (end > 1 and indices[end - 2] + 1 == indices[end - 1])
    for position in range(end, len(indices)) if end else ():
        row = rows[indices[position]]
        is_separated = is_single_spaced and indices[position - 1] + 1 < indices[position]
        if is_trailer(row[0]):
            is_footer = is_separated or len(row) < width
        else:
            is_footer = is_separated and not _resembles_data(row, rows[: indices[end - 1] + 1])
        if is_footer:
            return Footer([], indices[position:])
    return Footer([], [])


def _is_note(row: Row, width: int) -> bool:
    """Whether `row` has too few or too many cells, is a known trailer, or is one phrase in its first cell."""
    if width == 1:
        return False
    if len(row) < width or any(row[width:]) or is_trailer(row[0]):
        return True
    return count_values(row) == 1 and bool(re.search(r"[\s:：]", row[0]))


def _resembles_data(row: Row, data: Sequence[Row]) -> bool:
    """Whether each word of the first cell, except one that may be cut, is in the first column of `data`."""
    words = row[0].split()
    return bool(words) and {word for other in data for word in other[0].split()}.issuperset(words[:-1] or words)


def _exceeds_sums(row: Row, data: Sequence[Row]) -> bool:
    """Whether `row` has at most one word, and numbers that may be totals of `data`. It saves a pass over the file."""
    numbers = {index: parse_number(cell) for index, cell in enumerate(row) if cell}
    if len(data) < 5 or list(numbers.values()).count(None) > min(1, len(numbers) - 1):
        return False
    for index, total in numbers.items():
        values = (parse_number(other[index]) for other in data if index < len(other))
        if total is not None and not abs(total) >= 0.99 * abs(np.nansum([value or 0 for value in values])) > 0:
            return False
    return True


def _is_totals(row: Row) -> bool:
    word, *values = filter(None, row)
    return bool(values and TOTAL.fullmatch(word)) and all(
        is_numeric_token(cell) or parse_candidates(cell) for cell in values
    )


def matches_column_sums(row: Row, batches: Iterable[Sequence[Cells]]) -> bool:
    """Whether each number of `row` is the sum of two or more others in its column. `batches` include the row."""
    totals = {index: candidates for index, cell in enumerate(row) if (candidates := parse_candidates(cell))}
    sums, term_counts = {mark: np.zeros(len(row)) for mark in ".,"}, np.zeros(len(row))
    for columns in batches:
        for index in totals.keys() & range(len(columns)):
            for mark, total in sums.items():
                values = parse_numbers(columns[index], lambda _, mark=mark: mark)[0]  # type: ignore[misc]
                total[index] += values[np.isfinite(values)].sum()
            term_counts[index] += np.count_nonzero(np.nan_to_num(values))
    return bool(term_counts.max() > 2) and all(
        any(np.isclose(sums[mark][index], 2 * value, rtol=1e-4) for mark, value in candidates.items())
        for index, candidates in totals.items()
    )
