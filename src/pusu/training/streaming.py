"""Refitting a model that `partial_fit` began on the sample of its stream, as one fit would.

The first batch may have one class or a narrow range, which determines neither a plan nor the stacking weights.
"""

from dataclasses import replace

import numpy as np

from pusu.data.sampling import Sample
from pusu.model.cell_hashes import hash_cells
from pusu.model.fingerprints import RowFingerprints
from pusu.model.label_noise import LabelNoise
from pusu.model.model import Model
from pusu.model.options import Options
from pusu.model.stream_sample import StreamSample
from pusu.model.term_limit import enforce_term_limit
from pusu.native.threads import NO_LOCK, limit_blas_threads
from pusu.training.counting import Backend
from pusu.training.deduplication import LeaveOneOutSample
from pusu.training.fit import SAMPLE_ROWS, fit_stacking, plan_from_rows
from pusu.training.group_detection.detection import group_near_duplicates
from pusu.training.pipeline import is_wide, run_pipeline
from pusu.training.repeated_rows import include_learned_weights
from pusu.training.settings import FitSettings
from pusu.training.sketching import create_sketch

# The model is refitted when the changed weight, times these factors, reaches its total weight.
MIXED_IMPORTANCE, ONE_SIDED_IMPORTANCE, NEW_CLASS_IMPORTANCE, FORGOTTEN_IMPORTANCE = 2.0, 8.0, 32.0, 16.0


def begin_stream(backend: Backend, options: Options, settings: FitSettings) -> Model:
    """The model of a first batch."""
    model, sample, rows, _ = run_pipeline(backend, options, replace(settings, is_first_batch=True))
    if model.stacking is not None and model.target.is_exclusive:
        model.update_buffer.stream = StreamSample(SAMPLE_ROWS)
        extend_stream(model, rows, sample)
    if len(model.classes) == 1 and not (rows.grouping and rows.grouping.raw_columns):
        model.grouping = None  # the rows of one class can look like near-duplicates when they are alone
    return model


def extend_stream(model: Model, rows: LeaveOneOutSample, sample: Sample) -> None:
    """Add the distinct `rows` of a batch's `sample`."""
    if rows.grouping and rows.grouping.raw_columns:  # encoded rows lack the column that identifies their groups
        model.update_buffer.stream = None
    if stream := model.update_buffer.stream:
        stream.add_batch(rows.batch, len(sample) / sample.usable_row_count)


def remove_forgotten_rows(model: Model, stream: StreamSample) -> None:
    """Keep only rows whose fingerprints show that `model` still has them."""
    assert model.fingerprints is not None
    batch = stream.join_batches()
    hashes, class_indices = hash_cells(batch, model.schema), model.target.encode_labels(batch)
    learned_weights = model.fingerprints.get_weights(hashes, class_indices)
    # Copies of a row share its learned weight.
    keys = np.unique(hashes + class_indices, return_inverse=True)[1]
    shares = batch.get_weights() / np.bincount(keys, batch.get_weights())[keys]
    stream.limit_weights(learned_weights * shares * (class_indices >= 0) * model.fingerprints.is_tracked(hashes))


@limit_blas_threads
def refit_if_stale(model: Model, staleness: float, n_jobs: int | None) -> bool:
    """Add the `staleness` of a change. Returns whether the model was refitted.

    While the sample has all the model's rows, the model is also planned and counted again.
    """
    if (stream := model.update_buffer.stream) is None:
        return False
    stream.staleness += staleness
    if stream.staleness < model.total_weight or len(model.classes) < 2:
        return False
    stream.staleness = 0.0
    if not (batch := stream.join_batches()).size:
        return False
    rows = LeaveOneOutSample.from_batch(batch, model.target)
    rows = group_near_duplicates(rows, model.schema, stream.threshold)
    rows.is_stratified, rows.input_row_count = not stream.is_complete, round(batch.size / stream.threshold)
    # Relatives can be left out only if the sample has them all, and shows which they are.
    has_other_relatives = not stream.is_complete if rows.grouping else model.has_earlier_relatives
    if has_other_relatives or is_wide(model, rows.batch.size):
        return False
    duplicate_weights = None
    if stream.is_complete:
        settings = FitSettings(template_model=model if stream.is_plan_fixed else None, is_first_batch=True)
        refitted = plan_from_rows(model.schema, model.options, model.target, rows, settings)
        refitted.fingerprints = RowFingerprints()
        _count_rows(refitted, rows)
    else:
        refitted = replace(model, records=None, label_noise=LabelNoise())
        duplicate_weights = include_learned_weights(model, rows.batch, rows.class_indices, None)
    refitted.sketch = create_sketch(rows, refitted, model.sketch if stream.is_plan_fixed else None)
    fit_stacking(refitted, rows, duplicate_weights, n_jobs)
    refitted.update_buffer = replace(model.update_buffer, batches=[], sampled_weight=0.0)
    model.replace_state(refitted)
    return True


def _count_rows(model: Model, rows: LeaveOneOutSample) -> None:
    """Count `rows` into `model`, which is empty, and into the models of their folds."""
    if grouping := rows.grouping:
        rows.fold_models = [model.create_empty(model.target) for _ in range(grouping.fold_count)]
        for fold, fold_model in enumerate(rows.fold_models):
            indices = np.flatnonzero(grouping.fold_indices == fold)
            fold_model.count_batch(rows.batch.take(indices), rows.class_indices[indices], NO_LOCK)
    model.count_batch(rows.batch, rows.class_indices, NO_LOCK)
    enforce_term_limit(model)
