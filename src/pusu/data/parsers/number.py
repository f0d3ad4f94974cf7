"""Number cells in any common notation: 1234.5, "1.234,5", "$1,234.50", "(12)", "45%", "N/A"."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import islice
from numbers import Real
from string.templatelib import Template
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from pusu.data.cells import (
    MAX_LOOP_CELLS,
    CellError,
    Cells,
    convert_to_list,
    factorize_cells,
    fill_nulls,
    get_cell,
    get_string_buffers,
    get_validity_mask,
    is_string_array,
    match_pattern,
    normalize_cells,
    take_cells,
    wrap_string_buffers,
)
from pusu.data.parsers.category import BOOLEAN_DIGITS, convert_to_text
from pusu.data.parsers.text import read_texts
from pusu.formatting import quote_value
from pusu.messages import Parameter

MISSING_NUMBERS = {"", "?", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat"}
MISSING_NUMBERS |= {"null", "none", "nil", "\\n", "missing", "unknown", "无", "空", "缺失", "未知"}

type DecimalResolver = Callable[[str], str]
"""Returns a column's decimal mark, given an unambiguous cell ('1,5') or else an ambiguous one ('1,234')."""

_CURRENCY = (
    r"(?:(?:US|HK|NT|NZ|MX|[ACRS])?\$|[€£¥₹₩₽₺₴₪₫₱฿元円원]|zł|Kč|Ft|lei|(?:kr|Rs|руб|грн)\.?"
    r"|USD|EUR|GBP|CNY|RMB|JPY|CHF|CAD|AUD|HKD|INR|BRL|PLN|CZK|HUF|SEK|NOK|DKK)"
)
_SCALE_EXPONENTS = {"%": "e-2", "万": "e4", "萬": "e4", "亿": "e8", "億": "e8"}
_FORMATTED_NUMBER = re.compile(
    rf"(?P<sign>[-+]?) ?(?:{_CURRENCY} *(?P<late_sign>[-+]?))?"
    r"(?P<digits>[0-9.,](?:[0-9.,' ]*[0-9.,])?)(?P<power>[eE][-+]?[0-9]+)?"
    r"(?:(?<=[.,])[-–]{1,2}|(?P<last_sign>-))?"  # the dash of "632,-" means zero cents
    rf"(?: ?(?P<scale>[{''.join(_SCALE_EXPONENTS)}]))?(?:(?<!%) ?{_CURRENCY})?"
)
# Excel's Accounting format writes zero as a dash, and leaves the currency outside a negative's brackets.
_ACCOUNTING_ZERO = re.compile(rf"{_CURRENCY} *[-–]|[-–] *{_CURRENCY}").fullmatch
_BRACKETED = re.compile(rf"(?:{_CURRENCY} *)?\((.*)\)(?: ?{_CURRENCY})?").fullmatch
# The patterns below are used by both `re` and Arrow's RE2, so they use only the common syntax.
_DIGIT_PATTERNS = {
    ".": r"(?:[0-9]+|[1-9][0-9]{0,2}(?:[,' ][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})"
    r"(?:\.[0-9]*)?|\.[0-9]+",
    ",": r"(?:[0-9]+|[1-9][0-9]{0,2}(?:[.' ][0-9]{3})+)(?:,[0-9]*)?|,[0-9]+",
}
_AFFIX = r"(?:[^0-9.,]|[^0-9., ]\.)*"  # the point in "kr." is not a decimal mark
_AMBIGUOUS_NUMBER = rf"^{_AFFIX}[1-9][0-9]{{0,2}}[.,][0-9]{{3}}{_AFFIX}$"
_MARK = r"[.,][0-9]"
_HAS_MARK = re.compile(_MARK).search
_DIGIT_MATCHERS = {mark: re.compile(pattern).fullmatch for mark, pattern in _DIGIT_PATTERNS.items()}
_CELL_PATTERNS = {mark: rf"^[^0-9.,]*(?:{pattern})[^0-9.,]*$" for mark, pattern in _DIGIT_PATTERNS.items()}
_SEPARATOR_TRANSLATIONS = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}
_UNAMBIGUOUS_FLOAT = re.compile(r"[-+]?(?:[0-9]+|(?:0|[0-9]{4,})\.[0-9]+|[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,}))").fullmatch
_DURATION = re.compile(r"(-?[0-9]+) days?,? \+?([0-9]{1,2}):([0-9]{2}):([0-9]{2}(?:\.[0-9]+)?)").fullmatch
_INFINITY = re.compile(r"[-+]?inf(?:inity)?").fullmatch


