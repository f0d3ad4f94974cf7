"""pusu inspect."""

from typing import Annotated

from typer import Option

from pusu.cli import options
from pusu.cli.stdout import (
    POSITIVE_COLOR,
    Span,
    format_bar,
    get_terminal_width,
    measure_column,
    print_json,
    print_line,
    print_table,
)
from pusu.cli.summary import format_model_size, print_estimate
from pusu.errors import OptionError
from pusu.formatting import format_count, format_names, format_percent, format_quantity, format_value
from pusu.messages import Message, join_messages
lazy from pusu.inspection.conditionals import Conditionals, compute_conditionals
lazy from pusu.inspection.stored_phrases import describe_stored_phrase
lazy from pusu.inspection.summary import ClassSummary, ColumnSummary, Inspection, inspect_model, summarize_model
lazy from pusu.model.model import Model
lazy from pusu.model.serialization import load_model

_MAX_CLASSES = 30
_MAX_COLUMNS = 20
_MAX_LEVEL_COLUMNS, _MAX_LEVELS, _MIN_IMPORTANCE = 4, 9, 0.005


def run_inspect(
    model_path: options.ModelPath,
    column: Annotated[
        str | None,
        Option("--column", metavar="COL", help="Show its conditional probabilities, or means and variances."),
    ] = None,
    labels: Annotated[
        list[str] | None, Option("--class", metavar="LABEL", help="List only this class. Repeatable.")
    ] = None,
    top: Annotated[
        int | None,
        Option("--top", metavar="N", min=1, help="Words for each class (default 10), or values of --column (30)."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show what a model has learned.

    \b
      pusu inspect model.pusu
      pusu inspect model.pusu --column plan
    """
    model = load_model(model_path)
    if labels and as_json:
        raise OptionError("--class cannot be used with --json, which gives every class.\nLeave one out.")
    if column is not None:
        conditionals = compute_conditionals(model, column, top or 30)
        if as_json:
            print_json(conditionals.to_json())
        else:
            _print_conditionals(conditionals, sorted(_select_class_indices(model, labels)))
        return
    inspection = inspect_model(model, top or 10)
    if as_json:
        print_json(inspection.to_json() | summarize_model(model))
        return
    classes = [inspection.classes[index] for index in _select_class_indices(model, labels)]
    print_line(t"{model_path:bold}: {format_model_size(model)}, trained with the method {inspection.method}")
    print_line()
    print_estimate(model)
    print_line()
    _print_importances(inspection.columns, model.schema.used_columns)
    print_line()
    _print_top_features(classes, show_column_names=len(model.schema.used_columns) > 1)
    if len(classes) < len(model.classes) and not labels:
        print_line((t"The largest {len(classes)} of {len(model.classes):,} classes. Name others with --class.", "dim"))
    _print_levels(inspection)


def _select_class_indices(model: Model, labels: list[str] | None) -> list[int]:
    """The indices of `labels`, or by default of the largest classes."""
    if not labels:
        return (-model.class_counts).argsort(kind="stable")[:_MAX_CLASSES].tolist()
    indices = model.target.get_class_indices(labels)
    if -1 in indices:
        raise OptionError(
            t'the model has no class "{labels[indices.index(-1)]}".\nChoose from {format_names(model.classes)}.'
        )
    return list(dict.fromkeys(indices))


def _print_importances(columns: list[ColumnSummary], used_names: list[str]) -> None:
    rows: list[list[Span]] = []
    for column in columns[:_MAX_COLUMNS]:
        if column.name not in used_names:
            rows.append([(column.name, "dim"), (t"ignored", "dim"), "", (describe_stored_phrase(column.note), "dim")])
        else:
            kind = (
                column.kind
                if column.term_count is None
                else t"{column.kind}, {format_quantity(column.term_count, 'term')}"
            )
            bar = format_bar(column.importance, 24)
            rows.append([column.name, kind, f"{column.importance:.0%}", (bar, POSITIVE_COLOR)])
    if omitted := columns[_MAX_COLUMNS:]:
        rows.append([(t"{len(omitted):,} more", "dim"), "", f"{sum(column.importance for column in omitted):.0%}", ""])
    print_table([t"column", t"kind", t"share of evidence", ""], rows, "<<><")


def _print_top_features(classes: list[ClassSummary], show_column_names: bool) -> None:
    rows: list[list[Span]] = []
    for summary in classes:
        lines = [
            Message(t"{f'{name}: ' * show_column_names}{join_messages(', ', values)}")
            for name, values in summary.group_by_column().items()
        ]
        first_line, *other_lines = lines or [Message("")]
        rows.append(
            [(str(summary.label), "bold"), format_count(summary.rows), format_percent(summary.prior), first_line]
        )
        rows += [["", "", "", line] for line in other_lines]
    print_table([t"class", t"rows", t"prior", t"what points to it"], rows, "<>><")


def _print_levels(inspection: Inspection) -> None:
    """For the most important columns that have at most `_MAX_LEVELS` levels."""
    columns = [
        column
        for column in inspection.columns
        if 1 < len(column.levels) <= _MAX_LEVELS and not column.note and column.importance > _MIN_IMPORTANCE
    ]
    rows: list[list[Span]] = []
    for column in columns[:_MAX_LEVEL_COLUMNS]:
        for index, level in enumerate(column.levels):
            class_index = level.log_odds.index(max(level.log_odds))
            posterior, prior = level.shares[class_index], inspection.classes[class_index].rows / inspection.rows
            class_cells = [str(level.favours), format_percent(posterior), format_percent(prior)]
            level_cells: list[Span] = [
                (column.name * (index == 0), "bold"),
                format_value(level.value),
                format_count(level.rows),
            ]
            rows.append([*level_cells, *(class_cells if posterior > prior + 1e-9 else ["", "", ""])])
    if rows:
        print_line()
        print_table([t"column", t"value", t"rows", t"points to", t"its share here", t"overall"], rows, "<<><>>")
        print_line((t"Each value is taken alone. See any column's own table with --column.", "dim"))


def _print_conditionals(conditionals: Conditionals, class_indices: list[int]) -> None:
    """Classes that do not fit the terminal's width continue in further tables."""
    print_line(t"{conditionals.column:bold}: {conditionals.description}")
    digits = 6 if {"mean", "variance"} <= conditionals.rows.keys() else 4
    row_headers = [conditionals.column, *map(format_value, conditionals.rows)]
    columns = [
        [str(conditionals.classes[index]), *(f"{row[index]:.{digits}g}" for row in conditionals.rows.values())]
        for index in class_indices
    ]
    while columns:
        free_width, page = get_terminal_width() - min(measure_column(row_headers) + 2, 30), list[list[str]]()
        while columns and ((free_width := free_width - measure_column(columns[0]) - 2) >= 0 or not page):
            page.append(columns.pop(0))
        headers, *rows = zip(row_headers, *page, strict=True)
        print_line()
        print_table(headers, rows, "<" + ">" * len(page))
    if conditionals.left_out:
        print_line((t"And {format_quantity(conditionals.left_out, 'rarer value')}. See more with --top.", "dim"))
    if len(class_indices) < len(conditionals.classes):
        print_line((t"{len(class_indices)} of {len(conditionals.classes):,} classes. Name others with --class.", "dim"))
