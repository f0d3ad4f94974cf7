"""Date cells, parsed to month, weekday and local hour. Time zones are not converted."""

import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from pusu.data.batch import DictionaryColumn
from pusu.data.cells import (
    MAX_LOOP_CELLS,
    CellError,
    Cells,
    drop_unused_values,
    factorize_cells,
    fill_nulls,
    get_cell,
    get_string_buffers,
    is_missing,
    is_string_array,
    map_distinct_values,
    normalize_cells,
)
from pusu.data.parsers.category import convert_to_text
from pusu.data.parsers.date_names import translate_date
from pusu.data.parsers.number import MISSING_NUMBERS, suggest_category_kind
from pusu.formatting import quote_value
from pusu.messages import Message, Parameter

DATE_ORDERS = {
    "dmy": Message("day first"),
    "mdy": Message("month first"),
    "ymd": Message("year first"),
    "time": Message("time alone"),
}
AMBIGUOUS_ORDER = "unclear"
"""Replaces an order if a column's two-digit years may come first or last."""
MONTHS = ["January", "February", "March", "April", "May", "June"]
MONTHS += ["July", "August", "September", "October", "November", "December"]
WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
DATE_PARTS = {"month": MONTHS, "weekday": WEEKDAYS, "hour": [str(hour) for hour in range(24)]}

type OrderResolver = Callable[[str], str]
"""Maps an ambiguous cell such as '03/04/2024' to its column's order: a key of DATE_ORDERS, or AMBIGUOUS_ORDER."""

