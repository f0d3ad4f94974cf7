"""Kept columns of text converted to numbers and dates, for an output whose cells have types."""

import re
from contextlib import suppress
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pusu.data.arrow import create_number_array, create_typed_array, infer_arrow_type
from pusu.data.batch import FeatureBatch
from pusu.data.column_index import normalize_name
from pusu.data.schema import Schema

_DIGITS_AND_MARKS = r"^[-+]?[\d.,\s]*([eE][-+]?\d+)?$"  # no unit or currency, which a number cell would lose
_DATE_PATTERN = re.compile(r"^(\d{1,4})[-./](\d{1,2})[-./](\d{1,4})(?:[T ](\d{1,2}:\d\d(?::\d\d)?))?$")


def convert_kept_columns(kept: pa.RecordBatch, batch: FeatureBatch, schema: Schema) -> pa.RecordBatch:
    """Converts dates, and the model's number columns. A column stays text if any cell would lose a part, as in "5%"."""
    model_names = {normalize_name(name): name for name in schema.used_columns}
    columns = [
        _convert_column(cells, batch, schema, model_names.get(normalize_name(name)))
        if cells.type == pa.string()
        else cells
        for name, cells in zip(kept.schema.names, kept.columns, strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, kept.schema.names)


def _matches_all(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, pattern)).as_py())


def _convert_column(cells: pa.Array, batch: FeatureBatch, schema: Schema, name: str | None) -> pa.Array:
    """`name` is the column's name in the model, if the model reads it."""
    stripped = pc.utf8_trim_whitespace(cells)
    values = pc.if_else(pc.utf8_length(stripped).cast(pa.bool_()), stripped, pa.nulls(len(cells), pa.string()))
    if name in schema.number_columns and batch.numbers is not None and _matches_all(values, _DIGITS_AND_MARKS):
        numbers = batch.numbers[:, schema.number_columns.index(name)]  # parsed with the file's decimal mark
        return create_number_array(numbers, ~np.isnan(numbers))
    if _matches_all(values, _DATE_PATTERN.pattern):
        order = schema.specs[name].settings.get("order") if name else None
        with suppress(ValueError):
            dates = [text and _parse_date(text, order) for text in values.to_pylist()]
            return create_typed_array(dates, infer_arrow_type(set(map(type, dates))))
    return cells


def _parse_date(text: str, order: str | None) -> date:
    """Raises ValueError unless the year has four digits, and either comes first or `order` places the month."""
    match = _DATE_PATTERN.match(text)
    assert match is not None
    if (order := "ymd" if len(match[1]) == 4 else order if len(match[3]) == 4 else None) not in ("ymd", "dmy", "mdy"):
        raise ValueError(text)
    year, month, day = (int(match[order.index(part) + 1]) for part in "ymd")
    if not match[4]:
        return date(year, month, day)
    hour, minute, second = [*map(int, match[4].split(":")), 0][:3]
    return datetime(year, month, day, hour, minute, second)
