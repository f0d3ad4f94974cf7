"""Columns that the model does not read."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pusu.data.batch import FeatureBatch
from pusu.data.binding import Binding
from pusu.data.encoders.base import ColumnSpec, Encoder
from pusu.data.raw_batch import RawBatch
from pusu.messages import Message


class IgnoredColumnEncoder(Encoder):
    description = Message("ignored")
    json_schema: ClassVar[dict[str, Any]] = {}
    setting_names = ("reason",)

    def encode_columns(self, raw: RawBatch, binding: Binding, specs: list[ColumnSpec], out: FeatureBatch) -> None:
        """An ignored column has no array."""

    def encode_row(self, row: Mapping[str, Any], specs: list[ColumnSpec], out: FeatureBatch) -> None:
        """An ignored column has no array."""
