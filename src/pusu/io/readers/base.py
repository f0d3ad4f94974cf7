"""The base class, limits and errors of all readers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string.templatelib import Template

from pusu.data.column_index import normalize_name
from pusu.data.limits import MAX_COLUMNS, MAX_ROW_BYTES
from pusu.data.source import ReadOptions, Source, SourceBatch
from pusu.errors import DataError
from pusu.formatting import deduplicate_names, format_names, quote_value
from pusu.messages import Message

BATCH_BYTES = 2**20
_ROW = Message("row")
WIDE_BATCH_ROWS = 2000
WIDE_BATCH_BYTES = 2**26
WEIGHT_COLUMN = "{weight}"
"""The column of a reader whose format has row weights."""


class EmptyFileError(DataError):
    """A file has no content. It is skipped if another input file has rows."""


@dataclass(frozen=True)
class ReadRequest:
    """The arguments of `open_files`, which resolve the ambiguities of a file."""

    options: ReadOptions = field(default_factory=ReadOptions)
    target: str | None = None
    expected: tuple[str, ...] = ()
    lines: bool = False
    first_columns: tuple[str, ...] = ()
    """The columns of the first of several files."""
    default_split: str = "train"
    """The split to read if the input has named splits and `options.split` is None."""
    matrix_width: int | None = None
    """The width of the model's count matrix, if it has one."""
    decodes_mail: bool = True
    """False if the text column has the kind `text:plain`."""

    @property
    def needs_labels(self) -> bool:
        return bool(self.target) or not (self.expected or self.lines)

    @property
    def label_column(self) -> str:
        return self.target or "label"

    @property
    def text_column(self) -> str:
        """The name of a text column that the file does not name."""
        return self.expected[0] if self.expected and (self.lines or not self.expected[1:]) else "text"

    @property
    def header_names(self) -> set[str]:
        """Normalized names that identify the header row. Numeric names are excluded, since data cells match them."""
        names = (self.label_column, *self.expected, *self.first_columns, *([self.text_column] if self.lines else []))
        return {normalize_name(name) for name in names if not name.isdecimal()}


class Reader:
    """A `Source` on files. A format sets `columns`, and implements `description` and `_read_batches`."""

    columns: list[str]
    headerless = False
    has_sheets = False
    has_whole_files = False
    """Whether each row is a file or a mail message."""
    matrix_indices: range | None = None
    """If the features are a sparse matrix, the numbers that the file gives its columns."""
    splits: Sequence[str] = ()
    """The named splits of the input, of which this reads one."""
    omits_missing_columns = False
    """Whether a column with only missing values may be absent from the file, as in JSON."""

    def __init__(self, name: str, paths: list[Path], size: int) -> None:
        self.name = name
        self.paths = paths
        self.size = size
        self.notices: list[str] = []

    @property
    def description(self) -> str:
        raise NotImplementedError

    def iterate_batches(self, columns: Sequence[str] | None = None) -> Iterator[SourceBatch]:
        requested = list(self.columns if columns is None else columns)
        available = set(self.columns)
        for name in requested:
            if name not in available:
                raise DataError(t"{self.name} has no column {quote_value(name)}.\nIt has {format_names(self.columns)}.")
        return (batch for batch in self._read_batches(requested) if batch.table.num_rows)

    def list_shards(self) -> list[Source]:
        return [self]

    def list_document_files(self) -> list[str]:
        """The path of each row, if each file is one row. It is not a column, so no model can learn from it."""
        return []

    def notify(self, notice: Template | str) -> None:
        notice = Message(notice) if isinstance(notice, Template) else notice
        if notice not in self.notices:
            self.notices.append(notice)

    def _read_batches(self, columns: list[str]) -> Iterator[SourceBatch]:
        raise NotImplementedError

    def _set_columns(self, header: Sequence[str], request: ReadRequest) -> None:
        """Set `columns`: names are trimmed, an empty one becomes its 1-based index, and duplicates are numbered."""
        check_width(len(header), self.name)
        names = [name.replace("\ufeff", "").strip() or str(number) for number, name in enumerate(header, 1)]
        self.columns = deduplicate_names(names)
        for name in (name for name, column in zip(names, self.columns, strict=True) if name != column):
            if normalize_name(name) == normalize_name(request.label_column):
                raise DataError(t"{self.name} has two columns called {quote_value(name)}.\nRename one of them.")
            self.notify(t"{self.name}: columns that share a name are numbered, as in {quote_value(name + ' (2)')}.")


def compute_batch_bytes(row_bytes: float, column_count: int) -> int:
    """Each column of each batch has a fixed cost, so a wide table gets larger batches."""
    return int(min(max(BATCH_BYTES, WIDE_BATCH_ROWS * min(row_bytes, 24 * column_count)), WIDE_BATCH_BYTES))


def check_width(column_count: int, location: str) -> None:
    if column_count > MAX_COLUMNS:
        raise DataError(
            t"{location} has more than {MAX_COLUMNS:,} columns, which is the limit.\n"
            t"Keep fewer columns, or pass counts from Python as a sparse matrix."
        )


def create_size_error(location: str, unit: str = _ROW) -> DataError:
    return DataError(
        t"{location}: this {unit} is larger than {MAX_ROW_BYTES >> 20} MB, which is the limit.\n"
        t"Shorten it, or split it into several."
    )


def create_empty_error(name: str) -> EmptyFileError:
    return EmptyFileError(t"{name} is empty.\nCheck that it was saved or exported in full.")
