"""The two training passes on a cluster: the workers sample and count, and the client plans and fits."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pusu.cluster.workers import WorkerPool, collect_notices, open_worker_pool
from pusu.data.dataset import Dataset, ShardSource
from pusu.data.sampling import Sample
from pusu.model import (
    merging,
    serialization,  # noqa: F401 (registers the pickling of Model, on the workers too)
)
from pusu.model.model import Model, Progress
from pusu.native.threads import map_tasks_in_order
from pusu.training import counting
from pusu.training.counting import RowTracker

MAX_SHARDS_PER_TASK = 32
"""Each counting task costs a merge, but is repeated in full if its worker dies."""


class ShardSample(NamedTuple):
    sample: Sample
    row_counts: list[int]  # of each shard that it covers


class ShardCounts(NamedTuple):
    state: bytes  # the pickled model and trackers: compact, immutable, and of a size that Dask can measure
    notices: list[str]


@dataclass
class ClusterBackend:
    dataset: Dataset
    n_jobs: int | None
    progress: Progress | None
    pool: WorkerPool
    shard_row_counts: list[int] = field(default_factory=list)

    def draw_sample(self, size: int, stratified: bool) -> Sample:
        for shard in self.pool.shards:
            shard.label_format = self.dataset.label_format

        def sample_shards() -> ShardSample:
            futures = [self.pool.submit_task(_sample_shard, shard, size, stratified) for shard in self.pool.shards]
            return _join_samples(self.pool.gather_results(self.pool.reduce_tree(futures, _join_samples, size)), size)

        sample, self.shard_row_counts = self.run_with_formats(sample_shards)
        self.dataset.attach_sample(sample, validate_target=False)
        for batch in sample.batches:
            assert isinstance(batch.source, ShardSource)
            batch.source.resolved_formats = self.pool.resolved_formats
        return sample

    def run_with_formats[R](self, function: Callable[[], R]) -> R:
        return self.pool.run_with_formats(function)

    def count_rows(self, model: Model, trackers: Sequence[RowTracker]) -> None:
        # Serialization needs a count, even if it is 0, for every class.
        initial_state = pickle.dumps((merging.copy_with_classes(model, model.target), trackers))
        results = self.run_with_formats(lambda: self._count_shards(initial_state))
        self.pool.add_notices(notice for result in results for notice in result.notices)
        total, total_trackers = _sum_results(results, self.n_jobs)
        model.replace_state(total)
        _merge_trackers(trackers, total_trackers)

    def _count_shards(self, initial_state: bytes) -> list[ShardCounts]:
        pool, row_counts = self.pool, self.shard_row_counts
        pending = {
            pool.submit_task(_count_shard_group, initial_state, pool.shards[group]): sum(row_counts[group])
            for group in group_shards(row_counts, pool.thread_count)
        }
        roots, completed_rows = pool.reduce_tree(list(pending), _merge_results), 0
        for future in pool.iterate_completed(pending):
            completed_rows += (row_count := pending.pop(future))  # a live future would keep its counts on the worker
            if self.progress:
                self.progress(completed_rows / sum(row_counts), row_count)
        return pool.gather_results(roots)


@contextmanager
def open_cluster_backend(
    dataset: Dataset, cluster: Any, n_jobs: int | None, progress: Progress | None
) -> Iterator[ClusterBackend]:
    with open_worker_pool(dataset, cluster, n_jobs) as pool:
        yield ClusterBackend(dataset, n_jobs, progress, pool)


def _sample_shard(shard: ShardSource, size: int, stratified: bool) -> ShardSample:
    sample = Dataset(shard).draw_sample(size, stratified=stratified)
    return ShardSample(sample, [sample.input_row_count])


def _join_samples(results: Sequence[ShardSample], size: int) -> ShardSample:
    row_counts = [count for result in results for count in result.row_counts]
    return ShardSample(Sample.join([result.sample for result in results], size), row_counts)


def group_shards(row_counts: Sequence[int], thread_count: int) -> list[slice]:
    """Adjacent shards in groups of about equal rows, with the same number of groups for each thread."""
    group_count = thread_count * -(-len(row_counts) // (thread_count * MAX_SHARDS_PER_TASK))
    midpoints = np.cumsum(row_counts) - np.divide(row_counts, 2)
    group_indices = np.minimum(midpoints * group_count // sum(row_counts), group_count - 1)
    starts = np.flatnonzero(np.diff(group_indices, prepend=-1)).tolist()
    return list(map(slice, starts, [*starts[1:], len(row_counts)], strict=True))


def _count_shard_group(initial_state: bytes, shards: Sequence[ShardSource]) -> ShardCounts:
    model, trackers = pickle.loads(initial_state)
    for shard in shards:
        counting.count_rows(model, Dataset(shard), trackers, n_jobs=1)
    return ShardCounts(pickle.dumps((model, trackers)), collect_notices(shards))


def _merge_results(results: Sequence[ShardCounts]) -> ShardCounts:
    notices = [notice for result in results for notice in result.notices]
    return ShardCounts(pickle.dumps(_sum_results(results, 1)), notices)


def _sum_results(results: Sequence[ShardCounts], n_jobs: int | None) -> tuple[Model, Sequence[RowTracker]]:
    states = map_tasks_in_order(lambda result, _: pickle.loads(result.state), results, n_jobs)
    total, total_trackers = next(states)
    for model, trackers in states:
        merging.add_model(total, model)
        _merge_trackers(total_trackers, trackers)
    return total, total_trackers


def _merge_trackers(trackers: Sequence[RowTracker], others: Sequence[RowTracker]) -> None:
    for tracker, other in zip(trackers, others, strict=True):
        tracker.merge(other)
