"""Labels and row weights."""

import math
from collections.abc import Collection, Iterable
from enum import Enum
from typing import Any

import numpy as np

from pusu.data.batch import DictionaryColumn
from pusu.data.cells import (
    DURATION_TYPES,
    CellError,
    Cells,
    convert_to_seconds,
    factorize_cells,
    get_cell,
    is_missing,
    map_distinct_values,
    replace_values,
)
from pusu.data.limits import MAX_CLASSES, MAX_WEIGHT
from pusu.data.parsers.category import convert_to_text, normalize_category
from pusu.data.parsers.number import DecimalResolver, parse_number, parse_numbers
from pusu.errors import DataError
from pusu.formatting import quote_value
from pusu.messages import Message

_MIN_CLASSES_TO_CHECK = 20
"""With fewer classes than this, a target is accepted even if each row has a different label."""
_MISSING_LABELS = {"", "#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#ERROR!"}
_MISSING_LABELS |= {"#SPILL!", "#CALC!", "#BLOCKED!", "#BUSY!", "#CONNECT!", "#FIELD!", "#PYTHON!", "#UNKNOWN!"}
_MISSING_LABELS |= {
    "#GETTING_DATA",
    "#NV",
    "#WERT!",
    "#BEZUG!",
    "#ZAHL!",
    "#ÜBERLAUF!",
    "#VALEUR!",
    "#NOM?",
    "#NOMBRE!",
}
_MISSING_LABELS |= {"#N/D", "#¡VALOR!", "#¡REF!", "#¡DIV/0!", "#¿NOMBRE?", "#VALOR!", "#VALORE!", "#RIF!", "#NOME?"}
_MISSING_LABELS |= {"#N/B", "#WAARDE!", "#VERW!", "#Н/Д", "#ЗНАЧ!", "#ССЫЛКА!", "#ДЕЛ/0!", "#ИМЯ?"}
"""Spreadsheet error values are never classes. "NA" and "?" may be."""


CONTAINER_TYPES = list, tuple, set, frozenset, np.ndarray


class LabelSet(tuple[Any, ...]):
    """A row's distinct labels, sorted. It is empty for a row that is known to have none."""

    __slots__ = ()


class LabelListError(CellError):
    """A cell has several labels, where one is expected."""


class MultiLabelError(DataError):
    """A `LabelListError` with its location."""


class ClassCountError(DataError):
    labels: list[Any]  # those that exceeded the limit


def read_label(value: Any) -> Any:
    """A built-in str, int, float or bool; None for a missing label."""
    if type(value) is str:
        return None if value.strip() in _MISSING_LABELS else value
    if type(value) in (int, bool):
        return value
    if isinstance(value, CONTAINER_TYPES):
        if isinstance(value, np.ndarray):
            return read_label(value.tolist())
        if len(value) > 1:
            raise LabelListError(
                t"has several labels in one row: {quote_value(', '.join(map(str, value)))}",
                "One label a row is expected here. Keep one, or train a new NaiveBayes model on these rows.",
            )
        return read_label(next(iter(value), None))
    if isinstance(value, Enum):
        return read_label(value.value)
    if is_missing(value):
        return None
    if isinstance(value, DURATION_TYPES):
        return float(convert_to_seconds(value))
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    if isinstance(value, float | np.floating) and math.isfinite(value):
        return float(str(value))
    if isinstance(value, float | np.floating | complex | dict):
        raise CellError(t"holds labels, but this cell is {quote_value(value)}", "Fix the cell, or leave it blank.")
    return read_label(convert_to_text(value))


def _read_trimmed_label(value: Any) -> Any:
    label = read_label(value)
    return label.strip() if isinstance(label, str) else label


def read_labels(cells: Cells, trim: bool) -> DictionaryColumn:
    parse = _read_trimmed_label if trim else read_label
    if type(cells) is list and len(cells) == 1 and (label := parse(cells[0])) is not None:
        return DictionaryColumn(np.zeros(1, np.int32), [label])
    distinct = factorize_cells(cells)
    labels = replace_values(distinct, map_distinct_values(distinct, parse))
    reject_mixed_types(labels)
    return labels


