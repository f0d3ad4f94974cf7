"""Related rows with no ID, or with one that has no telling name, on other sets than those of `related_rows`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.robustness.cases import Case, describe_model, fit_model, read_dataset

_CASE_COUNT, _GROUP_SIZE = 1_500, 4


def iterate_cases(directory: Path) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    for name, description, perturb_rows in (
        ("adult", "5% noise in every number", _add_noise),
        ("adult", "5% of the cells replaced", _replace_cells),
        ("spambase", "an ID named `ref`", _add_identifier),
        ("trec", "a tenth of the words dropped", _drop_words),
    ):
        dataset = read_dataset(directory, name)
        rows = dataset.train.sample(_CASE_COUNT, random_state=0)
        model = fit_model(perturb_rows(pd.concat([rows] * _GROUP_SIZE, ignore_index=True), rng))
        yield Case(
            f"`{name}`, {_CASE_COUNT:,} rows {_GROUP_SIZE} times, with {description}",
            describe_model(model, dataset.test.assign(ref=None)),
            describe_model(fit_model(rows), dataset.test),
        )


def _add_noise(rows: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    numbers = rows.drop(columns="label").select_dtypes("number")
    return rows.assign(**numbers + 0.05 * numbers.std().to_numpy() * rng.normal(size=numbers.shape))


def _replace_cells(rows: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    columns = rows.drop(columns="label").items()
    return rows.assign(
        **{name: cells.mask(rng.random(len(rows)) < 0.05, rng.permutation(cells.to_numpy())) for name, cells in columns}
    )


def _add_identifier(rows: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    return _replace_cells(rows, rng).assign(ref=[f"r{index % _CASE_COUNT:x}" for index in range(len(rows))])


def _drop_words(rows: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    return rows.assign(text=[" ".join(word for word in text.split() if rng.random() > 0.1) for text in rows["text"]])
