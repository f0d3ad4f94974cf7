"""Scoring, explaining and summarizing a vector column."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pusu.data.batch import DictionaryColumn, FeatureBatch
from pusu.data.schema import Schema
from pusu.features.base import Scorer
from pusu.features.drift.numbers import NumberReference, Tails
from pusu.features.drift.rates import DriftReference
from pusu.features.factors import Factor, FactorTable, LogNumber
from pusu.features.fit_scores import Exclusion
from pusu.features.importance import compute_margin, discount_counts
from pusu.features.reasons import ClassPairs, ReasonColumn
from pusu.features.summaries import ConditionalTable, Contribution, ValueCounts
from pusu.features.vector.discriminant import VIEW_COUNT, Discriminant
from pusu.messages import Message


def _select_present(vectors: np.ndarray, exclusion: Exclusion | None) -> tuple[np.ndarray, Exclusion | None]:
    rows = np.flatnonzero(~np.isnan(vectors[:, 0]))
    return rows, exclusion and Exclusion(exclusion.class_indices[rows], exclusion.weights[rows])


def score_vectors(
    discriminant: Discriminant, vectors: np.ndarray, stacked: bool, exclusion: Exclusion | None = None
) -> np.ndarray:
    """Views × rows × classes; 0 for a missing vector. Unless `stacked`, the only view is the log density."""
    views = np.zeros((VIEW_COUNT if stacked else 1, len(vectors), len(discriminant.counts)))
    rows, exclusion = _select_present(vectors, exclusion)
    if len(rows) and discriminant.is_informative:
        views[:, rows] = _score_projected(discriminant, discriminant.project_rows(vectors[rows]), stacked, exclusion)
    return views


def _score_projected(
    discriminant: Discriminant, rows: np.ndarray, stacked: bool, exclusion: Exclusion | None = None
) -> np.ndarray:
    if stacked:
        return discriminant.compute_views(rows, exclusion)
    return discriminant.log_normalizer - discriminant.compute_distances(rows, exclusion)[None] / 2


@dataclass(eq=False)
class VectorScorer(Scorer):
    name: str
    get_discriminant: Callable[[], Discriminant]
    stacked: bool
    class_counts: np.ndarray
    view_weights: np.ndarray
    statistic_name: str = "vector"

    def _score(self, batch: FeatureBatch) -> np.ndarray:
        views = score_vectors(self.get_discriminant(), batch.arrays[self.name], self.stacked)
        return np.tensordot(self.view_weights, views, 1)

    def add_scores(self, batch: FeatureBatch, scores: np.ndarray) -> None:
        scores += self._score(batch)

    def explain_row(self, row: FeatureBatch, class_index: int, other_index: int) -> list[Contribution]:
        """The coordinates have no meaning of their own, so the vector is one contribution."""
        if np.isnan(row.arrays[self.name][0, 0]):
            return [] if self.name in row.texts else [Contribution((self.name,), None, None, "blank")]
        scores, value = self._score(row)[0], self._describe_value(row)
        return [Contribution((self.name,), value, float(scores[class_index] - scores[other_index]))]

    def iterate_reasons(self, batch: FeatureBatch, pairs: ClassPairs, limit: int) -> Iterator[ReasonColumn]:
        texts = DictionaryColumn(np.zeros(batch.size, np.int32), [f"{self.name} {self._describe_value(batch)}"])
        yield ReasonColumn((self.name,), pairs.compute_log_odds(self._score(batch)), texts)

    def _describe_value(self, batch: FeatureBatch) -> str:
        return "(embedding)" if self.name in batch.texts else "(vector)"

    def list_factors(self, row: FeatureBatch, schema: Schema, labels: dict[int, Any], zero_probe: Any) -> FactorTable:
        scores, formula = self._score(row)[0], Message("normal density with the class's mean and the pooled covariance")
        factors = {
            index: [Factor(f"p({self.name} | {label})", formula, LogNumber(scores.item(index)))] if scores.any() else []
            for index, label in labels.items()
        }
        return FactorTable(factors)

    def score_fit(self, batch: FeatureBatch, exclusion: Exclusion | None) -> np.ndarray:
        discriminant, vectors = self.get_discriminant(), batch.arrays[self.name]
        fits = np.full((batch.size, len(self.class_counts)), np.nan)
        rows, exclusion = _select_present(vectors, exclusion)
        if discriminant.is_informative:
            fits[rows] = -discriminant.compute_distances(discriminant.project_rows(vectors[rows]), exclusion)
        return fits

    def create_drift_references(self, class_factors: np.ndarray) -> list[DriftReference]:
        """Only the rate of missing vectors is compared."""
        tails, weights = Tails.from_matrix(*np.zeros((3, 1, 0))), np.array([self.get_discriminant().total], np.float64)
        return [NumberReference([self.name], tails, weights, self.class_counts.sum())]

    def compute_importances(self) -> dict[str, float]:
        """Each class is evaluated at its mean."""
        discriminant, indices = self.get_discriminant(), np.arange(len(self.class_counts))
        if not discriminant.is_informative:
            return {}
        _, classes, weights = discount_counts(indices, indices, discriminant.counts, len(indices))
        scores = np.tensordot(
            self.view_weights, _score_projected(discriminant, discriminant.means[classes], self.stacked), 1
        )
        return {self.name: compute_margin(scores, classes, weights, self.class_counts)}

    def summarize_column(self, name: str, limit: int) -> ValueCounts:
        counts = self.get_discriminant().counts
        return ValueCounts([], np.zeros((0, len(counts))), counts, note=Message("a vector has no values to list"))

    def compute_conditionals(self, name: str, limit: int) -> ConditionalTable:
        means = self.get_discriminant().class_means.T
        headers = [Message(t"mean [{index}]") for index in range(min(limit, len(means)))]
        return ConditionalTable(
            Message("the mean of each coordinate in each class"), headers, means[:limit], len(means) - len(headers)
        )
