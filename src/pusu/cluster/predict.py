"""Prediction on a cluster: the workers score whole shards, and the client yields the results in order."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from pusu.cluster.workers import collect_notices, open_worker_pool
from pusu.data.dataset import AmbiguousFormat, Dataset, ShardSource
from pusu.model.model import Model
from pusu.model.predictions import BatchObserver, predict_batches
from pusu.model.serialization import deserialize_model, serialize_model

_PREFETCH_SHARDS = 3  # for each worker thread
_scorer_lock = threading.Lock()


def predict_on_cluster(
    model: Model,
    dataset: Dataset,
    cluster: Any,
    *,
    keep: Sequence[str] = (),
    n_jobs: int | None = None,
    observer: BatchObserver | None = None,
    **options: Any,
) -> Iterator[pa.RecordBatch]:
    """The results of `predict_batches`, which also takes the `options`."""
    dataset.iterate_tasks(model.schema, keep=keep)  # raises for a missing column before a cluster starts
    options |= {"keep": list(keep)}
    with open_worker_pool(dataset, cluster, n_jobs) as pool:
        remote_model = pool.submit_task(deserialize_model, serialize_model(model))
        shards, pending, completed_count, has_yielded = pool.shards, deque[Any](), 0, False
        while completed_count < len(shards):
            for shard in shards[
                completed_count + len(pending) : completed_count + _PREFETCH_SHARDS * pool.thread_count
            ]:
                shard_observer = observer and observer.create_empty()
                pending.append(pool.submit_task(_predict_shard, remote_model, shard, shard_observer, options))
            try:
                batches, notices, shard_observer = pending.popleft().result()
            except AmbiguousFormat as error:
                pending.clear()
                pool.resolve_format(error.args)
                continue
            completed_count += 1
            pool.add_notices(notices)
            if observer and shard_observer:
                observer.merge(shard_observer)
            for batch in batches:
                if batch.num_rows or (not has_yielded and completed_count == len(shards)):
                    has_yielded = True
                    yield batch


def _predict_shard(
    model: Model, shard: ShardSource, observer: BatchObserver | None, options: dict[str, Any]
) -> tuple[list[pa.RecordBatch], list[str], BatchObserver | None]:
    with _scorer_lock:  # a worker's threads share the model
        model.scorer  # noqa: B018
    batches = list(predict_batches(model, Dataset(shard), n_jobs=1, observer=observer, **options))
    return batches, collect_notices([shard]), observer
