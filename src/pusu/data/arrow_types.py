"""Arrow columns of nested, extension and annotated types, as flat columns of plain types.

Files and tables in memory share this, so that both give the same model.
"""

import json
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pusu.data.arrow import create_string_array
from pusu.data.cells import fill_nulls, get_validity_mask

_PERIOD_UNITS = {"Y": "Y", "A": "Y", "M": "M", "D": "D", "h": "h", "H": "h", "min": "m", "T": "m", "s": "s", "S": "s"}
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")


class LeafColumn(NamedTuple):
    """A column of a table, or a field of one of its struct columns."""

    name: str  # "user.age"
    root_index: int
    path: tuple[int, ...]  # the field's index at each level of struct
    period_frequency: str | None
    class_names: list[str] | None

    def extract_array(self, root: pa.Array) -> pa.Array:
        array = root
        for index in self.path:
            array = array.flatten()[index]
        if self.period_frequency:
            return _format_periods(array, self.period_frequency)
        if self.class_names and pa.types.is_integer(_get_item_type(array.type)):
            return _resolve_class_names(array, self.class_names)
        return convert_array(array)


def iterate_leaf_columns(schema: pa.Schema) -> Iterator[LeafColumn]:
    features = _parse_json((schema.metadata or {}).get(b"huggingface"), "info", "features")
    for index, field in enumerate(schema):
        if not field.name.startswith("__index_level_"):  # pandas stores the row numbers of a filtered frame there
            yield from _iterate_leaves(field, field.name, index, (), _get_item(features, field.name))


def flatten_table(table: pa.Table | pa.RecordBatch) -> list[tuple[str, Any]]:
    """The name and array of each leaf column. A column that needs no conversion is not copied."""
    columns = []
    for leaf in iterate_leaf_columns(table.schema):
        array = table.column(leaf.root_index)
        if leaf.period_frequency or leaf.class_names or not is_plain_type(array.type):
            array = leaf.extract_array(array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array)
        columns.append((leaf.name, array))
    return columns


def is_plain_type(arrow_type: pa.DataType) -> bool:
    """Whether `convert_array` returns an array of `arrow_type` unchanged, and it has no fields to extract."""
    return not (
        pa.types.is_struct(arrow_type)
        or isinstance(arrow_type, pa.BaseExtensionType)
        or pa.types.is_string_view(_get_item_type(arrow_type))
    )


def convert_array(array: pa.Array) -> pa.Array:
    """Convert UUIDs to their text, and replace string views, which most Arrow kernels lack, with strings."""
    arrow_type = array.type
    if isinstance(arrow_type, pa.UuidType):
        return create_string_array([value and str(uuid.UUID(bytes=value)) for value in array.storage.to_pylist()])
    if isinstance(arrow_type, pa.JsonType | pa.Bool8Type):
        return array.storage
    if not pa.types.is_string_view(_get_item_type(arrow_type)):
        return array
    if pa.types.is_dictionary(arrow_type):
        return pa.DictionaryArray.from_arrays(array.indices, array.dictionary.cast(pa.large_string()))
    return array.cast(pa.large_list(pa.large_string()) if pa.types.is_nested(arrow_type) else pa.large_string())


def _get_item_type(arrow_type: pa.DataType) -> pa.DataType:
    """The value type of a list or dictionary; any other type is returned unchanged."""
    return getattr(arrow_type, "value_type", arrow_type)


def _iterate_leaves(
    field: pa.Field, name: str, root_index: int, path: tuple[int, ...], feature: Any
) -> Iterator[LeafColumn]:
    """`feature` is the field's description in the metadata of Hugging Face's `datasets`, or None."""
    if pa.types.is_struct(field.type):
        for index, child in enumerate(field.type):
            child_feature = _get_item(feature, child.name)
            yield from _iterate_leaves(child, f"{name}.{child.name}", root_index, (*path, index), child_feature)
        return
    feature = _get_item(feature, "feature") or feature  # a list of labels
    names = _get_item(feature, "names") if _get_item(feature, "_type") == "ClassLabel" else None
    class_names = list(map(str, names)) if isinstance(names, list) else None
    yield LeafColumn(name, root_index, path, _get_period_frequency(field), class_names)


def _get_item(mapping: Any, key: str) -> Any:
    return mapping.get(key) if isinstance(mapping, Mapping) else None


def _parse_json(document: bytes | None, *keys: str) -> Any:
    """The value at the path `keys`, or None if `document` is missing or malformed."""
    value = None
    with suppress(ValueError, RecursionError):
        value = json.loads(document or b"null")
    for key in keys:
        value = _get_item(value, key)
    return value


def _get_period_frequency(field: pa.Field) -> str | None:
    """A pandas period has an extension type if pandas has registered it, and otherwise only field metadata."""
    metadata = field.metadata or {}
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return str(field.type.freq)
    if metadata.get(b"ARROW:extension:name") == b"pandas.period" and field.type == pa.int64():
        return str(_parse_json(metadata.get(b"ARROW:extension:metadata"), "freq"))
    return None


def _format_periods(array: pa.Array, frequency: str) -> pa.Array:
    """The text of each period, as pandas prints it. The stored ordinal counts periods from 1970."""
    array = getattr(array, "storage", array)
    ordinals = fill_nulls(array, np.int64, 0)
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")
    if unit == "Q":
        texts = [f"{1970 + ordinal // 4}Q{ordinal % 4 + 1}" for ordinal in ordinals.tolist()]
    elif unit == "W" and anchor in _WEEKDAYS:
        last_days = (7 * ordinals - 4 + _WEEKDAYS.index(anchor)).astype("datetime64[D]")
        texts = [f"{last_day - 6}/{last_day}" for last_day in last_days]
    elif unit in _PERIOD_UNITS:
        suffix = ":00" * (_PERIOD_UNITS[unit] == "h")
        times = ordinals.astype(f"datetime64[{_PERIOD_UNITS[unit]}]").astype(str).tolist()
        texts = [time.replace("T", " ") + suffix for time in times]
    else:
        return array
    is_valid = get_validity_mask(array).tolist()
    return create_string_array([text if valid else None for text, valid in zip(texts, is_valid, strict=True)])


def _resolve_class_names(array: pa.Array, class_names: list[str]) -> pa.Array:
    """Replace each index with its name. An index out of range, such as the -1 of a hidden test label, is null."""
    if isinstance(array, pa.ListArray | pa.LargeListArray):
        values = _resolve_class_names(array.values, class_names)
        buffers = array.buffers()[:2]
        list_type = pa.list_ if isinstance(array, pa.ListArray) else pa.large_list
        return pa.Array.from_buffers(
            list_type(values.type), len(array), buffers, offset=array.offset, children=[values]
        )
    if not pa.types.is_integer(array.type):
        return array
    indices = fill_nulls(array.cast(pa.int64()), np.int64, -1)
    indices = np.where((indices >= 0) & (indices < len(class_names)), indices, len(class_names))
    index_array = pa.Array.from_buffers(pa.int64(), len(indices), [None, pa.py_buffer(indices)])
    return create_string_array([*class_names, None]).take(index_array)
