"""Detects columns whose values in new rows differ from those in training. See docs/drift.md."""

import math
import threading
from collections.abc import Container, Iterator, Mapping
from itertools import chain
from typing import Any, ClassVar, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.dataset import Dataset
from pusu.features.drift.rates import MIN_ROW_COUNT, DriftProvider, DriftReference, RateChange
from pusu.formatting import format_names, format_percent, quote_value
from pusu.inspection.importance import compute_importances
from pusu.messages import Message, join_messages
from pusu.model.model import Model
from pusu.model.scoring import ModelScorer

SAMPLE_ROWS = 2048
_SAMPLE_BYTES = 8 * 2**20
_MIN_IMPACT = 0.05  # effect size × importance, relative to the most important column
_MAX_EFFECT_SIZE = 1.0  # in that test, since a noise column can have a few percent of the top importance by chance
_MAX_WARNINGS = 5
_SCREENED_ROWS = 256
_MIX_ITERATIONS, _MIX_ROWS = 20, 512
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # 2^64 / φ: its multiples are evenly spaced over any range of rows
_MAX_PRIORITY = np.uint64(2**64 - 1)


class ColumnDrift(NamedTuple):
    """The largest change in one column."""

    column: str
    change: RateChange
    importance: float

    @property
    def message(self) -> str:
        expected = format_percent(round(self.change.expected, 6), 0)
        baseline = t"at most {expected} would be expected" if self.change.is_upper_bound else t"in training, {expected}"
        return Message(t"column {quote_value(self.column)} {self.change.event}; {baseline}.")

    def to_json(self) -> dict[str, Any]:
        return {
            "change": self.change.kind,
            "observed": self.change.observed,
            "expected": self.change.expected,
            "effect_size": self.change.effect_size,
            "importance": self.importance,
            "message": self.message,
        }


def detect_dataset_drift(model: Model, dataset: Dataset, n_jobs: int | None = None) -> dict[str, ColumnDrift]:
    observer = DriftObserver()
    for batch in model.map_batches(dataset, lambda batch, _: batch, n_jobs):
        observer.observe_batch(batch)
    return observer.detect_drift(model, dataset)


