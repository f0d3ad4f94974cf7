"""Inputs that are already in memory. pandas, Polars and SciPy are recognised without being imported."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from pusu.data.arrow_types import flatten_table, is_plain_type
from pusu.data.batch import DictionaryColumn
from pusu.data.cells import ARROW_TYPES, MAX_LOOP_CELLS, Cells, convert_to_list, is_categorical, is_missing
from pusu.data.column_index import ColumnIndex, find_key_aliases, generate_column_names
from pusu.data.label_sets import LabelFormat, read_indicator_matrix
from pusu.data.limits import MAX_COLUMNS
from pusu.data.parsers.count_matrix import UncheckedCsrMatrix
from pusu.data.parsers.text import is_list
from pusu.data.raw_batch import RawBatch, RawBatchSource
from pusu.errors import DataError
from pusu.formatting import quote_value
from pusu.messages import Message

_DOCUMENT_INDEX = ColumnIndex(["text"], "texts")
_INPUT_REMEDY = Message(
    "Give a list of strings, a list of dicts, a dict of columns, a table, a 2-D array or a sparse matrix."
)

type _Contents = tuple[ColumnIndex, int, dict[str, Cells], Any]
"""The column index, the row count, and either the columns or the matrix."""


class MemorySource(RawBatchSource):
    name = "X"
    in_memory = True
    size: int

    def __init__(self, X: Any) -> None:
        self.column_index, self.size, self.columns, self.matrix = _convert_input(X)
        self.labels: Cells | DictionaryColumn | None = None
        self.weights: Cells | None = None

    @classmethod
    def from_row(cls, row: Any) -> MemorySource:
        """`row` is a string, a mapping, a sequence, a series, or a table or matrix that should have one row."""
        is_table = len(getattr(row, "shape", ())) == 2
        if hasattr(row, "to_dict") and not is_table:
            row = row.to_dict()
        if hasattr(row, "tocsr"):
            return cls(row.reshape(1, -1) if row.ndim == 1 else row)
        return cls(row if is_table else [row])

    def create_batch(self) -> RawBatch:
        return RawBatch(self, range(self.size), self.columns, self.matrix, self.labels, self.weights, 1.0)

    def iterate_batches(self, columns: Sequence[str], labelled: bool) -> Iterator[RawBatch]:
        raw = self.create_batch()
        if self.column_index.field_count and "text" not in columns:
            raw = raw.unpack_lists()
        elif self.matrix is None and len(columns) < len(self.columns):
            raw.columns = {name: self.columns[name] for name in columns}
        if not labelled:
            raw.labels = raw.weights = None
        elif self.size > MAX_LOOP_CELLS:
            # The parsed labels and weights are reused by every pass and task.
            raw.read_targets()
            self.labels, self.weights = raw.labels, raw.weights
        yield raw

    def locate_row(self, row_index: int) -> str:
        return Message(t"row {row_index + 1:,} (index {row_index})")

    def set_labels(self, y: Any) -> None:
        if (matrix := read_indicator_matrix(y)) is None:
            self.labels = self.validate_column(y, "y")
        else:
            (self.labels, self.label_format), self._matrix_labels = matrix, y
            self.validate_column(self.labels.codes, "y")

    def reinterpret_matrix_labels(self, expected: LabelFormat | None) -> None:
        """For a model that was not trained on such a matrix: a list like [[0, 1]] then holds the labels 0 and 1."""
        if not isinstance(self._matrix_labels, list) or (expected and expected.form == "matrix"):
            remedy = (
                Message("one label")
                if not expected
                else Message(t"{len(expected.names):,} columns")
                if expected.form == "matrix"
                else Message("a list of labels")
            )
            raise DataError(t"y is a 0/1 matrix that does not match the model's labels.\nGive {remedy} for each row.")
        self.labels, self.label_format = self._matrix_labels, None

    def validate_column(self, values: Any, name: str) -> Cells:
        """Convert `values` to a column, and check that it has one cell for each row."""
        cells = values if type(values) is list else convert_to_column(values, name)
        if len(cells) != self.size:
            raise DataError(
                t"X has {self.size:,} rows, but {name} has {len(cells):,}: inconsistent numbers of samples.\n"
                t"Give one for each row."
            )
        return cells


def _get_library(value: Any) -> str:
    """The library that defines the value's class, or a class that it extends."""
    modules = {base.__module__.partition(".")[0] for base in type(value).__mro__}
    return next(iter(modules & {"pandas", "polars", "scipy"}), "")


