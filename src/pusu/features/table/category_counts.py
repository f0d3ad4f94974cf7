"""The counts of every value of a table's category columns. The missing value is None."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Self

import numpy as np

from pusu.counts.category_encoder import CategoryEncoder
from pusu.counts.sparse_counts import ROUNDING_TOLERANCE, CountEntries, SparseCounts
from pusu.data.batch import CsrMatrix, DictionaryColumn
from pusu.features.base import create_underflow_error
from pusu.formatting import quote_value
from pusu.messages import Message
from pusu.native.arrays import require_valid
from pusu.text.vocabulary import ID_MASK, PAIR, Vocabulary

_MISSING_ID = ID_MASK  # never assigned to a string


def concatenate_codes(columns: Sequence[DictionaryColumn], row_count: int) -> np.ndarray:
    """Columns × rows: each cell's index in the concatenation of every column's [missing, *values]."""
    if not columns:
        return np.zeros((0, row_count), np.int32)
    offsets, offset = [], 1
    for column in columns:
        offsets.append(offset)
        offset += len(column.values) + 1
    codes = np.concatenate([column.codes for column in columns], dtype=np.int32).reshape(len(columns), row_count)
    codes += np.array(offsets, np.int32)[:, None]
    return codes


def _concatenate_ids(parts: list[Any]) -> np.ndarray:
    if all(type(part) is list for part in parts):  # np.concatenate is slow on many short lists
        return np.array([*chain.from_iterable(parts)], np.int64)
    return np.concatenate(parts, dtype=np.int64, casting="unsafe")


class CategoryCounts:
    """Each (column index, string id) pair has one id, so one SparseCounts serves all columns."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.counts = SparseCounts()
        self._strings, self._pairs = CategoryEncoder(), Vocabulary()

    def encode_values(self, columns: Sequence[Sequence[str]], grow: bool = False) -> np.ndarray:
        """The ids of each column's [missing, *values]. An unknown value is −1, or gets a new id if `grow` is true."""
        parts = [part for values in columns for part in ([_MISSING_ID], self._strings.encode_values(values, grow))]
        column_indices = np.arange(len(columns)).repeat([len(values) + 1 for values in columns])
        return self._pairs.encode_joins(PAIR, column_indices, _concatenate_ids(parts), grow)

    def encode_column(self, column_index: int, values: Sequence[str]) -> np.ndarray:
        """The ids of one column's `values`. An unknown value is −1."""
        string_ids = np.asarray(self._strings.encode_values(values), np.int64)
        return self._pairs.encode_joins(PAIR, np.full(len(values), column_index), string_ids, False)

    def get_column_indices(self) -> np.ndarray:
        """The column index of each id."""
        return self._pairs.get_parts(np.arange(len(self._pairs)))[0]

    def get_values(self, ids: np.ndarray) -> list[str | None]:
        string_ids = self._pairs.get_parts(ids)[1]
        is_present = string_ids != _MISSING_ID
        values = iter(self._strings.get_values(string_ids[is_present]))
        return [next(values) if present else None for present in is_present.tolist()]

    def count_columns(
        self, columns: Sequence[DictionaryColumn], class_indices: np.ndarray, weights: np.ndarray, class_count: int
    ) -> None:
        if not columns:
            return
        value_ids = self.encode_values([column.values for column in columns], True)
        ids = value_ids.take(concatenate_codes(columns, len(class_indices)).T).ravel()
        offsets = np.arange(len(class_indices) + 1, dtype=np.int64) * len(columns)
        matrix = CsrMatrix(offsets, ids, np.ones(len(ids)), len(self._pairs))
        self.counts.count_rows(matrix, class_indices, weights, class_count)

    def get_counts(self, columns: Sequence[Sequence[str]], class_count: int) -> np.ndarray:
        """Values × classes, for each column's [missing, *values]."""
        return self.counts.to_dense(self.encode_values(columns), class_count) if columns else np.zeros((0, class_count))

    def has_value(self, name: str, value: str) -> bool:
        string_ids = self._strings.encode_values([value])[0]
        ids = self._pairs.encode_joins(PAIR, np.array([self.names.index(name)]), string_ids, False)
        return bool(self.counts.to_dense(ids, len(self.counts.totals)).any())

    def iterate_columns(self) -> Iterator[tuple[str, CountEntries]]:
        """Each column's name and nonzero counts."""
        if not self.names:
            return
        entries = self.counts.list_entries()
        columns = self.get_column_indices()[entries.ids]
        parts = np.split(np.argsort(columns, kind="stable"), np.bincount(columns, minlength=len(self.names)).cumsum())
        for name, indices in zip(self.names, parts, strict=False):
            yield name, CountEntries(*(array[indices] for array in entries))

    def _map_entries(self, other: Self, class_map: np.ndarray, grow: bool) -> CountEntries:
        """The counts of `other` under these ids and classes. An unknown value is −1, unless `grow` is true."""
        other_ids, other_classes, counts = other.counts.list_entries()
        class_indices = class_map[other_classes].astype(np.int32)
        is_mapped = class_indices >= 0
        unique_ids, inverse = np.unique(other_ids[is_mapped], return_inverse=True)
        column_indices, string_ids = other._pairs.get_parts(unique_ids)
        is_present = string_ids != _MISSING_ID
        string_ids[is_present] = self._strings.encode_values(other._strings.get_values(string_ids[is_present]), grow)
        ids = self._pairs.encode_joins(PAIR, column_indices, string_ids, grow)
        return CountEntries(ids[inverse], class_indices[is_mapped], counts[is_mapped])

    def can_subtract(self, other: Self, class_map: np.ndarray) -> bool:
        if not self.names:
            return True
        ids, classes, counts = self._map_entries(other, class_map, False)
        return bool(
            (ids >= 0).all() and (counts <= (1 + ROUNDING_TOLERANCE) * self.counts.get_counts(ids, classes)[0]).all()
        )

    def subtract_and_prune(self, other: Self, class_map: np.ndarray, class_count: int) -> Self:
        """Subtracts in place. Returns this instance or, if a value has no count left, a copy without that value."""
        self.add_counts(other, class_map, class_count, -1.0)
        if not self.names or self.counts.compute_id_totals(self._map_entries(other, class_map, False).ids).all():
            return self
        pruned = type(self)(self.names)
        pruned.add_counts(self, np.arange(class_count), class_count, 1.0)
        return pruned

    def add_counts(self, other: Self, class_map: np.ndarray, class_count: int, sign: float) -> None:
        if not self.names:
            return
        entries = self._map_entries(other, class_map, True)
        entries = entries._replace(counts=abs(sign) * entries.counts)
        if sign > 0:
            self.counts.add_entries(entries, len(self._pairs), class_count)
        elif (underflow_id := self.counts.subtract_entries(entries, len(self._pairs), class_count)) is not None:
            name, [value] = (
                self.names[self.get_column_indices()[underflow_id]],
                self.get_values(np.array([underflow_id])),
            )
            subject = Message("missing values") if value is None else quote_value(value)
            raise create_underflow_error(Message(t"{subject} in column {quote_value(name)}"))

    def export_state(self) -> tuple[list[list[str | None]], dict[str, np.ndarray]]:
        """Values are sorted, so that the file does not depend on the row order."""
        ids = np.unique(self.counts.list_entries().ids)
        ids_by_value: list[dict[str, int]] = [{} for _ in self.names]
        column_indices = self.get_column_indices()[ids].tolist()
        for value_id, column, value in zip(ids.tolist(), column_indices, self.get_values(ids), strict=True):
            ids_by_value[column][value or ""] = value_id
        columns = [sorted(column.items()) for column in ids_by_value]
        order = np.array([value_id for column in columns for _, value_id in column], np.int32)
        return [[value or None for value, _ in column] for column in columns], self.counts.to_arrays(order)

    def import_state(self, value_lists: Any, arrays: Mapping[str, np.ndarray], class_count: int) -> None:
        """Fill an empty instance from the result of `export_state`."""
        require_valid(isinstance(value_lists, list) and len(value_lists) == len(self.names), "categories")
        require_valid(all(isinstance(values, list) for values in value_lists), "categories")
        columns = [values[1:] if values[:1] == [None] else values for values in value_lists]
        require_valid(all(value and type(value) is str for values in columns for value in values), "categories")
        ids = self.encode_values(columns, True)
        require_valid(len(ids) == len(self._pairs), "categories")
        missing_indices = np.cumsum([0, *(len(values) + 1 for values in columns)])[:-1]
        unlisted = [index for index, values in zip(missing_indices, value_lists, strict=True) if values[:1] != [None]]
        self.counts = SparseCounts.from_arrays(arrays, np.delete(ids, unlisted), class_count)
