"""Renders a model's inspection and evaluation as one HTML file, with no scripts or external resources."""

import re
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

import pusu
from pusu.evaluation.automation import MIN_ANSWERED_ROWS, AutomationAccumulator
from pusu.inspection.summary import inspect_model
from pusu.model.model import Model
from pusu.model.multilabel import MultiLabelModel
from pusu.translation import get_language
from pusu.web.report import charts
from pusu.web.report.confusion import create_confusion_table
from pusu.web.report.filters import FILTERS, LIMITS, SENTENCE_END, translate_markup
from pusu.web.report.sections import EvaluationSection

_TARGET_ACCURACIES = (0.9, 0.95, 0.99)
_TARGET_LABEL_PRECISIONS = (0.7, 0.8, 0.9)
_STYLE_SHEETS = ("static/base.css", "report/static/report.css")


def load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pusu.web.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= FILTERS
    style = Markup("".join(files("pusu.web").joinpath(name).read_text(encoding="utf-8") for name in _STYLE_SHEETS))
    environment.globals |= {"_": translate_markup, "limits": LIMITS, "style": style, "version": pusu.__version__}
    return environment.get_template("report.html")


def render_report(template: jinja2.Template, model_name: str, model: Model, section: EvaluationSection | None) -> bytes:
    inspection, used_names = inspect_model(model), set(model.schema.used_columns)
    context: dict[str, Any] = {
        "model_name": model_name,
        "language_tag": {"zh": "zh-Hans"}.get(get_language(), "en"),
        "model": inspection,
        "used_columns": [column for column in inspection.columns if column.name in used_names],
        "ignored_names": [column.name for column in inspection.columns if column.name not in used_names],
        "leaky_columns": model.leaky_columns,
        "section": section,
        "scores": {},
        "is_multilabel": isinstance(model, MultiLabelModel),
        "operating_points": {},
        **(_select_label_thresholds if isinstance(model, MultiLabelModel) else _select_operating_points)(
            model, section
        ),
    }
    if section:
        evaluation = section.evaluation
        error_cells = [cell for cell in evaluation.confusion if cell.truth != cell.predicted]
        context |= {
            "evaluation": evaluation,
            "scores": {score.label: score for score in evaluation.classes},
            "predicted_labels": {cell.predicted for cell in evaluation.confusion}
            | {score.label for score in evaluation.classes if score.precision},
            "matrix": create_confusion_table(evaluation, LIMITS.matrix_classes),
            "large_matrix": create_confusion_table(evaluation, LIMITS.large_matrix_classes),
            "ranking_charts": evaluation.curve and charts.plot_ranking(evaluation),
            "error_cells": sorted(error_cells, key=lambda cell: -cell.rows),
            "calibration_chart": evaluation.calibration and charts.plot_calibration(evaluation),
            "coverage_chart": evaluation.calibration and charts.plot_coverage(evaluation),
        }
    return re.sub(rf"{SENTENCE_END}\s*", "", template.render(context)).encode(errors="replace")


def _select_operating_points(model: Model, section: EvaluationSection | None) -> dict[str, Any]:
    """From the labelled rows, unless there are none or the model has learned them."""
    if section and not section.evaluation.has_training_overlap:
        source, accumulator = "evaluation", section.automation
    elif model.records and model.estimate:
        source, accumulator = "training", AutomationAccumulator.from_records(model.classes, model.records)
    else:
        return {}
    points = accumulator.iterate_operating_points(_TARGET_ACCURACIES)
    return {"operating_points": dict(zip(_TARGET_ACCURACIES, points, strict=True)), "automation_source": source}


def _select_label_thresholds(model: Any, section: EvaluationSection | None) -> dict[str, Any]:
    """For a `MultiLabelModel`: the lowest threshold that reaches each micro precision, and its recall."""
    thresholds: dict[float, tuple[float, float] | None] = {}
    is_measured = section is not None and not section.evaluation.has_training_overlap
    for target in _TARGET_LABEL_PRECISIONS if is_measured or model.estimate else ():
        if section and is_measured:
            min_recall = MIN_ANSWERED_ROWS / max(1, sum(score.support for score in section.evaluation.classes))
            points = (point for point in section.evaluation.thresholds if point.coverage >= min_recall)
            reaching = (point for point in points if (point.accuracy or 0) >= target)
            thresholds[target] = next(((point.confidence, point.coverage) for point in reaching), None)
        else:
            thresholds[target] = model.calibration.histogram.find_precision_threshold(target)
    return {"label_thresholds": thresholds, "automation_source": "evaluation" if is_measured else "training"}
