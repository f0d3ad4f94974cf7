"""pusu report."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pusu.cli import options, outputs
from pusu.cli.help import register_help
from pusu.cli.inputs import print_dataset_notices, print_drift_warning
from pusu.cli.stderr import show_progress
from pusu.cli.stdout import print_json, print_line
from pusu.data.source import ReadOptions
from pusu.errors import OptionError
from pusu.formatting import format_quantity
lazy from pusu.io.atomic import replace_atomically
lazy from pusu.io.datasets import open_dataset
lazy from pusu.model.policy import create_policy
lazy from pusu.model.serialization import load_model
lazy from pusu.web.report.render import load_template, render_report
lazy from pusu.web.report.sections import compute_evaluation_section

DEFAULT_OUTPUT = "report.html"


def run_report(
    model_path: options.ModelPath,
    data: options.OptionalDataPaths = None,
    output: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="FILE.html",
            help=register_help(t"Default: {DEFAULT_OUTPUT}, if it does not exist."),
        ),
    ] = None,
    max_quoted_rows: Annotated[
        int, Option("--mistakes", metavar="N", min=0, max=100, help="How many misclassified rows to quote.")
    ] = 12,
    target: options.Target = None,
    weight: options.Weight = None,
    positive: options.Positive = None,
    cost: options.Cost = None,
    min_precision: options.MinPrecision = None,
    n_jobs: options.Jobs = None,
    as_json: options.Json = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Write one HTML file on what a model has learned and, given labelled rows, how well it does.

    \b
      pusu report model.pusu checked.csv -o report.html
    """
    template = load_template()  # first, so that a missing web extra is reported before any work
    if not data and ({target, weight, positive, min_precision} != {None} or cost or read_options != ReadOptions()):
        raise OptionError(
            "an option for labelled rows was given, but no data.\nName the labelled rows after the model."
        )
    output = outputs.resolve_output(output, DEFAULT_OUTPUT)
    if Path(output).suffix.lower() not in (".html", ".htm"):
        raise OptionError(t'a report is HTML, and "{output}" is not named as such.\nUse a name like {DEFAULT_OUTPUT}.')
    model, dataset, section = load_model(model_path), None, None
    if data:
        dataset = open_dataset(
            data, target=target, weight=weight, options=read_options, schema=model.schema, default_split="test"
        )
    outputs.check_output(output, input_paths := outputs.list_input_paths(model_path, dataset=dataset))
    if dataset:
        policy = create_policy(model, options.parse_label_numbers("--cost", cost), min_precision=min_precision)
        with show_progress(t"Evaluating") as progress:
            section = compute_evaluation_section(
                model,
                dataset,
                policy=policy,
                positive=positive,
                weight_column=weight,
                max_quoted_rows=max_quoted_rows,
                n_jobs=n_jobs,
                progress=progress,
            )
        print_dataset_notices(dataset)
        print_drift_warning(section.evaluation.drift)

    html = render_report(template, Path(model_path).name, model, section)
    with replace_atomically(output, inputs=input_paths) as stream:
        stream.write(html)
    quoted_count = len(section.misclassifications) if section else 0
    if as_json:
        print_json({"output": output, "bytes": len(html), "quoted_rows": quoted_count})
    elif quoted_count:
        print_line(t"Wrote {output:bold}, which quotes {format_quantity(quoted_count, 'row')}.")
    else:
        print_line(t"Wrote {output:bold}.")
