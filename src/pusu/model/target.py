"""The target: the classes of a model, and how the labels of rows map to them."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.labels import check_class_count, match_labels, sort_labels
from pusu.messages import Message


class ClassTarget:
    """Exactly one class for each row. Immutable: adding a class creates a new target."""

    is_exclusive = True

    def __init__(self, labels: Iterable[Any]) -> None:
        self.classes = sort_labels(labels)
        self._index_by_label = {label: index for index, label in enumerate(self.classes)}

    def get_class_indices(self, labels: list[Any]) -> list[int]:
        """−1 for a label that matches no class in any spelling."""
        try:
            return [self._index_by_label[label] for label in labels]
        except KeyError:
            return match_labels(labels, self.classes)

    def encode_labels(self, batch: FeatureBatch) -> np.ndarray:
        """The class index of each row, as int32."""
        assert batch.labels is not None
        return batch.labels.recode(self.get_class_indices(batch.labels.values))

    def get_label_keys(self, batch: FeatureBatch) -> np.ndarray:
        """An integer for each row, which is equal only for rows with equal labels."""
        return self.encode_labels(batch)

    def extend_classes(self, labels: Iterable[Any]) -> Self:
        """A target that also has the `labels` that match no class; this one if there are none."""
        labels = list(labels)
        new_labels = [label for label, index in zip(labels, self.get_class_indices(labels), strict=True) if index < 0]
        if not new_labels:
            return self
        target = type(self)([*self.classes, *new_labels])
        check_class_count(target.classes, Message("The model"))
        return target
