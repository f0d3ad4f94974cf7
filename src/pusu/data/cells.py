"""Operations on the unparsed cells of one column, whether they are Arrow, NumPy or Python objects."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import timedelta
from itertools import chain, count
from string.templatelib import Template
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from pusu.data.batch import DictionaryColumn
from pusu.messages import Message

type Cells = Any
"""An Arrow array or chunked array, a 1-D NumPy array, or a list."""

ARROW_TYPES = (pa.Array, pa.ChunkedArray)
_NORMALIZED_TYPES = (list, pa.NumericArray, pa.StringArray, pa.LargeStringArray)
DURATION_TYPES = (timedelta, np.timedelta64)
_ELEMENT_BYTES = 6  # of a token or a number in a list
MAX_LOOP_CELLS = 32
"""Up to this many cells, a Python loop is faster than a vectorized call, which has a fixed cost."""


class CellError(Exception):
    """An invalid cell. `RawBatch.create_error` adds the file and column, and makes a DataError of it.

    `cause` completes 'column "amount" ...'. `remedy` is a message, or a function from the column's name to one.
    `text` is the cell, if reading it as a missing value is a remedy too.
    """

    def __init__(
        self, cause: Template | str, remedy: Template | str | Callable[[str], Template], row: int = 0, text: str = ""
    ) -> None:
        self.cause, self.remedy = Message(cause), remedy if callable(remedy) else Message(remedy)
        self.row, self.text = row, text
        super().__init__(self.cause, self.remedy)


def is_missing(value: Any) -> bool:
    """None, or the NaN, NaT or NA of any library."""
    if value is None:
        return True
    if "pandas" in sys.modules and value is getattr(sys.modules["pandas"], "NA", None):
        return True
    is_unequal = value != value  # an array or a series compares elementwise
    return isinstance(is_unequal, bool | np.bool_) and bool(is_unequal)


def is_string_array(cells: Cells) -> bool:
    return isinstance(cells, pa.StringArray | pa.LargeStringArray)


def is_categorical(cells: Cells) -> bool:
    """Whether the type is categorical: an ARFF nominal, or a pandas or Polars categorical."""
    return isinstance(cells, ARROW_TYPES) and pa.types.is_dictionary(cells.type)


def convert_to_seconds(durations: Any) -> Any:
    """`durations` is one duration or a NumPy array of them."""
    if isinstance(durations, timedelta):
        return durations / timedelta(seconds=1)
    if np.datetime_data(durations.dtype)[0] in "YM":
        durations = durations.astype("timedelta64[s]")  # NumPy cannot divide years or months by seconds
    return durations / np.timedelta64(1, "s")


def normalize_cells(cells: Cells) -> Cells:
    """Convert to a flat Arrow array, a NumPy array of numbers or times, or a list. Durations become seconds."""
    if isinstance(cells, _NORMALIZED_TYPES) and type(cells) is not pa.DurationArray:
        return cells
    if isinstance(cells, np.ndarray):
        if cells.dtype.kind == "m":
            return convert_to_seconds(cells)
        return cells if cells.dtype.kind in "biufM" else cells.tolist()
    if is_categorical(cells) and pa.types.is_nested(cells.type.value_type):
        return cells.to_pylist()  # Arrow has no cast for these
    if is_categorical(cells):
        cells = cells.cast(cells.type.value_type)
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    if pa.types.is_duration(cells.type):
        return convert_to_seconds(
            fill_nulls(cells, np.int64, np.iinfo(np.int64).min).view(f"timedelta64[{cells.type.unit}]")
        )
    return cells.cast(pa.large_string()) if pa.types.is_string_view(cells.type) else cells


def view_values(array: pa.Array, dtype: Any) -> np.ndarray:
    """A fixed-width array's values, undefined where null. Arrow's `to_numpy` would import pandas."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def _unpack_bits(buffer: pa.Buffer, array: pa.Array) -> np.ndarray:
    byte_offset, bit_offset = divmod(array.offset, 8)
    packed = np.frombuffer(buffer, np.uint8)[byte_offset:]
    return np.unpackbits(packed, count=bit_offset + len(array), bitorder="little")[bit_offset:].view(bool)


