"""What row fingerprints add to learning and forgetting. A model without fingerprints skips all of it."""

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.errors import DataError, emit_warning
from pusu.formatting import format_quantity
from pusu.messages import Message
from pusu.model.cell_hashes import hash_cells
from pusu.model.fingerprints import RowFingerprints
from pusu.model.model import Model


def warn_of_repeated_rows(model: Model, increment: Model) -> float:
    """Call it before adding `increment` to `model`. Returns the fraction of its rows that are repeated."""
    if not (model.fingerprints and increment.fingerprints):
        return 0.0
    class_map = np.array(model.target.get_class_indices(increment.classes))
    return _warn_of_overlap(model.fingerprints, increment.fingerprints, class_map, increment.total_weight)


def warn_of_repeated_batch(model: Model, batch: FeatureBatch) -> None:
    """Call it before counting `batch`. One repeated row is no evidence against chance."""
    if model.fingerprints and batch.size > 1:
        added, weights, class_count = RowFingerprints(), batch.get_weights(), len(model.classes)
        added.add_rows(hash_cells(batch, model.schema), model.target.encode_labels(batch) % (class_count + 1), weights)
        _warn_of_overlap(model.fingerprints, added, np.append(np.arange(class_count), -1), weights.sum())


def _warn_of_overlap(learned: RowFingerprints, added: RowFingerprints, class_map: np.ndarray, weight: float) -> float:
    if fraction := learned.measure_overlap(added, class_map):
        rows = format_quantity(round(fraction * weight, 2 * (weight < 1)), "row")
        rows = Message(t"about {rows}") if learned.level else rows
        emit_warning(
            t"the model had already learned {rows} of these, which now count twice.\n"
            t"If that was not intended, forget those rows once."
        )
    return fraction


def include_learned_weights(
    model: Model, batch: FeatureBatch, class_indices: np.ndarray, duplicate_weights: np.ndarray | None
) -> np.ndarray | None:
    """Raise each row's duplicate weight to that of all its copies in `model`, or earlier copies would predict it."""
    if model.fingerprints is None:
        return duplicate_weights
    weights = batch.get_weights() if duplicate_weights is None else duplicate_weights
    hashes = hash_cells(batch, model.schema)
    ratios = np.maximum(model.fingerprints.get_weights(hashes, class_indices) / weights, 1)
    is_tracked = model.fingerprints.is_tracked(hashes)
    if not is_tracked.all():
        ratios[~is_tracked] = np.median(ratios[is_tracked]) if is_tracked.any() else 1
    return weights * ratios


def require_learned_rows(model: Model, decrement: Model) -> None:
    """Refuse to subtract `decrement` unless `model` learned its rows, with their labels and at least their weights."""
    if model.fingerprints and decrement.fingerprints:
        class_map = np.array(model.target.get_class_indices(decrement.classes))
        if count := model.fingerprints.count_unlearned(decrement.fingerprints, class_map):
            amount = Message(t"at least {count:,}") if model.fingerprints.level else f"{count:,}"
            raise DataError(
                t"cannot forget these rows: the model never learned {amount} of them, "
                t"or not with these labels and weights.\n"
                t"Give the rows exactly as they were learned. Nothing was changed."
            )
