"""Several labels a row: the metrics on test rows, against the estimate."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.datasets import LabelledDataset
from benchmarks.robustness.cases import Case, fit_model
from pusu.evaluation.multilabel import MultiLabelEvaluation


def iterate_cases(directory: Path) -> Iterator[Case]:
    for dataset in map(LabelledDataset.read_parquet, sorted(directory.glob("multilabel/*.parquet"))):
        model = fit_model(dataset.train)
        result = model.evaluate(dataset.test.drop(columns="label"), dataset.test["label"])
        assert isinstance(result, MultiLabelEvaluation) and model.estimate_ and model.estimate_.micro_f1
        yield Case(
            f"`{dataset.name}`, several labels a row",
            f"micro F1 {100 * result.micro_f1:.1f}, P@1 {100 * result.precision_at_1:.1f}, ECE {100 * result.ece:.1f}",
            f"estimated micro F1 {100 * model.estimate_.micro_f1:.1f}",
        )
