"""Values formatted for messages, terminals and JSON. The command line imports this without NumPy or Arrow."""

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pusu.messages import Message, join_messages

UNSAFE_CHARACTERS = "\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
"""The body of a regex character class: control characters and bidirectional formatting marks."""

_UNSAFE_PATTERN = re.compile(f"[{UNSAFE_CHARACTERS}\ud800-\udfff]")


def escape_controls(text: str) -> str:
    r"""Escape the characters that a terminal would interpret: ESC becomes \x1b, a line feed \n."""
    return _UNSAFE_PATTERN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def convert_to_json(value: Any) -> Any:
    """A copy that strict JSON can represent: NaN and infinity become None; keys and other types become strings."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(key): convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json(item) for item in value]
    return value if value is None or isinstance(value, str | int) else str(value)


def dump_strict_json(value: Any) -> str:
    return json.dumps(convert_to_json(value), ensure_ascii=False)


def normalize_count(weight: float) -> float:
    """An int if `weight` is an integer up to rounding error, so that 3 rows are not written as 3.0."""
    return round(weight) if abs(weight - round(weight)) <= 1e-9 * weight else float(weight)


def format_value(value: Any) -> str:
    """A cell's value, where None is a missing one."""
    if isinstance(value, Message):  # a range, such as "10 to 66"
        return value
    return Message("(blank)") if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)


def quote_value(value: Any) -> str:
    """A user's value for a message: stripped, truncated to 60 characters, escaped and in double quotes."""
    text = str(value).strip()
    return f'"{escape_controls(text if len(text) <= 60 else text[:57] + "...")}"'


def format_percent(fraction: float, digits: int = 1) -> str:
    """Only exactly 0 and 1 are formatted as 0% and 100%."""
    resolution = 0.01 / 10**digits
    return f"{min(max(fraction, resolution), 1 - resolution):.{digits}%}" if 0 < fraction < 1 else f"{fraction:.0%}"


def format_count(count: float) -> str:
    """A row count, which weights may make fractional."""
    return f"{count:,.0f}" if count >= 100 else f"{count:.3g}"


def pluralize_noun(noun: str) -> str:
    return noun + ("es" if noun.endswith("s") else "s")


def format_quantity(count: float, noun: str) -> Message:
    """A count with its noun, such as "1 row" or "2 classes"."""
    text = format_count(count)
    return Message.from_parts(("", f" {noun if text == '1' else pluralize_noun(noun)}"), (text,))


def format_list(items: Sequence[Any], limit: int, format_item: Callable[[Any], str] = str) -> str:
    """The first `limit` items, such as "a, b and 3 more"."""
    listed = join_messages(", ", map(format_item, items[:limit]))
    return Message(t"{listed} and {len(items) - limit:,} more") if len(items) > limit else listed


def format_names(names: Sequence[Any], limit: int = 12) -> str:
    return format_list(names, limit, quote_value)


def deduplicate_names(names: Sequence[str], reserved: Iterable[str] = ()) -> list[str]:
    """A repeated or reserved name becomes "NAME (2)", "NAME (3)", ...; every other name is unchanged."""
    suffixes = dict.fromkeys(reserved, 1)
    existing, result = {*names, *suffixes}, []
    for name in names:
        suffix = suffixes.get(name, 0) + 1
        while suffix > 1 and f"{name} ({suffix})" in existing:
            suffix += 1
        suffixes[name] = suffix
        result.append(f"{name} ({suffix})" if suffix > 1 else name)
    return result
