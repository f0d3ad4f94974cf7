"""Checks on an output path, made before the work starts."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pusu.errors import OptionError
lazy from pusu.data.dataset import Dataset
lazy from pusu.io.atomic import replace_atomically

_DATA_SUFFIXES = {".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet", ".xlsx", ".xls", ".ods", ".arff", ".gz"}


class _DryRun(Exception):
    """Aborts an atomic write before it replaces the file."""


def list_input_paths(*names: str | None, dataset: Dataset | None = None) -> list[Path]:
    """The files that an output must not replace."""
    paths = [Path(name).expanduser() for name in names if name]
    return [*paths, *(dataset.source.paths if dataset and dataset.source else ())]


def resolve_output(output: str | None, default: str) -> str:
    """An existing file is replaced only if `output` names it."""
    if output is None and os.path.lexists(default):
        raise OptionError(t"{default} exists already.\nReplace it with -o {default}, or choose another name with -o.")
    return default if output is None else output


def check_output(output: str, input_paths: Iterable[Path] = ()) -> None:
    """Raise now if writing `output` would fail after the work."""
    if not output:
        raise OptionError("the output's name is empty.\nName a file to write.")
    path = Path(output).expanduser()
    if path.exists() and not (path.is_file() or path.is_dir()):
        return  # opening and closing a pipe would send its reader EOF
    with suppress(_DryRun), replace_atomically(output, inputs=input_paths):
        raise _DryRun


def check_model_output(output: str, input_paths: Iterable[Path] = ()) -> None:
    if output == "-":
        raise OptionError("a model cannot go to standard output.\nName a file, such as model.pusu.")
    check_output(output, input_paths)
    path = Path(output).expanduser()
    if path.suffix.lower() in _DATA_SUFFIXES and path.is_file():
        raise OptionError(
            t"{output} looks like data, and -o would replace it with a model.\nUse a name like model.pusu."
        )
