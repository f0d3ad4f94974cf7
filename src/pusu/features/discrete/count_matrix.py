"""A count matrix: each of its columns is an id."""

from typing import Any, Self

import numpy as np

from pusu.data.batch import CsrMatrix, FeatureBatch
from pusu.data.schema import Schema
from pusu.errors import OptionError
from pusu.features.base import PlanRequest, State
from pusu.features.discrete.coverage import CoverageScorer
from pusu.features.discrete.event_models import Likelihoods
from pusu.features.discrete.textbook import EventFeature, EventScorer
from pusu.features.factors import FactorTable
from pusu.features.summaries import Contribution
from pusu.messages import Message
from pusu.native.arrays import require_valid
from pusu.native.threads import OrderedLock


class CountMatrixFeature(EventFeature):
    type_name = "counts"
    reads_terms = True
    has_fixed_ids = True
    width = 0
    threshold: float | None = None  # if set, a cell is 1 if it exceeds this, and 0 otherwise
    normalized = False

    @classmethod
    def list_columns(cls, schema: Schema) -> list[str]:
        return [] if schema.matrix_width is None else ["counts"]

    @classmethod
    def plan_column(cls, name: str, alpha: float, request: PlanRequest) -> Self:
        return cls(name, request.event_model, alpha).with_width(request.schema.matrix_width or 0)

    def with_width(self, width: int) -> Self:
        self.width = width
        return self

    def create_empty(self) -> Self:
        feature = super().create_empty().with_width(self.width)
        feature.threshold, feature.normalized = self.threshold, self.normalized
        return feature

    def get_parameters(self) -> dict[str, Any]:
        return super().get_parameters() | {"binarize": self.threshold or 0, "norm": self.normalized}

    def check_schema(self, schema: Schema, stacked: bool) -> None:
        super().check_schema(schema, stacked)
        require_valid(self.width == schema.matrix_width, "columns")

    def create_event_scorer(self, likelihoods: Likelihoods) -> EventScorer:
        return (NormalizedScorer if self.normalized else EventScorer)(self, likelihoods)

    def encode_batch(self, batch: FeatureBatch, distinct: bool, lock: OrderedLock | None = None) -> CsrMatrix:
        matrix = batch.counts
        assert matrix is not None and matrix.width == self.width
        return matrix._replace(values=(matrix.values > self.threshold).astype(float)) if self.threshold else matrix

    def create_fit_scorer(self, class_counts: np.ndarray) -> CoverageScorer:
        return CoverageScorer(self, class_counts)

    def format_value(self, id: int) -> str:
        return str(id)

    def format_event(self, id: int, schema: Schema) -> str:
        return schema.matrix_columns[id] if schema.matrix_columns else Message(t"feature {id}")

    def create_contributions(
        self, row: FeatureBatch, ids: list[int], log_odds: list[float], absent_log_odds: float | None
    ) -> list[Contribution]:
        contributions = [Contribution(self.column_names, *pair, "count") for pair in zip(ids, log_odds, strict=True)]
        if absent_log_odds is not None:
            contributions.append(
                Contribution(self.column_names, Message("(absent features)"), absent_log_odds, "absent")
            )
        return contributions

    def select_top_term_candidates(self) -> tuple[np.ndarray, bool]:
        return np.ones(self.width, bool), False

    def merge_values(self, other: Self, mask: np.ndarray) -> np.ndarray:
        return np.arange(self.width, dtype=np.int32)

    def export_values(self) -> tuple[State, np.ndarray]:
        settings = {"width": self.width, "threshold": self.threshold, "normalised": self.normalized}
        return State(settings, {}), np.arange(self.width)

    def import_values(self, state: State) -> None:
        self.width, self.threshold, self.normalized = (
            state.settings[key] for key in ("width", "threshold", "normalised")
        )
        require_valid(type(self.width) is int and type(self.normalized) is bool, "counts")
        require_valid(self.threshold is None or 0 <= self.threshold < np.inf, "counts")


class NormalizedScorer(EventScorer):
    """Scales each class's scores so that they sum to 1 over the ids."""

    def __init__(self, feature: EventFeature, likelihoods: Likelihoods) -> None:
        super().__init__(feature, likelihoods)
        width, sums = feature.width, np.zeros((1, len(self.class_counts)))
        all_ids = CsrMatrix(np.array([0, width]), np.arange(width, dtype=np.int32), np.ones(width), width)
        likelihoods.add_scores(all_ids, sums)
        self.scales = 1 / sums[0] if width > 1 else np.ones(sums.size)  # a single id gives no evidence

    def add_scores(self, batch: FeatureBatch, scores: np.ndarray) -> None:
        unscaled = np.zeros_like(scores)
        super().add_scores(batch, unscaled)
        scores += unscaled * self.scales

    def compute_contributions(self, row: FeatureBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        ids, scores, absent = super().compute_contributions(row)
        return ids, scores * self.scales, absent

    def list_factors(self, row: FeatureBatch, schema: Schema, labels: dict[int, Any], zero_probe: Any) -> FactorTable:
        raise OptionError("With norm=True the scores are not products of likelihoods.\nUse explain, or norm=False.")
