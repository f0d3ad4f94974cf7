"""Category columns, dictionary-encoded in `FeatureBatch.categories`."""

from collections.abc import Container, Mapping
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from pusu.data.batch import DictionaryColumn, FeatureBatch
from pusu.data.binding import Binding
from pusu.data.encoders.base import ColumnSpec, Encoder, Settings
from pusu.data.parsers.category import convert_to_text, read_categories, read_category
from pusu.data.profile import ColumnProfile
from pusu.data.raw_batch import RawBatch
from pusu.messages import Message


@lru_cache(maxsize=4096)
def encode_category(text: str | None, is_boolean: bool = False) -> DictionaryColumn:
    """A column of one cell. It can be cached because values repeat and no caller modifies the result."""
    value = read_category(text, is_boolean)
    if value is None:
        return DictionaryColumn(np.array((-1,), np.int32), [])
    return DictionaryColumn(np.zeros(1, np.int32), [value])


class CategoryColumnEncoder(Encoder):
    """`is_boolean` is set if training saw only true and false. The values 1 and 0 are then named that way."""

    description = Message("a category")
    json_schema: ClassVar[dict[str, Any]] = {"type": ["string", "number", "boolean", "null"]}
    has_choices = True
    setting_names = ("is_boolean",)

    def encode_columns(self, raw: RawBatch, binding: Binding, specs: list[ColumnSpec], out: FeatureBatch) -> None:
        for spec in specs:
            input_name = binding.columns.get(spec.name)
            out.categories[spec.name] = raw.parse_column(input_name, read_categories, "is_boolean" in spec.settings)

    def encode_row(self, row: Mapping[str, Any], specs: list[ColumnSpec], out: FeatureBatch) -> None:
        for spec in specs:
            text = cell if type(cell := row[spec.name]) is str else convert_to_text(cell)
            out.categories[spec.name] = encode_category(text, "is_boolean" in spec.settings)

    def infer_settings(self, column: ColumnProfile, variant: str | None) -> Settings:
        return {"is_boolean": True} if not column.has_default_kind and column.is_boolean else {}

    def create_category_keys(self, name: str, settings: Settings, column_names: Container[str]) -> dict[str, int]:
        return {name: 0}

    def describe_column(self, spec: ColumnSpec) -> str:
        return Message("true or false") if "is_boolean" in spec.settings else self.description
