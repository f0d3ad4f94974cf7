"""Adding rows to a fitted model, and removing them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.dataset import Dataset
from pusu.messages import Message
from pusu.model import merging
from pusu.model.model import Model, Progress
from pusu.model.multilabel import MultiLabelModel
from pusu.model.stacking import DECAY_EXPONENT
from pusu.model.subtraction import subtract_on_exit
from pusu.model.target import ClassTarget
from pusu.model.term_limit import enforce_term_limit
from pusu.model.update_buffer import BUFFER_ROWS
from pusu.native.arrays import GOLDEN_RATIO_CONJUGATE
from pusu.training import repeated_rows
from pusu.training.class_shift import (
    MIN_ROWS,
    can_shift,
    correct_offsets,
    is_shifting,
    preserve_margins,
    score_with_batch,
    score_without_batch,
)
from pusu.training.counting import LocalBackend, count_rows
from pusu.training.deduplication import LeaveOneOutSample
from pusu.training.fit import count_with_duplicates, get_sample_size
from pusu.training.group_detection.detection import plan_groups
from pusu.training.label_fitting import fit_labels
from pusu.training.label_planning import assign_label_folds
from pusu.training.refit import (
    refit_after_forgetting,
    refit_after_learning,
    refit_on_synthetic_rows,
)
from pusu.training.rollback import roll_back_on_error
from pusu.training.settings import FitSettings
from pusu.training.sketching import update_sketch
from pusu.training.streaming import FORGOTTEN_IMPORTANCE, extend_stream, refit_if_stale, remove_forgotten_rows
from pusu.training.term_limit import admit_joins

_MAX_SMALL_BATCH_ROWS = 256  # a batch this small is counted directly into the model
_STREAM_ROWS = 3_000  # a model of n rows refits its stacking weights on a fraction of this / n of small batches
_ALWAYS_SAMPLED_FRACTION = 0.002  # and on every batch that has this fraction of its weight
_TERM_SHARE = 0.9  # of the term limit, which a model is reduced to when it exceeds it
_MIN_LABEL_REFIT_ROWS = 30


def learn_rows(model: Model, dataset: Dataset, n_jobs: int | None = None, progress: Progress | None = None) -> None:
    """Add rows to a model in place. Invalid input leaves it unchanged."""
    merging.require_uncompacted(model, "teach")
    dataset.adopt_label_format(model.schema)
    is_small = dataset.source is None and dataset.size is not None and dataset.size <= _MAX_SMALL_BATCH_ROWS
    if is_small and model.target.is_exclusive:
        if batches := [task.encode_batch() for task in dataset.iterate_tasks(model.schema)]:
            repeated_rows.warn_of_repeated_batch(model, batch := FeatureBatch.join(batches))
            with roll_back_on_error(model, batch) as count_batch:
                _learn_small_batch(model, batch, count_batch)
            enforce_term_limit(model, _TERM_SHARE)
        return
    _learn_large_batch(model, dataset, n_jobs, progress)
    if model.has_earlier_relatives:
        dataset.notify(
            Message(
                "Many of these rows are near-duplicates of rows that were learned earlier. They are counted, but "
                "cannot update the estimated accuracy."
            )
        )


def _learn_large_batch(model: Model, dataset: Dataset, n_jobs: int | None, progress: Progress | None) -> None:
    backend = LocalBackend(dataset, n_jobs, progress)
    sample = backend.draw_sample(get_sample_size(model.options, dataset), False)
    increment = model.create_empty(merging.extend_classes(model, sample.classes))
    settings = FitSettings(template_model=model)
    _, rows = plan_groups(sample, sample.encode_batch(model.schema), model.schema, increment.target, settings)
    if isinstance(increment, MultiLabelModel):
        rows = assign_label_folds(increment, rows)
    with admit_joins(backend, increment, rows.batch, sample.usable_row_count):
        duplicate_weights = count_with_duplicates(backend, increment, sample, rows)
    repeated_fraction = repeated_rows.warn_of_repeated_rows(model, increment)
    _set_target(model, increment.target)
    if isinstance(model, MultiLabelModel):
        merging.add_model(model, increment)
        enforce_term_limit(model)
        update_sketch(model, rows, increment.total_weight, True)
        # Rows cannot be left out if the model has their duplicates or relatives from before.
        has_relatives = repeated_fraction >= 0.1 or model.grouping or model.has_earlier_relatives
        if rows.batch.size >= _MIN_LABEL_REFIT_ROWS and not has_relatives:
            fit_labels(model, rows, max(0, 1 - increment.total_weight / model.total_weight) ** DECAY_EXPONENT)
        return
    with preserve_margins(model, rows):
        merging.add_model(model, increment)
    enforce_term_limit(model, _TERM_SHARE)
    extend_stream(model, rows, sample)
    refit_after_learning(model, rows, duplicate_weights, increment.total_weight, n_jobs)


def add_rows(model: Model, dataset: Dataset, declared_labels: Iterable[Any], n_jobs: int | None) -> None:
    """Add rows, and classes for `declared_labels`, to a model that has no stacking weights or estimate to update."""
    increment = _count_increment(model, dataset, declared_labels, n_jobs, None)
    _set_target(model, increment.target)
    merging.add_model(model, increment)


def forget_rows(model: Model, dataset: Dataset, n_jobs: int | None = None, progress: Progress | None = None) -> None:
    """Remove rows from a model in place. An error leaves it unchanged."""
    merging.require_uncompacted(model, "forget with")
    decrement = _count_increment(model, dataset, (), n_jobs, progress)
    repeated_rows.require_learned_rows(model, decrement)
    if isinstance(model, MultiLabelModel):
        model.replace_state(merging.subtract_model(model, decrement))
        return
    sample = dataset.draw_sample(get_sample_size(model.options, dataset), validate_target=False)
    shifted_scores = None
    with subtract_on_exit(model, decrement) as remainder:
        rows = LeaveOneOutSample.from_batch(sample.encode_batch(model.schema), model.target)
        # A stream must not plan `model` again now that the rows are subtracted under its plan.
        remainder.update_buffer.stream, model.update_buffer.stream = model.update_buffer.stream, None
        if model.update_buffer.batches:  # the forgotten rows may be among them
            _flush_buffer(model)
        refit_after_forgetting(model, remainder, rows, n_jobs)
        class_counts = model.class_counts
        if remainder.classes == model.classes and is_shifting(remainder, rows):
            shifted_scores = score_with_batch(model, rows)
    if shifted_scores:
        correct_offsets(model, shifted_scores, score_without_batch(model, rows), class_counts / model.class_counts, -1)
    if stream := model.update_buffer.stream:
        remove_forgotten_rows(model, stream)
        refit_if_stale(model, FORGOTTEN_IMPORTANCE * decrement.total_weight, n_jobs)


def _count_increment(
    model: Model, dataset: Dataset, declared_labels: Iterable[Any], n_jobs: int | None, progress: Progress | None
) -> Model:
    """The counts of `dataset` alone, under the model's plan."""
    dataset.adopt_label_format(model.schema)
    labels = {*declared_labels, *dataset.draw_sample(1, validate_target=False).classes}
    increment = model.create_empty(merging.extend_classes(model, labels))
    count_rows(increment, dataset, (), n_jobs, progress)
    return increment


