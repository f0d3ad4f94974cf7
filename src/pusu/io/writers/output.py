"""Streaming output, in the format that the file extension selects."""

import codecs
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from pusu.errors import OptionError
from pusu.io.atomic import replace_atomically
from pusu.io.writers.cells import Batches
from pusu.io.writers.delimited import write_delimited, write_stdout
from pusu.io.writers.json import write_json_lines
from pusu.io.writers.parquet import write_parquet
from pusu.io.writers.xlsx import write_xlsx

_WRITERS: dict[str, Callable[[Batches, BinaryIO], None]] = {
    "": partial(write_delimited, delimiter=","),
    ".csv": partial(write_delimited, delimiter=",", bom=codecs.BOM_UTF8),
    ".tsv": partial(write_delimited, delimiter="\t"),
    ".jsonl": write_json_lines,
    ".ndjson": write_json_lines,
    ".parquet": write_parquet,
    ".xlsx": write_xlsx,
}


def write_batches(batches: Batches, path: str | os.PathLike[str] | None, *, inputs: Iterable[Path] = ()) -> int:
    """Write in the format that the extension names, or CSV to standard output, and count the rows.

    The first batch, which may be empty, gives the columns. A closed pipe raises BrokenPipeError.
    """
    row_count = 0

    def count_rows() -> Iterator[pa.RecordBatch]:
        nonlocal row_count
        for batch in batches:
            row_count += batch.num_rows
            yield batch

    if path is None or os.fspath(path) == "-":
        write_stdout(count_rows())
        return row_count
    suffix = Path(path).suffix.lower()
    if suffix not in _WRITERS:
        raise OptionError(
            t"{path} does not name a format that pusu writes.\nEnd the name in .csv, .tsv, .jsonl, .parquet or .xlsx."
        )
    with replace_atomically(path, inputs=inputs) as stream:
        _WRITERS[suffix](count_rows(), stream)
    return row_count
