"""The evaluation that `train` adds when its input has a test split."""

from dataclasses import replace
from typing import Any

from pusu.cli.flags import render_flags
from pusu.cli.stderr import print_notice, show_progress
from pusu.cli.stdout import print_line
from pusu.cli.training import TrainingRequest
from pusu.data.source import ReadOptions
from pusu.errors import DataError
from pusu.formatting import format_percent, format_quantity
lazy from pusu.data.dataset import Dataset
lazy from pusu.evaluation.evaluate import evaluate_model
lazy from pusu.io.datasets import open_dataset
lazy from pusu.model.model import Model


def evaluate_test_split(
    model: Model, dataset: Dataset, paths: list[str], read_options: ReadOptions, training: TrainingRequest
) -> dict[str, Any] | None:
    """The scores on the test split of `paths`, which `dataset` was opened from. None if there is none to score."""
    if "test" not in getattr(dataset.source, "splits", ()) or read_options.split is not None or training.cluster:
        return None
    try:
        with show_progress(t"Testing") as progress:
            options = replace(read_options, split="test")
            test_dataset = open_dataset(paths, target=training.target, options=options, schema=model.schema)
            evaluation = evaluate_model(model, test_dataset, n_jobs=training.estimator.n_jobs, progress=progress)
    except DataError as error:  # competitions publish a test split without labels
        print_notice(t"the test split was not scored: {render_flags(error).partition('\n')[0]}")
        return None
    return {"rows": evaluation.rows, "accuracy": evaluation.accuracy, "log_loss": evaluation.log_loss}


def print_test_scores(scores: dict[str, Any]) -> None:
    accuracy, rows = format_percent(scores["accuracy"]), format_quantity(scores["rows"], "row")
    print_line(t"Accuracy on the test split: {accuracy:bold} of {rows}, log loss {scores['log_loss']:.3f}.")
