"""The tables and lines that summarize a model, shared by `train`, `inspect` and the commands that update one."""

from pathlib import Path
from string.templatelib import Template
from typing import Any

lazy from rich import filesize

from pusu.cli.stdout import Span, print_line, print_table
from pusu.formatting import format_count, format_percent, format_quantity
from pusu.messages import Message
lazy from pusu.inspection.stored_phrases import describe_stored_phrase
lazy from pusu.model.model import Model
lazy from pusu.model.term_limit import list_limited_features

_MAX_COLUMNS = 24
_MAX_CLASSES = 20
_HEAD_CLASS_COUNT, _TAIL_CLASS_COUNT = 10, 3


def print_column_kinds(model: Model) -> None:
    kinds, reasons = model.schema.kinds, model.schema.ignore_reasons
    descriptions = {
        name: Message(t"ignored: {describe_stored_phrase(reasons[name])}") if name in reasons else kind
        for name, kind in kinds.items()
    }
    if len(kinds) <= _MAX_COLUMNS:
        rows = [[(cell, "dim" * (name in reasons)) for cell in (name, kind)] for name, kind in descriptions.items()]
        print_table([t"column", t"kind"], rows, "<<")
        return
    names_by_kind: dict[str, list[str]] = {}
    for name, kind in descriptions.items():
        names_by_kind.setdefault(kind, []).append(name)
    group_rows = [
        [kind, format_count(len(names)), ", ".join(names[:_MAX_COLUMNS]) + ", ..." * (len(names) > _MAX_COLUMNS)]
        for kind, names in names_by_kind.items()
    ]
    print_table([t"kind", t"columns", ""], group_rows, "<><")


def print_class_counts(model: Model) -> None:
    """In descending order of count. Past `_MAX_CLASSES`, the middle classes are summed in one row."""
    classes = sorted(zip(model.class_counts.tolist(), model.classes, strict=True), key=lambda pair: -pair[0])

    def format_row(count: float, label: str | Template, style: str = "") -> list[Span]:
        return [(cell, style) for cell in (label, format_count(count), format_percent(count / total_weight))]

    total_weight = model.total_weight
    rows = [format_row(count, str(label)) for count, label in classes]
    if len(classes) > _MAX_CLASSES:
        middle = slice(_HEAD_CLASS_COUNT, -_TAIL_CLASS_COUNT)
        counts = [count for count, _ in classes[middle]]
        rows[middle] = [format_row(sum(counts), t"({len(counts):,} others)", "dim")]
        if model.schema.is_multilabel:  # a row may have several of them, so their shares do not add
            rows[_HEAD_CLASS_COUNT][-1] = ""
    print_table([t"class", t"rows", t"share"], rows, "<>>")


def format_baseline_row(accuracy: float, label: Any) -> list[Span]:
    return [t"baseline", format_percent(accuracy), (t'always answering "{label}"', "dim")]


def _print_multilabel_estimate(model: Model) -> None:
    rows: list[list[Span]] = [[t"micro F1", "?", (t"no estimate: measure it with pusu evaluate", "dim")]]
    if (estimate := model.estimate) and estimate.micro_f1 is not None and estimate.precision_at_1 is not None:
        rows = [
            [
                (t"micro F1", "bold"),
                (format_percent(estimate.micro_f1), "bold"),
                (t"estimated on left-out rows", "dim"),
            ],
            [t"precision at 1", format_percent(estimate.precision_at_1), (t"the most probable label is right", "dim")],
            [t"exact match", format_percent(estimate.accuracy), (t"all of a row's labels are right", "dim")],
        ]
    print_table(["", "", ""], rows, "<><")
    print_line(t"Rows have several labels: {model.class_counts.sum() / model.total_weight:.2f} on average.")


def print_estimate(model: Model) -> None:
    if model.schema.is_multilabel:
        return _print_multilabel_estimate(model)
    accuracy_row: list[Span] = [t"accuracy", "?", (t"no estimate: measure it with pusu evaluate", "dim")]
    if estimate := model.estimate:
        lower, upper = (format_percent(bound, 0) for bound in estimate.accuracy_interval)
        method = t"leave-one-out estimate, 95% interval {lower} to {upper}, log loss {estimate.log_loss:.3f}"
        accuracy_row = [(t"accuracy", "bold"), (format_percent(estimate.accuracy), "bold"), (method, "dim")]
    majority_index = int(model.class_counts.argmax())
    baseline = model.class_counts[majority_index] / model.total_weight
    rows = [accuracy_row, format_baseline_row(baseline, model.classes[majority_index])]
    if estimate and estimate.forward_accuracy is not None:
        style, method = "bold" * estimate.is_forward_lower, t"on the latest fifth of the rows, from the earlier ones"
        method = t"{method}: expect this on new rows" if estimate.is_forward_lower else method
        forward_row: list[Span] = [
            (t"forward", style),
            (format_percent(estimate.forward_accuracy), style),
            (method, "dim"),
        ]
        rows.insert(0 if estimate.is_forward_lower else 1, forward_row)
    print_table(["", "", ""], rows, "<><")
    if any(feature.has_dropped_joins for feature in list_limited_features(model)):
        limit = format_count(model.options.term_limit or 0)
        print_line(t"Rare n-grams were dropped to stay within {limit} terms (--max-terms). Every word is kept.")
    if model.grouping:
        print_line(t"Related rows were left out together: {describe_stored_phrase(model.grouping)}.")


def print_saved_model(path: str, description: str) -> None:
    print_line(t"Saved {path:bold} ({format_file_size(path)}): {description}.")


def format_model_size(model: Model) -> str:
    rows, class_count = format_quantity(model.total_weight, "row"), len(model.classes)
    return Message(t"{rows} in 1 class" if class_count == 1 else t"{rows} in {class_count:,} classes")


def format_file_size(path: str) -> str:
    return filesize.decimal(Path(path).expanduser().stat().st_size)
