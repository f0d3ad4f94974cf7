"""Subtracting counts from a model without copying its vocabularies."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol, Self, runtime_checkable

import numpy as np

from pusu.model.merging import match_features, subtract_model
from pusu.model.model import Model


@runtime_checkable
class InPlaceSubtractable(Protocol):
    """A feature that can be large. Class c of `other` is class_map[c] here."""

    def can_subtract(self, other: Self, class_map: np.ndarray) -> bool:
        """Whether no count would become negative. Changes nothing."""

    def subtract_in_place(self, other: Self, class_map: np.ndarray, class_count: int) -> None:
        """Subtract the counts of `other`, and remove the values that have none left."""


@contextmanager
def subtract_on_exit(model: Model, other: Model) -> Iterator[Model]:
    """Yields the remainder, which replaces `model` if the block raises no exception.

    `model` is unchanged within the block. The remainder's features are not valid until it ends.
    """
    class_map = np.array(model.target.get_class_indices(other.classes), np.int32)
    operands, in_place = [other.features[index] for index in match_features(model, other)], {}
    if _is_minor_change(model, other, class_map):
        for index, (feature, operand) in enumerate(zip(model.features, operands, strict=True)):
            if isinstance(feature, InPlaceSubtractable) and feature.can_subtract(operand, class_map):  # type: ignore[arg-type]
                in_place[index] = feature
    copied = [index for index in range(len(operands)) if index not in in_place]
    remainder = subtract_model(
        replace(model, features=[model.features[index] for index in copied]),
        replace(other, features=[operands[index] for index in copied]),
    )
    for index in in_place:
        remainder.features.insert(index, model.features[index])
    yield remainder
    for index, feature in in_place.items():
        feature.subtract_in_place(operands[index], class_map, len(model.classes))  # type: ignore[arg-type]
    remainder.invalidate_cache()
    model.replace_state(remainder)


def _is_minor_change(model: Model, other: Model, class_map: np.ndarray) -> bool:
    """Whether every class keeps some of its weight, so that none is removed and no total loses its precision."""
    if class_map.min() < 0 or len(np.unique(class_map)) < len(class_map):
        return False
    return bool((other.class_counts <= 0.999 * model.class_counts[class_map]).all() and model.class_counts.all())