def get_validity_mask(array: pa.Array) -> np.ndarray:
    """True for each cell that is not null."""
    if array.null_count in (0, len(array)):
        return np.full(len(array), not array.null_count)
    return _unpack_bits(array.buffers()[0], array)


def match_pattern(strings: pa.Array, pattern: str) -> np.ndarray:
    """True for each cell that contains a match of the RE2 `pattern`, and False for nulls."""
    matches = pc.match_substring_regex(strings, pattern)
    return (
        _unpack_bits(matches.buffers()[1], matches) & get_validity_mask(matches) if len(matches) else np.empty(0, bool)
    )


def fill_nulls(array: pa.Array, dtype: Any, fill_value: float) -> np.ndarray:
    values = view_values(array, dtype)
    return np.where(get_validity_mask(array), values, fill_value) if array.null_count else values


def get_string_buffers(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and bytes of a string array, without copying."""
    _, offsets, data = array.buffers()
    if not len(array):
        return np.zeros(1, np.int64), np.empty(0, np.uint8)
    dtype = np.int32 if array.type == pa.string() else np.int64
    bounds = np.frombuffer(offsets, dtype, array.offset + len(array) + 1)[array.offset :]
    return bounds, np.frombuffer(data or b"", np.uint8)


def wrap_string_buffers(offsets: np.ndarray, data: Any, is_valid: np.ndarray | None = None) -> pa.Array:
    mask = None if is_valid is None else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    arrow_type = pa.string() if offsets.dtype == np.int32 else pa.large_string()
    return pa.Array.from_buffers(arrow_type, len(offsets) - 1, [mask, pa.py_buffer(offsets), pa.py_buffer(data)])


def take_cells(cells: Cells, index: np.ndarray | slice) -> Cells:
    if isinstance(index, slice) or isinstance(cells, np.ndarray):
        return cells[index]
    if isinstance(cells, list):
        return [cells[i] for i in index.tolist()]
    buffer = pa.py_buffer(np.ascontiguousarray(index, np.int64))
    if pa.types.is_string_view(cells.type):
        cells = normalize_cells(cells)
    return cells.take(pa.Array.from_buffers(pa.int64(), len(index), [None, buffer]))


def get_cell(cells: Cells, row: int) -> Any:
    return convert_to_list(cells[row : row + 1])[0]


def concatenate_cells(parts: Sequence[Cells]) -> Cells:
    """The result is a list if `parts` differ in type."""
    if len(parts) == 1:
        return parts[0]
    parts = [normalize_cells(part) for part in parts]
    if all(isinstance(part, pa.Array) and part.type == parts[0].type for part in parts):
        return pa.concat_arrays(parts)
    if all(isinstance(part, np.ndarray) and part.dtype == parts[0].dtype for part in parts):
        return np.concatenate(parts)
    return list(chain.from_iterable(map(convert_to_list, parts)))


def convert_to_list(cells: Cells) -> list[Any]:
    """Python values. A float32 becomes its shortest decimal representation, as in a CSV export."""
    cells = normalize_cells(cells)
    if isinstance(cells, list):
        return cells
    if isinstance(cells, np.ndarray):
        if cells.dtype.kind == "M":
            return cells.astype("datetime64[us]").tolist()
        is_narrow_float = cells.dtype.kind == "f" and cells.itemsize < 8
        return (cells.astype(str).astype(float) if is_narrow_float else cells).tolist()
    if pa.types.is_float32(cells.type):
        return convert_to_list(fill_nulls(cells, np.float32, np.nan))
    if pa.types.is_timestamp(cells.type):
        cells = pc.local_timestamp(cells).cast(pa.timestamp("us"), safe=False)
        return convert_to_list(fill_nulls(cells, np.int64, np.iinfo(np.int64).min).view("datetime64[us]"))
    return cells.to_pylist()


def factorize_cells(cells: Cells) -> DictionaryColumn:
    """Dictionary-encode `cells` with Python values. A null gets the code -1 or an entry in the values."""
    codes, values = dictionary_encode(cells)
    return DictionaryColumn(codes, convert_to_list(values))


def dictionary_encode(cells: Cells) -> tuple[np.ndarray, Cells]:
    """Like `factorize_cells`, but the values of an Arrow array stay in Arrow."""
    if isinstance(cells, pa.ChunkedArray) and cells.num_chunks == 1:
        cells = cells.chunk(0)
    if isinstance(cells, pa.DictionaryArray):
        codes = fill_nulls(cells.indices.cast(pa.int32()), np.int32, -1)
        codes, used_codes = drop_unused_values(DictionaryColumn(codes, range(len(cells.dictionary))))
        return codes, take_cells(normalize_cells(cells.dictionary), np.array(used_codes, np.int64))
    cells = normalize_cells(cells)
    if isinstance(cells, np.ndarray) and len(cells) > MAX_LOOP_CELLS:
        return _factorize_numbers(cells)
    if isinstance(cells, pa.Array) and len(cells) > MAX_LOOP_CELLS:
        try:
            encoded = cells.dictionary_encode()
            return fill_nulls(encoded.indices, np.int32, -1), encoded.dictionary
        except pa.ArrowNotImplementedError:
            pass  # nested and extension types
    values = convert_to_list(cells)
    index: dict[Any, int] = defaultdict(count().__next__)
    try:
        return np.fromiter(map(index.__getitem__, values), np.int32, len(values)), list(index)
    except TypeError:  # cells that cannot be hashed, such as lists
        return np.arange(len(values), dtype=np.int32), values


def _factorize_numbers(cells: np.ndarray) -> DictionaryColumn:
    if cells.dtype.kind in "biuf":
        cells = np.ascontiguousarray(cells)
        minimum, maximum = float(cells.min()), float(cells.max())
        if -(2**31) < minimum <= maximum < min(minimum + 4 * len(cells), 2**31):
            integers = cells.astype(np.intp, copy=False)
            if cells.dtype.kind != "f" or (integers == cells).all():
                shifted = integers - int(minimum) if minimum else integers
                is_present = np.bincount(shifted) > 0
                codes = (
                    shifted.astype(np.int32) if is_present.all() else (is_present.cumsum(dtype=np.int32) - 1)[shifted]
                )
                return DictionaryColumn(codes, (np.flatnonzero(is_present) + int(minimum)).astype(cells.dtype).tolist())
    values, inverse = np.unique(cells, return_inverse=True)
    return DictionaryColumn(inverse.astype(np.int32), convert_to_list(values))


def drop_unused_values(column: DictionaryColumn) -> DictionaryColumn:
    return column.take(slice(None))


def map_distinct_values(column: DictionaryColumn, parse: Callable[[Any], Any]) -> list[Any]:
    """Apply `parse` to each distinct value. A CellError gets the index of the first row that holds the value."""
    results = []
    try:
        for value in column.values:
            results.append(parse(value))
    except CellError as error:
        error.row = int(np.argmax(column.codes == len(results)))
        raise
    return results


def replace_values(column: DictionaryColumn, new_values: list[Any]) -> DictionaryColumn:
    """Replace each value with its entry in `new_values`. Equal entries are merged, and None means missing."""
    index: dict[Any, int] = {}
    codes = [-1 if value is None else index.setdefault(value, len(index)) for value in new_values]
    return DictionaryColumn(column.codes if len(index) == len(new_values) else column.recode(codes), list(index))


def estimate_cell_bytes(cells: Cells) -> np.ndarray | None:
    """The approximate size of each cell, or None if the type of `cells` cannot hold text."""
    cells = normalize_cells(cells)
    if is_string_array(cells):
        return np.diff(get_string_buffers(cells)[0])
    if isinstance(cells, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return _ELEMENT_BYTES * fill_nulls(pc.list_value_length(cells).cast(pa.int64()), np.int64, 0)
    if isinstance(cells, pa.Array) and pa.types.is_nested(cells.type):
        cells = convert_to_list(cells)
    if not isinstance(cells, list):
        return None
    try:
        sizes = map(len, cells if "".join(cells).isascii() else map(str.encode, cells))
        return np.fromiter(sizes, np.int64, len(cells))
    except TypeError, UnicodeEncodeError:  # not all are strings
        return np.fromiter(map(_estimate_bytes, cells), np.int64, len(cells))


def _estimate_bytes(cell: Any) -> int:
    if isinstance(cell, str):
        return len(cell) if cell.isascii() else len(cell.encode(errors="replace"))
    return _ELEMENT_BYTES * len(cell) if isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) == 1 else 0
