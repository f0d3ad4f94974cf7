"""The arguments of one fit that are not hyperparameters of the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pusu.model.model import Model


@dataclass(frozen=True)
class FitSettings:
    kinds: Mapping[str, str] | None = None
    template_model: Model | None = None  # supplies the schema and the plan
    is_first_batch: bool = False  # the data may lack classes that the prior names, and may have a class for each row
    group: str | None = None  # the column that identifies related rows; None detects them
    groups: Any = None  # or a value for each row of an input in memory
    select: Sequence[str] | str | None = None  # the only columns to use, apart from those in `kinds`
    label_separator: str | None = None  # between a cell's labels; None detects it, and "none" never splits
    time: str | None = None  # the column that orders the rows; None detects it
