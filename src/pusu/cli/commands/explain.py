"""pusu explain."""

import math
import re
from collections.abc import Iterable, Iterator
from string.templatelib import Template
from typing import Annotated, Any

from typer import Option

from pusu.cli import inputs, options, stdout
from pusu.cli.stdout import NEGATIVE_COLOR, POSITIVE_COLOR, Span, format_bar, print_line
from pusu.data.source import ReadOptions
from pusu.errors import DataError
from pusu.formatting import format_list, format_percent, format_quantity
from pusu.messages import Message
lazy from pusu.data.batch import FeatureBatch
lazy from pusu.data.dataset import Dataset
lazy from pusu.inspection.derivation import derive_posterior
lazy from pusu.inspection.explanation import EvidenceItem, Explanation, MultiLabelExplanation, explain_encoded_row
lazy from pusu.model.model import Model
lazy from pusu.model.serialization import load_model

_MAX_BAR_WIDTH = 16
_MAX_TEXT_LENGTH = 1200
_MAX_UNUSED_VALUES = 10
_UNUSED_VALUE_HEADINGS = {
    "unknown word": t"words that training never saw",
    "unseen category": t"values that training never saw",
    "blank": t"blank cells",
    "no effect": t"cells that favour no class",
}


def run_explain(
    model_path: options.ModelPath,
    data: options.OptionalDataPaths = None,
    texts: Annotated[
        list[str] | None, Option("--text", metavar="TEXT", help="Explain this, in place of DATA. Repeatable.")
    ] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="COL=VALUE...", help="The cells of one row. Others are missing.")
    ] = None,
    row_numbers: Annotated[
        list[int] | None, Option("--row", metavar="N", min=1, help="Only this row of DATA, from 1. Repeatable.")
    ] = None,
    label: Annotated[
        str | None, Option("--label", metavar="LABEL", help="With several labels a row: explain only this one.")
    ] = None,
    steps: Annotated[bool, Option("--steps", help="Derive a textbook model's posterior step by step.")] = False,
    top: Annotated[int, Option("--top", metavar="N", min=1, help="How many contributions to list.")] = 10,
    n_jobs: options.Jobs = None,
    as_json: Annotated[
        bool, Option("--json", help="Print a line of JSON for each row, with all its evidence.")
    ] = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Show the evidence behind each row's prediction.

    \b
      pusu explain model.pusu --text "Where is my parcel?"
      pusu explain model.pusu new.csv --row 3
      pusu explain melons.pusu --set colour=dark sound=dull --steps
    """
    inputs.check_input_flags({"--text": texts, "--set": assignments}, data, {"--row": row_numbers}, read_options)
    model, dataset = load_model(model_path), None
    if data:
        dataset = inputs.open_unlabelled_dataset(data, read_options, model.schema)
        rows = _select_rows(model, dataset, set(row_numbers or ()), n_jobs)
    else:
        cells = inputs.parse_assignments(model.schema, assignments or [])
        inline_rows = inputs.create_inline_rows(model.schema, texts or [], cells, t"Use --set COL=VALUE")
        rows = enumerate(map(model.schema.encode_row, inline_rows), 1)

    for index, (row_number, row) in enumerate(rows):
        derivation = derive_posterior(model, row) if steps else None
        explanation = explain_encoded_row(model, row, label)
        if as_json:
            stdout.print_json(explanation.to_json() | ({"steps": derivation.to_json()} if derivation else {}))
            continue
        stdout.write_text("\n" * bool(index))
        if dataset is not None:
            print_line((t"Row {row_number:,}", "underline"))
        if derivation:
            for line in derivation.iterate_lines():
                print_line((line, "bold" * line[:1].isdigit()))
        elif isinstance(explanation, MultiLabelExplanation):
            print_line(t"Predicted labels: {', '.join(map(str, explanation.predicted)) or Message('none'):bold}")
            for label_explanation in explanation.labels:
                print_line()
                _print_explanation(label_explanation, model, top)
        else:
            _print_explanation(explanation, model, top)
    if dataset is not None:
        inputs.print_dataset_notices(dataset)


def _select_rows(
    model: Model, dataset: Dataset, row_numbers: set[int], n_jobs: int | None
) -> Iterator[tuple[int, FeatureBatch]]:
    """The number (from 1) and a one-row batch for each of `row_numbers`, or for every row if it is empty."""
    row_count, last_number = 0, max(row_numbers, default=math.inf)
    for batch in model.map_batches(dataset, lambda batch, _: batch, n_jobs):
        for index in range(batch.size):
            if not row_numbers or row_count + index + 1 in row_numbers:
                yield row_count + index + 1, batch.take(slice(index, index + 1))
        if (row_count := row_count + batch.size) >= last_number:
            return
    if row_numbers:
        raise DataError(
            t"there is no row {last_number:,}: the data has {format_quantity(row_count, 'row')}.\nRows count from 1."
        )


def _print_explanation(explanation: Explanation, model: Model, top: int) -> None:
    def format_class(label: Any, color: str) -> list[Span]:
        return [
            (label if isinstance(label, str) else str(label), f"bold {color}"),
            f" ({format_percent(explanation.probabilities[label])})",
        ]

    subject = t"Label: " if model.schema.is_multilabel else t"Predicted {model.schema.target or Message('label')}: "
    heading = [subject, *format_class(explanation.predicted, POSITIVE_COLOR)]
    if len(explanation.probabilities) == 1:
        print_line(*heading, t", since the model knows no other class.")
        return
    print_line(*heading)
    if not model.schema.is_multilabel:
        print_line(t"Runner-up: ", *format_class(explanation.runner_up, NEGATIVE_COLOR))
    for column, text in explanation.texts.items():
        if text.strip():
            print_line()
            _print_highlighted_text(explanation, column, show_name=len(model.schema.used_columns) > 1)
    print_line()
    _print_contributions(explanation, top)
    print_line()
    print_line((t'+ favours "{explanation.predicted}" and - favours "{explanation.runner_up}".', "dim"))
    print_line((_describe_odds(explanation), "dim"))
    for reason, title in _UNUSED_VALUE_HEADINGS.items():
        if labels := [value.label for value in explanation.no_evidence if value.reason == reason]:
            print_line((t"No evidence from {title}: ", "dim"), format_list(labels, _MAX_UNUSED_VALUES))


def _print_contributions(explanation: Explanation, top: int) -> None:
    def format_item(item: EvidenceItem) -> str:
        if item.kind != "word":
            return item.label
        return Message(t'"{item.label}" in {item.column}') if len(explanation.texts) > 1 else f'"{item.label}"'

    entries = [(format_item(item), item.log_odds) for item in explanation.evidence[:top]]
    if omitted := explanation.evidence[top:]:
        entries.append((Message(t"{len(omitted):,} more"), sum(item.log_odds for item in omitted)))
    entries.append((Message("prior (before the row is seen)"), explanation.prior))
    scale, max_width = _compute_scale(entries), min(_MAX_BAR_WIDTH, stdout.get_terminal_width() // 5)
    axis_offset = max(len(format_bar(min(log_odds, 0) / scale, max_width)) for _, log_odds in entries)
    rows: list[list[Span]] = []
    for label, log_odds in entries:
        bar = format_bar(log_odds / scale, max_width)
        plot = (
            (f"{bar:>{axis_offset}}|", NEGATIVE_COLOR)
            if log_odds < 0
            else (f"{'':{axis_offset}}|{bar}", POSITIVE_COLOR)
        )
        rows.append([label, _format_log_odds(log_odds), plot])
    rows.append([(t"total", "bold"), (_format_log_odds(explanation.log_odds), "bold"), ""])
    stdout.print_table([t"evidence", t"log odds", ""], rows, "<><")


def _compute_scale(entries: Iterable[tuple[str, float | None]]) -> float:
    """The largest finite magnitude among the log odds of `entries`; never 0."""
    return max([abs(log_odds) for _, log_odds in entries if log_odds and math.isfinite(log_odds)] + [1e-9])


def _format_log_odds(log_odds: float) -> str:
    return (
        Message("certain")
        if log_odds == math.inf
        else f"{log_odds:+z.2f}"
        if abs(log_odds) < 1e6
        else f"{log_odds:+.2g}"
    )


def _describe_odds(explanation: Explanation) -> Template:
    if explanation.log_odds == math.inf:
        return t'A probability of zero rules "{explanation.runner_up}" out.'
    if explanation.log_odds > math.log(1e6):
        return t"Each 0.69 doubles the odds, so the total is over a million to 1."
    odds = math.exp(explanation.log_odds)
    return t"Each 0.69 doubles the odds, so the total is {odds:,.{1 if odds < 10 else 0}f} to 1."


def _print_highlighted_text(explanation: Explanation, column: str, show_name: bool) -> None:
    segments = explanation.segment_text(column)
    scale, remaining_length = _compute_scale(segments), _MAX_TEXT_LENGTH
    spans: list[Span] = [(f"{column}: ", "dim")] * show_name
    for text, log_odds in segments:
        if remaining_length <= 0:
            spans.append((" ...", "dim"))
            break
        style = "dim" if log_odds is None else _select_style(log_odds / scale)
        spans.append((re.sub(r"[ \t\r\n]+", " ", text[:remaining_length]), style))
        remaining_length -= len(text)
    stdout.print_renderable(stdout.create_text(*spans))


def _select_style(fraction: float) -> str:
    color = POSITIVE_COLOR if fraction > 0 else NEGATIVE_COLOR
    return "" if abs(fraction) < 0.1 else color + " bold reverse" * (abs(fraction) > 1 / 3)
