"""A model: counts by feature and class, and the stacking weights that combine their views."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.dataset import BatchTask, Dataset
from pusu.data.markup import may_have_markup
from pusu.data.schema import Schema
from pusu.errors import ModelError
from pusu.features.base import Feature, SingleTextProvider, Stackable, WeightPrior, ZeroProbeProvider
from pusu.model.cell_hashes import hash_cells
from pusu.model.decision import DecisionRule, MostProbableClass
from pusu.model.estimate import Estimate
from pusu.model.fingerprints import RowFingerprints
from pusu.model.label_noise import LabelNoise
from pusu.model.link import Link, SoftmaxLink
from pusu.model.options import Options
from pusu.model.records import ScoreRecords
from pusu.model.scoring import ModelScorer
from pusu.model.similarity_sketch import SimilaritySketch
from pusu.model.stacking import StackingModel
from pusu.model.target import ClassTarget
from pusu.model.typicality import TypicalityScorer
from pusu.model.update_buffer import UpdateBuffer
from pusu.native.threads import OrderedLock, map_tasks_in_order

type Progress = Callable[[float | None, int], None]
"""Called with the completed fraction of the input, if it is known, and the number of rows since the last call."""

MAX_SCORE_COUNT = 1 << 21
"""Rows × classes that one thread scores at a time."""

_UNIT_WEIGHT = np.ones(1)


@dataclass(eq=False, repr=False)
class Model:
    link: ClassVar[Link] = SoftmaxLink()
    decision: ClassVar[DecisionRule] = MostProbableClass()

    schema: Schema
    options: Options
    target: ClassTarget
    class_counts: np.ndarray  # the total row weight of each class
    features: list[Feature]
    stacking: StackingModel | None = None  # None under the textbook methods
    estimate: Estimate | None = None
    leaky_columns: list[str] = field(default_factory=list)  # columns that alone determine the label
    compacted: bool = False
    records: ScoreRecords | None = None
    label_noise: LabelNoise = field(default_factory=LabelNoise)  # counted, but excluded from the stacking fit
    fingerprints: RowFingerprints | None = None  # None if the model does not know which rows it has learned
    sketch: SimilaritySketch | None = None  # None if `fingerprints` is
    grouping: str | None = None  # describes the groups of related training rows, if there are any
    validation: Any = field(default=None, init=False)  # the `Validation` of the fit, if requested; it is not saved
    update_buffer: UpdateBuffer = field(default_factory=UpdateBuffer, init=False)  # `replace` resets it

    @classmethod
    def create(cls, schema: Schema, options: Options, target: ClassTarget, features: list[Feature]) -> Self:
        """A model with no rows, from features that have no counts."""
        return cls(schema, options, target, np.zeros(len(target.classes)), features)

    def create_empty(self, target: ClassTarget) -> Self:
        """The same plan with no counts."""
        empty = self.create(self.schema, self.options, target, [feature.create_empty() for feature in self.features])
        empty.fingerprints = self.fingerprints and RowFingerprints()
        return empty

    def __deepcopy__(self, memo: Any) -> Self:
        """`copy` passes through the file format, as pickling does, and so drops the rows that are buffered."""
        clone = copy(self)
        clone.update_buffer = copy(self.update_buffer)
        return clone

    @property
    def classes(self) -> list[Any]:
        return self.target.classes

    @property
    def is_fitted(self) -> bool:
        return self.options.is_stacked == (self.stacking is not None)

    @property
    def has_identified_groups(self) -> bool:
        """Whether an ID gave the groups, so that related rows need not look alike."""
        return bool(self.grouping and not self.grouping.startswith("near-duplicates"))

    @property
    def has_earlier_relatives(self) -> bool:
        """Whether the latest rows have relatives among the earlier ones, which leave-one-out cannot exclude."""
        return bool(self.sketch and self.sketch.has_relatives)

    @property
    def total_weight(self) -> float:
        return sum(self.class_counts.tolist())

    def invalidate_cache(self) -> None:
        """Drop everything that was derived from the counts."""
        self.__dict__.pop("scorer", None)
        self.__dict__.pop("_single_text_scorer", None)
        self.__dict__.pop("typicality_scorer", None)

    def replace_state(self, other: Model) -> None:
        self.__dict__ = other.__dict__

    def count_batch(
        self,
        batch: FeatureBatch,
        class_indices: np.ndarray,
        lock: OrderedLock,
        on_counted: Callable[[Feature], None] | None = None,
    ) -> None:
        """Add rows; no class index may be negative. `on_counted` is called after each feature has counted them."""
        weights, class_count = batch.get_weights(), len(self.class_counts)
        for feature in self.features:
            feature.count_batch(batch, class_indices, weights, class_count, lock)
            if on_counted:
                on_counted(feature)
        hashes = hash_cells(batch, self.schema) if self.fingerprints else np.empty(0)
        added_counts = np.bincount(class_indices, batch.weights, class_count)
        with lock:
            self.class_counts = self.class_counts + added_counts
            if self.fingerprints:
                self.fingerprints.add_rows(hashes, class_indices, weights)
        self.invalidate_cache()

    def compute_class_priors(self) -> np.ndarray:
        return self.options.compute_class_priors(self.classes, self.class_counts)

    def get_weight_priors(self) -> list[WeightPrior]:
        """The prior on each feature's stacking weights."""
        total_weight = self.total_weight
        return [feature.get_weight_prior(total_weight) for feature in self.features if isinstance(feature, Stackable)]

    def split_by_feature(self, values: np.ndarray) -> list[np.ndarray]:
        """From one value for each view of the model, each feature's values."""
        if len(self.features) == 1:
            return [values]
        return np.split(values, np.cumsum([feature.view_count for feature in self.features[:-1]]))

    def get_view_weights(self) -> list[np.ndarray]:
        """Each feature's stacking weights."""
        if self.stacking is None:
            return [_UNIT_WEIGHT] * len(self.features)
        return self.split_by_feature(self.stacking.weights)

    @cached_property
    def scorer(self) -> ModelScorer:
        priors, counts = self.compute_class_priors(), self.class_counts
        if priors.all():
            base_scores = np.log(priors)
        else:
            base_scores = np.log(priors, where=priors > 0, out=np.full(len(priors), -np.inf))
        if self.stacking is not None:
            base_scores += self.stacking.offsets
        weights = self.get_view_weights()
        scorers = [feature.create_scorer(counts, weights[index]) for index, feature in enumerate(self.features)]
        zero_probes = [
            (scorer, feature.create_zero_probe(counts))
            for feature, scorer in zip(self.features, scorers, strict=True)
            if self.options.alpha == 0 and isinstance(feature, ZeroProbeProvider)
        ]
        return ModelScorer(base_scores, scorers, self.link, zero_probes)

    @cached_property
    def typicality_scorer(self) -> TypicalityScorer | None:
        return TypicalityScorer.create(self.features, self.class_counts, self.records) if self.records else None

    def require_typicality_scorer(self) -> TypicalityScorer:
        if self.typicality_scorer is None and self.schema.is_multilabel:
            raise ModelError("typicality needs a model with one label a row.\nPredict without it.")
        if self.typicality_scorer is None:
            raise ModelError(
                "cannot compute typicality: the model has no leave-one-out scores to compare rows with. Compacted "
                "models and those saved by pusu 0.1 have none.\nUse the full model, or train it again."
            )
        return self.typicality_scorer

    def predict_batch(self, batch: FeatureBatch) -> np.ndarray:
        """The predicted class index of each row."""
        return self.decision.select_classes(self.scorer.compute_scores(batch))

    def map_batches[R](
        self,
        dataset: Dataset,
        function: Callable[[FeatureBatch, BatchTask], R],
        n_jobs: int | None,
        keep: Iterable[str] = (),
    ) -> Iterator[R]:
        """function(batch, task) for each batch of the dataset, in order, on threads."""
        self.scorer  # noqa: B018 (derived once, before the threads share it)
        max_rows = max(1, MAX_SCORE_COUNT // len(self.classes))
        tasks = dataset.iterate_tasks(self.schema, keep=list(keep), max_rows=max_rows)
        return map_tasks_in_order(lambda task, _: function(task.encode_batch(), task), tasks, n_jobs)

    @cached_property
    def _single_text_scorer(self) -> Callable[[str], list[float] | None] | None:
        scorer, *other_scorers = self.scorer.scorers
        if other_scorers or self.scorer.zero_probes or not isinstance(scorer, SingleTextProvider):
            return None
        return scorer.create_single_text_scorer(self.scorer.base_scores)

    def predict_one(self, row: Any) -> dict[Any, float]:
        score_text = self._single_text_scorer if type(row) is str and not may_have_markup(row) else None
        probabilities = score_text and score_text(row)
        if not probabilities:
            probabilities = self.scorer.compute_probabilities(self.schema.encode_row(row))[0].tolist()
        return dict(zip(self.target.classes, probabilities))  # noqa: B905 (the keyword costs a tenth of the call)
