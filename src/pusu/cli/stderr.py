"""Notices and progress bars on standard error."""

import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from string.templatelib import Template
from typing import Any

lazy import rich.progress

from pusu.cli.flags import render_flags
from pusu.cli.stdout import create_console, create_text, render_to_string
from pusu.errors import PusuWarning
from pusu.formatting import escape_controls, format_quantity
from pusu.translation import translate_message
lazy from pusu.data.embedding import progress_callbacks
lazy from pusu.model.model import Progress

_LEVEL_PREFIXES = {"error": t"error: ", "warning": t"warning: ", "note": t"note: "}
_LEVEL_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold"}
_BAR_DELAY_SECONDS = 0.5  # a shorter task shows no bar, and does not import rich.progress


@contextmanager
def print_warnings() -> Iterator[None]:
    """Print each warning of the library as a notice."""
    with warnings.catch_warnings(action="always", category=PusuWarning):
        warnings.showwarning = lambda message, *_, **__: print_notice(message, "warning")
        yield


def print_notice(message: Template | str | BaseException, level: str | None = "note") -> None:
    """`level` is "note", "warning", "error" or None. A newline in `message` separates the cause from the remedy."""
    lines = [escape_controls(line) for line in render_flags(message).split("\n")]
    prefix = translate_message(_LEVEL_PREFIXES[level]) if level else ""
    with suppress(OSError):  # an unwritable notice must not fail the command
        if sys.stderr.isatty():
            texts = [
                create_text((prefix, _LEVEL_STYLES[level] if level else ""), lines[0]),
                *map(create_text, lines[1:]),
            ]
            output = "".join(render_to_string(text, sys.stderr) for text in texts)
        else:
            output = prefix + "\n".join(lines) + "\n"
        _ProgressBar.write_above(output)


@contextmanager
def announce_compilation() -> Iterator[None]:
    """Print one notice if any kernel is compiled, since that makes the first run slow."""

    class CompilationHandler(logging.Handler):
        announced = False

        def emit(self, record: logging.LogRecord) -> None:
            if not self.announced and record.getMessage().startswith("compiling"):
                self.announced = True
                print_notice(t"compiling for this machine. The result is cached if a cache directory is writable.")

    logger, handler = logging.getLogger("pusu.jit"), CompilationHandler()
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


class _ProgressBar:
    """Rendered by a dedicated thread, so that it refreshes between progress callbacks."""

    _lock = threading.Lock()
    _active_bar: Any = None

    def __init__(self, action: str) -> None:
        self.action, self.row_count = action, 0
        self.fraction: float | None = None
        self.finished, self.embedding_status = threading.Event(), ""

    def update_embedding(self, embedded_count: int, text_count: int) -> None:
        """Embedding the sample precedes the first `update_progress`, and then drives the bar."""
        is_done = embedded_count == text_count
        self.embedding_status = (
            "" if is_done else translate_message(t"embedded {embedded_count:,} of {text_count:,} texts")
        )
        if not self.row_count:
            self.fraction = None if is_done else embedded_count / text_count

    def update_progress(self, fraction: float | None, row_count: int) -> None:
        self.fraction, self.row_count = fraction, self.row_count + row_count

    def render_until_finished(self) -> None:
        if self.finished.wait(_BAR_DELAY_SECONDS):
            return
        bar = rich.progress.Progress(
            self.action,
            rich.progress.BarColumn(30),
            rich.progress.TaskProgressColumn(),
            "{task.description}",
            rich.progress.TimeElapsedColumn(),
            console=create_console(sys.stderr),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        task = bar.add_task("", total=None)
        with suppress(OSError):
            try:
                while not self.finished.is_set():
                    with self._lock:
                        _ProgressBar._active_bar = bar
                        bar.start()
                        description = (
                            translate_message(format_quantity(self.row_count, "row")) if self.row_count else ""
                        )
                        description = ", ".join(filter(None, (description, self.embedding_status)))
                        total = None if self.fraction is None else 1.001  # Rich stops the timer of a complete task
                        bar.update(task, description=description, total=total, completed=self.fraction, refresh=True)
                    self.finished.wait(0.1)
            finally:
                with self._lock:
                    _ProgressBar._active_bar = None
                    bar.stop()

    @classmethod
    def write_above(cls, text: str) -> None:
        """Write `text` to standard error, above the active bar if there is one."""
        with cls._lock:
            if cls._active_bar:
                cls._active_bar.stop()
            sys.stderr.write(text)
            sys.stderr.flush()


@contextmanager
def show_progress(action: Template, *, uses_stdout: bool = False) -> Iterator[Progress]:
    """Yield the library's `progress` callback, rendered as a bar if standard error is a terminal.

    Set `uses_stdout` if results are printed meanwhile: the bar is then shown only if they are redirected to a file.
    """
    bar = _ProgressBar(translate_message(action))
    is_shown = sys.stderr.isatty() and not (uses_stdout and (sys.stdout.isatty() or not sys.stdout.seekable()))
    thread = threading.Thread(target=bar.render_until_finished, daemon=True)
    if is_shown:
        thread.start()
    progress_callbacks.append(bar.update_embedding)
    try:
        yield bar.update_progress
    finally:
        progress_callbacks.remove(bar.update_embedding)
        bar.finished.set()
        if is_shown:
            thread.join()