def convert_to_column(values: Any, name: str) -> Cells:
    """Convert `values` to `Cells`, without copying if possible. `name` is for error messages."""
    if isinstance(values, list):
        return values
    if isinstance(values, ARROW_TYPES):
        return pc.run_end_decode(values) if pa.types.is_run_end_encoded(values.type) else values
    library = _get_library(values)
    if library == "scipy":
        raise DataError(t"{name} is a sparse matrix.\nGive one value for each row.")
    if library == "polars" and hasattr(values, "dtype"):
        return values.to_list() if values.dtype.is_object() else _convert_series(values, values.to_arrow)
    if library == "pandas" and values.ndim == 1 and not isinstance(values.dtype, np.dtype):
        return _convert_series(values, lambda: pa.array(values))
    if hasattr(values, "__array__"):
        array = _convert_to_numpy(values)
        if array.ndim == 2 and array.shape[1] == 1:
            array = array[:, 0]
        if array.ndim != 1:
            raise DataError(
                t"{name} should be a 1d array, but its shape is {array.shape}.\nGive one value for each row."
            )
        if array.dtype.kind == "M":
            return pa.array(array.astype("datetime64[us]"))
        return array
    if isinstance(values, str | bytes | Mapping | set) or not isinstance(values, Iterable):
        raise DataError(t"{name} is a single {type(values).__name__}.\nGive a list, with one value for each row.")
    return list(values)


def _convert_series(series: Any, to_arrow: Callable[[], Any]) -> Cells:
    try:
        array = to_arrow()
    except pa.ArrowException, TypeError, ValueError, OverflowError:  # sparse, mixed or too wide
        return list(series)
    # Arrow's storage types do not preserve intervals (from pandas.cut) or periods.
    value_type = array.type.value_type if is_categorical(array) else array.type
    return list(series) if isinstance(value_type, pa.BaseExtensionType) else array


def _convert_to_numpy(values: Any) -> np.ndarray:
    if type(values).__name__ == "MaskedArray":
        values = values.astype(float if values.dtype.kind in "biuf" else object).filled(np.nan)
    array = np.asarray(values)
    _reject_complex(array)
    return array


def _reject_complex(array: Any) -> None:
    if array.dtype.kind == "c":
        raise DataError("Complex data not supported.\nGive the real and imaginary parts as two columns.")


