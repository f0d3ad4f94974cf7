"""Training rows that repeat a customer or a text, and rows of pure noise."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import pusu
from benchmarks.robustness.cases import Case, describe_model, fit_model, read_dataset


def iterate_cases(directory: Path) -> Iterator[Case]:
    for name, variants in (("telco_churn", _repeat_customers), ("credit_g", _repeat_loans), ("mr", _repeat_texts)):
        dataset = read_dataset(directory, name)
        reference = describe_model(fit_model(dataset.train), dataset.test)
        for description, parts in variants(dataset.train):
            yield Case(f"`{name}`, {description}", describe_model(fit_model(pd.concat(parts)), dataset.test), reference)
            model = fit_model(parts[0])
            for part in parts[1:]:
                model.partial_fit(part.drop(columns="label"), part["label"])
            yield Case(f"`{name}`, the same learned in turn", describe_model(model, dataset.test), reference)
    rng = np.random.default_rng(0)
    estimates = [pusu.NaiveBayes().fit(rng.normal(size=(200, 5)), np.arange(200) % 2).estimate_ for _ in range(100)]
    accuracies = [100 * estimate.accuracy for estimate in estimates]
    covered = sum(low <= 0.5 <= high for low, high in (estimate.accuracy_interval for estimate in estimates))
    result = f"estimate {min(accuracies):.1f} to {max(accuracies):.1f}; {covered} intervals cover 50"
    yield Case("200 rows of noise, 100 draws", result, "accuracy 50")


type _Variants = Iterator[tuple[str, list[pd.DataFrame]]]


def _repeat_customers(rows: pd.DataFrame) -> _Variants:
    months = [
        rows.assign(tenure=rows["tenure"] + month, TotalCharges=rows["TotalCharges"] + month * rows["MonthlyCharges"])
        for month in range(3)
    ]
    yield "three monthly rows a customer", months


def _repeat_loans(rows: pd.DataFrame) -> _Variants:
    yield "six rows a loan, with no ID", [rows.assign(duration=rows["duration"] + month) for month in range(6)]


def _repeat_texts(rows: pd.DataFrame) -> _Variants:
    texts = rows["text"]
    for change, copies in {
        '"RE: "': "RE: " + texts,
        "a space": texts + " ",
        "a capital": texts.str.capitalize(),
    }.items():
        yield f"plus a copy with {change}", [rows, rows.assign(text=copies)]
