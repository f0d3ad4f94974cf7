"""Drift warnings for rows in memory, at a small fraction of the time that scoring them takes."""

from collections.abc import Callable, Iterator

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.dataset import BatchTask, Dataset
from pusu.errors import emit_warning
from pusu.evaluation.drift import DriftDetector, DriftObserver, format_drift_warning
from pusu.features.drift.rates import MIN_ROW_COUNT
from pusu.model.model import Model
from pusu.native.arrays import GOLDEN_RATIO_CONJUGATE

_SAMPLE_ROWS = 1024  # of an input that has several batches


def map_monitored_batches[R](
    model: Model, dataset: Dataset, function: Callable[[FeatureBatch], R], n_jobs: int | None
) -> Iterator[R]:
    """function(batch) for each batch, in order, and then a PusuWarning if important columns have drifted."""
    row_count = dataset.size or 0
    if row_count < MIN_ROW_COUNT:
        return model.map_batches(dataset, lambda batch, _: function(batch), n_jobs)
    return _map_and_sample(model, dataset, row_count, function, n_jobs)


def _map_and_sample[R](
    model: Model, dataset: Dataset, row_count: int, function: Callable[[FeatureBatch], R], n_jobs: int | None
) -> Iterator[R]:
    def process_batch(batch: FeatureBatch, _: BatchTask) -> tuple[R, FeatureBatch]:
        return function(batch), batch if batch.size == row_count else _sample_rows(batch, _SAMPLE_ROWS / row_count)

    samples = []
    for result, sample in model.map_batches(dataset, process_batch, n_jobs):
        samples.append(sample)
        yield result
    if (sample := FeatureBatch.join(samples)).size < MIN_ROW_COUNT:
        return
    detector = DriftDetector.get_instance(model)
    if columns := detector.screen_columns(model, sample):
        columns &= dataset.list_bound_columns(model.schema)
        observer = DriftObserver()
        observer.observe_batch(sample)
        if drift := detector.compare_sample(model, observer.get_sample(), columns):
            emit_warning(format_drift_warning(drift))


def _sample_rows(batch: FeatureBatch, sampling_rate: float) -> FeatureBatch:
    """One row of each stratum, at an offset that no period in the rows can match."""
    if sampling_rate >= 1:
        return batch
    strata = np.arange(size := int(np.ceil(sampling_rate * batch.size)))
    return batch.take(((strata + strata * GOLDEN_RATIO_CONJUGATE % 1) * (batch.size / max(size, 1))).astype(np.intp))