class DriftDetector:
    """The references of a model's current counts. It does not refer to the model, which would keep both alive."""

    _instances: ClassVar[WeakKeyDictionary[ModelScorer, DriftDetector]] = WeakKeyDictionary()

    def __init__(self, scorer: ModelScorer) -> None:
        self._references = self._screened_references = _create_references(scorer, np.ones(len(scorer.base_scores)))
        self._importances: dict[str, float] = {}

    @classmethod
    def get_instance(cls, model: Model) -> DriftDetector:
        return cls._instances.get(model.scorer) or cls._instances.setdefault(model.scorer, cls(model.scorer))

    def screen_columns(self, model: Model, batch: FeatureBatch) -> set[str]:
        """The columns that may have drifted, from a few hundred rows of `batch`.

        The threshold is below any effect size that can be reported, by a margin for the screen's sampling error.
        """
        step, min_effect_size = -(-batch.size // _SCREENED_ROWS), 0.15 + 3.5 / math.sqrt(min(batch.size, SAMPLE_ROWS))
        threshold = math.sin(min_effect_size / 2)
        names = [name for each in self._screened_references for name in each.screen_columns(batch, step, threshold)]
        return set(map(model.schema.get_source_column, names))

    def compare_sample(self, model: Model, sample: FeatureBatch, columns: Container[str]) -> dict[str, ColumnDrift]:
        """Nothing is reported if another mix of the classes explains the rows, as after training on balanced ones."""
        drift, references = self._compare_references(model, self._references, sample, columns), self._references
        if drift and model.target.is_exclusive:
            references = _create_references(model.scorer, _estimate_class_factors(model, sample))
            if self._compare_references(model, references, sample, drift):
                return drift
            drift = {}
        self._screened_references = references  # the next rows probably have the same mix
        return drift

    def _compare_references(
        self, model: Model, references: list[DriftReference], sample: FeatureBatch, columns: Container[str]
    ) -> dict[str, ColumnDrift]:
        changes: dict[str, RateChange] = {}
        for name, change in _iterate_changes(model, references, sample, columns):
            if name not in changes or change.effect_size > changes[name].effect_size:
                changes[name] = change
        if not changes:  # the usual case, which needs no importances
            return {}
        importances = self._importances = self._importances or compute_importances(model)
        impacts = {
            name: min(change.effect_size, _MAX_EFFECT_SIZE) * importances[name] for name, change in changes.items()
        }
        min_impact = _MIN_IMPACT * max(importances.values())
        names = [name for name in impacts if impacts[name] > min_impact]
        names.sort(key=lambda name: -changes[name].effect_size * importances[name])
        return {name: ColumnDrift(name, changes[name], importances[name]) for name in names}


def _create_references(scorer: ModelScorer, class_factors: np.ndarray) -> list[DriftReference]:
    providers = [each for each in scorer.scorers if isinstance(each, DriftProvider)]
    return [reference for provider in providers for reference in provider.create_drift_references(class_factors)]


def _estimate_class_factors(model: Model, sample: FeatureBatch) -> np.ndarray:
    """Each class's share of the sample, by expectation-maximization, divided by its share of the counts."""
    sample = sample.take(np.arange(0, sample.size, -(-sample.size // _MIX_ROWS)))
    shares, weights = model.class_counts / model.total_weight, sample.get_weights()
    likelihoods = model.scorer.compute_probabilities(sample) / np.maximum(model.compute_class_priors(), 1e-100) + 1e-100
    mix = shares
    for _ in range(_MIX_ITERATIONS):
        mix = mix * (weights / (likelihoods @ mix) @ likelihoods) / weights.sum()
    return mix / np.maximum(shares, 1e-100)


def _iterate_changes(
    model: Model, references: list[DriftReference], sample: FeatureBatch, columns: Container[str]
) -> Iterator[tuple[str, RateChange]]:
    for name, changes in chain.from_iterable(reference.compare_columns(sample) for reference in references):
        source = model.schema.get_source_column(name)
        for change in changes if source in columns else ():
            # New rows span few dates, so the parts of a date always differ; a compacted model lacks learned words.
            is_expected = (
                change.kind != "missing" if source != name else model.compacted and change.kind == "unknown words"
            )
            if not is_expected:
                yield source, change


def detect_sample_drift(model: Model, sample: FeatureBatch, columns: Container[str]) -> dict[str, ColumnDrift]:
    """The drifted ones among `columns`, in descending order of effect size × importance."""
    return DriftDetector.get_instance(model).compare_sample(model, sample, columns)


def format_drift_warning(drift: Mapping[str, ColumnDrift]) -> str:
    """A line for each of the first columns of a non-empty `drift`, then the remedy."""
    lines = [column.message for column in drift.values()][:_MAX_WARNINGS]
    if omitted := list(drift)[_MAX_WARNINGS:]:
        lines.append(Message(t"These columns changed too: {format_names(omitted)}."))
    remedy = t"Predictions may be unreliable. Check how the rows were exported, or retrain on recent rows."
    return join_messages("\n", [t"the rows differ from the training data.", *lines, remedy])


class DriftObserver:
    """A `BatchObserver` that keeps a bounded sample of the rows.

    The sample is the rows with the lowest priorities, which are hashes of the row indices, so it does not depend on the
    batch size or the thread count.
    """

    def __init__(self) -> None:
        self._parts: list[tuple[np.ndarray, FeatureBatch]] = []
        self._max_priority = _MAX_PRIORITY
        self._byte_count = self._row_count = 0
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        self._shrink_sample()
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def observe_batch(self, batch: FeatureBatch, probabilities: np.ndarray | None = None) -> None:
        assert batch.row_indices is not None
        self._add_rows((batch.row_indices + 1).view(np.uint64) * _GOLDEN_RATIO, batch)

    def create_empty(self) -> Self:
        return type(self)()

    def merge(self, other: Self) -> None:
        self._max_priority = min(self._max_priority, other._max_priority)
        for priorities, batch in other._parts:
            self._add_rows(priorities, batch)

    def get_sample(self) -> FeatureBatch:
        self._shrink_sample()
        return self._parts[0][1] if self._parts else FeatureBatch(0)

    def detect_drift(self, model: Model, dataset: Dataset) -> dict[str, ColumnDrift]:
        """The drifted columns, in descending order of effect size × importance, after a pass over `dataset`."""
        if (sample := self.get_sample()).size < MIN_ROW_COUNT:
            return {}
        return detect_sample_drift(model, sample, dataset.list_bound_columns(model.schema))

    def _add_rows(self, priorities: np.ndarray, batch: FeatureBatch) -> None:
        indices = np.flatnonzero(priorities <= self._max_priority)
        sizes = _measure_rows(batch, indices)
        indices, sizes = (array[sizes <= _SAMPLE_BYTES // MIN_ROW_COUNT] for array in (indices, sizes))
        if len(indices) > SAMPLE_ROWS + 1:  # one extra row, at which `_shrink_sample` sets the maximum priority
            lowest = priorities[indices].argpartition(SAMPLE_ROWS)[: SAMPLE_ROWS + 1]
            indices, sizes = indices[lowest], sizes[lowest]
        if not len(indices):
            return
        rows = batch.take(indices)
        with self._lock:
            self._parts.append((priorities[indices], rows))
            self._row_count, self._byte_count = self._row_count + rows.size, self._byte_count + int(sizes.sum())
            if self._row_count > 2 * SAMPLE_ROWS or self._byte_count > 2 * _SAMPLE_BYTES:
                self._shrink_sample()

    def _shrink_sample(self) -> None:
        """Join the parts, and keep the rows of lowest priority that fit both limits."""
        if not self._parts:
            return
        priorities = np.concatenate([part[0] for part in self._parts])
        batch = FeatureBatch.join([part[1] for part in self._parts])
        order = priorities.argsort(kind="stable")[: np.count_nonzero(priorities <= self._max_priority)]
        sizes = _measure_rows(batch, order)
        row_count = min(SAMPLE_ROWS, int(sizes.cumsum().searchsorted(_SAMPLE_BYTES, "right")))
        if row_count < len(order):
            self._max_priority = priorities[order[row_count]] - np.uint64(1)
        self._parts = [(priorities[order[:row_count]], batch.take(order[:row_count]))]
        self._row_count, self._byte_count = row_count, int(sizes[:row_count].sum())


def _measure_rows(batch: FeatureBatch, indices: np.ndarray) -> np.ndarray:
    """The approximate size in bytes of each of the rows at `indices`."""
    arrays = [array for array in (batch.numbers, *batch.arrays.values()) if array is not None]
    sizes = np.full(len(indices), sum(array[:1].nbytes for array in arrays) + 4 * len(batch.categories))
    for column in batch.texts.values():
        sizes += column.offsets[indices + 1] - column.offsets[indices]
    if batch.counts is not None:
        sizes += 12 * (batch.counts.offsets[indices + 1] - batch.counts.offsets[indices])
    return sizes
