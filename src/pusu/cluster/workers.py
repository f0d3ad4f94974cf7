"""An input's shards, and the Dask tasks that read them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from pusu.cluster.connection import Client, as_completed, open_client
from pusu.data.dataset import AmbiguousFormat, Dataset, ShardSource, StreamSource
from pusu.data.raw_batch import DetectedFormats
from pusu.errors import DataError, OptionError
from pusu.messages import CauseMessage, Parameter

FAN_IN = 4
"""The number of results that one task of a tree reduction combines."""


class WorkerPool:
    """Dask reruns a task if its worker dies, so no task may mutate the result of another."""

    def __init__(self, client: Client, dataset: Dataset, shards: list[ShardSource]) -> None:
        self.client, self.shards, self._dataset, self._job_id = client, shards, dataset, uuid4().hex
        self.thread_count = max(1, sum(client.nthreads().values()))
        self.resolved_formats: dict[tuple[Any, ...], DetectedFormats] = {}
        self._task_count = 0

    def submit_task(self, function: Callable[..., Any], *arguments: Any) -> Any:
        # Dask distributes tasks evenly only if their keys put them in one group.
        self._task_count += 1
        key = (f"pusu-{function.__name__.strip('_')}-{self._job_id}", self._task_count)
        return self.client.submit(_run_task, function, *arguments, key=key)

    def iterate_completed(self, futures: Iterable[Any]) -> Iterator[Any]:
        """Each future as it completes. The first failure is raised immediately."""
        for future in as_completed(futures, loop=self.client.loop):
            if future.status != "finished":
                future.result()
            yield future

    def gather_results(self, futures: list[Any]) -> list[Any]:
        for _ in self.iterate_completed(futures):  # Ctrl-C during a long gather would log a traceback for each future
            pass
        return self.client.gather(futures)

    def reduce_tree(self, futures: list[Any], combine: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Combine adjacent results on the workers, until at most FAN_IN remain for the client."""
        while len(futures) > FAN_IN:
            groups = [futures[i : i + FAN_IN] for i in range(0, len(futures), FAN_IN)]
            futures = [self.submit_task(combine, group, *arguments) if group[1:] else group[0] for group in groups]
        return futures

    def run_with_formats[R](self, function: Callable[[], R]) -> R:
        """Call `function`, resolving the format and retrying each time that a shard raises AmbiguousFormat."""
        while True:
            try:
                return function()
            except AmbiguousFormat as error:
                query = error.args
            self.resolve_format(query)

    def resolve_format(self, query: tuple[Any, ...]) -> None:
        """Detect the format of some columns in every file. A shard gets its file's, and one example of each other."""
        results = self.gather_results([self.submit_task(StreamSource.detect_formats, s, *query) for s in self.shards])
        formats = self.resolved_formats[query] = dict(item for result in reversed(results) for item in result.items())
        example_keys = {value: key for key, value in formats.items()}.values()
        for shard in self.shards:
            own_keys = [(file, column) for file in (None, shard.reader.name) for column in query[1]]
            shard.resolved_formats[query] = {key: formats[key] for key in (*own_keys, *example_keys) if key in formats}

    def add_notices(self, notices: Iterable[str]) -> None:
        """Add the notices of the workers' readers to the dataset's."""
        assert self._dataset.source is not None
        existing = self._dataset.source.notices
        existing[:] = dict.fromkeys([*existing, *notices])


@contextmanager
def open_worker_pool(dataset: Dataset, cluster: Any, n_jobs: int | None) -> Iterator[WorkerPool]:
    shards = dataset.list_shards()
    if not shards:
        raise OptionError(
            t"A cluster's workers read files, and this table is in memory.\n"
            t"Save it as Parquet where they can all read it, or leave out {Parameter('cluster')}."
        )
    with open_client(cluster, n_jobs) as client:
        yield WorkerPool(client, dataset, shards)


def collect_notices(shards: Sequence[ShardSource]) -> list[str]:
    return [notice for shard in shards for notice in shard.reader.notices]


def _run_task[R](function: Callable[..., R], *arguments: Any) -> R:
    try:
        return function(*arguments)
    except DataError as error:
        if not isinstance(error.__cause__, FileNotFoundError | PermissionError):
            raise
        cause = CauseMessage(error)
        raise DataError(t"a worker {cause}.\nEvery worker must be able to read it, by the same path or URL.") from error
