"""The Jinja filters and size limits of the report's templates."""

import math
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

from markupsafe import Markup

from pusu.formatting import escape_controls, format_count, format_percent, format_quantity, format_value
from pusu.inspection.explanation import Explanation
from pusu.messages import Message
from pusu.translation import get_language, load_catalog, translate_message

# These bound the file's size, whatever the size of the model and the data.
LIMITS = SimpleNamespace(
    classes=200,
    matrix_classes=20,
    large_matrix_classes=100,
    columns=40,
    level_columns=24,
    name_length=100,
    excerpt_length=600,
    segments=150,
)

SENTENCE_END = "<!--。-->"
"""Marks a Chinese full stop, after which a template's whitespace is removed. Escaped data cannot contain it."""

_MIN_SCALE = 1.0  # log odds; weaker contributions never get a full bar or a saturated color
_CONTEXT_SEGMENTS = 30


def extract_excerpt(explanation: Explanation, column: str) -> list[tuple[str, float | None]]:
    """The (text, log odds) segments of `column`. A long text is truncated around its largest contribution."""
    segments = explanation.segment_text(column)
    remaining_length, start = LIMITS.excerpt_length, 0
    if len(explanation.texts[column]) > remaining_length or len(segments) > LIMITS.segments:
        start = max(0, max(range(len(segments)), key=lambda index: abs(segments[index][1] or 0)) - _CONTEXT_SEGMENTS)
    excerpt: list[tuple[str, float | None]] = [("… ", None)] * (start > 0)
    for text, log_odds in segments[start:]:
        excerpt.append((text[:remaining_length], log_odds))
        remaining_length -= len(text)
        if remaining_length < 0 or len(excerpt) > LIMITS.segments:
            return [*excerpt, (" …", None)]
    return excerpt


def compute_scale(log_odds: Iterable[float | None]) -> float:
    """The magnitude that is drawn as a full bar or a saturated color."""
    return max([_MIN_SCALE, *(abs(value) for value in log_odds if value is not None and math.isfinite(value))])


def format_size_style(value: float, scale: float = 1.0) -> str:
    """The CSS declaration that sets a bar's length or a color's opacity."""
    return f"--size:{min(abs(value) / scale, 1) if scale else 0:.3f}"


def format_name(value: Any) -> str:
    text = translate_message(value if isinstance(value, Message) else format_value(value))
    return escape_controls(text if len(text) <= LIMITS.name_length else text[: LIMITS.name_length] + "…")


def insert_break_points(name: str) -> Markup:
    """Allows a line break after each underscore, which avoids a break inside a word."""
    return Markup("_<wbr>").join(name.split("_"))


def format_log_odds(log_odds: float) -> str:
    return f"{log_odds:+z.2f}".replace("inf", "∞").replace("-", "−")


def format_optional_percent(fraction: float | None, digits: int = 1) -> str:
    return "–" if fraction is None else format_percent(fraction, digits)


def format_interval(bounds: Iterable[float], digits: int = 1) -> str:
    low, high = (format_percent(bound, digits) for bound in bounds)
    return translate_message(t"{low} to {high}")


def format_sentence(message: str) -> str:
    """A library message, translated, with an initial capital and a full stop."""
    text = escape_controls(translate_message(message))
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "。")) else "。" if get_language() == "zh" else ".")


def translate_markup(pattern: str, *arguments: Any) -> Markup:
    """The templates' `_`. `pattern` is trusted HTML; `arguments` are escaped unless they are Markup."""
    translated = Markup(load_catalog(get_language()).gettext(pattern))
    translated += Markup(SENTENCE_END * translated.removesuffix("</b>").endswith("。"))
    values = (translate_message(value) if isinstance(value, Message) else value for value in arguments)
    return translated.format(*values) if arguments else translated


FILTERS: dict[str, Callable[..., Any]] = {
    "excerpt": extract_excerpt,
    "scale": compute_scale,
    "size_style": format_size_style,
    "name": format_name,
    "break_points": insert_break_points,
    "log_odds": format_log_odds,
    "percent": format_optional_percent,
    "number": format_count,
    "interval": format_interval,
    "sentence": format_sentence,
    "rows": lambda count: format_quantity(count, "row"),
    "labelled_rows": lambda count: format_quantity(count, "labelled row"),
    "classes": lambda count: format_quantity(count, "class"),
    "labels": lambda count: format_quantity(count, "label"),
    "rarer_values": lambda count: format_quantity(count, "rarer value"),
}
