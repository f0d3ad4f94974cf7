"""The audit of several labels a row: each row is scored with its fold subtracted from the counts."""

from collections.abc import Iterator, Sequence

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.dataset import BatchTask, Dataset
from pusu.model.cell_hashes import hash_cells
from pusu.model.model import Model
from pusu.native.threads import NO_LOCK
from pusu.training.folds import exclude_counts

_FOLD_COUNT = 5


def iterate_out_of_fold_probabilities(
    model: Model, dataset: Dataset, keep: Sequence[str], n_jobs: int | None
) -> Iterator[tuple[BatchTask, np.ndarray, FeatureBatch, np.ndarray]]:
    """A task, the indices of one fold's rows in it, those rows and their probabilities. Duplicates share a fold."""

    def split_folds(batch: FeatureBatch, task: BatchTask) -> tuple[BatchTask, FeatureBatch, np.ndarray]:
        return task, batch, (hash_cells(batch, model.schema) >> 8) % _FOLD_COUNT if batch.size else np.zeros(0)

    def iterate_fold(fold: int) -> Iterator[tuple[BatchTask, np.ndarray, FeatureBatch]]:
        for task, batch, folds in model.map_batches(dataset, split_folds, n_jobs, keep):
            if len(rows := np.flatnonzero(folds == fold)):
                yield task, rows, batch.take(rows)

    for fold in range(_FOLD_COUNT):
        fold_model = model.create_empty(model.target)
        for _, _, batch in iterate_fold(fold):
            fold_model.count_batch(batch, model.target.encode_labels(batch), NO_LOCK)
        if 0 < fold_model.total_weight < model.total_weight:
            with exclude_counts(model, fold_model):
                for task, rows, batch in iterate_fold(fold):
                    yield task, rows, batch, model.scorer.compute_probabilities(batch)
