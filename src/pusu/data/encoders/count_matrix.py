"""A whole input as one matrix of counts, stored in `FeatureBatch.counts`."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pusu.data.batch import FeatureBatch
from pusu.data.binding import Binding
from pusu.data.cells import CellError
from pusu.data.encoders.base import ColumnSpec, Encoder, Settings
from pusu.data.encoders.number import read_matrix
from pusu.data.parsers.count_matrix import read_counts
from pusu.data.raw_batch import RawBatch
from pusu.messages import Message


class CountMatrixEncoder(Encoder):
    """`width` is the number of columns, and `names` lists their names if they had any.

    `allow_negative` is set if the cells are only compared with a threshold. A negative cell is then read as 0.
    """

    description = "counts"
    json_schema: ClassVar[dict[str, Any]] = {"type": "number", "minimum": 0}
    example_cell = 1
    setting_names = ("width", "names", "allow_negative")

    def encode_columns(self, raw: RawBatch, binding: Binding, specs: list[ColumnSpec], out: FeatureBatch) -> None:
        matrix = raw.matrix
        if matrix is None or not binding.is_whole_matrix:
            matrix = read_matrix(raw, binding, list(binding.columns))
        try:
            out.counts = read_counts(matrix, specs[0].settings.get("allow_negative", False))
        except CellError as error:
            raise raw.create_error("", error, Message("the count matrix")) from None

    def encode_row(self, row: Mapping[str, Any], specs: list[ColumnSpec], out: FeatureBatch) -> None:
        raise KeyError(specs[0].name)  # the matrix's columns have to be bound first

    def accepts_settings(self, settings: Settings) -> bool:
        width = settings.get("width")
        is_valid_width = type(width) is int and 0 < width < 2**31
        return (
            is_valid_width and len(set(settings.get("names", ()))) in (0, width) and super().accepts_settings(settings)
        )
