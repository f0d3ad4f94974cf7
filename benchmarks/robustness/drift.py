"""Drift warnings on unchanged test rows, and on test rows in which an important column was changed."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.datasets import LabelledDataset
from benchmarks.robustness.cases import Case, fit_model, read_dataset


def iterate_cases(directory: Path) -> Iterator[Case]:
    paths, drifted_names = (
        sorted(path for group in ("text", "table") for path in directory.glob(f"{group}/*.parquet")),
        [],
    )
    for dataset in map(LabelledDataset.read_parquet, paths):
        if fit_model(dataset.train).detect_drift(dataset.test):
            drifted_names.append(dataset.name)
    yield Case("unchanged test rows with a drift warning", ", ".join(drifted_names) or "none", f"{len(paths)} sets")

    telco = read_dataset(directory, "telco_churn")
    model, rows = fit_model(telco.train), telco.test
    for description, changed_rows in {
        "`Contract` all missing": rows.assign(Contract=None),
        "`Contract` renamed": rows.assign(Contract=rows["Contract"].str.upper()),
        "`tenure` in years": rows.assign(tenure=rows["tenure"] / 12),
    }.items():
        messages = " ".join(column.message for column in model.detect_drift(changed_rows).values())
        yield Case(
            f"`telco_churn`, {description}", messages or "no warning", f"{len(model.detect_drift(rows))} warnings"
        )
