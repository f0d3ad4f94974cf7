"""Undoing a small batch that was counted directly into a model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.features.base import Feature
from pusu.model.merging import copy_with_classes
from pusu.model.model import Model
from pusu.native.threads import NO_LOCK


@contextmanager
def roll_back_on_error(model: Model, batch: FeatureBatch) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that counts `batch` under its class indices. Any exception in the block restores `model`.

    Success costs nothing that grows with the model: the features are not copied, and a failure subtracts the batch.
    """
    original, counted_features = object.__new__(Model), list[Feature]()
    original.__dict__ |= model.__dict__
    original.fingerprints = model.fingerprints and model.fingerprints.copy()
    original.update_buffer = copy(model.update_buffer)
    try:
        yield lambda class_indices: model.count_batch(batch, class_indices, NO_LOCK, counted_features.append)
    except BaseException:
        if model.features is original.features:  # otherwise a new class copied them before counting
            class_indices, class_count = model.target.encode_labels(batch), len(model.classes)
            for feature in counted_features:
                increment = feature.create_empty()
                increment.count_batch(batch, class_indices, batch.get_weights(), class_count, NO_LOCK)
                feature.add_counts(increment, np.arange(class_count, dtype=np.int32), class_count, -1.0)
        model.replace_state(copy_with_classes(original, original.target))  # which drops the batch's new values
        model.update_buffer = original.update_buffer
        raise
