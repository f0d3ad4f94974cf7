"""Results stored between runs, each with the run and the machine that produced it."""

import json
import os
import platform
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from benchmarks import BUILD_DIRECTORY

type Record = dict[str, Any]

_RUN_TIMESTAMP = datetime.now(UTC).isoformat(timespec="seconds")
_LIBRARIES = ("pusu", "numba", "numpy", "pyarrow", "scikit-learn", "pandas", "fasttext-community", "river")


def load_records(name: str) -> dict[str, Record]:
    path = BUILD_DIRECTORY / f"{name}.json"
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def store_record(name: str, key: str, record: Record) -> None:
    """Add one result to build/bench/NAME.json, replacing any earlier one with `key`."""
    records = load_records(name) | {key: add_provenance(record)}
    BUILD_DIRECTORY.mkdir(parents=True, exist_ok=True)
    temporary_path = BUILD_DIRECTORY / f"{name}.{os.getpid()}.tmp"
    temporary_path.write_text(json.dumps(records, indent=1), encoding="utf-8")
    temporary_path.replace(BUILD_DIRECTORY / f"{name}.json")


def add_provenance(record: Record) -> Record:
    return {**record, "run": _RUN_TIMESTAMP, "machine": describe_machine()}


@cache
def describe_machine() -> str:
    memory = psutil.virtual_memory().total / 2**30
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in _LIBRARIES)
    return (
        f"{_get_processor_name()}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}; "
        f"Python {platform.python_version()}, {versions}"
    )


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table whose columns are also aligned in a terminal."""
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |" for line in lines)


def format_number(value: float) -> str:
    """Three significant digits, with no exponent for large values."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _get_processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
