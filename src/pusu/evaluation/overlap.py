"""Which evaluated rows the model has learned, and the metrics of the others."""

from dataclasses import replace

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.evaluation.metrics import Evaluation, MetricsAccumulator
from pusu.model.cell_hashes import hash_cells
from pusu.model.model import Model


class OverlapAccumulator:
    """Rows match by their cells alone. Matching labels too would make the unseen rows those that the model gets wrong.

    If the fingerprints are a sample, only the rows that it covers are examined.
    """

    def __init__(self, model: Model, unseen_accumulator: MetricsAccumulator) -> None:
        self._model, self._unseen_accumulator = model, unseen_accumulator
        self._tracked_count = self._learned_count = 0

    def add_batch(self, batch: FeatureBatch, probabilities: np.ndarray) -> None:
        if (fingerprints := self._model.fingerprints) is None:
            return
        assert batch.labels is not None
        hashes = hash_cells(batch, self._model.schema)
        is_learned, is_tracked = fingerprints.get_weights(hashes) > 0, fingerprints.is_tracked(hashes)
        self._tracked_count += int(is_tracked.sum())
        self._learned_count += int(is_learned.sum())
        if len(rows := np.flatnonzero(is_tracked & ~is_learned)):
            self._unseen_accumulator.add_labelled_batch(
                batch.labels.take(rows), probabilities[rows], batch.get_weights()[rows]
            )

    def extend_evaluation(self, evaluation: Evaluation) -> Evaluation:
        if (fingerprints := self._model.fingerprints) is None:
            return evaluation
        fraction = self._learned_count / max(self._tracked_count, 1)
        has_overlap = fingerprints.exceeds_chance(fraction, self._tracked_count)
        return replace(
            evaluation,
            training_rows=round(fraction * evaluation.rows),
            has_training_overlap=has_overlap,
            unseen=self._unseen_accumulator.compute_evaluation() if has_overlap and fraction < 1 else None,
        )
