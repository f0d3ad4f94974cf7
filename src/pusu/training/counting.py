"""The two passes over the training data: drawing a sample, and counting every row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.dataset import BatchTask, Dataset
from pusu.data.sampling import Sample
from pusu.errors import DataError
from pusu.model.model import Model, Progress
from pusu.native.threads import OrderedLock, map_tasks_in_order


class RowTracker(Protocol):
    """Accumulates something about the rows during the counting pass. On a cluster each task has a pickled copy."""

    is_preliminary: bool = False  # a pass that has this tracker adds nothing to the model

    @property
    def raw_columns(self) -> Sequence[str]:
        """The input columns whose cells `find_matches` gets from `task.get_cells`."""
        return ()

    def find_matches(self, batch: FeatureBatch, class_indices: np.ndarray, task: BatchTask) -> Any:
        """Called on any thread, so it must not modify the tracker."""

    def add_matches(self, matches: Any) -> None:
        """Called with each result of `find_matches`, in input order."""

    def merge(self, other: Self) -> None:
        """Add what a copy accumulated."""


class Backend(Protocol):
    """Where the passes run: on this process's threads, or on a cluster."""

    dataset: Dataset
    n_jobs: int | None
    progress: Progress | None

    def draw_sample(self, size: int, stratified: bool) -> Sample:
        """A sample that has a usable row. Its target is not validated."""

    def run_with_formats[R](self, function: Callable[[], R]) -> R:
        """Call a function that encodes the sample, resolving the number and date formats that it needs."""

    def count_rows(self, model: Model, trackers: Sequence[RowTracker]) -> None:
        """Add every row to an empty model and to new trackers."""


@dataclass
class LocalBackend:
    dataset: Dataset
    n_jobs: int | None = None
    progress: Progress | None = None

    def draw_sample(self, size: int, stratified: bool) -> Sample:
        return self.dataset.draw_sample(size, validate_target=False, stratified=stratified)

    def run_with_formats[R](self, function: Callable[[], R]) -> R:
        return function()

    def count_rows(self, model: Model, trackers: Sequence[RowTracker]) -> None:
        count_rows(model, self.dataset, trackers, self.n_jobs, self.progress)


def count_rows(
    model: Model,
    dataset: Dataset,
    trackers: Sequence[RowTracker] = (),
    n_jobs: int | None = None,
    progress: Progress | None = None,
) -> None:
    """Add every row to `model` and to the `trackers`."""

    def count_task(task: BatchTask, lock: OrderedLock) -> tuple[float | None, int, list[tuple[RowTracker, Any]]]:
        batch = task.encode_batch()
        if not batch.size:
            return task.progress, 0, []
        class_indices = model.target.encode_labels(batch)
        if class_indices.min() < 0:
            raise DataError("The data changed while it was being read.\nTry again once it is complete.")
        results = [(tracker, tracker.find_matches(batch, class_indices, task)) for tracker in trackers]
        if not any(tracker.is_preliminary for tracker in trackers):
            model.count_batch(batch, class_indices, lock)
        return task.progress, batch.size, results

    tasks = dataset.iterate_tasks(model.schema, keep=[name for tracker in trackers for name in tracker.raw_columns])
    for fraction_done, row_count, results in map_tasks_in_order(count_task, tasks, n_jobs):
        for tracker, matches in results:
            tracker.add_matches(matches)
        if progress:
            progress(fraction_done, row_count)