_MONTH_NUMBERS = {name.lower()[:size]: month for month, name in enumerate(MONTHS, 1) for size in (3, 9)} | {"sept": 9}
_YEAR = r"(?P<y>\d{4}|\d\d)"
_DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th)?"
_MONTH_NAME = r"(?P<name>[a-z]{3,9})\.?"
_TIME = (
    r"(?:(?:t|,? (?:at )?|(?<=[日号일]))(?P<period>上午|下午|晚上|凌晨|中午|오전|오후|午前|午後)? ?"
    r"(?P<hour>\d\d?)(?::(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d|60)(?:[.,]\d+)?)?"
    r"|[时時点시](?: ?(?P<cjk_minute>[0-5]?\d)[分분]?(?: ?[0-5]?\d[秒초])?)?|(?= ?[ap]\.?m))"
    r" ?(?P<meridiem>[ap]\.?m\.?)?(?: ?(?:z|utc|gmt|[a-z]{1,3}t)?(?:[-+]\d\d?(?::?\d\d)?)?))?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?,? )?"
# Compiled on first use, since most files have no dates or only one format.
_DATE_PATTERNS = [
    _WEEKDAY + day + _TIME
    for day in (
        r"(?P<y>\d{4})(?P<mark>[-/.])(?P<m>\d\d?)(?P=mark)(?P<d>\d\d?)",
        r"(?P<a>\d\d?)(?P<mark>[-/])(?P<b>\d\d?)(?P=mark)(?P<y>\d{4}|\d\d?)",
        r"(?P<y>\d{4})\. ?(?P<m>\d\d?)\. ?(?P<d>\d\d?)\.?",
        r"(?P<a>\d\d?)\. ?(?P<b>\d\d?)\. ?(?P<y>\d{4})(?: ?[гр])?\.?",
        r"(?P<a>\d\d)\.(?P<b>\d\d)\.(?P<y>\d\d)",  # two digits each, to exclude version 1.2.10
        rf"{_YEAR} ?[年년] ?(?P<m>\d\d?) ?[月월] ?(?P<d>\d\d?) ?[日号일]?"
        r"(?: ?(?:(?:星期|周)[一二三四五六日天]|[月火水木金土日]曜日|[월화수목금토일]요일"
        r"|\([月火水木金土日월화수목금토일]\)))?",
        rf"{_DAY}[-/ ]?{_MONTH_NAME},?[-/ ]?{_YEAR}",
        rf"{_MONTH_NAME}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}",
        rf"(?P<y>\d{{4}})[-/ ]{_MONTH_NAME}[-/ ]{_DAY}",
        r"(?P<y>\d{4})(?P<m>\d\d)(?P<d>\d\d)",
    )
]
_UNIX_TIME = re.compile(r"1\d{9}(?:\d{3}|\.\d+)?", re.ASCII).fullmatch  # seconds or milliseconds
_SERIAL_DATE = re.compile(r"[2-6]\d{4}(?:[.,]\d+)?", re.ASCII).fullmatch  # spreadsheet day number, 1954 to 2091
_SERIAL_EPOCH = datetime(1899, 12, 30)
_YEAR_AFTER_TIME = re.compile(r"^([a-z ]+ \d\d?) (\d\d:.+) (\d{4})$")  # Mon Apr 6 22:19:45 PDT 2009
_DOTTED_TIME = re.compile(r"(?<=[./-]\d{4} )(\d\d?)\.(\d\d)(?:\.\d\d)?$")  # 14.1.2024 13.05
_TWO_DIGIT_FIELDS = re.compile(r"\D*(\d\d?)\W(\d\d?)\W(\d\d?)(?!\d)").match  # 24/06/17
_MAX_DATE_LENGTH = 80  # characters


class DateParts(NamedTuple):
    month: int  # from 0; `month` and `weekday` are -1 for a time without a date
    weekday: int  # from 0, Monday
    hour: int  # -1 if no time was given
    has_time: bool  # whether there is a time other than midnight
    ordinal: int = -1  # of the day, as in `date.toordinal`


MISSING_DATE = DateParts(-1, -1, -1, False)


def parse_date_candidates(value: Any) -> dict[str, DateParts]:
    """The parts under each valid order, or under '' if the order is irrelevant. Empty if `value` is not a date."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, date) and not is_missing(value):
        if isinstance(value, datetime):
            has_time = bool(value.hour or value.minute or value.second)
            return {"": DateParts(value.month - 1, value.weekday(), value.hour, has_time, value.toordinal())}
        return {"": DateParts(value.month - 1, value.weekday(), -1, False, value.toordinal())}
    text = convert_to_text(value).strip()
    return _parse_date_text(text) if len(text) <= _MAX_DATE_LENGTH else {}


@lru_cache(maxsize=2**15)
def _parse_date_text(text: str) -> dict[str, DateParts]:
    text = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    if text in MISSING_NUMBERS or text.startswith("0000-00-00"):
        return {"": MISSING_DATE}
    if _UNIX_TIME(text):
        return parse_date_candidates(datetime.fromtimestamp(int(text[:10]), UTC))
    if _SERIAL_DATE(text):
        timestamp = _SERIAL_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
        return parse_date_candidates(timestamp.date() if text.isdigit() else timestamp)
    text = _DOTTED_TIME.sub(r"\1:\2", _YEAR_AFTER_TIME.sub(r"\1 \3 \2", text))
    match = next(filter(None, (re.fullmatch(pattern, text, re.ASCII) for pattern in _DATE_PATTERNS)), None)
    match = match or re.fullmatch(_TIME, f" {text}", re.ASCII)
    groups = match.groupdict() if match else {}
    if not groups or ("name" in groups and groups["name"] not in _MONTH_NUMBERS):
        translated = translate_date(text)
        return _parse_date_text(translated) if translated else {}
    hour = _parse_hour(groups)
    if hour > 23:
        return {}
    if "y" not in groups:
        return {"": DateParts(-1, -1, hour, True)}
    if "a" in groups:
        first, second, third = groups["a"], groups["b"], groups["y"]
        fields = {"dmy": (third, second, first), "mdy": (third, first, second), "ymd": (first, second, third)}
    else:
        fields = {"": (groups["y"], groups.get("m") or _MONTH_NUMBERS[groups["name"]], groups["d"])}
    has_time = hour > 0 or any(int(groups[name] or 0) for name in ("minute", "second", "cjk_minute"))
    candidates = {}
    for order, (year, month, day) in fields.items():
        if len(year) > 1 and len(day) <= 2:
            century = 0 if len(year) == 4 else 1900 if year >= "69" else 2000  # the POSIX convention
            try:
                parsed = date(century + int(year), int(month), int(day))
            except ValueError:
                continue
            candidates[order] = DateParts(int(month) - 1, parsed.weekday(), hour, has_time, parsed.toordinal())
    return candidates


def _parse_hour(groups: dict[str, Any]) -> int:
    if not groups["hour"]:
        return -1
    hour, period = int(groups["hour"]), (groups["meridiem"] or "")[:1] or groups["period"]
    if not period or hour > 12 or (period == "中午" and hour > 10):
        return hour
    if period == "晚上" and hour == 12:
        return 0
    return hour % 12 + (0 if period in ("a", "上午", "凌晨", "오전", "午前") else 12)


def detect_date_order(cells: Cells) -> str | None:
    """The result of `_detect_year_first`, or else the order of the first unambiguous cell, such as '25/03/2024'."""
    texts = [
        value for value in factorize_cells(_truncate_to_hour(normalize_cells(cells))).values if isinstance(value, str)
    ]
    if order := _detect_year_first(texts):
        return order
    for text in texts:
        if len(candidates := _parse_year_last(text)) == 1 and "" not in candidates:
            return next(iter(candidates))
    return None


def _detect_year_first(texts: list[str]) -> str | None:
    """'ymd', AMBIGUOUS_ORDER, or None if the year is last.

    Most dates such as 24/06/17 are valid either way, but days vary more than years. Over a tenth of the dates must
    determine the order, so that one typo such as 31/04/24 cannot reverse it.
    """
    texts_by_fields = {match.groups(): text for text in texts if (match := _TWO_DIGIT_FIELDS(text))}
    dates = {
        fields: candidates for fields, text in texts_by_fields.items() if (candidates := parse_date_candidates(text))
    }
    if not dates or 10 * sum("ymd" not in candidates for candidates in dates.values()) > len(dates):
        return None
    first_fields, last_fields = ({int(fields[index]) for fields in dates} for index in (0, 2))
    if 10 * sum(candidates.keys() == {"ymd"} for candidates in dates.values()) > len(dates):
        return "ymd"
    if len(first_fields) >= max(len(last_fields), min(len(dates), 28) / 2):
        return None
    return "ymd" if len(last_fields) >= 28 and first_fields != {1} else AMBIGUOUS_ORDER


def _parse_year_last(value: Any) -> dict[str, DateParts]:
    return {order: parts for order, parts in parse_date_candidates(value).items() if order != "ymd"}


def find_ambiguous_date(cells: Cells, year_first: bool) -> tuple[int, str] | None:
    """The row and text of the first cell whose value depends on the order. 'ymd' counts only with `year_first`."""
    distinct = factorize_cells(_truncate_to_hour(normalize_cells(cells)))
    for code, value in enumerate(distinct.values):
        if len(set((parse_date_candidates(value) if year_first else _parse_year_last(value)).values())) > 1:
            row = int(np.argmax(distinct.codes == code))
            return row, convert_to_text(get_cell(cells, row))
    return None


def get_default_order(text: str) -> str:
    """The order of `text` if no cell determines it. Locales that separate dates with points put the day first."""
    if len(set((candidates := _parse_year_last(text)).values())) == 1:
        return next(iter(candidates))
    if re.match(r"\D*\d+\.", text):
        return "dmy"
    raise CellError(
        t"holds dates such as {quote_value(text)}, and none shows whether the day or the month comes first",
        lambda column: (
            t"Train with {Parameter('kinds', {column: 'date:dmy'})} or {Parameter('kinds', {column: 'date:mdy'})}, "
            t"or write dates as 2024-03-25."
        ),
    )


def require_unambiguous_order(order: str, text: str) -> str:
    if order == AMBIGUOUS_ORDER:
        raise CellError(
            t"holds dates such as {quote_value(text)}, and they do not show whether the year comes first or last",
            lambda column: (
                t"Train with {Parameter('kinds', {column: 'date:ymd'})}, date:dmy or date:mdy, "
                t"or write dates as 2024-03-25."
            ),
        )
    return order


def read_date(value: Any, order: str | None, resolve_order: OrderResolver = get_default_order) -> DateParts:
    candidates = parse_date_candidates(value)
    if not candidates:
        raise CellError(t"holds dates, but this cell is {quote_value(value)}", suggest_category_kind, text=str(value))
    if "" in candidates or order == "time":
        return next(iter(candidates.values()))
    if not order:
        if len(set(candidates.values())) == 1:
            return next(iter(candidates.values()))
        order = require_unambiguous_order(resolve_order(convert_to_text(value)), convert_to_text(value))
    if order not in candidates:
        raise CellError(
            t"holds dates with the {DATE_ORDERS[order]}, but this cell is {quote_value(value)}",
            "Write the column's dates in one order, or as 2024-03-25.",
        )
    return candidates[order]


def read_dates(
    cells: Cells, order: str | None, resolve_order: OrderResolver = get_default_order
) -> list[DictionaryColumn]:
    """One column for each of DATE_PARTS. `resolve_order` is called only for an ambiguous cell if `order` is None."""
    cells = normalize_cells(cells)
    part_codes = _extract_typed_parts(cells)
    if part_codes is None:
        distinct = factorize_cells(_truncate_to_hour(cells))
        try:
            dates = map_distinct_values(distinct, lambda value: read_date(value, order, resolve_order))
        except CellError as error:
            # Parse the untruncated cell, so that the message quotes the original text.
            try:
                read_date(get_cell(cells, error.row), order, resolve_order)
            except CellError as original_error:
                error.cause, error.text = original_error.cause, original_error.text
            raise
        part_codes = [distinct.recode([parts[index] for parts in dates]) for index in range(len(DATE_PARTS))]
    return [
        drop_unused_values(DictionaryColumn(codes, names))
        for codes, names in zip(part_codes, DATE_PARTS.values(), strict=True)
    ]


def _truncate_to_hour(cells: Cells) -> Cells:
    """Set minutes and seconds to zero, which leaves far fewer distinct timestamps to parse."""
    if not is_string_array(cells) or len(cells) <= MAX_LOOP_CELLS:
        return cells
    pattern = r"^((?:[^:]*[^-+0-9:])?[0-9][0-9]?):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]+)?)?($|[-+ A-Za-z])"
    return pc.replace_substring_regex(cells, pattern, r"\1:00\2")


def _extract_typed_parts(cells: Cells) -> list[np.ndarray] | None:
    if not isinstance(cells, pa.Array):
        return None
    if is_string_array(cells) and len(cells) > MAX_LOOP_CELLS:
        sizes = np.diff(get_string_buffers(cells)[0])
        iso_type = {10: pa.date32(), 19: pa.timestamp("s")}.get(int(sizes[0]))
        if iso_type is None or np.ptp(sizes) or str(cells[0])[4:5] != "-":
            return None
        try:
            cells = cells.cast(iso_type)
        except pa.ArrowInvalid:
            return None
        if fill_nulls(pc.year(cells), np.int64, 1).min() < 1:  # Arrow's calendar has a year 0
            return None
    has_time = pa.types.is_timestamp(cells.type)
    if not has_time and not pa.types.is_date(cells.type):
        return None
    month, weekday = (
        fill_nulls(pc.month(cells), np.int64, 0) - 1,
        pc.day_of_week(cells),
    )
    hour = fill_nulls(pc.hour(cells), np.int64, -1) if has_time else np.full(len(cells), -1)
    return [part.astype(np.int32) for part in (month, fill_nulls(weekday, np.int64, -1), hour)]
