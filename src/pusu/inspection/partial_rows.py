"""Explains a row of which some columns were not supplied. Unlike a missing value, such a column gives no evidence."""

import copy
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.features.base import Scorer
from pusu.features.multilabel.label_pairs import LabelPairScorer
from pusu.features.summaries import Contribution
from pusu.inspection.explanation import RowExplanation, explain_encoded_row
from pusu.model.model import Model


@dataclass(eq=False)
class _MaskedScorer:
    """A scorer of one row, without the contributions that involve `omitted_names`."""

    scorer: Scorer
    omitted_names: set[str]
    is_exclusive: bool

    def explain_row(self, row: FeatureBatch, class_index: int, other_index: int) -> list[Contribution]:
        contributions = self.scorer.explain_row(row, class_index, other_index)
        return [item for item in contributions if self.omitted_names.isdisjoint(item.columns)]

    def add_scores(self, row: FeatureBatch, scores: np.ndarray) -> None:
        """The scores of exclusive classes are relative to class 0. Those of labels are their own log odds."""
        for class_index in range(self.is_exclusive, scores.shape[1]):
            contributions = self.explain_row(row, class_index, 0 if self.is_exclusive else class_index)
            scores[0, class_index] += sum(item.log_odds or 0 for item in contributions)


def explain_partial_row(model: Model, row: FeatureBatch, omitted_columns: Collection[str]) -> RowExplanation:
    """`row` has one row, whose cells in `omitted_columns` are missing."""
    scorers: list[Any] = []
    for feature, scorer in zip(model.features, model.scorer.scorers, strict=True):
        names = {name for name in feature.column_names if model.schema.get_source_column(name) in omitted_columns}
        scorers.append(_MaskedScorer(scorer, names, model.target.is_exclusive) if names else scorer)
    if isinstance(scorers[-1], LabelPairScorer):  # it adjusts the sum of the other scorers
        scorers[-1] = copy.copy(scorers[-1])
        scorers[-1].compute_input_scores = replace(model.scorer, scorers=scorers[:-1]).compute_scores
    masked_model = replace(model)
    zero_probes = [pair for pair in model.scorer.zero_probes if pair[0] in scorers]
    masked_model.scorer = replace(model.scorer, scorers=scorers, zero_probes=zero_probes)
    return explain_encoded_row(masked_model, row)
