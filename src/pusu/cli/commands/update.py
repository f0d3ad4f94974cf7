"""pusu learn, forget, merge and compact: the commands that change a model without retraining it."""

from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option

from pusu.cli import options, outputs
from pusu.cli.inputs import print_dataset_notices
from pusu.cli.stderr import show_progress
from pusu.cli.stdout import print_json, print_line
from pusu.cli.summary import format_file_size, format_model_size, print_saved_model
from pusu.data.source import ReadOptions
from pusu.errors import OptionError
from pusu.formatting import format_names, format_quantity, normalize_count
from pusu.messages import Message
lazy from pusu.estimators.api import load, merge
lazy from pusu.features.base import Prunable
lazy from pusu.inspection.similar_values import find_similar_pairs, iterate_similarity_notices
lazy from pusu.inspection.summary import summarize_model
lazy from pusu.io.datasets import open_dataset
lazy from pusu.model.model import Model
lazy from pusu.model.pruning import compact_model
lazy from pusu.model.serialization import load_model, save_model, update_model_file
lazy from pusu.training.incremental import forget_rows, learn_rows

OutputPath = Annotated[str, Option("-o", "--output", metavar="MODEL", help="The new model's file.")]


def _create_update_command(is_learning: bool, help: str) -> Callable[..., None]:
    """`learn` and `forget` differ only in the sign of the counts."""
    progress_label = t"Learning" if is_learning else t"Forgetting"

    def run_update(
        model_path: options.ModelPath,
        data: options.DataPaths,
        target: options.Target = None,
        weight: options.Weight = None,
        n_jobs: options.Jobs = None,
        as_json: options.Json = False,
        *,
        read_options: ReadOptions,
    ) -> None:
        with show_progress(progress_label) as progress, update_model_file(model_path) as model:
            outputs.check_output(model_path)
            old_weight, old_classes = model.total_weight, dict.fromkeys(model.classes)
            old_pairs = set(find_similar_pairs(model)) if is_learning else set()
            dataset = open_dataset(data, target=target, weight=weight, options=read_options, schema=model.schema)
            (learn_rows if is_learning else forget_rows)(model, dataset, n_jobs, progress)

        print_dataset_notices(dataset, iterate_similarity_notices(model, old_pairs) if is_learning else ())
        weight_change, classes = abs(model.total_weight - old_weight), dict.fromkeys(model.classes)
        added = [label for label in classes if label not in old_classes]
        removed = [label for label in old_classes if label not in classes]
        if as_json:
            changes = {"rows_changed": normalize_count(weight_change), "new_classes": added, "removed_classes": removed}
            print_json(
                summarize_model(model) | changes | {"blank_labels": dataset.missing_label_count, "model": model_path}
            )
            return
        rows = format_quantity(weight_change, "row")
        print_line(
            t"Learned {rows}. " if is_learning else t"Forgot {rows}. ",
            t"{model_path:bold} now holds {format_model_size(model)}.",
        )
        if added:
            print_line(t"New: {format_names(added, 5)}.")
        if removed:
            print_line(t"Removed, having no rows left: {format_names(removed, 5)}.")

    run_update.__doc__ = help
    return run_update


run_learn = _create_update_command(
    is_learning=True, help="Add labelled rows to a model, in place.\n\n\b\n  pusu learn model.pusu today.csv"
)
run_forget = _create_update_command(
    is_learning=False, help="Remove rows from a model, in place.\n\n\b\n  pusu forget model.pusu deleted.csv"
)


def run_merge(
    model_paths: Annotated[list[str], Argument(metavar="MODEL...", help="Models with the same options and columns.")],
    output: OutputPath,
    as_json: options.Json = False,
) -> None:
    """Add models together.

    \b
      pusu train south.csv --like north.pusu -o south.pusu
      pusu merge north.pusu south.pusu -o all.pusu
    """
    input_paths = outputs.list_input_paths(*model_paths)
    outputs.check_model_output(output, input_paths)
    resolved_paths = [path.resolve() for path in input_paths]
    if duplicate := next((path for path in resolved_paths if resolved_paths.count(path) > 1), None):
        raise OptionError(t"{duplicate.name} is named twice, so its rows would count twice.\nName each model once.")
    model = merge(map(load, model_paths)).model_
    save_model(model, output, input_paths)
    description = Message(t"{format_model_size(model)}, from {format_quantity(len(model_paths), 'model')}")
    print_result(model, output, as_json, {}, description)


def run_compact(
    model_path: options.ModelPath,
    max_terms: Annotated[int, Option("--max-terms", metavar="N", min=1, help="How many words and n-grams to keep.")],
    output: OutputPath,
    as_json: options.Json = False,
) -> None:
    """Make a small model that keeps the most useful terms.

    It cannot learn, forget or merge, so keep the full one.

    \b
      pusu compact model.pusu --max-terms 50000 -o small.pusu
    """
    input_paths = outputs.list_input_paths(model_path)
    outputs.check_model_output(output, input_paths)
    model = load_model(model_path)
    compacted = compact_model(model, max_terms)
    save_model(compacted, output, input_paths)
    old_count, new_count = _count_terms(model), _count_terms(compacted)
    description = Message(
        t"{new_count:,} of the {format_quantity(old_count, 'term')} in {model_path} ({format_file_size(model_path)})"
    )
    print_result(compacted, output, as_json, {"terms": new_count, "terms_before": old_count}, description)


def _count_terms(model: Model) -> int:
    return sum(feature.term_count for feature in model.features if isinstance(feature, Prunable))


def print_result(model: Model, path: str, as_json: bool, extra_fields: dict[str, Any], description: str) -> None:
    if as_json:
        print_json(summarize_model(model) | extra_fields | {"model": path})
    else:
        print_saved_model(path, description)
