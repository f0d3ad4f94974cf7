"""pusu train."""

from collections.abc import Callable
from typing import Annotated

from typer import Option

from pusu.cli import options, outputs, summary
from pusu.cli.commands.evaluate import print_evaluation
from pusu.cli.help import register_help
from pusu.cli.inputs import print_dataset_notices
from pusu.cli.split_scores import evaluate_test_split, print_test_scores
from pusu.cli.stderr import print_notice, show_progress
from pusu.cli.stdout import print_json, print_line
from pusu.cli.training import TrainingRequest
from pusu.data.source import ReadOptions
from pusu.formatting import format_quantity
lazy from pusu.evaluation.metrics import Evaluation
lazy from pusu.inspection.similar_values import iterate_similarity_notices
lazy from pusu.inspection.summary import summarize_model
lazy from pusu.model.model import Model
lazy from pusu.model.serialization import save_model

DEFAULT_OUTPUT = "model.pusu"


def run_train(
    data: options.DataPaths,
    parse_training: Callable[[], TrainingRequest],
    output: Annotated[
        str | None,
        Option(
            "-o", "--output", metavar="MODEL", help=register_help(t"Default: {DEFAULT_OUTPUT}, if there is none yet.")
        ),
    ] = None,
    cv: Annotated[
        int | None, Option("--cv", metavar="K", help="Also evaluate the out-of-fold predictions of K folds.")
    ] = None,
    as_json: options.Json = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Train a model on labelled rows.

    \b
      pusu train tickets.csv --target team -o tickets.pusu
    """
    output_path = outputs.resolve_output(output, DEFAULT_OUTPUT)
    training = parse_training()
    outputs.check_model_output(output_path, outputs.list_input_paths(training.like, *data))
    with show_progress(t"Training") as progress:
        dataset = training.open_dataset(data, read_options)
        input_paths = outputs.list_input_paths(training.like, dataset=dataset)
        outputs.check_output(output_path, input_paths)
        model = training.fit_model(dataset, progress, cv)
        # Resolved again, since another process may have created the default output meanwhile.
        save_model(model, outputs.resolve_output(output, DEFAULT_OUTPUT), input_paths)

    assert dataset.source is not None
    print_dataset_notices(dataset, iterate_similarity_notices(model))
    test_scores = evaluate_test_split(model, dataset, data, read_options, training)
    if as_json:
        input_summary = {"read_as": dataset.source.description, "blank_labels": dataset.missing_label_count}
        input_summary |= {"test": test_scores} if test_scores else {}
        validation = model.validation and model.validation.evaluation.to_json()
        print_json(summarize_model(model) | input_summary | {"model": output_path, "validation": validation})
    else:
        print_line(t"Read {dataset.source.name:bold}: {dataset.source.description}.")
        for print_section in (summary.print_column_kinds, summary.print_class_counts, summary.print_estimate):
            print_line()
            print_section(model)
        if model.validation:
            _print_validation(*model.validation)
        print_line()
        if test_scores:
            print_test_scores(test_scores)
        summary.print_saved_model(output_path, summary.format_model_size(model))
    _print_warnings(model)


def _print_validation(evaluation: Evaluation, description: str) -> None:
    print_line()
    title, rows = t"Cross-validation", format_quantity(evaluation.rows, "row")
    print_line(t"{title:bold} on {rows}: {description}")
    print_evaluation(evaluation)


def _print_warnings(model: Model) -> None:
    if len(model.classes) == 1:
        print_notice(
            t'every row has the label "{model.classes[0]}", so the model will always answer that.\n'
            t"Check --target, or add rows of other classes with pusu learn.",
            "warning",
        )
    for name in model.leaky_columns:
        print_notice(
            t'column "{name}" alone gives the label away.\n'
            t"If new rows will not have it before their label is known, leave it out with --ignore.",
            "warning",
        )