def _convert_input(X: Any) -> _Contents:
    if type(X) is list:
        return _convert_rows(X)
    if isinstance(X, Mapping) and not hasattr(X, "tocsr"):  # SciPy's DOK matrix is a dict
        return _convert_columns(X.items())
    if isinstance(X, pa.Table | pa.RecordBatch):
        return _convert_columns(flatten_table(X))
    library = _get_library(X)
    if library == "scipy" and hasattr(X, "tocsr"):
        _check_shape(X.shape)
        _reject_complex(X)
        return ColumnIndex(X.shape[1], "sparse"), X.shape[0], {}, UncheckedCsrMatrix.from_scipy(X)
    if library == "polars" and hasattr(X, "collect"):
        X = X.collect()
    if library == "polars" and hasattr(X, "get_columns"):
        return _convert_columns((series.name, series) for series in X.get_columns())
    if library == "pandas" and X.ndim == 2:
        return _convert_pandas_frame(X)
    if library or isinstance(X, ARROW_TYPES):
        return _convert_cells(convert_to_column(X, "X"))
    if hasattr(X, "__arrow_c_stream__"):
        return _convert_input(pa.RecordBatchReader.from_stream(X).read_all())
    if hasattr(X, "__array__"):
        return _convert_array(_convert_to_numpy(X))
    if isinstance(X, str | bytes):
        raise DataError("X is one string.\nGive a list of strings, or use predict_one or pusu.train(path).")
    if not isinstance(X, Iterable) or isinstance(X, set | frozenset):
        raise DataError(t"X cannot be of type {type(X).__name__}.\n{_INPUT_REMEDY}")
    return _convert_rows(list(X))


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise DataError(
            t"X should have rows and columns, but its shape is {shape}.\n"
            t"Reshape your data: X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
        )
    if not shape[1]:
        raise DataError(t"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.\n{_INPUT_REMEDY}")


