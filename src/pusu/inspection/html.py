"""Models, explanations and tables rendered for notebooks. Every user value is HTML-escaped."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from pusu.formatting import format_list, format_value
from pusu.model.model import Model

if TYPE_CHECKING:  # these modules import this one
    from pusu.inspection.conditionals import Conditionals
    from pusu.inspection.explanation import Explanation
    from pusu.inspection.summary import Inspection

MAX_ROWS = 20
_POSITIVE_RGB, _NEGATIVE_RGB = "0,114,178", "213,94,0"  # blue and orange, which are colorblind-safe


class _Markup(str):
    """HTML that is not to be escaped."""


def format_summary(model: Model) -> str:
    """A one-line summary, for repr."""
    columns = format_list([f"{name} ({model.schema.kinds[name]})" for name in model.schema.used_columns], 6)
    estimate = f"; estimated accuracy {model.estimate.accuracy:.1%}" if model.estimate else ""
    return (
        f"{model.total_weight:,.10g} rows; classes {format_list(model.classes, 6, repr)}; columns {columns}{estimate}"
    )


def render_explanation(result: Explanation) -> str:
    def render_class(label: Any, rgb: str) -> str:
        return f'<b style="color:rgb({rgb})">{escape(str(label))}</b> ({result.probabilities[label]:.1%})'

    def render_segment(text: str, log_odds: float | None) -> str:
        if log_odds is None:
            return escape(text)
        color = _format_color(log_odds, 0.6 * min(1, abs(log_odds) / scale))
        return f'<span title="{log_odds:+.2f}" style="background:{color}">{escape(text)}</span>'

    runner_up = "" if result.runner_up is None else f" rather than {render_class(result.runner_up, _NEGATIVE_RGB)}"
    parts = [f"<p>{render_class(result.predicted, _POSITIVE_RGB)}{runner_up}</p>"]
    rows = [("prior", result.prior), *((item.label, item.log_odds) for item in result.evidence[:MAX_ROWS])]
    if omitted := result.evidence[MAX_ROWS:]:
        rows.append((f"{len(omitted):,} more", sum(item.log_odds for item in omitted)))
    scale = max([abs(log_odds) for _, log_odds in rows if math.isfinite(log_odds)] + [1e-9])
    for column in result.texts:
        segments = "".join(render_segment(*segment) for segment in result.segment_text(column))
        parts.append(f'<p style="white-space:pre-wrap">{segments}</p>')
    table = [(label, f"{log_odds:+.2f}", _render_bar(log_odds / scale)) for label, log_odds in rows]
    parts.append(_render_table(["evidence", "log odds", ""], [*table, ("total", f"{result.log_odds:+.2f}", "")]))
    if unused := [f"{value.label} ({value.reason})" for value in result.no_evidence[:MAX_ROWS]]:
        parts.append(f"<p>No evidence from: {escape(', '.join(unused))}</p>")
    return f"<div>{''.join(parts)}</div>"


def render_inspection(result: Inspection) -> str:
    estimate = f", estimated accuracy {result.estimate.accuracy:.1%}" if result.estimate else ""
    columns = [
        (column.name, column.kind, column.note, "")
        if column.kind == "ignore"
        else (column.name, column.kind, f"{column.importance:.0%}", _render_bar(column.importance))
        for column in result.columns
    ]
    classes = [
        (
            summary.label,
            f"{summary.rows:,.10g}",
            f"{summary.prior:.1%}",
            "; ".join(f"{column}: {', '.join(values)}" for column, values in summary.group_by_column().items()),
        )
        for summary in sorted(result.classes, key=lambda summary: -summary.rows)
    ]
    return (
        f"<div><p><b>Naive Bayes</b> ({result.method}): {result.rows:,.10g} rows{estimate}</p>"
        f"{_render_table(['column', 'kind', 'share of the evidence', ''], columns, MAX_ROWS)}"
        f"{_render_table(['class', 'rows', 'prior', 'top features'], classes, MAX_ROWS)}</div>"
    )


def render_conditionals(result: Conditionals) -> str:
    rows = [(format_value(value), *(f"{entry:.4g}" for entry in row)) for value, row in result.rows.items()]
    return f"<div><p>{escape(result.description)}</p>{_render_table([result.column, *result.classes], rows)}</div>"


def _format_color(log_odds: float, opacity: float = 1.0) -> str:
    return f"rgba({_POSITIVE_RGB if log_odds >= 0 else _NEGATIVE_RGB},{opacity:.2f})"


def _render_bar(fraction: float) -> _Markup:
    width = 10 * min(1, abs(fraction))
    return _Markup(f'<div style="height:.8em;width:{width:.2f}em;background:{_format_color(fraction)}"></div>')


def _render_table(header: Sequence[Any], rows: Sequence[Sequence[Any]], max_rows: int | None = None) -> str:
    def render_row(tag: str, cells: Iterable[Any]) -> str:
        escaped = (cell if isinstance(cell, _Markup) else escape(str(cell)) for cell in cells)
        return "<tr>" + "".join(f'<{tag} style="text-align:left">{cell}</{tag}>' for cell in escaped) + "</tr>"

    if max_rows is not None and len(rows) > max_rows:
        rows = [*rows[:max_rows], [f"{len(rows) - max_rows:,} more"]]
    return f"<table>{render_row('th', header)}{''.join(render_row('td', row) for row in rows)}</table>"
