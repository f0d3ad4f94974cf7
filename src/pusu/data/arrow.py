"""Converting Python values to Arrow arrays without `pa.array`, which imports pandas if it is installed."""

import datetime as dt
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

_NUMPY_TYPES = {
    pa.int64(): "int64",
    pa.float64(): "float64",
    pa.timestamp("us"): "datetime64[us]",
}


def _pack_bits(flags: Sequence[int] | np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.asarray(flags, bool), bitorder="little"))


def _create_validity_buffer(values: Sequence[Any]) -> pa.Buffer | None:
    return _pack_bits([value is not None for value in values]) if None in values else None


def _create_offset_buffer(items: Sequence[Any]) -> pa.Buffer:
    offsets = np.zeros(len(items) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, items), np.int32, len(items)), out=offsets[1:])
    return pa.py_buffer(offsets)


def create_boolean_array(flags: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), len(flags), [None, _pack_bits(flags)])


def create_number_array(values: np.ndarray, is_valid: np.ndarray | None = None) -> pa.Array:
    """Null where `is_valid` is False."""
    buffers = [None if is_valid is None else _pack_bits(is_valid), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def create_string_array(values: Sequence[str | None]) -> pa.Array:
    encoded = [value.encode(errors="replace") if value else b"" for value in values]
    buffers = [_create_validity_buffer(values), _create_offset_buffer(encoded), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def format_cell(value: object) -> str:
    """The text of a typed cell in a CSV export."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return "" if value is None else str(value)


def infer_arrow_type(types: set[type]) -> pa.DataType:
    """The Arrow type that holds values of all the Python `types`. It is string if they are incompatible."""
    types = types - {type(None)}
    if list in types:
        return pa.list_(pa.string())
    for python_types, arrow_type in (
        ({bool}, pa.bool_()),
        ({int}, pa.int64()),
        ({int, float}, pa.float64()),
        ({dt.date}, pa.date32()),
        ({dt.date, dt.datetime}, pa.timestamp("us")),
    ):
        if types and types <= python_types:
            return arrow_type
    return pa.string()


def create_typed_array(values: Sequence[Any], arrow_type: pa.DataType) -> pa.Array:
    """`values` as an array of a type that `infer_arrow_type` returned. None is null."""
    if arrow_type == pa.string():
        return create_string_array(
            [value if value is None or type(value) is str else format_cell(value) for value in values]
        )
    if pa.types.is_list(arrow_type):
        lists = [value if type(value) is list else [] if value is None else [value] for value in values]
        items = create_typed_array([item for cell in lists for item in cell], pa.string())
        return pa.Array.from_buffers(
            arrow_type, len(values), [_create_validity_buffer(values), _create_offset_buffer(lists)], children=[items]
        )
    filled_values = [0 if value is None else value for value in values]
    if arrow_type == pa.bool_():
        data = _pack_bits(filled_values)
    elif arrow_type == pa.date32():
        data = pa.py_buffer(np.array(filled_values, "datetime64[D]").astype(np.int32))
    else:
        data = pa.py_buffer(np.array(filled_values, _NUMPY_TYPES[arrow_type]).view(np.int64))
    return pa.Array.from_buffers(arrow_type, len(values), [_create_validity_buffer(values), data])


def create_column_array(values: Sequence[Any], types: set[type]) -> pa.Array:
    """A file's column, whose `values` have the Python `types`.

    As text, the number 1.125 could be parsed as 1125. A mixed column that holds such a number is therefore a union
    of every cell's text and those numbers.
    """
    cells = create_typed_array(values, infer_arrow_type(types))
    if float not in types or cells.type != pa.string():
        return cells
    ambiguous_numbers = [value if type(value) is float and str(value)[-4:-3] == "." else None for value in values]
    if not any(ambiguous_numbers):
        return cells
    type_ids = pa.Array.from_buffers(
        pa.int8(), len(ambiguous_numbers), [None, pa.py_buffer(bytes(map(bool, ambiguous_numbers)))]
    )
    return pa.UnionArray.from_sparse(type_ids, [cells, create_typed_array(ambiguous_numbers, pa.float64())])


def convert_unions_to_text(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Replace each union from `create_column_array` with its text member."""
    columns = [column.field(0) if isinstance(column, pa.UnionArray) else column for column in batch.columns]
    return pa.RecordBatch.from_arrays(columns, batch.schema.names)
