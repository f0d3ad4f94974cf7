"""pusu predict."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from pusu.cli import inputs, options, outputs, stdout
from pusu.cli.help import register_help
from pusu.cli.stderr import print_notice, show_progress
from pusu.data.source import ReadOptions
from pusu.errors import DataError, OptionError
from pusu.formatting import format_count, format_quantity
from pusu.messages import join_messages
lazy from pusu.cli.top_rows import select_top_rows
lazy from pusu.cluster.predict import predict_on_cluster
lazy from pusu.data.arrow import convert_unions_to_text, create_string_array
lazy from pusu.data.dataset import Dataset
lazy from pusu.evaluation.atypical_rows import describe_atypical_rows
lazy from pusu.evaluation.drift import DriftObserver
lazy from pusu.inspection.similar_values import SimilarValueObserver
lazy from pusu.io.readers.detection import list_document_files
lazy from pusu.io.writers.json import format_json_lines
lazy from pusu.io.writers.output import write_batches
lazy from pusu.model.model import Progress
lazy from pusu.model.policy import require_class_index
lazy from pusu.model.predictions import ObserverGroup, PredictOptions, Predictor, predict_batches
lazy from pusu.model.serialization import load_model

_TERMINAL_DIGITS = 4
_RANK_LIMIT = 100


def run_predict(
    model_path: options.ModelPath,
    data: options.OptionalDataPaths = None,
    texts: Annotated[
        list[str] | None, Option("--text", metavar="TEXT", help="Classify this, in place of DATA. Repeatable.")
    ] = None,
    output: Annotated[
        str | None,
        Option(
            "-o", "--output", metavar="FILE", help="A .csv, .tsv, .jsonl, .parquet or .xlsx file. Default: print CSV."
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, Option("--keep", metavar="COL", help="Copy a column of the input. Repeatable.")
    ] = None,
    keep_all: Annotated[bool, Option("--keep-all", help="Copy every column of the input.")] = False,
    proba: Annotated[bool, Option("--proba", help="Add each class's probability.")] = False,
    top: Annotated[
        int, Option("--top", metavar="K", min=0, show_default=False, help="Add the K most probable labels.")
    ] = 0,
    reasons: Annotated[
        int, Option("--reasons", metavar="N", min=0, show_default=False, help="Add the N strongest reasons.")
    ] = 0,
    reasons_for: Annotated[
        str | None, Option("--reasons-for", metavar="LABEL", help="Give reasons for this label in every row.")
    ] = None,
    rank_label: Annotated[
        str | None, Option("--rank", metavar="LABEL", help="Give only the rows most likely to be LABEL, in that order.")
    ] = None,
    limit: Annotated[
        int | None,
        Option(
            "--limit", metavar="N", min=1, help=register_help(t"How many rows --rank gives. Default: {_RANK_LIMIT}.")
        ),
    ] = None,
    cost: options.Cost = None,
    min_precision: options.MinPrecision = None,
    threshold: Annotated[
        float | None, Option("--threshold", metavar="P", help="With several labels a row: predict those above this.")
    ] = None,
    min_confidence: Annotated[
        float | None, Option("--min-confidence", metavar="P", help='Leave "predicted" empty below this probability.')
    ] = None,
    typicality: Annotated[
        bool, Option("--typicality", help="Add how like the training rows each row is, 0 to 1.")
    ] = False,
    min_typicality: Annotated[
        float | None, Option("--min-typicality", metavar="P", help='Leave "predicted" empty below this typicality.')
    ] = None,
    cluster: options.Cluster = None,
    n_jobs: options.Jobs = None,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each row.")] = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Predict a label for each row.

    \b
      pusu predict model.pusu new.csv --keep id -o routed.csv
      pusu predict model.pusu --text "Where is my parcel?"
    """
    inputs.check_input_flags({"--text": texts}, data, {"--cluster": cluster}, read_options)
    if limit and rank_label is None:
        raise OptionError("--limit needs --rank.\nName the label to rank the rows by.")
    output = None if output == "-" else output
    if output is not None:
        if as_json and Path(output).suffix.lower() not in (".jsonl", ".ndjson"):
            raise OptionError(t"--json writes JSON Lines, but the output is {output}.\nEnd its name in .jsonl.")
        outputs.check_output(output, outputs.list_input_paths(model_path, *data or ()))

    model, totals = load_model(model_path), Counter[str]()
    rank_index = None if rank_label is None else require_class_index(model, rank_label, "rank")
    suffix = Path(output or "").suffix.lower()
    predict_options: dict[str, Any] = {
        "proba": proba or as_json or rank_index is not None,
        "top": top,
        "reasons": reasons,
        "reasons_for": reasons_for,
        "typicality": typicality,
        "cost": options.parse_label_numbers("--cost", cost),
        "min_confidence": min_confidence,
        "min_precision": min_precision,
        "min_typicality": min_typicality,
        "threshold": threshold,
        "joins_labels": not as_json and suffix not in (".jsonl", ".ndjson", ".parquet"),
        "converts_kept_columns": suffix == ".xlsx",
    }
    predictor, observer = Predictor(model, PredictOptions(**predict_options)), SimilarValueObserver(model)
    drift_observer = DriftObserver()
    with show_progress(t"Predicting", uses_stdout=output is None) as progress:
        if data:
            dataset = inputs.open_unlabelled_dataset(data, read_options, model.schema)
        else:
            dataset = Dataset.from_memory(inputs.create_inline_rows(model.schema, texts or [], {}, t"Give a file"))
        document_files = list_document_files(dataset.source)
        # A directory of documents always gets a "file" column.
        keep = [name for name in keep or () if not (document_files and name.lower() == "file")]
        keep = [*dataset.columns, *keep] if keep_all else keep
        arguments: dict[str, Any] = {
            "keep": keep,
            "n_jobs": n_jobs,
            "observer": ObserverGroup(observer, drift_observer),
            **predict_options,
        }
        if cluster is None:
            batches = predict_batches(model, dataset, progress=progress, **arguments)
        else:
            batches = _report_progress(predict_on_cluster(model, dataset, cluster, **arguments), progress)
        batches = _count_predictions(map(convert_unions_to_text, batches), totals, dataset, output)
        if document_files:
            batches = _add_file_column(batches, document_files)
        if rank_index is not None:
            batches = select_top_rows(batches, rank_index, len(model.classes), limit or _RANK_LIMIT, proba or as_json)
        if as_json:
            batches = map(predictor.nest_probabilities, batches)
        if output is not None:
            write_batches(batches, output, inputs=outputs.list_input_paths(model_path, dataset=dataset))
        elif as_json:
            for batch in batches:
                stdout.write_json_lines(format_json_lines(batch))
        else:
            stdout.write_csv(map(_round_probabilities, batches) if sys.stdout.isatty() else batches)

    inputs.print_dataset_notices(dataset, observer.notices)
    if data:
        inputs.print_drift_warning(drift_observer.detect_drift(model, dataset))
    if (
        totals["rows"]
        and min_typicality is None
        and not predictor.policy.min_confidence
        and (notice := describe_atypical_rows(model, drift_observer.get_sample(), totals["rows"]))
    ):
        print_notice(notice)
    if precision := predictor.policy.precision_threshold:
        print_notice(precision.format_notice(), "note" if precision.is_reachable else "warning")
    if totals["undecided"] and (precision is None or precision.is_reachable):
        undecided_count, rows = format_count(totals["undecided"]), format_quantity(totals["rows"], "row")
        minimums = (t"confidence", predictor.policy.min_confidence), (t"typicality", predictor.min_typicality)
        conditions = [t"the {name} is below {minimum:.3g}" for name, minimum in minimums if minimum]
        causes = t"{conditions[0]} or {conditions[1]}" if len(conditions) > 1 else join_messages("", conditions)
        print_notice(t'"predicted" is empty in {undecided_count} of {rows}: {causes}.')
    if output is not None:
        row_count = totals["rows"] if rank_index is None else min(totals["rows"], limit or _RANK_LIMIT)
        print_notice(t"Wrote {format_quantity(row_count, 'prediction')} to {output}.", None)


