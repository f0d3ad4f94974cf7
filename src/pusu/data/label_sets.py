"""Several labels a row: lists, delimited text and 0/1 indicators become `LabelSet`s."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np

from pusu.data.batch import DictionaryColumn
from pusu.data.cells import CellError, Cells, factorize_cells, is_missing, map_distinct_values, replace_values
from pusu.data.labels import CONTAINER_TYPES, LabelSet, read_label, reject_mixed_types, sort_labels
from pusu.errors import DataError, ModelError
from pusu.formatting import quote_value

SEPARATORS = (";", "|", ",", "、", "；", "，", "#")

_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_LIST_LITERAL = re.compile(rf"[\[({{]\s*(?:(?:{_QUOTED}|-?\d{{1,18}}\b)\s*(?:,\s*)?)*[\])}}]")
_LIST_ITEM = re.compile(rf"{_QUOTED}|-?\d+")
_DECIMAL_COMMA = re.compile(r"-?[\d.]+,\d+")
_INDICATORS = dict.fromkeys(["1", "1.0", "true", "yes", "y", "x", "是"], 1)
_INDICATORS |= dict.fromkeys(["0", "0.0", "false", "no", "n", "否"], 0) | {"": -1}


@dataclass(frozen=True)
class LabelFormat:
    """How an input writes its label sets."""

    form: Literal["cells", "columns", "matrix"] = "cells"  # one column; a 0/1 column for each label; or a 0/1 matrix
    separator: str | None = None  # between the labels of a cell of text
    names: tuple[Any, ...] = ()  # the labels of the 0/1 columns, or 0, 1, ... for a matrix

    def to_json(self) -> dict[str, Any]:
        return {"form": self.form, "separator": self.separator, "names": list(self.names)}

    @classmethod
    def from_json(cls, values: Any) -> Self:
        match values:
            case {"form": "cells" | "columns" | "matrix" as form, "separator": str() as separator, "names": [*names]}:
                if separator and all(type(name) is (int if form == "matrix" else str) for name in names):
                    return cls(form, separator, tuple(names))
        raise ModelError("The model's description of its labels is damaged.")


def create_label_set(labels: Iterable[Any]) -> LabelSet:
    return LabelSet(sort_labels({label for label in labels if label is not None}))


def _parse_list_literal(text: str) -> list[Any] | None:
    """The items of a list as Python, JSON or NumPy prints it, such as ['a', 'b']."""
    if _LIST_LITERAL.fullmatch(text):
        with suppress(SyntaxError, ValueError):
            return list(map(ast.literal_eval, _LIST_ITEM.findall(text)))
    return None


def _split_text(text: str, separator: str) -> list[str]:
    return [label for part in text.split(separator) if (label := part.strip())]


def read_label_sets(cells: Cells | DictionaryColumn, separator: str | None) -> DictionaryColumn:
    """An empty list is a row with no labels, and a blank cell is a missing label."""

    def read_item(item: Any) -> Any:
        return read_label(item.strip() if isinstance(item, str) else item)

    def read_cell(cell: Any) -> LabelSet | None:
        if not isinstance(cell, CONTAINER_TYPES):
            if (label := read_item(cell)) is None:
                return None
            if not isinstance(label, str):
                cell = [label]
            elif (cell := _parse_list_literal(label)) is None:
                cell = _split_text(label, separator) if separator else [label]
        return create_label_set(map(read_item, cell))

    distinct = cells if isinstance(cells, DictionaryColumn) else factorize_cells(cells)
    label_sets = replace_values(distinct, map_distinct_values(distinct, read_cell))
    labels = list({label for label_set in label_sets.values for label in label_set})
    try:
        reject_mixed_types(DictionaryColumn(np.arange(len(labels)), labels))
    except CellError as error:
        is_affected = np.array([labels[error.row] in label_set for label_set in label_sets.values] + [False])
        error.row = int(is_affected[label_sets.codes].argmax())
        raise
    return label_sets


def detect_label_format(labels: Collection[Any]) -> LabelFormat | None:
    """From the distinct cells of a target. None unless some cells hold several labels.

    A separator is accepted if, in at least half of the cells that it splits, two parts also occur in other cells. So
    "Food, drink" stays one label, as do the paths "Sport|Golf" and "Sport|Tennis".
    """
    texts = [label.strip() for label in labels if isinstance(label, str)]
    lists = [items for text in texts if text[0] in "[({" and (items := _parse_list_literal(text)) is not None]
    # Pairs of numbers, such as "[0, 10]", are intervals.
    if any(len(items) > 1 and (isinstance(items[0], str) or len(set(map(len, lists))) > 1) for items in lists):
        return LabelFormat()
    best_count, best_separator = 0, None
    for separator in SEPARATORS:
        combined = [text for text in texts if separator in text]
        if all(_DECIMAL_COMMA.fullmatch(text) or text[0] in "[(" for text in combined):
            continue
        combinations = {frozenset(_split_text(text, separator)) for text in texts}
        frequencies = Counter(part for parts in combinations for part in parts)
        recurring = [sum(frequencies[part] > 1 for part in parts) > 1 for parts in combinations if len(parts) > 1]
        if (count := sum(recurring)) > best_count and 2 * count >= len(recurring):
            best_count, best_separator = count, separator
    return LabelFormat(separator=best_separator) if best_separator else None


def select_unused_separator(labels: Iterable[Any]) -> str:
    """A separator that can join any of `labels` without ambiguity."""
    characters = set("".join(map(str, labels)))
    return next((separator for separator in SEPARATORS if separator not in characters), "\x1f")


def read_indicators(cells: Cells) -> np.ndarray:
    """1, 0, or −1 for a blank cell."""

    def read_cell(cell: Any) -> int:
        if (indicator := _INDICATORS.get("" if is_missing(cell) else str(cell).strip().lower())) is None:
            raise CellError(
                t"is one of several targets, but this cell is {quote_value(cell)}",
                "Each of them marks one label with 0 or 1. To predict a column of classes, make it the only target.",
            )
        return indicator

    distinct = factorize_cells(cells)
    return distinct.recode(map_distinct_values(distinct, read_cell)).astype(np.int8)


def combine_indicators(columns: Sequence[np.ndarray], names: Sequence[Any]) -> DictionaryColumn:
    """From each label's `read_indicators`. A blank is 0, unless the whole row is blank and so has a missing label."""
    indicators = np.column_stack(columns)
    rows, indices = np.nonzero(indicators > 0)
    label_sets = _encode_entries(np.searchsorted(rows, np.arange(len(indicators) + 1)), indices, names)
    return label_sets._replace(codes=np.where((indicators < 0).all(1), np.int32(-1), label_sets.codes))


