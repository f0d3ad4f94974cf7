import itertools
import random
import threading
import time

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from pusu.native.threads import get_thread_count, limit_blas_threads, map_tasks_in_order


@pytest.mark.parametrize("n_jobs", [1, 2, 7])
def test_results_and_locked_blocks_follow_task_order(n_jobs):
    first, second = [], []

    def run_task(task, lock):
        time.sleep(random.Random(task).random() / 1000)
        if task % 5:  # the other tasks return early
            with lock:
                first.append(task)
            time.sleep(random.Random(-task).random() / 1000)
            with lock:
                second.append(task)
        return task

    assert list(map_tasks_in_order(run_task, range(60), n_jobs)) == list(range(60))
    assert first == second == [task for task in range(60) if task % 5]


def test_tasks_run_concurrently():
    barrier = threading.Barrier(2, timeout=30)
    assert sorted(map_tasks_in_order(lambda task, lock: barrier.wait(), range(2), 2)) == [0, 1]


def test_tasks_are_consumed_lazily_and_closing_joins_the_threads():
    source, before = itertools.count(), set(threading.enumerate())
    results = map_tasks_in_order(lambda task, lock: task, source, 3)
    assert [next(results), next(results)] == [0, 1]
    results.close()
    assert next(source) < 10
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("holds_lock", [False, True])
def test_the_first_error_is_raised_and_no_later_task_acquires_the_lock(holds_lock):
    completed = []

    def run_task(task, lock):
        if task in (3, 5) and not holds_lock:
            raise KeyError(task)
        with lock:
            if task == 3:
                raise KeyError(task)
            completed.append(task)

    with pytest.raises(KeyError, match="3"):
        list(map_tasks_in_order(run_task, range(20), 4))
    assert completed == [0, 1, 2]


def test_negative_counts_leave_cores_free():
    assert get_thread_count(3) == 3
    assert get_thread_count(-1) == get_thread_count(None)
    assert get_thread_count(-2) == max(1, get_thread_count(None) - 1)
    assert get_thread_count(-10_000) == 1


def test_blas_limits_are_restored_after_overlapping_contexts():
    def get_limits():
        return {
            library["filepath"]: library["num_threads"]
            for library in threadpool_info()
            if library["user_api"] == "blas"
        }

    with threadpool_limits(3, "blas"):
        before = get_limits()
        limit_blas_threads.__enter__()
        with limit_blas_threads:
            limit_blas_threads.__exit__()  # the first context to enter exits first
            assert get_limits() != before
        assert get_limits() == before
