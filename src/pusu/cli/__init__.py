"""The `pusu` command. This module configures the process; app.py runs a command in it."""

import gc
import os
import signal
import sys
from contextlib import suppress
from types import FrameType

from pusu.native.deferral import defer_compilation
lazy from pusu.cli.app import run_command


def main() -> int:
    # Importing the libraries creates many long-lived objects, which the default threshold would scan repeatedly.
    gc.set_threshold(500_000)
    # NumPy's idle BLAS threads would spin for 2^28 cycles, on cores that the worker threads need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # Arrow's allocator would reserve 1 GiB at a time, which counts against a ulimit even if it is never used.
    os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "64MiB")
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), _exit_on_signal)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the parent process
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
        getattr(sys, name).reconfigure(errors="backslashreplace")
    try:
        with defer_compilation():
            return run_command(None)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        _discard_unwritable_output()
        gc.freeze()  # skips a full collection at interpreter shutdown


def _exit_on_signal(signal_number: int, _: FrameType | None) -> None:
    """Unwind the stack, so that temporary files are removed."""
    raise SystemExit(128 + signal_number)


def _discard_unwritable_output() -> None:
    """Otherwise Python flushes again at exit, and prints a second error for the closed pipe or full disk."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
