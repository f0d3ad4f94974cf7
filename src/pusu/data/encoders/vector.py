"""Vector columns, stored in `FeatureBatch.arrays` as float32 rows, with a row of NaN for a missing cell."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar

from pusu.data.batch import FeatureBatch
from pusu.data.binding import Binding
from pusu.data.cells import CellError
from pusu.data.encoders.base import ColumnSpec, Encoder, Settings
from pusu.data.limits import MAX_VECTOR_WIDTH
from pusu.data.parsers.vector import read_vector, read_vectors
from pusu.data.profile import ColumnProfile
from pusu.data.raw_batch import RawBatch
from pusu.errors import DataError
from pusu.formatting import quote_value
from pusu.messages import Message


def is_valid_width(width: Any) -> bool:
    return type(width) is int and 0 < width <= MAX_VECTOR_WIDTH


class VectorColumnEncoder(Encoder):
    """`vector_width` is the length of every vector: the most common one in the sample."""

    description = Message("a vector")
    json_schema: ClassVar[dict[str, Any]] = {"type": ["array", "string", "null"], "items": {"type": "number"}}
    setting_names = ("vector_width",)

    def encode_columns(self, raw: RawBatch, binding: Binding, specs: list[ColumnSpec], out: FeatureBatch) -> None:
        for spec in specs:
            input_name = binding.columns.get(spec.name)
            out.arrays[spec.name] = raw.parse_column(input_name, read_vectors, spec.settings["vector_width"])

    def encode_row(self, row: Mapping[str, Any], specs: list[ColumnSpec], out: FeatureBatch) -> None:
        for spec in specs:
            out.arrays[spec.name] = read_vectors([row[spec.name]], spec.settings["vector_width"])

    def infer_settings(self, column: ColumnProfile, variant: str | None) -> Settings:
        widths = Counter[int]()
        for cell in column.examples:
            with suppress(CellError):  # encoding reports it, with its location
                widths[len(vector) if (vector := read_vector(cell)) is not None else 0] += 1
        width = max(widths, key=widths.__getitem__, default=0)
        if not is_valid_width(width):
            raise DataError(
                t"Column {quote_value(column.name)} does not hold vectors of 1 to {MAX_VECTOR_WIDTH:,} numbers.\n"
                t"Give it another kind, or reduce the vectors' length."
            )
        return {"vector_width": width}

    def accepts_settings(self, settings: Settings) -> bool:
        return is_valid_width(settings.get("vector_width")) and super().accepts_settings(settings)

    def describe_column(self, spec: ColumnSpec) -> str:
        return Message(t"a vector of {spec.settings['vector_width']:,} numbers")