def parse_candidates(text: str) -> dict[str, float]:
    """The value under each valid decimal mark: two for '1,234', one for '1,5', none for a word."""
    text = text.strip()
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("’", "'")
    bracketed = "(" in text and _BRACKETED(text)
    match = _FORMATTED_NUMBER.fullmatch(bracketed[1] if bracketed else text)
    if not match:
        return dict.fromkeys(_DIGIT_PATTERNS, 0.0) if _ACCOUNTING_ZERO(text) else {}
    sign = match["sign"] + (match["late_sign"] or "") + (match["last_sign"] or "") + "-" * bool(bracketed)
    if len(sign) > 1 or (match["power"] and match["scale"]):
        return {}
    digits = match["digits"]
    exponent = match["power"] or _SCALE_EXPONENTS.get(match["scale"], "")
    marks = [mark for mark, matches in _DIGIT_MATCHERS.items() if matches(digits)]
    if match["power"] and len(marks) == 2 and not digits.isdigit():
        marks = ["," if "," in digits else "."]  # a mantissa has no thousands separator
    return {mark: float(f"{sign}{digits.translate(_SEPARATOR_TRANSLATIONS[mark])}{exponent}") for mark in marks}


def get_default_mark(text: str) -> str:
    return "," if list(parse_candidates(text)) == [","] else "."


def parse_number(value: Any, resolve_mark: DecimalResolver = get_default_mark) -> float | None:
    """NaN if `value` is missing, and None if it is not a number."""
    if type(value) is float:
        return value
    if not isinstance(value, str):
        if isinstance(value, int | Real | Decimal | np.bool_) and not isinstance(value, np.timedelta64):
            try:
                return float(value)
            except OverflowError:
                return -math.inf if value < 0 else math.inf
        value = convert_to_text(value)
    if _UNAMBIGUOUS_FLOAT(value):
        return float(value)
    if candidates := parse_candidates(value):
        return candidates[resolve_mark(value)] if len(set(candidates.values())) == 2 else candidates.popitem()[1]
    word = value.strip().lower()
    if word in MISSING_NUMBERS:
        return math.nan
    if duration := _DURATION(word):
        return 86400 * float(duration[1]) + 3600 * int(duration[2]) + 60 * int(duration[3]) + float(duration[4])
    return float(BOOLEAN_DIGITS.get(word, word)) if word in BOOLEAN_DIGITS or _INFINITY(word) else None


def suggest_category_kind(column: str) -> Template:
    return t"Fix the cell or leave it blank, or train with {Parameter('kinds', {column: 'category'})}."


def _create_number_error(value: Any, row: int = 0) -> CellError:
    return CellError(t"holds numbers, but this cell is {quote_value(value)}", suggest_category_kind, row, str(value))


def _reject_ambiguous_number(text: str) -> str:
    raise CellError(t"holds {quote_value(text)}, whose decimal mark is ambiguous", suggest_category_kind)


def read_number(value: Any) -> float:
    """Parse one cell without its column. Raises CellError if it is not a number or its decimal mark is ambiguous."""
    number = value if type(value) is float else parse_number(value, _reject_ambiguous_number)
    if number is None:
        raise _create_number_error(value)
    return number


def detect_decimal_marks(cells: Cells) -> str | None:
    """The decimal mark of the unambiguous cells; both marks if they disagree."""
    return "".join(map(get_default_mark, _iterate_mark_examples(normalize_cells(cells)))) or None


def find_ambiguous_number(cells: Cells) -> str | None:
    """The first cell whose value depends on the decimal mark."""
    texts = filter(
        re.compile(_AMBIGUOUS_NUMBER).match, (cell for cell in convert_to_list(cells) if isinstance(cell, str))
    )
    return next((text for text in texts if len(parse_candidates(text)) == 2), None)


