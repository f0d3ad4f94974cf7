"""The class prior and each feature's evidence add up to scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.features.base import Scorer
from pusu.model.link import Link


@dataclass(eq=False)
class ModelScorer:
    """Everything that is derived from a model's current counts. Thread-safe.

    With α = 0, `zero_probes` pairs each scorer that can have a zero factor with a probe that gives each such factor
    a log of −1 instead of 0, so the difference of their scores is the number of zero factors.
    """

    base_scores: np.ndarray
    scorers: list[Scorer]
    link: Link
    zero_probes: Sequence[tuple[Scorer, Scorer]]

    def compute_scores(self, batch: FeatureBatch) -> np.ndarray:
        """Rows × classes: log prior plus evidence.

        In the limit α → 0, only the classes with the fewest zero factors keep any probability.
        """
        scores = np.empty((batch.size, len(self.base_scores)))
        scores[:] = self.base_scores
        for scorer in self.scorers:
            scorer.add_scores(batch, scores)
        if self.zero_probes:
            zero_counts = self.count_zero_factors(batch)
            zero_counts[:, self.base_scores == -np.inf] = np.inf
            scores[zero_counts > zero_counts.min(1, keepdims=True) + 1e-6] = -np.inf
        return scores

    def count_zero_factors(self, batch: FeatureBatch) -> np.ndarray:
        scores, probe_scores = np.zeros((2, batch.size, len(self.base_scores)))
        for scorer, probe in self.zero_probes:
            scorer.add_scores(batch, scores)
            probe.add_scores(batch, probe_scores)
        return scores - probe_scores

    def compute_probabilities(self, batch: FeatureBatch, as_logs: bool = False) -> np.ndarray:
        return self.link.compute_probabilities(self.compute_scores(batch), as_logs)
