"""What the perturbation experiments share."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import pusu
from benchmarks.datasets import LabelledDataset


class Case(NamedTuple):
    """One row of the published table."""

    name: str
    result: str
    reference: str  # the same figures without the perturbation, or from a peer


def read_dataset(directory: Path, name: str) -> LabelledDataset:
    return LabelledDataset.read_parquet(next(directory.glob(f"*/{name}.parquet")))


def fit_model(rows: pd.DataFrame, **options: Any) -> pusu.NaiveBayes:
    return pusu.NaiveBayes(**options).fit(rows.drop(columns="label"), rows["label"])


def describe_model(model: pusu.NaiveBayes, test_rows: pd.DataFrame) -> str:
    """The model's estimate, and its accuracy and calibration error on `test_rows`, in percent."""
    probabilities = model.predict_proba(test_rows.drop(columns="label"))
    is_correct, confidences = (
        model.classes_[probabilities.argmax(1)] == test_rows["label"].to_numpy(),
        probabilities.max(1),
    )
    bins = np.minimum((confidences * 10).astype(int), 9)
    calibration_error = np.abs(np.bincount(bins, confidences - is_correct)).sum() / len(test_rows)
    estimate = f"{100 * model.estimate_.accuracy:.1f}" if model.estimate_ else "none"
    return f"estimate {estimate}, accuracy {100 * is_correct.mean():.1f}, ECE {100 * calibration_error:.1f}"
