"""The report's plots, as inline SVG from pygal. The report's style sheet colors them. They contain no user data."""

import math
from typing import Any

import pygal
from markupsafe import Markup
from pygal.etree import etree
from pygal.style import Style

from pusu.evaluation.metrics import Evaluation
from pusu.messages import Message
from pusu.translation import translate_message

_NARROW_WIDTH = 340


def plot_calibration(evaluation: Evaluation) -> Markup:
    start = _get_axis_start(min(min(bin_.confidence, bin_.accuracy) for bin_ in evaluation.calibration))
    chart = _create_percent_chart(Message("Confidence"), start, Message("Right"), start)
    chart.add("Ideal", [(start, start), (100, 100)], show_dots=False)
    max_rows = max(bin_.rows for bin_ in evaluation.calibration)
    points = [
        {
            "value": (100 * bin_.confidence, 100 * bin_.accuracy),
            "label": translate_message(
                t"{bin_.rows:,.0f} rows: {bin_.confidence:.1%} confident, {bin_.accuracy:.1%} right"
            ),
            "node": {"r": round(2.5 + 7.5 * (bin_.rows / max_rows) ** 0.5, 1)},
        }
        for bin_ in evaluation.calibration
    ]
    chart.add("Model", points)
    return _render_inline_svg(chart, Message("How often the model is right at each level of confidence"))


def plot_coverage(evaluation: Evaluation) -> Markup:
    start = _get_axis_start(evaluation.calibration[0].low)
    chart = _create_percent_chart(Message("Confidence threshold"), start, None, 0)
    thresholds = [point for point in evaluation.thresholds if point.confidence >= start / 100]
    chart.add(
        "Answered",
        [(100 * point.confidence, 100 * point.coverage) for point in thresholds],
        show_dots=False,
    )
    accuracies = [(100 * point.confidence, 100 * point.accuracy) for point in thresholds if point.accuracy is not None]
    chart.add("Right", accuracies, show_dots=False)
    return _render_inline_svg(
        chart, Message("The share of rows answered, and their accuracy, at each confidence threshold")
    )


def plot_ranking(evaluation: Evaluation) -> dict[str, Markup]:
    """The lift, precision-recall and ROC charts of the positive class. Each starts with a random ranking's line."""
    assert evaluation.positive_rate is not None
    curve, base_rate = evaluation.curve, 100 * evaluation.positive_rate
    roc = _create_percent_chart(Message("False positive rate"), 0, Message("Recall"), 0, _NARROW_WIDTH)
    roc.add("Random", [(0, 0), (100, 100)], show_dots=False)
    roc.add(
        "Model", [(0, 0), *((100 * point.false_positive_rate, 100 * point.recall) for point in curve)], show_dots=False
    )
    precision = _create_percent_chart(Message("Recall"), 0, Message("Precision"), 0, _NARROW_WIDTH)
    precision.add("Random", [(0, base_rate), (100, base_rate)], show_dots=False)
    precision.add(
        "Model", [(100 * point.recall, 100 * point.precision) for point in curve if point.recall], show_dots=False
    )
    lift = _create_percent_chart(Message("Decile"), 0, Message("Lift"), 0, _NARROW_WIDTH)
    step = math.ceil(max(decile.lift for decile in evaluation.lift) / 5)
    lift.xrange, lift.x_labels = (1, 10), list(range(1, 11))
    lift.range, lift.y_labels = (
        (0, 5 * step),
        [{"value": tick, "label": f"{tick}×"} for tick in range(0, 5 * step + 1, step)],
    )
    lift.add("Random", [(1, 1), (10, 1)], show_dots=False)
    lift.add("Model", [{"value": (decile.decile, decile.lift), "node": {"r": 4}} for decile in evaluation.lift])
    return {
        "lift": _render_inline_svg(
            lift, Message("The rate of the positive class in each tenth, relative to its overall rate")
        ),
        "precision_recall": _render_inline_svg(precision, Message("Precision against recall")),
        "roc": _render_inline_svg(roc, Message("Recall against the false positive rate")),
    }


def _get_axis_start(min_value: float) -> int:
    """In percent. With two classes no confidence is under 50%, so an axis from 0 would be half empty."""
    return 50 if min_value >= 0.5 else 0


def _create_ticks(start: int) -> list[dict[str, Any]]:
    return [{"value": tick, "label": f"{tick}%"} for tick in range(start, 101, (100 - start) // 5)]


def _create_percent_chart(x_title: str, x_start: int, y_title: str | None, y_start: int, width: int = 420) -> Any:
    return pygal.XY(
        width=width,
        height=250,
        margin=6,
        margin_top=12,
        margin_right=20,
        xrange=(x_start, 100),
        range=(y_start, 100),
        x_labels=_create_ticks(x_start),
        y_labels=_create_ticks(y_start),
        x_title=translate_message(x_title),
        y_title=y_title and translate_message(y_title),
        show_legend=False,
        show_x_guides=True,
        truncate_label=-1,
        style=Style(label_font_size=12, major_label_font_size=12, title_font_size=12),
        css=[],
        js=[],
        no_prefix=True,
    )


def _render_inline_svg(chart: Any, description: str) -> Markup:
    """Omits pygal's script, styles and timestamped comments, so that the output is deterministic."""
    root = chart.render_tree()
    for child in list(root):
        if child.tag != "g":
            root.remove(child)
    del root.attrib["id"]
    root.attrib.update({"class": "chart", "role": "img", "aria-label": translate_message(description)})
    return Markup(etree.tostring(root, encoding="unicode"))
