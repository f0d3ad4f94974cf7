"""pusu audit."""

from collections.abc import Callable
from pathlib import Path
from string.templatelib import Template
from typing import Annotated, Any

from typer import Option
lazy import pyarrow as pa

from pusu.cli import options, outputs
from pusu.cli.inputs import print_dataset_notices
from pusu.cli.stderr import print_notice, show_progress
from pusu.cli.stdout import print_json, print_line, print_table
from pusu.cli.training import TrainingRequest
from pusu.data.source import ReadOptions
from pusu.errors import OptionError
from pusu.formatting import deduplicate_names, format_count, format_percent, format_quantity, quote_value
lazy from pusu.data.arrow import create_typed_array, format_cell, infer_arrow_type
lazy from pusu.evaluation.audit import Audit, audit_labels
lazy from pusu.io.writers.output import write_batches
lazy from pusu.model.options import check_top

_RESULT_COLUMNS = ("row", "label", "suggested", "score")
_MAX_CELL_LENGTH = 80
_MAX_PAIRS = 10


def run_audit(
    data: options.DataPaths,
    parse_training: Callable[[], TrainingRequest],
    top: Annotated[int, Option("--top", metavar="N", help="How many rows to list. Default: 100.")] = 100,
    keep: Annotated[
        list[str] | None, Option("--keep", metavar="COL", help="Copy a column of the input. Repeatable.")
    ] = None,
    keep_all: Annotated[bool, Option("--keep-all", help="Copy every column but the target and the weight.")] = False,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="FILE", help="A .csv, .tsv, .jsonl, .parquet or .xlsx file.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each row.")] = False,
    *,
    read_options: ReadOptions,
) -> None:
    """List the rows whose label is probably wrong.

    \b
      pusu audit tickets.csv --target team --keep-all -o suspects.xlsx
    """
    check_top(top)
    if as_json and output is not None:
        raise OptionError("--json prints the rows, and -o writes them to a file.\nGive only one; a file may be .jsonl.")
    training = parse_training()
    n_jobs = training.estimator.n_jobs
    with show_progress(t"Auditing") as progress:
        dataset = training.open_dataset(data, read_options)
        input_paths = outputs.list_input_paths(training.like, dataset=dataset)
        if output is not None:
            outputs.check_output(output, input_paths)
        keep = dataset.resolve_kept_columns([*(keep or ()), *(dataset.columns if keep_all else ())])
        model = training.fit_model(dataset, progress)
        is_table = output is None and not as_json
        keep = keep or model.schema.text_columns[: int(is_table)]  # a row number alone is of little use on a screen
        audit = audit_labels(model, dataset, top, dataset.resolve_kept_columns(keep), n_jobs, None)

    print_dataset_notices(dataset)
    columns = _collect_columns(audit, dataset.resolve_kept_columns(keep))
    if model.schema.label_format and not as_json and Path(output or "").suffix.lower() not in (".jsonl", ".parquet"):
        separator = model.schema.label_format.separator or ""
        columns |= {name: [separator.join(map(str, cell)) for cell in columns[name]] for name in ("label", "suggested")}
    if output is not None:
        arrays = [create_typed_array(cells, infer_arrow_type(set(map(type, cells)))) for cells in columns.values()]
        write_batches([pa.RecordBatch.from_arrays(arrays, list(columns))], output, inputs=input_paths)
        print_notice(t"Wrote {format_quantity(len(audit), 'row')} to {output}.", None)
    elif as_json:
        for cells in zip(*columns.values(), strict=True):
            print_json(dict(zip(columns, cells, strict=True)))
    else:
        _print_audit(audit, columns)
    for pair in audit.confused_pairs[:_MAX_PAIRS]:
        print_notice(
            t"the model cannot distinguish {quote_value(pair.first)} from {quote_value(pair.second)}: "
            t"{format_quantity(pair.rows, 'row')} of either get the other.\n"
            t"If they mean the same, merge them with pusu relabel.",
            "warning",
        )


def _collect_columns(audit: Audit, keep: list[str]) -> dict[str, list[Any]]:
    columns = {name: [getattr(row, name) for row in audit] for name in _RESULT_COLUMNS}
    output_names = deduplicate_names(keep, _RESULT_COLUMNS)
    return columns | {
        output: [row.kept[name] for row in audit] for output, name in zip(output_names, keep, strict=True)
    }


def _print_audit(audit: Audit, columns: dict[str, list[Any]]) -> None:
    print_line(
        t"Another class is more probable than the label in {format_count(audit.disputed_count)} of "
        t"{format_quantity(audit.row_count, 'row')}. The most suspect:"
    )
    print_line()
    texts = {name: [format_cell(cell)[:_MAX_CELL_LENGTH] for cell in cells] for name, cells in columns.items()}
    texts["score"] = list(map(format_percent, columns["score"]))
    headers: list[str | Template] = [t"row", t"label", t"suggested", t"score", *list(texts)[len(_RESULT_COLUMNS) :]]
    print_table(headers, zip(*texts.values(), strict=True), "><<>".ljust(len(texts), "<"))