def _iterate_mark_examples(cells: Cells) -> Iterator[str]:
    """The first cell that determines a decimal mark, such as '1,5' or '1,234.5'; then the first with the other mark."""
    if first := _find_unambiguous_cell(cells):
        yield first
        mark = get_default_mark(first)
        if is_string_array(cells):
            other_cells = convert_to_list(
                take_cells(cells, np.flatnonzero(~match_pattern(cells, _CELL_PATTERNS[mark])))
            )
        else:
            matches = re.compile(_CELL_PATTERNS[mark]).match
            other_cells = [cell for cell in convert_to_list(cells) if isinstance(cell, str) and not matches(cell)]
        yield from islice((cell for cell in other_cells if _is_unambiguous(cell) and get_default_mark(cell) != mark), 1)


def _find_unambiguous_cell(cells: Cells) -> str | None:
    if isinstance(cells, list | pa.UnionArray):
        return next(filter(_is_unambiguous, convert_to_list(cells)), None)
    if not is_string_array(cells):
        return None
    if first := _find_unambiguous_cell(convert_to_list(cells[:4])):
        return first
    offsets, data = get_string_buffers(cells)
    data = data[offsets[0] : offsets[-1]]
    if np.count_nonzero(_is_mark(data)) == len(_find_simple_ambiguous_rows(cells)):
        return None
    has_mark = match_pattern(cells, _MARK)
    if has_mark.any():
        has_mark &= ~match_pattern(cells, _AMBIGUOUS_NUMBER)
    rows = np.flatnonzero(has_mark)
    chunks = (convert_to_list(take_cells(cells, chunk)) for chunk in np.split(rows, [MAX_LOOP_CELLS]))
    return next(filter(None, map(_find_unambiguous_cell, chunks)), None)


def _is_unambiguous(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_HAS_MARK(cell)) and len(parse_candidates(cell)) == 1


def _is_mark(data: np.ndarray) -> np.ndarray:
    return (data == ord(".")) | (data == ord(","))


def _find_simple_ambiguous_rows(cells: pa.Array) -> np.ndarray:
    """The rows of the form '12.345'. It avoids a slow regex, since a column with three decimals has only such rows."""
    offsets, data = get_string_buffers(cells)
    rows = np.flatnonzero((np.diff(offsets) >= 5) & get_validity_mask(cells))
    starts, ends = offsets[rows], offsets[rows + 1]
    starts = starts + (data[starts] == ord("-"))
    is_ambiguous = (ends - starts <= 7) & _is_mark(data[ends - 4]) & (data[starts] > ord("0"))
    for digits in (data[starts], data[ends - 2], data[ends - 1]):
        is_ambiguous &= (digits >= ord("0")) & (digits <= ord("9"))
    return rows[is_ambiguous]


def parse_numbers(cells: Cells, resolve_mark: DecimalResolver = get_default_mark) -> tuple[np.ndarray, np.ndarray]:
    """The values, with NaN for missing or invalid cells; and the indices of the invalid cells.

    `resolve_mark` is called with one cell for each decimal mark that `cells` determine. If they determine none, it is
    called with an ambiguous cell.
    """
    cells = normalize_cells(cells)
    no_rows = np.empty(0, np.intp)
    if isinstance(cells, np.ndarray) and cells.dtype.kind != "M":
        return cells, no_rows
    if isinstance(cells, list) and len(cells) > MAX_LOOP_CELLS:
        types = set(map(type, cells))
        if types <= {float, int, type(None)}:
            try:
                return np.array(cells, np.float64), no_rows
            except OverflowError:
                pass
        elif types <= {str, type(None)}:
            cells = wrap_string_buffers(*read_texts(cells)[:2])
    if isinstance(cells, pa.Array):
        if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            doubles = cells if cells.type == pa.float64() else cells.cast(pa.float64(), safe=False)
            return fill_nulls(doubles, np.float64, np.nan), no_rows
        if pa.types.is_decimal(cells.type):
            cells = cells.cast(pa.string())
            return fill_nulls(cells.cast(pa.float64()), np.float64, np.nan), no_rows
        if is_string_array(cells) and len(cells) > MAX_LOOP_CELLS:
            return _parse_strings(cells, resolve_mark)
    return _parse_distinct(cells, np.arange(len(cells)), resolve_mark, None)


