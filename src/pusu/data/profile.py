"""Summaries of one sampled column, from which its kind and settings are inferred."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pusu.data.batch import DictionaryColumn
from pusu.data.cells import (
    Cells,
    concatenate_cells,
    convert_to_list,
    factorize_cells,
    normalize_cells,
    replace_values,
    take_cells,
)
from pusu.data.parsers.category import BOOLEAN_DIGITS, MISSING_CATEGORIES, convert_to_text
from pusu.data.parsers.number import MISSING_NUMBERS
from pusu.data.raw_batch import RawBatch

MAX_EXAMPLES = 48
"""The number of cells or values that represent a column where testing all of them is slow."""


def select_spaced_indices(count: int, limit: int = MAX_EXAMPLES) -> np.ndarray:
    """At most `limit` evenly spaced indices in range(count)."""
    return np.arange(count) if count <= limit else np.arange(limit) * count // limit


def split_name(name: str) -> str:
    """'PassengerId' and 'passenger_id' are both 'passenger id'."""
    name = name.strip()
    if name == "#" or re.fullmatch(r"column[ _]?1", name.lower()):
        return ""  # spreadsheets and readers give these names to an unnamed first column
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^\x00-\x7f])(?=[A-Za-z])", " ", name))
    return " ".join(words).lower() or name


def _drop_missing(values: list[Any]) -> list[Any]:
    return [value for value in values if convert_to_text(value).strip().lower() not in MISSING_NUMBERS]


@dataclass
class ColumnProfile:
    """Each summary is computed on first access."""

    name: str
    batches: list[RawBatch]
    has_default_kind: bool
    """Whether the estimator or the type of the input sets one kind for all columns."""

    @cached_property
    def cells(self) -> Cells:
        return normalize_cells(concatenate_cells([raw.get_cells(self.name) for raw in self.batches]))

    @cached_property
    def name_words(self) -> str:
        return split_name(self.name)

    @cached_property
    def distinct_cells(self) -> DictionaryColumn:
        return factorize_cells(self.cells)

    @cached_property
    def distinct_texts(self) -> DictionaryColumn:
        """`distinct_cells` as stripped strings, with the code -1 for missing categories."""
        texts = (convert_to_text(value).strip() for value in self.distinct_cells.values)
        return replace_values(self.distinct_cells, [None if text in MISSING_CATEGORIES else text for text in texts])

    def list_spaced_cells(self, limit: int) -> list[Any]:
        return convert_to_list(take_cells(self.cells, select_spaced_indices(len(self.cells), limit)))

    @cached_property
    def examples(self) -> list[Any]:
        """Up to MAX_EXAMPLES cells that are not missing."""
        examples = _drop_missing(self.list_spaced_cells(16))
        return examples if len(examples) >= 4 else _drop_missing(self.distinct_cells.values)[:MAX_EXAMPLES]

    @property
    def is_boolean(self) -> bool:
        texts = {convert_to_text(cell).strip().lower() for cell in self.examples}
        return bool(texts) and texts <= BOOLEAN_DIGITS.keys()
