"""Tables and other dense features under `auto`: each view of a label, less the same view of all rows."""

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.features.base import Stackable, WeightPrior
from pusu.features.multilabel.base import LabelFeature, LabelScorer
from pusu.features.summaries import Contribution


class LabelLiftFeature(LabelFeature):
    type_name = "label lift"

    @property
    def view_count(self) -> int:
        return self.inner.view_count

    def get_weight_prior(self, total_weight: float) -> WeightPrior:
        assert isinstance(self.inner, Stackable)
        return self.inner.get_weight_prior(total_weight)

    def compute_views(
        self, batch: FeatureBatch, class_indices: np.ndarray, excluded_weights: np.ndarray, class_counts: np.ndarray
    ) -> np.ndarray:
        inner_indices, inner_counts = np.zeros(batch.size, np.int32), self.get_inner_counts(class_counts)
        views = self.inner.compute_views(batch, inner_indices, np.zeros(batch.size), inner_counts)
        return views[:, :, 1:] - views[:, :, :1]

    def create_scorer(self, class_counts: np.ndarray, view_weights: np.ndarray) -> LabelLiftScorer:
        return LabelLiftScorer(self, class_counts, view_weights)


class LabelLiftScorer(LabelScorer):
    def add_scores(self, batch: FeatureBatch, scores: np.ndarray) -> None:
        inner_scores = np.zeros((batch.size, scores.shape[1] + 1))
        self.inner_scorer.add_scores(batch, inner_scores)
        scores += inner_scores[:, 1:] - inner_scores[:, :1]

    def explain_row(self, row: FeatureBatch, class_index: int, other_index: int) -> list[Contribution]:
        return self.inner_scorer.explain_row(row, class_index + 1, 0)