def _report_progress(batches: Iterable[pa.RecordBatch], progress: Progress) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        progress(None, batch.num_rows)
        yield batch


def _count_predictions(
    batches: Iterable[pa.RecordBatch], totals: Counter[str], dataset: Dataset, output: str | None
) -> Iterator[pa.RecordBatch]:
    """Yield `batches`, adding their "rows" and "undecided" rows to `totals`."""
    for batch in batches:
        totals.update(rows=batch.num_rows, undecided=batch.column("predicted").null_count)
        yield batch
    # Raised during the write, so that an empty input does not replace the previous results.
    if not totals["rows"] and output and dataset.source:
        raise DataError(t"{dataset.source.name} has no rows, so {output} was not written.\nGive at least one row.")


def _add_file_column(batches: Iterable[pa.RecordBatch], document_files: list[str]) -> Iterator[pa.RecordBatch]:
    offset = 0
    for batch in batches:
        yield batch.add_column(0, "file", create_string_array(document_files[offset : offset + batch.num_rows]))
        offset += batch.num_rows


def _round_probabilities(batch: pa.RecordBatch) -> pa.RecordBatch:
    """For a terminal only. Files and pipes get full precision."""
    for index in range(batch.schema.get_field_index("confidence"), batch.num_columns):
        if batch.field(index).name.startswith(("confidence", "typicality", "probability_", "p_")):
            batch = batch.set_column(index, batch.field(index), pc.round(batch.column(index), _TERMINAL_DIGITS))
    return batch
