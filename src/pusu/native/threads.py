"""Parallel execution of tasks on threads, with results that do not depend on the thread count."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ContextDecorator, nullcontext
from itertools import chain, islice
from numbers import Integral

import numpy  # noqa: F401 (ThreadpoolController finds only a BLAS that is already loaded)
from threadpoolctl import ThreadpoolController

from pusu.errors import OptionError
from pusu.messages import Parameter

OrderedLock = AbstractContextManager[None]
"""A task's nth `with lock:` block runs after the nth block of every earlier task, so it may modify shared counts.

Every task must enter the same blocks in the same order, or return early.
"""

NO_LOCK: OrderedLock = nullcontext()


def get_thread_count(n_jobs: int | None) -> int:
    """None and -1 mean every core that this process may use, -2 all but one, and so on."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    return max(1, (os.process_cpu_count() or 1) + 1 + (n_jobs or -1))


def map_tasks_in_order[T, R](
    function: Callable[[T, OrderedLock], R], tasks: Iterable[T], n_jobs: int | None
) -> Iterator[R]:
    """Yield function(task, lock) for each task, in order, with at most thread count + 2 tasks in flight."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise OptionError(
            t"{Parameter('n_jobs')} is {n_jobs!r}.\nGive a number of threads, or omit it to use every core."
        )
    tasks = iter(tasks)
    first_tasks = list(islice(tasks, 2))
    if len(first_tasks) < 2 or (thread_count := get_thread_count(n_jobs)) == 1:
        return (function(task, NO_LOCK) for task in chain(first_tasks, tasks))
    return _map_on_threads(function, chain(first_tasks, tasks), thread_count)


def _map_on_threads[T, R](
    function: Callable[[T, OrderedLock], R], tasks: Iterator[T], thread_count: int
) -> Iterator[R]:
    sequencer = _Sequencer()
    pending: deque[Future[R]] = deque()

    def run_task(task: T, lock: _TaskLock) -> R:
        result = function(task, lock)
        lock.mark_finished()
        return result

    with ThreadPoolExecutor(thread_count, "pusu") as executor:
        try:
            for task_index, task in enumerate(tasks):
                pending.append(executor.submit(run_task, task, sequencer.create_lock(task_index)))
                if len(pending) > thread_count + 1:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            sequencer.close()
            executor.shutdown(cancel_futures=True)


class _Sequencer:
    """The shared state of one map's locks: how many `with` blocks each unfinished task has completed."""

    def __init__(self) -> None:
        self.condition = threading.Condition()
        self.block_counts: dict[int, int] = {}
        self.is_closed = False

    def create_lock(self, task_index: int) -> _TaskLock:
        with self.condition:
            self.block_counts[task_index] = 0
        return _TaskLock(self, task_index)

    def close(self) -> None:
        with self.condition:
            self.is_closed = True
            self.condition.notify_all()


class _TaskLock:
    def __init__(self, sequencer: _Sequencer, task_index: int) -> None:
        self.sequencer, self.task_index = sequencer, task_index

    def _can_enter(self) -> bool:
        counts = self.sequencer.block_counts
        return all(count > counts[self.task_index] for index, count in counts.items() if index < self.task_index)

    def __enter__(self) -> None:
        with self.sequencer.condition:
            self.sequencer.condition.wait_for(lambda: self.sequencer.is_closed or self._can_enter())
            if self.sequencer.is_closed:
                raise CancelledError

    def __exit__(self, exception_type: object, *_: object) -> None:
        if exception_type is None:
            with self.sequencer.condition:
                self.sequencer.block_counts[self.task_index] += 1
                self.sequencer.condition.notify_all()

    def mark_finished(self) -> None:
        with self.sequencer.condition:
            del self.sequencer.block_counts[self.task_index]
            self.sequencer.condition.notify_all()


class _BlasThreadLimiter(ContextDecorator):
    """Limits BLAS to one thread: the matrices are too small to gain from more, and idle BLAS threads busy-wait.

    The limit is process-wide, so it is reference-counted, and the last thread to exit restores it.
    """

    def __init__(self) -> None:
        self._controller, self._lock, self._reference_count = ThreadpoolController(), threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._reference_count:
                self._limiter = self._controller.limit(limits=1, user_api="blas")
            self._reference_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if not self._reference_count:
                self._limiter.restore_original_limits()


limit_blas_threads = _BlasThreadLimiter()
