"""pusu relabel."""

import re
from typing import Annotated

from typer import Argument

from pusu.cli import options, outputs
from pusu.cli.commands.update import OutputPath, print_result
from pusu.cli.stderr import print_notice
from pusu.cli.summary import format_model_size
from pusu.errors import OptionError
from pusu.formatting import format_names, quote_value
lazy from pusu.model.model import Model
lazy from pusu.model.serialization import load_model, save_model
lazy from pusu.training.distillation import relabel_model


def run_relabel(
    model_path: options.ModelPath,
    assignments: Annotated[list[str], Argument(metavar="OLD=NEW...", help="A class and its new label.")],
    output: OutputPath,
    as_json: options.Json = False,
) -> None:
    """Rename classes, or merge those that get the same label, with no retraining.

    \b
      pusu relabel model.pusu refunds=billing tech=technical -o fewer.pusu
    """
    input_paths = outputs.list_input_paths(model_path)
    outputs.check_model_output(output, input_paths)
    model = load_model(model_path)
    pairs = options.collect_pairs("relabel", (_parse_assignment(model, assignment) for assignment in assignments))
    has_integer_labels = all(type(label) is int for label in model.classes)
    mapping = {
        old: int(new) if has_integer_labels and re.fullmatch("0|-?[1-9][0-9]{0,17}", new) else new
        for old, new in pairs.items()
    }
    relabelled = relabel_model(model, mapping)
    save_model(relabelled, output, input_paths)
    print_result(relabelled, output, as_json, {}, format_model_size(relabelled))
    if model.estimate and not relabelled.estimate:
        print_notice(t"merging classes discards the estimate of accuracy. Measure it with pusu evaluate.")


def _parse_assignment(model: Model, assignment: str) -> tuple[str, str]:
    """A label may contain "=", as "<=50K" does, so the split is the first that gives a class."""
    for index, char in enumerate(assignment):
        if char in "=＝" and model.target.get_class_indices([old := assignment[:index]]) != [-1]:
            return old, assignment[index + 1 :].strip()
    raise OptionError(
        t"{quote_value(assignment)} does not start with a class.\n"
        t"Write OLD=NEW, for any of {format_names(model.classes)}."
    )
