"""Date columns, stored in `FeatureBatch.categories` as one category each for month, weekday and hour."""

from collections.abc import Container, Mapping
from typing import Any, ClassVar

from pusu.data.batch import FeatureBatch
from pusu.data.binding import Binding
from pusu.data.cells import CellError
from pusu.data.encoders.base import ColumnSpec, Encoder, Settings
from pusu.data.encoders.category import encode_category
from pusu.data.parsers.date import (
    AMBIGUOUS_ORDER,
    DATE_ORDERS,
    DATE_PARTS,
    detect_date_order,
    find_ambiguous_date,
    parse_date_candidates,
    read_date,
    read_dates,
    require_unambiguous_order,
)
from pusu.data.profile import ColumnProfile, select_spaced_indices
from pusu.data.raw_batch import RawBatch
from pusu.messages import Message

_PART_VALUES = list(DATE_PARTS.values())


def _has_time(values: list[Any]) -> bool:
    # Evenly spaced values are tested first, since a time of day usually appears among them.
    values = [*(values[index] for index in select_spaced_indices(len(values), 200).tolist()), *values]
    return any(parts.has_time for value in values for parts in parse_date_candidates(value).values())


def _infer_order(column: ColumnProfile) -> str | None:
    """The order of day, month and year, or None if no cell depends on it."""
    has_strings = any(isinstance(value, str) for value in column.distinct_cells.values)
    order = detect_date_order(column.cells) if has_strings else None
    if order in DATE_ORDERS:
        return order
    for raw in column.batches:
        if ambiguous_date := find_ambiguous_date(raw.get_cells(column.name), order == AMBIGUOUS_ORDER):
            row, text = ambiguous_date
            try:
                return require_unambiguous_order(order or raw.create_order_resolver(column.name)(text), text)
            except CellError as error:
                error.row = row
                raise raw.create_error(column.name, error) from None
    return None


class DateColumnEncoder(Encoder):
    """`order` is a key of DATE_ORDERS, set if some cell needs it. `has_time` is set if there are times of day."""

    description = Message("a date")
    json_schema: ClassVar[dict[str, Any]] = {"type": ["string", "null"], "format": "date"}
    setting_names = ("order", "has_time")

    def encode_columns(self, raw: RawBatch, binding: Binding, specs: list[ColumnSpec], out: FeatureBatch) -> None:
        for spec in specs:
            input_name = binding.columns.get(spec.name)
            resolve_order = raw.create_order_resolver(input_name or "")
            parts = raw.parse_column(input_name, read_dates, spec.settings.get("order"), resolve_order)
            out.categories |= {key: parts[index] for key, index in spec.category_keys.items()}

    def encode_row(self, row: Mapping[str, Any], specs: list[ColumnSpec], out: FeatureBatch) -> None:
        for spec in specs:
            parts = read_date(row[spec.name], spec.settings.get("order"))
            for key, index in spec.category_keys.items():
                out.categories[key] = encode_category(_PART_VALUES[index][parts[index]] if parts[index] >= 0 else None)

    def infer_settings(self, column: ColumnProfile, variant: str | None) -> Settings:
        order = variant or _infer_order(column)
        settings = {"order": order, "has_time": order == "time" or _has_time(column.distinct_cells.values)}
        return {name: value for name, value in settings.items() if value}

    def accepts_settings(self, settings: Settings) -> bool:
        return settings.get("order") in (None, *DATE_ORDERS) and super().accepts_settings(settings)

    def create_category_keys(self, name: str, settings: Settings, column_names: Container[str]) -> dict[str, int]:
        keys = {}
        for index, part in enumerate(DATE_PARTS):
            if "has_time" in settings if part == "hour" else settings.get("order") != "time":
                key = f"{name} ({part})"
                while key in column_names:
                    key += "'"
                keys[key] = index
        return keys

    def get_variant(self, spec: ColumnSpec) -> str | None:
        return spec.settings.get("order")

    def get_field_type(self, spec: ColumnSpec) -> str:
        return "datetime" if "has_time" in spec.settings else "date"

    def describe_column(self, spec: ColumnSpec) -> str:
        if "has_time" not in spec.settings:
            return self.description
        return Message("a time of day") if spec.settings.get("order") == "time" else Message("a date and time")
