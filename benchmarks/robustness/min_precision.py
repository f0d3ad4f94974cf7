"""The precision that `min_precision=0.95` gives on test rows."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.robustness.cases import Case, fit_model, read_dataset

_DATASETS = ("adult", "letter", "telco_churn", "ag_news_7600", "banking77", "waimai_10k")


def iterate_cases(directory: Path) -> Iterator[Case]:
    for name in _DATASETS:
        dataset = read_dataset(directory, name)
        X, y = dataset.test.drop(columns="label"), dataset.test["label"]
        result = fit_model(dataset.train).evaluate(X, y, min_precision=0.95)
        threshold = result.precision_threshold
        assert threshold is not None
        yield Case(
            f"`{name}`, `min_precision=0.95`",
            f"precision {100 * (threshold.accuracy or 0):.1f} on {threshold.coverage:.0%} of the rows",
            f"accuracy {100 * result.accuracy:.1f} on all",
        )