def _check_names(names: Sequence[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise DataError(t"X has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.\nGive counts as a matrix.")
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        raise DataError(t"X has more than one column called {quote_value(name)}.\nRename or drop the others.")


def _convert_array(array: np.ndarray) -> _Contents:
    if array.dtype.names and array.ndim == 1:
        return _convert_columns((name, array[name]) for name in array.dtype.names)
    if array.ndim == 1 and array.dtype.kind in "OUST":
        return _convert_cells(array)
    _check_shape(array.shape)
    column_index = ColumnIndex(array.shape[1], "array")
    if array.dtype.kind in "biuf":
        return column_index, len(array), {}, array
    return column_index, len(array), dict(zip(column_index.names, array.T, strict=True)), None


def _convert_pandas_frame(frame: Any) -> _Contents:
    _check_shape(frame.shape)
    dtypes = set(frame.dtypes)
    is_numeric = len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind in "iuf"
    # The frame is used as a matrix only if pandas stores it as one block, so that nothing is copied.
    if is_numeric and np.may_share_memory(frame.iloc[:1].to_numpy(), frame.iloc[:1, 0].to_numpy()):
        names = list(map(str, frame.columns))
        _check_names(names)
        return ColumnIndex(names, "named"), len(frame), {}, frame.to_numpy()
    return _convert_columns(frame.items())


def _is_vector_matrix(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1] > 1 and values.dtype.kind == "f"


def _convert_columns(items: Iterable[tuple[Any, Any]]) -> _Contents:
    pairs = [(str(name), values) for name, values in items]
    _check_names([name for name, _ in pairs])
    pairs = [(name, list(values) if _is_vector_matrix(values) else values) for name, values in pairs]
    columns = {name: convert_to_column(values, Message(t"Column {quote_value(name)}")) for name, values in pairs}
    if not all(is_plain_type(cells.type) for cells in columns.values() if isinstance(cells, ARROW_TYPES)):
        pairs = [pair for name, cells in columns.items() for pair in _flatten_column(name, cells)]
        _check_names([name for name, _ in pairs])
        columns = dict(pairs)
    if not columns:
        raise DataError(t"X has no columns.\n{_INPUT_REMEDY}")
    size = len(columns[pairs[0][0]])
    for name, cells in columns.items():
        if len(cells) != size:
            raise DataError(
                t"Column {quote_value(name)} has {len(cells):,} cells, but {quote_value(pairs[0][0])} has {size:,}.\n"
                t"Give every column one cell for each row, with None for a blank."
            )
    return ColumnIndex(columns, "named"), size, columns, None


def _flatten_column(name: str, cells: Cells) -> list[tuple[str, Cells]]:
    return flatten_table(pa.table([cells], [name])) if isinstance(cells, ARROW_TYPES) else [(name, cells)]


def _convert_cells(cells: Cells) -> _Contents:
    """A 1-D array or series: documents, or else rows."""
    if isinstance(cells, ARROW_TYPES) and pa.types.is_struct(cells.type):
        return _convert_columns(zip([field.name for field in cells.type], cells.flatten(), strict=True))
    if any(isinstance(cell, str) for cell in convert_to_list(cells[:MAX_LOOP_CELLS])):
        return _DOCUMENT_INDEX, len(cells), {"text": cells}, None
    return _convert_rows(convert_to_list(cells))


def _convert_rows(rows: list[Any]) -> _Contents:
    first = rows[0] if rows else None
    if type(first) is not str:
        first = next((row for row in rows if not is_missing(row)), "")
    if isinstance(first, str | bytes):
        return _DOCUMENT_INDEX, len(rows), {"text": rows}, None
    if isinstance(first, Mapping):
        _check_row_types(rows, Mapping, Message("a dict"))
        return _convert_dicts(rows)
    if not is_list(first):
        if any(isinstance(row, str) for row in rows):
            return _DOCUMENT_INDEX, len(rows), {"text": rows}, None
        _check_shape((len(rows),))
    if hasattr(first, "_fields"):
        _check_row_types(rows, type(first), Message(t"a {type(first).__name__}"))
        return _convert_columns(zip(first._fields, map(list, zip(*rows, strict=True)), strict=True))
    return _convert_lists(rows)


def _convert_dicts(rows: list[Any]) -> _Contents:
    keys = dict.fromkeys(chain.from_iterable(rows))
    aliases = find_key_aliases(keys, rows) if len(keys) > len(rows[0]) else {}
    names = [key for key in keys if key not in aliases] if aliases else keys
    _check_names(list(map(str, names)))
    columns = {str(key): [row.get(key) for row in rows] for key in names}
    for alias, key in aliases.items():
        columns[str(key)] = [row.get(alias, cell) for row, cell in zip(rows, columns[str(key)], strict=True)]
    return ColumnIndex(columns, "named"), len(rows), columns, None


def _check_row_types(rows: list[Any], row_type: Any, type_name: str) -> None:
    if not all(issubclass(actual_type, row_type) for actual_type in set(map(type, rows))):
        raise _create_row_type_error(
            next(index for index, row in enumerate(rows) if not isinstance(row, row_type)), type_name
        )


def _create_row_type_error(row: int, type_name: str) -> DataError:
    return DataError(t"Row {row + 1:,} (index {row}) of X is not {type_name}, as others are.\n{_INPUT_REMEDY}")


def _convert_lists(rows: list[Any]) -> _Contents:
    lists = list(filter(is_list, rows))
    widths = set(map(len, lists))
    if all(issubclass(cell_type, str) for cell_type in set(map(type, chain.from_iterable(lists[:1000])))):
        field_count = widths.pop() if len(widths) == 1 and len(lists) == len(rows) else 0
        return ColumnIndex(["text"], "texts", field_count), len(rows), {"text": rows}, None
    if len(lists) < len(rows):
        raise _create_row_type_error(
            next(index for index, row in enumerate(rows) if not is_list(row)), Message("a list")
        )
    if len(widths) > 1:
        row = next(index for index, row in enumerate(rows) if len(row) != len(rows[0]))
        raise DataError(
            t"Row {row + 1:,} (index {row}) of X has {len(rows[row]):,} cells, but the first has "
            t"{len(rows[0]):,}.\nGive every row one cell for each column, with None for a blank."
        )
    if all(isinstance(cell, int | float | complex | np.number | np.bool_) for cell in rows[0]):
        try:
            if (array := np.array(rows)).dtype.kind in "biufc":
                return _convert_array(_convert_to_numpy(array))
        except ValueError:
            pass  # a later cell is itself a list
    columns = dict(zip(generate_column_names(len(rows[0])), map(list, zip(*rows, strict=True)), strict=True))
    return ColumnIndex(len(columns), "array"), len(rows), columns, None
