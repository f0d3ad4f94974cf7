"""Benchmark jobs, and the measurement of their implementations."""

import gc
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

type Metrics = dict[str, float]
type Workload = Callable[[], Metrics | None]
"""Runs the job once. It may return `accuracy`, peak `bytes`, its own `seconds`, or its number of `calls`."""

_TIME_BUDGET_SECONDS = 5.0


@dataclass(frozen=True, init=False)
class Implementation:
    """`prepare(*args)` is a generator that sets up, yields the `Workload`, and cleans up.

    Equal implementations are measured once in a run, however many jobs they appear in.
    """

    label: str
    prepare: Callable[..., Iterator[Workload]]
    args: tuple[Any, ...]

    def __init__(self, label: str, prepare: Callable[..., Iterator[Workload]], *args: Any) -> None:
        vars(self).update(label=label, prepare=prepare, args=args)

    def measure_runs(self, repeats: int, warm_up: bool) -> list[Metrics]:
        with contextmanager(self.prepare)(*self.args) as workload:
            return repeat_workload(workload, repeats, warm_up)


@dataclass(frozen=True)
class Job:
    """One row of a results table. Its ratio is the peer's `metric` divided by pusu's."""

    name: str
    title: str
    pusu: Implementation
    peer: Implementation
    metric: str = "seconds"
    size_exponent: int = 1
    """The size of the job's input or output is proportional to this power of the scale."""


class MissingInputError(Exception):
    """A job needs data that the harness cannot generate."""


def repeat_workload(workload: Workload, repeats: int, warm_up: bool) -> list[Metrics]:
    """The metrics of up to `repeats` runs. No run starts after `_TIME_BUDGET_SECONDS`.

    The first run fills caches and is discarded, unless it exhausts the budget and `warm_up` is false.
    """
    runs: list[Metrics] = []
    start = time.perf_counter()
    while len(runs) <= repeats and (len(runs) <= warm_up or time.perf_counter() - start < _TIME_BUDGET_SECONDS):
        gc.collect()
        run_start, cpu_start = time.perf_counter(), time.process_time()
        reported = workload()
        metrics = {"seconds": time.perf_counter() - run_start, "cpu_seconds": time.process_time() - cpu_start}
        metrics |= reported or {}
        call_count = metrics.pop("calls", 1)
        runs.append(metrics | {name: metrics[name] / call_count for name in ("seconds", "cpu_seconds")})
        if warm_up and len(runs) == 1:
            start = time.perf_counter()
    return runs[1:] or runs


def run_process(*command: str | Path, **environment: str) -> Metrics:
    """The wall time, CPU time and peak resident memory of a command, start-up included."""
    launcher = [sys.executable, "-I", "-S", Path(__file__).with_name("launch.py")]
    process = subprocess.run(
        [*launcher, *command],
        env={**os.environ, "PUSU_EAGER_COMPILE": "1", **environment},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    if process.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{process.stderr}")
    return json.loads(process.stdout)
