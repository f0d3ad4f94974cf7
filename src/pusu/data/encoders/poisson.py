"""Poisson columns: non-negative integers, stored in `FeatureBatch.arrays` as float64, with NaN for missing."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.binding import Binding
from pusu.data.cells import CellError, Cells, get_cell
from pusu.data.encoders.base import ColumnSpec, Encoder
from pusu.data.parsers.category import convert_to_text
from pusu.data.parsers.number import DecimalResolver, read_number, read_numbers
from pusu.data.raw_batch import RawBatch
from pusu.formatting import quote_value
from pusu.messages import Message, Parameter

MAX_COUNT = 2**53
"""The largest value up to which float64 represents every integer."""


def _create_count_error(cell: Any, row: int = 0) -> CellError:
    return CellError(
        t"holds counts, but this cell is {quote_value(convert_to_text(cell))}",
        lambda column: (
            t"A count is an integer from 0 to 2^53. "
            t"Fix the cell or leave it blank, or train with {Parameter('kinds', {column: 'number'})}."
        ),
        row,
    )


def _read_counts(cells: Cells, resolve_mark: DecimalResolver) -> np.ndarray:
    # Adding 0 turns -0.0 into 0.0, so that equal rows have equal bytes.
    counts = np.add(read_numbers(cells, resolve_mark), 0.0, dtype=np.float64)
    is_invalid = (counts < 0) | (counts > MAX_COUNT) | (counts > np.floor(counts))  # false for NaN
    if is_invalid.any():
        row = int(np.argmax(is_invalid))
        raise _create_count_error(get_cell(cells, row), row)
    return counts


class PoissonColumnEncoder(Encoder):
    description = Message("a Poisson count")
    json_schema: ClassVar[dict[str, Any]] = {"type": ["integer", "null"], "minimum": 0, "maximum": MAX_COUNT}
    example_cell = 1

    def encode_columns(self, raw: RawBatch, binding: Binding, specs: list[ColumnSpec], out: FeatureBatch) -> None:
        input_names = [binding.columns.get(spec.name) for spec in specs]
        # Integers rarely determine the decimal mark of "1.234", so the number columns are consulted too.
        peer_columns = [*filter(None, input_names), *binding.number_columns]
        for spec, input_name in zip(specs, input_names, strict=True):
            resolve_mark = raw.create_decimal_resolver(input_name or "", peer_columns)
            out.arrays[spec.name] = raw.parse_column(input_name, _read_counts, resolve_mark)

    def encode_row(self, row: Mapping[str, Any], specs: list[ColumnSpec], out: FeatureBatch) -> None:
        for spec in specs:
            count = read_number(row[spec.name]) + 0.0
            if count < 0 or count > MAX_COUNT or count % 1 > 0:
                raise _create_count_error(row[spec.name])
            out.arrays[spec.name] = np.array((count,))

    def get_field_type(self, spec: ColumnSpec) -> str:
        return "number"
