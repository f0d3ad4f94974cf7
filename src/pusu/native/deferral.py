"""Deferred compilation, for a short-lived process whose kernel cache is cold.

The process interprets its small kernel calls, while a low-priority process, which may outlive it, fills the cache.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
lazy import pkgutil
lazy import subprocess

lazy from pusu.native.kernel_cache import list_cache_directories

PID_FILE_NAME = "warmup.pid"
"""The warm-up process updates this file's time before each kernel, and exits if the file has been deleted."""

_STALE_SECONDS = 60


class _Deferral:
    def __init__(self) -> None:
        self.thread_id: int | None = None  # of the thread that may interpret kernels
        self.kernel_functions: list[Callable[..., object]] = []  # of every imported module
        self.has_interpreted = self._has_started_warmup = False

    def start_warmup(self) -> None:
        """Compile `kernel_functions`. The longest lead, since this process may be compiling the others."""
        if not self._has_started_warmup:
            self._has_started_warmup = True
            functions = sorted(self.kernel_functions, key=lambda function: -len(function.__code__.co_code))
            _start_process([f"{function.__module__}:{function.__name__}" for function in functions])


deferral = _Deferral()


@contextmanager
def defer_compilation(is_enabled: bool = True) -> Iterator[None]:
    """Within the block, this thread interprets kernels that are not cached, unless PUSU_EAGER_COMPILE is set."""
    previous_thread_id = deferral.thread_id
    deferral.thread_id = threading.get_ident() if is_enabled and not os.environ.get("PUSU_EAGER_COMPILE") else None
    try:
        yield
    finally:
        deferral.thread_id = previous_thread_id
    if deferral.has_interpreted:
        deferral.start_warmup()


def _start_process(kernel_names: Sequence[str]) -> None:
    """Does nothing if a warm-up process is running, or if no cache directory is writable."""
    for directory in list_cache_directories():
        pid_path, devnull = directory.absolute() / PID_FILE_NAME, subprocess.DEVNULL
        with suppress(OSError):
            if pid_path.exists() and time.time() - pid_path.stat().st_mtime < _STALE_SECONDS:
                return
            directory.mkdir(parents=True, exist_ok=True)
            with pid_path.open("w") as file:
                # -P keeps the working directory off sys.path.
                command = [sys.executable, "-P", "-m", __name__, str(pid_path), *kernel_names]
                process = subprocess.Popen(command, stdin=devnull, stdout=devnull, stderr=devnull)
                process.returncode = 0  # nothing waits for it, which Popen would report with a ResourceWarning
                file.write(str(process.pid))
            return


def _compile_kernels(pid_path: Path, kernel_names: Sequence[str]) -> None:
    try:
        for name in kernel_names:
            os.utime(pid_path)
            pkgutil.resolve_name(name).compiled  # noqa: B018
    finally:
        pid_path.unlink(missing_ok=True)


if __name__ == "__main__":
    if sys.platform != "win32":
        os.nice(19)
    _compile_kernels(Path(sys.argv[1]), sys.argv[2:])