def read_numbers(cells: Cells, resolve_mark: DecimalResolver = get_default_mark) -> np.ndarray:
    values, invalid = parse_numbers(cells, resolve_mark)
    if len(invalid):
        row = int(invalid[0])
        raise _create_number_error(get_cell(cells, row), row)
    return values


def _parse_distinct(
    cells: Cells, rows: np.ndarray, resolve_mark: DecimalResolver, mark: str | None
) -> tuple[np.ndarray, np.ndarray]:
    distinct = factorize_cells(cells)

    def resolve_mark_once(text: str) -> str:
        nonlocal mark
        mark = mark or _resolve_cell_mark(resolve_mark, text, cells, rows)
        return mark

    for text in _iterate_mark_examples(distinct.values):
        resolved_mark = _resolve_cell_mark(resolve_mark, text, cells, rows)
        mark = mark or resolved_mark
    values = [*(parse_number(value, resolve_mark_once) for value in distinct.values), math.nan]
    invalid = np.array([value is None for value in values])
    return np.array(values, np.float64)[distinct.codes], rows[invalid[distinct.codes]]


def _parse_strings(cells: pa.Array, resolve_mark: DecimalResolver) -> tuple[np.ndarray, np.ndarray]:
    offsets, data = get_string_buffers(cells)
    text = data[offsets[0] : offsets[-1]].tobytes()
    if b" " in text:
        cells = pc.ascii_trim_whitespace(cells)
        offsets, data = get_string_buffers(cells)
        text = data[offsets[0] : offsets[-1]].tobytes()
    mark = _resolve_column_mark(cells, resolve_mark) if b"." in text or b"," in text else "."
    is_valid = (offsets[1:] > offsets[:-1]) & get_validity_mask(cells)
    # A failing cast is slow, so it is attempted only if the cells contain nothing but numeric characters.
    if not text.translate(None, b"0123456789+-eE" + mark.encode()):
        stripped = wrap_string_buffers(
            offsets - offsets[0], text.replace(b",", b"."), None if is_valid.all() else is_valid
        )
        try:
            return fill_nulls(stripped.cast(pa.float64()), np.float64, np.nan), np.empty(0, np.intp)
        except pa.ArrowInvalid:
            pass
    is_simple = match_pattern(cells, rf"^-?[$€£¥]?(?:{_DIGIT_PATTERNS[mark]})(?: ?[€%元])?$")
    stripped = take_cells(cells, np.flatnonzero(is_simple))
    replacements = dict.fromkeys("' $€£¥元", "") | {"%": "e-2"} | ({",": ""} if mark == "." else {".": "", ",": "."})
    for old, new in replacements.items():
        if old.encode() in text:
            stripped = pc.replace_substring(stripped, old, new)
    values = np.full(len(cells), np.nan)
    values[is_simple] = fill_nulls(stripped.cast(pa.float64()), np.float64, np.nan)
    other_rows = np.flatnonzero(is_valid & ~is_simple)
    values[other_rows], invalid = _parse_distinct(take_cells(cells, other_rows), other_rows, resolve_mark, mark)
    return values, invalid


def _resolve_column_mark(cells: pa.Array, resolve_mark: DecimalResolver) -> str:
    if text := _find_unambiguous_cell(cells):
        return _resolve_cell_mark(resolve_mark, text, cells, range(len(cells)))
    rows = _find_simple_ambiguous_rows(cells[:MAX_LOOP_CELLS])
    if not len(rows) or len(parse_candidates(cells[int(rows[0])].as_py())) < 2:
        rows = np.flatnonzero(match_pattern(cells, _AMBIGUOUS_NUMBER))
    for row in map(int, rows):
        if len(parse_candidates(text := cells[row].as_py())) == 2:
            return _resolve_cell_mark(resolve_mark, text, cells, range(len(cells)))
    return "."


def _resolve_cell_mark(resolve_mark: DecimalResolver, text: str, cells: Cells, rows: np.ndarray | range) -> str:
    """`resolve_mark(text)`. A CellError gets the entry of `rows` for the first cell that equals `text`."""
    try:
        return resolve_mark(text)
    except CellError as error:
        error.row = int(rows[convert_to_list(cells).index(text)])
        raise
