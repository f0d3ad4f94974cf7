"""How often the estimate's 95% interval covers the accuracy on other rows, with small, grouped and noisy data."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.robustness.cases import Case, fit_model, read_dataset

_DATASETS = ("adult", "telco_churn", "spambase", "letter", "mr", "trec", "waimai_10k")
_RUNS_PER_DATASET, _TEST_ROWS = 10, 2_000
_NOISE_RATE = 0.3


def iterate_cases(directory: Path) -> Iterator[Case]:
    populations = [read_dataset(directory, name).train for name in _DATASETS]
    for scenario in ("small", "grouped", "noisy"):
        seeds = range(_RUNS_PER_DATASET * len(populations))
        runs = np.array([_run_scenario(populations[seed % len(populations)], scenario, seed) for seed in seeds])
        low, high, accuracy = runs.T
        yield Case(
            f"{len(runs)} {scenario} samples of {len(populations)} sets",
            f"the interval covers the accuracy in {np.mean((low <= accuracy) & (accuracy <= high)):.1%}, "
            f"and is {100 * np.mean(high - low):.0f} points wide",
            "95%",
        )


def _run_scenario(population: pd.DataFrame, scenario: str, seed: int) -> tuple[float, float, float]:
    """The interval of a model of a few rows, and its accuracy on other rows of the population."""
    rng = np.random.default_rng(seed)
    size = int(rng.integers(*{"small": (30, 100), "grouped": (60, 200), "noisy": (100, 400)}[scenario]))
    rows = population.sample(size + _TEST_ROWS, random_state=rng).reset_index(drop=True)
    if scenario == "noisy":
        rows["label"] = rows["label"].mask(rng.random(len(rows)) < _NOISE_RATE, rng.permutation(rows["label"].tolist()))
    train, test = rows[:size], rows[size:]
    model = fit_model(_repeat_cases(train, rng) if scenario == "grouped" else train)
    with warnings.catch_warnings(action="ignore"):
        return *model.estimate_.accuracy_interval, model.score(test.drop(columns="label"), test["label"])


def _repeat_cases(rows: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """One to five rows a case, with 1% noise in every number, or a different prefix on each text."""
    rows = rows.loc[rows.index.repeat(rng.integers(1, 6, len(rows)))]
    if "text" in rows:
        return rows.assign(text=rng.choice(["", "RE: ", "FW: ", "RE: RE: "], len(rows)) + rows["text"])
    numbers = rows.drop(columns="label").select_dtypes("number")
    noisy = numbers * rng.normal(1, 0.01, numbers.shape)
    return rows.assign(**{name: noisy[name].round(0 if numbers[name].dtype.kind == "i" else 3) for name in numbers})
