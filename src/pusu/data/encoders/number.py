"""Number columns, stored together in the matrix `FeatureBatch.numbers`."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.binding import Binding
from pusu.data.cells import CellError
from pusu.data.encoders.base import ColumnSpec, Encoder
from pusu.data.parsers.number import read_number, read_numbers
from pusu.data.raw_batch import RawBatch
from pusu.messages import Message


def read_matrix(raw: RawBatch, binding: Binding, names: list[str]) -> np.ndarray:
    """The model's columns `names` as a matrix of shape (rows, len(names)). It is not copied if `raw` holds it."""
    if raw.matrix is not None and binding.is_whole_matrix:
        return raw.get_dense_matrix()
    input_names = [binding.columns[name] for name in names if name in binding.columns]
    if raw.matrix is not None:
        return raw.get_dense_matrix()[:, [raw.source.column_index.indices[name] for name in input_names]]
    matrix = np.empty((len(raw), len(names)))
    for values, input_name in zip(matrix.T, map(binding.columns.get, names), strict=True):
        if input_name is None:
            values[:] = np.nan
        else:
            values[:] = raw.parse_column(input_name, read_numbers, raw.create_decimal_resolver(input_name, input_names))
    return matrix


class NumberColumnEncoder(Encoder):
    description = Message("a number")
    json_schema: ClassVar[dict[str, Any]] = {"type": ["number", "null"]}
    example_cell = 1

    def encode_columns(self, raw: RawBatch, binding: Binding, specs: list[ColumnSpec], out: FeatureBatch) -> None:
        names = [spec.name for spec in specs]
        out.numbers = np.ascontiguousarray(read_matrix(raw, binding, names), np.float64)
        if raw.labels is not None and (is_infinite := np.isinf(out.numbers)).any():
            row, column = divmod(int(np.argmax(is_infinite)), len(names))
            error = CellError("holds infinity, or a number too large to store", "Fix the cell, or leave it blank.", row)
            raise raw.create_error(binding.columns[names[column]], error)

    def encode_row(self, row: Mapping[str, Any], specs: list[ColumnSpec], out: FeatureBatch) -> None:
        out.numbers = np.array([[read_number(row[spec.name]) for spec in specs]])
