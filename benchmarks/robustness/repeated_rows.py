"""Learning rows twice, evaluating on learned rows, and forgetting rows that were never learned."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.robustness.cases import Case, describe_model, fit_model, read_dataset
from pusu.data.dataset import Dataset
from pusu.errors import DataError, PusuWarning
from pusu.evaluation.evaluate import evaluate_model


def iterate_cases(directory: Path) -> Iterator[Case]:
    for name in ("mr", "credit_g"):
        dataset = read_dataset(directory, name)
        train, test = dataset.train, dataset.test
        model = fit_model(train)
        clean = describe_model(model, test)

        mixed = pd.concat([train[:500], test])
        evaluation = evaluate_model(model.model_, Dataset.from_memory(mixed.drop(columns="label"), mixed["label"]))
        unseen = f"{100 * evaluation.unseen.accuracy:.1f}" if evaluation.unseen else "none"
        result = f"{evaluation.training_rows} learned rows, accuracy {unseen} on the others"
        yield Case(f"`{name}`, evaluated on 500 training rows and the test rows", result, clean)

        try:
            model.forget(test[:5].drop(columns="label"), test["label"][:5])
            result = "accepted"
        except DataError:
            result = "refused"
        yield Case(f"`{name}`, forgetting 5 test rows", result, "")

        with warnings.catch_warnings(record=True, action="always", category=PusuWarning) as caught:
            model = fit_model(train).partial_fit(train.drop(columns="label"), train["label"])
        yield Case(f"`{name}`, learned twice", f"{describe_model(model, test)}, {len(caught)} warning", clean)
