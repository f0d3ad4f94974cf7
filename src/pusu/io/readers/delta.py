"""The current files of a Delta Lake table, from a replay of its transaction log."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
lazy import pyarrow.parquet as pq

from pusu.errors import DataError
from pusu.io.readers.storage import DELTA_LOG, InputDirectory, InputFile
from pusu.messages import Message

_LOG_FILE = re.compile(r"(\d{20})\.(json|checkpoint\.parquet)")


def list_delta_files(table: InputDirectory) -> list[tuple[InputFile, dict[str, str | None]]]:
    """Each file of the latest version, with its partition values."""
    files = {"/".join(entry.parts): entry.file for entry in table.entries}
    active: dict[str, dict[str, Any]] = {}
    try:
        for actions in _iterate_commits(table):
            # The actions of a commit are unordered, and one commit may both remove and add a file.
            for action in actions:
                if removal := action.get("remove"):
                    active.pop(removal["path"], None)
                configuration = dict((action.get("metaData") or {}).get("configuration") or {})
                if configuration.get("delta.columnMapping.mode", "none") != "none":
                    raise ValueError(Message("it uses column mapping"))
            active |= {action["add"]["path"]: action["add"] for action in actions if action.get("add")}
        if any(addition.get("deletionVector") for addition in active.values()):
            raise ValueError(Message("it uses deletion vectors"))
        if missing := [path for path in active if unquote(path) not in files]:
            raise ValueError(Message(t"its log lists {missing[0]}, which is not in the directory"))
        return [(files[unquote(path)], _get_partition_values(addition)) for path, addition in active.items()]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OSError, pa.ArrowException) as error:
        raise DataError(
            t"{table.name} is a Delta Lake table that cannot be read: {error}.\nExport its current version as Parquet."
        ) from error


def _get_partition_values(addition: dict[str, Any]) -> dict[str, str | None]:
    pairs = dict(addition.get("partitionValues") or {}).items()
    return {str(name): None if value is None else str(value) for name, value in pairs}


def _iterate_commits(table: InputDirectory) -> Iterator[list[dict[str, Any]]]:
    """The actions of the latest checkpoint, if there is one, and of each later commit."""
    commits: dict[int, InputFile] = {}
    checkpoints: dict[int, InputFile] = {}
    for parts, file in table.entries:
        if parts[:-1] == (DELTA_LOG,) and (match := _LOG_FILE.fullmatch(parts[-1])):
            (commits if match[2] == "json" else checkpoints)[int(match[1])] = file
    checkpoint_version = max(checkpoints, default=-1)
    if checkpoints:
        with checkpoints[checkpoint_version].open() as (stream, _):
            yield pq.ParquetFile(stream).read(["add", "metaData"]).to_pylist()
    for version in range(checkpoint_version + 1, max(commits, default=0) + 1):
        if version not in commits:
            raise ValueError(Message(t"version {version} is missing from its log"))
        with commits[version].open() as (stream, _):
            yield [json.loads(line) for line in stream.read().splitlines() if line.strip()]