def reject_mixed_types(labels: DictionaryColumn) -> None:
    """0 and "0" would be two classes that no output can distinguish, and are usually one class from two sources."""
    numbers = {normalize_category(label): code for code, label in enumerate(labels.values) if type(label) is not str}
    for code, label in enumerate(labels.values if 0 < len(numbers) < len(labels.values) else ()):
        if type(label) is str and (other_code := numbers.get(normalize_category(label))) is not None:
            raise CellError(
                t"has both the label {labels.values[other_code]!r} and the string {quote_value(label)}",
                "Convert all labels to one type.",
                max(int(np.argmax(labels.codes == each)) for each in (code, other_code)),
            )


def read_weights(cells: Cells, resolve_mark: DecimalResolver) -> np.ndarray:
    weights = np.ascontiguousarray(parse_numbers(cells, resolve_mark)[0], np.float64)
    is_valid = (weights >= 0) & (weights <= MAX_WEIGHT)
    if not is_valid.all():
        row = int(np.argmin(is_valid))
        cell = convert_to_text(get_cell(cells, row)).strip()
        raise CellError(
            t"holds weights, but this one is {quote_value(cell) if cell else Message('blank')}",
            t"A weight is a number up to {MAX_WEIGHT:g}, and not negative. Use 0 to leave a row out.",
            row,
        )
    return weights


def check_class_count(classes: Collection[Any], subject: str) -> None:
    if len(classes) > MAX_CLASSES:
        error = ClassCountError(
            t"{subject} has more than {MAX_CLASSES:,} different values, which is the limit for classes.\n"
            t"If it is an ID or a quantity, choose another target."
        )
        error.labels = list(classes)
        raise error


def check_target(classes: Collection[Any], row_count: int, subject: str, allow_unique: bool = False) -> None:
    """Reject a target that resembles a continuous quantity or, without `allow_unique`, an ID."""
    check_class_count(classes, subject)
    if len(classes) < _MIN_CLASSES_TO_CHECK or len(classes) <= row_count / 10:
        return
    summary = t"{subject} has {len(classes):,} different values in {row_count:,} rows"
    numbers = map(parse_number, classes)
    if sum(number is not None and number % 1 > 0 for number in numbers) > len(classes) / 2:
        raise DataError(
            t"{summary}: it looks like a continuous quantity, not a class.\n"
            t"Group the values into a few ranges, or choose another target."
        )
    if len(classes) > 0.9 * row_count and not allow_unique:
        raise DataError(
            t"{summary}: it looks like an ID or a quantity, not a class.\nChoose a target whose values repeat."
        )


def match_labels(values: list[Any], classes: list[Any]) -> list[int]:
    """Each value's index in `classes`, or -1: the equal class, or else one with the same normalized form."""
    class_indices = {label: index for index, label in enumerate(classes)}
    indices = [class_indices.get(value, -1) for value in values]
    if -1 not in indices:
        return indices
    normalized: dict[str, int] = {}
    for index, label in enumerate(classes):
        normalized.setdefault(normalize_category(label), index)
    pairs = zip(indices, values, strict=True)
    return [index if index >= 0 else normalized.get(normalize_category(value), -1) for index, value in pairs]


def create_label_array(classes: list[Any]) -> np.ndarray:
    """Numbers and booleans get NumPy dtypes. Strings stay objects, so that they are returned unchanged."""
    types = set(map(type, classes))
    if types == {bool} or (
        types <= {int, float} and all(abs(label) < 2**63 for label in classes if type(label) is int)
    ):
        return np.array(classes)
    return np.array(classes, object)


def sort_labels(labels: Iterable[Any]) -> list[Any]:
    return sorted(labels, key=lambda label: (isinstance(label, str), label))