def _learn_small_batch(model: Model, batch: FeatureBatch, count_batch: Callable[[np.ndarray], None]) -> None:
    """Count directly into the model. The refit is deferred, and a large model refits on only some batches."""
    if not batch.size:
        return
    class_indices = model.target.encode_labels(batch)
    if has_new_class := -1 in class_indices.tolist():
        assert batch.labels is not None
        _set_target(model, merging.extend_classes(model, batch.labels.take(slice(None)).values))
        class_indices = model.target.encode_labels(batch)
    if batch.size >= MIN_ROWS and can_shift(model):
        with preserve_margins(model, LeaveOneOutSample.from_batch(batch, model.target)):
            count_batch(class_indices)
    else:
        count_batch(class_indices)
    total_weight, batch_weight = model.total_weight, batch.size if batch.weights is None else float(batch.weights.sum())
    probability = min(1.0, max(_STREAM_ROWS, batch_weight / _ALWAYS_SAMPLED_FRACTION) / total_weight)
    if stream := model.update_buffer.stream:
        stream.add_batch(batch)
    is_sampled = total_weight * GOLDEN_RATIO_CONJUGATE % 1 <= probability
    capacity = 0 if stream and has_new_class else min(BUFFER_ROWS, total_weight / 4)
    if is_sampled and model.update_buffer.add_batch(batch, batch_weight / probability, capacity):
        _flush_buffer(model)
    elif has_new_class:
        refit_on_synthetic_rows(model)


def _flush_buffer(model: Model) -> None:
    batch, added_weight = model.update_buffer.flush_batches()
    refit_after_learning(model, LeaveOneOutSample.from_batch(batch, model.target), None, added_weight, 1, True)


def _set_target(model: Model, target: ClassTarget) -> None:
    if target is not model.target:
        extended = merging.copy_with_classes(model, target)
        if target.is_exclusive and len(model.classes) <= merging.MIN_CLASS_COVERAGE * len(target.classes):
            extended.estimate = None
        extended.update_buffer = replace(model.update_buffer, recent_class_counts=None)
        model.replace_state(extended)
