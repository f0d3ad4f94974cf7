"""A complete fit: `run_fit`, and then cross-validation where leave-one-out cannot be trusted.

With far more columns than rows, some columns fit the rows by chance, and planning and stacking select those. Only folds
that repeat the selection show how confident the model may be.
"""

from dataclasses import replace

import numpy as np

from pusu.data.batch import DictionaryColumn
from pusu.model.estimate import Estimate
from pusu.model.model import Model
from pusu.model.options import Options
from pusu.training.counting import Backend
from pusu.training.cross_validation import iterate_fold_predictions
from pusu.training.fit import FitResult, run_fit
from pusu.training.partitions import create_partition
from pusu.training.settings import FitSettings

_MAX_NARROW_COLUMNS = 50
_FOLD_COUNT, _MIN_ROWS = 4, 20
_SCALES = np.linspace(1, 0.05, 20)  # candidates for the factor on the evidence


def fit_model(backend: Backend, options: Options, settings: FitSettings) -> Model:
    return run_pipeline(backend, options, settings).model


def run_pipeline(backend: Backend, options: Options, settings: FitSettings) -> FitResult:
    fit = run_fit(backend, options, settings)
    model, rows = fit.model, fit.rows
    if model.stacking is not None and is_wide(model, rows.batch.size):
        model.estimate = None
        if rows.batch.size >= _MIN_ROWS and (not rows.grouping or rows.grouping.fold_count >= _FOLD_COUNT):
            backend.run_with_formats(lambda: _calibrate_by_folds(fit, backend, settings))
    return fit


def is_wide(model: Model, row_count: int) -> bool:
    return max(len(feature.column_names) for feature in model.features) > max(_MAX_NARROW_COLUMNS, 2 * row_count)


def _calibrate_by_folds(fit: FitResult, backend: Backend, settings: FitSettings) -> None:
    """Scale the stacking parameters to minimize the out-of-fold log loss, and take the estimate from those rows."""
    model, stacking = fit.model, fit.model.stacking
    assert stacking is not None
    partition = create_partition(fit, _FOLD_COUNT, None)
    results = iterate_fold_predictions(fit, backend.dataset, partition, _FOLD_COUNT, settings, backend.n_jobs)
    label_columns, probabilities, batch_weights = zip(*results, strict=True)
    labels, weights = DictionaryColumn.join(label_columns), np.concatenate(batch_weights)
    class_indices = labels.recode(model.target.get_class_indices(labels.values))
    scores = np.log(np.concatenate(probabilities) + 1e-300)
    log_priors = np.log(model.compute_class_priors() + 1e-300)
    estimates = {
        scale: Estimate.from_scores(
            log_priors + scale * (scores - log_priors), class_indices, weights, model.link, model.decision
        )
        for scale in _SCALES.tolist()
    }
    scale = min(estimates, key=lambda scale: estimates[scale].log_loss)
    independent_rows = len(np.unique(fit.rows.grouping.group_indices)) if fit.rows.grouping else fit.rows.batch.size
    model.estimate = replace(estimates[scale], effective_rows=min(estimates[scale].effective_rows, independent_rows))
    model.stacking = replace(stacking, weights=scale * stacking.weights, offsets=scale * stacking.offsets)
    model.invalidate_cache()
