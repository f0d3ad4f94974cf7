"""Reading a column as the time of each row, for ordering rows."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Any, Self

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from pusu.data.cells import Cells, factorize_cells, fill_nulls, is_string_array, map_distinct_values, normalize_cells
from pusu.data.parsers.category import read_categories
from pusu.data.parsers.date import OrderResolver, read_date
from pusu.data.parsers.number import parse_numbers, read_numbers
from pusu.data.raw_batch import RawBatch
from pusu.data.sampling import Sample
from pusu.data.schema import Schema
from pusu.errors import OptionError
from pusu.messages import Message, Parameter

_BIRTH_NAME = re.compile(r"birth|\bdob\b|born|生日|出生", re.IGNORECASE)
_YEAR_MONTH = re.compile(r"\d{4}[-/]\d\d?")
_ISO_MONTH = re.compile(r"(19|20)\d\d[-/](0[1-9]|1[0-2])")
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()


@dataclass(frozen=True)
class TimeColumn:
    """A column of dates, or of numbers that increase with time."""

    name: str  # in the input
    is_numeric: bool
    date_order: str | None

    @classmethod
    def select(cls, sample: Sample, schema: Schema, requested: str | None) -> Self | None:
        """The `requested` column; or else the date column with the latest median, which is nearest to the label."""
        index, date_columns = sample.source.column_index, schema.get_columns("date")
        if requested is not None:
            name = index.require_column(str(requested), sample.source.name, Message("to take times from"))
            if name not in sample.columns:
                raise OptionError(
                    t"{Parameter('time', requested)} names the target or the weight.\nName another column."
                )
            spec = next((spec for spec in schema.specs.values() if index.find_column(spec.name) == name), None)
            is_date = spec is not None and spec.name in date_columns
            is_numeric = not is_date and not len(parse_numbers(sample.get_cells(name))[1])
            return cls(name, is_numeric, spec.settings.get("order") if spec else None)
        medians = {}
        for name in date_columns or _list_month_columns(sample, schema):
            if (input_name := index.find_column(name)) and not _BIRTH_NAME.search(name):
                column = cls(input_name, False, schema.specs[name].settings.get("order"))
                times = column.read_sample(sample)
                if len(times := times[~np.isnan(times)]) >= len(sample) / 2:
                    medians[column] = np.median(times)
        return max(medians, key=medians.__getitem__, default=None)

    def read_sample(self, sample: Sample) -> np.ndarray:
        return np.concatenate([self.read_times(raw) for raw in sample.batches])

    def read_times(self, raw: RawBatch) -> np.ndarray:
        """Float64, with NaN for a missing time. A date is in seconds since 1970."""
        if self.is_numeric:
            return raw.parse_column(self.name, read_numbers, raw.create_decimal_resolver(self.name)).astype(np.float64)
        return raw.parse_column(self.name, _read_seconds, self.date_order, raw.create_order_resolver(self.name))


def _list_month_columns(sample: Sample, schema: Schema) -> list[str]:
    """The categories whose values are all months, such as 2024-03."""
    names = []
    for name in schema.get_columns("category"):
        input_name = sample.source.column_index.find_column(name)
        if input_name and _ISO_MONTH.fullmatch(str(next(iter(sample.batches[0].get_cells(input_name)[:1])))):
            values = read_categories(sample.get_cells(input_name)).values
            names += [name] * all(map(_ISO_MONTH.fullmatch, values))
    return names


def _read_seconds(cells: Cells, order: str | None, resolve_order: OrderResolver) -> np.ndarray:
    """Typed and ISO 8601 cells have a resolution of one second, and other cells of one hour."""
    cells = normalize_cells(cells)
    if isinstance(cells, pa.Array) and (is_string_array(cells) or pa.types.is_temporal(cells.type)):
        try:
            local_cells = pc.local_timestamp(cells) if pa.types.is_timestamp(cells.type) else cells
            seconds = local_cells.cast(pa.timestamp("s"), safe=False).cast(pa.int64()).cast(pa.float64(), safe=False)
            return fill_nulls(seconds, np.float64, np.nan)
        except pa.ArrowInvalid, pa.ArrowNotImplementedError:
            pass  # other notations, and times of day

    def read_cell(cell: Any) -> float:
        is_month = _YEAR_MONTH.fullmatch(text := str(cell))  # a string, or a pandas period
        parts = read_date(f"{text}{text[4]}1" if is_month else cell, order, resolve_order)
        return np.nan if parts.ordinal < 0 else 86400 * (parts.ordinal - _EPOCH_ORDINAL) + 3600 * max(parts.hour, 0)

    distinct = factorize_cells(cells)
    return np.array([*map_distinct_values(distinct, read_cell), np.nan], np.float64)[distinct.codes]