def _encode_entries(offsets: np.ndarray, indices: np.ndarray, names: Sequence[Any]) -> DictionaryColumn:
    entries = indices.tolist()
    distinct = factorize_cells([tuple(entries[start:end]) for start, end in pairwise(offsets.tolist())])
    return replace_values(distinct, [create_label_set(names[index] for index in row) for row in distinct.values])


def read_indicator_matrix(y: Any) -> tuple[DictionaryColumn, LabelFormat] | None:
    """None unless `y` is a 0/1 matrix of at least two columns: sparse, an array, a table, or a list of rows."""
    if is_list := isinstance(y, list):
        if not y or not isinstance(y[0], list | tuple | np.ndarray) or np.ndim(y[0][:1]) != 1 or len(y[0]) < 2:
            return None
        with suppress(ValueError):  # ragged
            y = np.array(y) if isinstance(y[0][0], int | float | np.number | np.bool_) else y
    shape: tuple[int, ...] = getattr(y, "shape", ())
    if len(shape) != 2 or shape[1] < 2:
        return None
    if hasattr(y, "tocsr"):
        (matrix := y.tocsr(copy=True)).sum_duplicates()
        matrix.eliminate_zeros()
        offsets, indices, values = matrix.indptr, matrix.indices, matrix.data
    else:
        rows, indices = np.nonzero(matrix := np.asarray(y))
        offsets, values = np.searchsorted(rows, np.arange(shape[0] + 1)), matrix[rows, indices]
    if not (values == 1).all():
        if is_list:
            return None
        raise DataError(
            t"y should be a 1d array or a 0/1 matrix, but its shape is {shape} and it has other values.\n"
            t"Give one label for each row, or a list of labels for each row."
        )
    names = tuple(range(shape[1]))
    return _encode_entries(offsets, indices, names), LabelFormat("matrix", None, names)
