"""The interface of every reader: named columns and a repeatable stream of Arrow batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

lazy import pyarrow as pa

type ArrowBatch = pa.RecordBatch  # evaluated lazily, unlike a dataclass's annotation


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. An option that is None is detected from the file."""

    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    header: bool | None = None
    decimal: str | None = None
    """The decimal mark of numbers written as text. It applies when cells become numbers."""
    missing: Sequence[str] | None = None
    """More texts that are read as a missing value, in any column."""
    split: str | None = None
    """One of the named splits of a dataset, such as "test"."""


@dataclass
class SourceBatch:
    """Consecutive rows, with their location and format."""

    table: ArrowBatch
    """Strings are valid UTF-8. A column's type may differ from one batch to the next."""
    locate_row: Callable[[int], str]
    """Maps a row index in this batch to 'tickets.csv line 212'. It may be slow, so call it only for errors."""
    progress: float | None = None
    """The fraction of the whole source that has been read after this batch."""
    decimal: str | None = None
    """The decimal mark of numbers written as text, where the format fixes it."""
    delimiter: str | None = None
    """The field delimiter, for delimited text."""
    file: str | None = None
    """The rows' file, if the source has several. Each file may have a different decimal mark."""
    matrix: Any = None
    """The features, as an UncheckedCsrMatrix, if the source has `matrix_indices`. `table` then has only the label."""


class Source(Protocol):
    """Rows that can be streamed any number of times."""

    name: str
    columns: list[str]
    notices: list[str]
    """Messages for the user. Reading may append more, but a second pass adds no duplicates."""
    paths: list[Path]
    """The local input files, which no output may overwrite."""
    size: int
    """The size of the input files, in bytes."""
    headerless: bool
    """Whether the columns are unnamed, and therefore called 1, 2, ..."""

    @property
    def description(self) -> str:
        """The detected format, in one line: 'CSV, GBK, semicolons, header on line 3'."""
        ...

    def iterate_batches(self, columns: Sequence[str] | None = None) -> Iterator[SourceBatch]:
        """Stream `columns` (all by default), in that order, in bounded memory."""
        ...

    def list_shards(self) -> list[Source]:
        """Picklable parts that together give the same rows in the same order."""
        ...
