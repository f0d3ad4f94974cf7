"""Vectorized formatting of Arrow columns as text."""

from collections.abc import Iterable
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from pusu.data.arrow import create_string_array, format_cell
from pusu.data.cells import get_string_buffers
from pusu.formatting import dump_strict_json

type Batches = Iterable[pa.RecordBatch]


@cache
def create_scalar(text: str) -> pa.Scalar:
    return create_string_array([text])[0]


def join_cells(*parts: pa.Array | str, separator: str = "") -> pa.Array:
    """The element-wise concatenation of `parts`; a str is repeated in every row."""
    arguments = (create_scalar(part) if isinstance(part, str) else part for part in (*parts, separator))
    return pc.binary_join_element_wise(*arguments)


def join_lists(lists: pa.ListArray, separator: str) -> pa.Array:
    return pc.binary_join(
        pa.ListArray.from_arrays(lists.offsets, format_column(lists.values)), create_scalar(separator)
    )


def concatenate_bytes(cells: pa.Array) -> bytes:
    offsets, data = get_string_buffers(cells)
    return data[offsets[0] : offsets[-1]].tobytes()


def is_number_type(arrow_type: pa.DataType) -> bool:
    return pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type) or pa.types.is_decimal(arrow_type)


def format_column(column: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(column.type):
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+($|[-+Z])", r"\1")
    try:
        cells = column.cast(pa.string())
    except pa.ArrowException:  # lists, structs and bytes that are not text
        return create_string_array([None if value is None else dump_strict_json(value) for value in column.to_pylist()])
    if pa.types.is_decimal(column.type) and b"E" in concatenate_bytes(cells):  # Arrow formats a zero as 0E-9
        return create_string_array([None if value is None else format(value, "f") for value in column.to_pylist()])
    # Arrow formats a phone number as 1.38e+10.
    if pa.types.is_floating(column.type) and b"+" in concatenate_bytes(cells):
        return create_string_array(
            [format_cell(float(cell)) if cell and "+" in cell else cell for cell in cells.to_pylist()]
        )
    return cells
