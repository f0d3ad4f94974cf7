"""Category cells: one normalized string for each value, whatever its file format or library."""

import re
import unicodedata
from datetime import datetime, time
from decimal import Decimal
from string import ascii_letters, digits
from typing import Any

import numpy as np
import pyarrow as pa

from pusu.data.arrow import create_string_array
from pusu.data.batch import MAX_UNPACKED_VALUES, DictionaryColumn, PackedStrings, StringColumn
from pusu.data.cells import (
    DURATION_TYPES,
    Cells,
    concatenate_cells,
    convert_to_list,
    convert_to_seconds,
    dictionary_encode,
    fill_nulls,
    get_string_buffers,
    get_validity_mask,
    is_missing,
    is_string_array,
    match_pattern,
    replace_values,
    take_cells,
)

BOOLEAN_DIGITS = {"true": "1", "false": "0"}
_BOOLEAN_WORDS = {digit: word for word, digit in BOOLEAN_DIGITS.items()}
# "NA" and "None" are excluded because they are often valid values (North America, no add-on).
MISSING_CATEGORIES = frozenset(["", "?", "nan", "NaN", "null", "NULL", "\\N", "<NA>", "#N/A"])
# Full-width letters and digits, which input methods produce, and the no-break space.
_ASCII_TRANSLATION = {ord(character) + 0xFEE0: character for character in ascii_letters + digits} | {0xA0: " "}
# Leading zeros and other trailing zeros are kept, since version 1.10 is not version 1.1.
_INTEGER = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:\.0+|,00?)")
_DECIMAL_COMMA = re.compile(r"-?(?:0|[1-9][0-9]*),[0-9]{1,2}")
_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+(?:e-[0-9]+)?")
_MISSING_PATTERN = "|".join(map(re.escape, sorted(MISSING_CATEGORIES)))
_UNNORMALIZED = rf"[^ -~一-鿿]|^ | $|^(?:(?i:true|false)|-?[0-9]+,[0-9]+|{_FRACTION.pattern}|{_MISSING_PATTERN})$"


def convert_to_text(value: Any) -> str:
    """The text of `value` in a text file; '' if it is missing."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if is_missing(value):
        return ""
    if isinstance(value, DURATION_TYPES):
        value = convert_to_seconds(value)
    if isinstance(value, Decimal):
        return format(value, "f")  # str gives 0E-9
    if isinstance(value, float | np.floating):
        number = float(value)
        return str(int(number)) if abs(number) < 2.0**63 and number.is_integer() else str(value)
    if isinstance(value, np.ndarray) and not value.ndim:
        return convert_to_text(value[()])
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value.replace(tzinfo=None))
    return str(value)


def normalize_category(value: Any) -> str:
    """1, 1.0, '1', ' 1.0 ', '１', True and 'TRUE' are all '1'; '01' stays '01'."""
    text = (value if type(value) is str else convert_to_text(value)).strip()
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.encode(errors="replace").decode().translate(_ASCII_TRANSLATION))
    if not text[-1:].isdigit():
        return BOOLEAN_DIGITS.get(text.lower(), text)
    if match := _INTEGER.fullmatch(text):
        return "0" if match[1] == "-0" else match[1]
    if len(text) > 9 and _FRACTION.fullmatch(text):
        return _shorten_float32(text)
    return text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text


def _shorten_float32(text: str) -> str:
    """Restore the shortest text of a float32 that was cast to float64: a pandas row has 0.10000000149011612 for 0.1."""
    number = float(text)
    is_float32 = str(number) == text and float(float32 := np.float32(number)) == number
    return str(float(str(float32))) if is_float32 else text


def read_category(value: Any, is_boolean: bool = False) -> str | None:
    """None for a missing value. With `is_boolean`, 1 and 0 become 'true' and 'false'."""
    text = normalize_category(value)
    return None if text in MISSING_CATEGORIES else _BOOLEAN_WORDS.get(text, text) if is_boolean else text


def read_categories(cells: Cells, is_boolean: bool = False) -> DictionaryColumn:
    codes, values = dictionary_encode(cells)
    if len(values) <= MAX_UNPACKED_VALUES or is_boolean:
        values = convert_to_list(values)
        return replace_values(DictionaryColumn(codes, values), [read_category(value, is_boolean) for value in values])
    encoded = _normalize_values(values).dictionary_encode()
    offsets, data = get_string_buffers(encoded.dictionary)
    codes = DictionaryColumn(codes, values).recode(fill_nulls(encoded.indices, np.int32, -1))
    return DictionaryColumn(codes, PackedStrings(StringColumn(offsets, data)))


def _normalize_values(values: Cells) -> pa.Array:
    """Apply `read_category`, but only to the values that it may change, since there may be a million."""
    if not is_string_array(values):
        values = create_string_array(
            [value if type(value) is str else convert_to_text(value) for value in convert_to_list(values)]
        )
    values = values.cast(pa.large_string())
    values.validate(full=True)
    rows = np.flatnonzero(match_pattern(values, _UNNORMALIZED) | ~get_validity_mask(values))
    if not len(rows):
        return values
    normalized = create_string_array(list(map(read_category, convert_to_list(take_cells(values, rows))))).cast(
        values.type
    )
    index = np.arange(len(values))
    index[rows] = np.arange(len(rows)) + len(values)
    return take_cells(concatenate_cells([values, normalized]), index)
