"""Labelled datasets: Parquet files with a `label` column, and a `split` column of train or test."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

# Shorter strings, such as people's names, do not count as free text.
_MIN_TEXT_BYTES = 60


@dataclass(frozen=True)
class LabelledDataset:
    """Training and test rows, each with its `label`."""

    name: str
    train: pd.DataFrame
    test: pd.DataFrame
    text_columns: list[str]
    """The columns of free text."""
    id_columns: list[str]
    """Row numbers and mostly distinct strings, which are withheld from the peers."""

    @classmethod
    def read_parquet(cls, path: Path, holdout: bool = False) -> Self:
        """With `holdout`, a random fifth of the training rows replaces the test rows."""
        rows = pd.read_parquet(path)
        split = rows.pop("split")
        train, test = rows[split == "train"], rows[split == "test"]
        if holdout:
            test = train.sample(frac=0.2, random_state=0)
            train = train.drop(test.index)
        strings = rows.drop(columns="label").select_dtypes(exclude="number")
        text_columns = [
            name for name in strings if name == "text" or _compute_mean_bytes(strings[name]) > _MIN_TEXT_BYTES
        ]
        id_columns = [name for name in rows.drop(columns="label") if _is_id(rows[name])]
        return cls(path.stem, train, test, text_columns, id_columns)

    @property
    def group(self) -> str:
        if not self.text_columns:
            return "table"
        return "text" if len(self.train.columns) == 2 else "mixed"

    @property
    def has_label_sets(self) -> bool:
        return pd.api.types.is_list_like(self.train["label"].iloc[0])

    def shuffle_rows(self, max_rows: int | None = None) -> Self:
        """The same dataset with its training rows in a seeded random order, and at most `max_rows` of them."""
        return replace(self, train=self.train.sample(frac=1, random_state=0)[:max_rows])

    def select_columns(self, columns: list[str]) -> Self:
        return replace(self, train=self.train[[*columns, "label"]], test=self.test[[*columns, "label"]])

    def drop_id_columns(self) -> Self:
        return self.select_columns([name for name in self.train if name not in [*self.id_columns, "label"]])

    def split_batches(self, batch_count: int) -> list[pd.DataFrame]:
        rows = self.shuffle_rows().train
        return [rows.iloc[indices] for indices in np.array_split(np.arange(len(rows)), batch_count)]


def _compute_mean_bytes(column: pd.Series) -> float:
    return column.dropna().map(lambda value: len(str(value).encode())).astype(float).mean()


def _is_id(column: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(column):
        return pd.api.types.is_integer_dtype(column) and column.is_unique
    return column.nunique() > len(column) / 2
