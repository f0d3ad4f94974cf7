"""A batch of rows whose cells are not yet parsed, and the input that it was read from."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pusu.data.batch import DictionaryColumn
from pusu.data.cells import (
    MAX_LOOP_CELLS,
    CellError,
    Cells,
    concatenate_cells,
    convert_to_list,
    estimate_cell_bytes,
    take_cells,
)
from pusu.data.column_index import ColumnIndex
from pusu.data.label_sets import LabelFormat, combine_indicators, read_indicators, read_label_sets
from pusu.data.labels import LabelListError, LabelSet, MultiLabelError, read_labels, read_weights
from pusu.data.parsers import date, number
from pusu.data.parsers.count_matrix import UncheckedCsrMatrix
from pusu.errors import DataError
from pusu.formatting import quote_value
from pusu.messages import Message, Parameter

type FormatDetector = Callable[[Cells], str | None]
"""Returns the decimal mark or date order that some cells determine, or None if they determine none."""
DetectedFormats = dict[tuple[str | None, str], str]
"""The results of a `FormatDetector`, by file and column."""

_DETECTION_LOCK = threading.Lock()
_DECIMAL_REMEDY = Message(t"Name the decimal mark with {Parameter('decimal', '.')} or {Parameter('decimal', ',')}.")


class RawBatchSource(ABC):
    """A whole input. It detects the formats of a column that a single batch leaves ambiguous."""

    name: str = Message("the data")
    column_index: ColumnIndex
    target: str | None = None
    label_format: LabelFormat | None = None  # None if a row has one label
    weight: str | None = None
    decimal: str | None = None  # the `decimal` option
    in_memory = False
    has_whole_files = False  # each row is a file or a mail message
    size: int | None = None
    sampling_offset = 0  # added to row indices before hashing, so that each shard samples different indices
    _format_cache: dict[Any, DetectedFormats] | None = None

    @property
    def decimal_examples(self) -> dict[tuple[str | None, str], dict[str, str]]:
        """By file and column, one cell for each decimal mark that has been parsed so far."""
        return self.__dict__.setdefault("_decimal_examples", {})  # atomic, as threads parse batches concurrently

    def notify(self, notice: str) -> None:  # noqa: B027
        """Add a notice for the user. Only files have any."""

    @property
    def indicator_columns(self) -> tuple[str, ...]:
        """The 0/1 columns that together replace `target`."""
        return self.label_format.names if self.label_format and self.label_format.form == "columns" else ()

    @property
    def embeddings(self) -> dict[str, np.ndarray]:
        """The embedding of each text that an earlier pass has encoded."""
        return self.__dict__.setdefault("_embeddings", {})

    @abstractmethod
    def iterate_batches(self, columns: Sequence[str], labelled: bool) -> Iterator[RawBatch]:
        """Every row in order, with at least `columns`."""

    @abstractmethod
    def locate_row(self, row_index: int) -> str:
        """The location of a row, for an error message: 'tickets.csv line 212'."""

    def detect_formats(self, detect: FormatDetector, columns: Sequence[str], delimiter: str | None) -> DetectedFormats:
        """The first result of `detect` for each of `columns` in each file that has `delimiter`. It reads one pass."""
        key = (detect.__name__, tuple(columns), delimiter)
        with _DETECTION_LOCK:
            if self._format_cache is None:
                self._format_cache = {}
            if key not in self._format_cache:
                formats: DetectedFormats = {}
                for raw in self.iterate_batches(columns, False):
                    for name in columns if raw.delimiter == delimiter else ():
                        if (raw.file, name) not in formats and (result := detect(raw.get_cells(name))):
                            formats[raw.file, name] = result
                    if raw.file is None and len(formats) == len(columns):
                        break
                self._format_cache[key] = formats
            return self._format_cache[key]


@dataclass(slots=True)
class RawBatch:
    """The features are in `columns`, or else in `matrix`, whose columns `source.column_index` names."""

    source: RawBatchSource
    row_indices: Any  # the index of each row in `source`: a range or an array
    columns: dict[str, Cells]
    matrix: np.ndarray | UncheckedCsrMatrix | None = None
    labels: Cells | DictionaryColumn | None = None
    weights: Cells | None = None
    progress: float | None = None
    decimal: str | None = None
    delimiter: str | None = None
    file: str | None = None

    def __len__(self) -> int:
        return len(self.row_indices)

    def get_dense_matrix(self) -> np.ndarray:
        if isinstance(self.matrix, UncheckedCsrMatrix):
            self.matrix = self.matrix.to_dense()
        assert self.matrix is not None
        return self.matrix

    def get_cells(self, name: str) -> Cells:
        if name in self.columns:
            return self.columns[name]
        return self.get_dense_matrix()[:, self.source.column_index.indices[name]]

    def parse_column[T](self, name: str | None, parse: Callable[..., T], *arguments: Any) -> T:
        """`parse(cells, *arguments)`, with the location added to a CellError. If `name` is None, all cells are None."""
        try:
            return parse([None] * len(self) if name is None else self.get_cells(name), *arguments)
        except CellError as error:
            raise self.create_error(name or "", error) from None

    def take(self, index: np.ndarray | slice) -> RawBatch:
        if isinstance(self.row_indices, range) and not isinstance(index, slice):
            row_indices = index + self.row_indices.start
        else:
            row_indices = self.row_indices[index]
        labels = self.labels
        if isinstance(labels, DictionaryColumn):
            keeps_unused_values = isinstance(index, slice) and len(labels.values) <= MAX_LOOP_CELLS  # it is faster
            labels = DictionaryColumn(labels.codes[index], labels.values) if keeps_unused_values else labels.take(index)
        elif labels is not None:
            labels = take_cells(labels, index)
        return replace(
            self,
            row_indices=row_indices,
            columns={name: take_cells(cells, index) for name, cells in self.columns.items()},
            matrix=None if self.matrix is None else self.matrix[index],
            labels=labels,
            weights=None if self.weights is None else take_cells(self.weights, index),
        )

    @classmethod
    def join(cls, parts: Sequence[RawBatch]) -> RawBatch:
        """Concatenate batches of one file, on each of which `read_targets` has been called."""
        first = parts[0]
        if len(parts) == 1:
            return first
        labels: list[Any] = [part.labels for part in parts]
        matrices: list[Any] = [part.matrix for part in parts]
        return replace(
            first,
            row_indices=np.concatenate([part.row_indices for part in parts]),
            columns={name: concatenate_cells([part.columns[name] for part in parts]) for name in first.columns},
            matrix=UncheckedCsrMatrix.join(matrices) if isinstance(first.matrix, UncheckedCsrMatrix) else first.matrix,
            labels=None if first.labels is None else DictionaryColumn.join(labels),
            weights=None if first.weights is None else concatenate_cells([part.weights for part in parts]),
        )

    def unpack_lists(self) -> RawBatch:
        """Interpret lists of strings as table rows instead of token lists."""
        rows = convert_to_list(self.columns["text"])
        columns = {str(position): list(cells) for position, cells in enumerate(zip(*rows, strict=True), 1)}
        return replace(self, columns=columns)

    def count_text_bytes(self) -> np.ndarray:
        """Each row's bytes in cells of over 40 bytes. The size of shorter cells depends on the file format."""
        total = np.zeros(len(self), np.int64)
        for cells in self.columns.values():
            if (sizes := estimate_cell_bytes(cells)) is not None:
                total += np.where(sizes > 40, sizes, 0)
        return total

    def read_targets(self) -> tuple[np.ndarray | None, int]:
        """Parse `labels` and `weights` in place.

        Returns the mask of rows that have a label and a positive weight (None if all do), and the missing label count.
        """
        source, is_usable, missing_count = self.source, None, 0
        if self.labels is not None:
            try:
                self.labels = self._parse_labels(self.labels)
            except CellError as error:
                located = self.create_error(source.target or "", error, None if source.target else "y")
                raise (MultiLabelError(*located.args) if isinstance(error, LabelListError) else located) from None
            codes = self.labels.codes
            if len(codes) and (codes[0] if len(codes) == 1 else codes.min()) < 0:
                is_usable = codes >= 0
                missing_count = len(codes) - int(np.count_nonzero(is_usable))
        if self.weights is not None:
            name = source.weight or ""
            resolve_mark = self.create_decimal_resolver(name) if name else number.get_default_mark
            try:
                self.weights = read_weights(self.weights, resolve_mark)
            except CellError as error:
                raise self.create_error(name, error, None if name else "sample_weight") from None
            if not self.weights.all():
                is_usable = self.weights > 0 if is_usable is None else is_usable & (self.weights > 0)
        return is_usable, missing_count

    def _parse_labels(self, labels: Cells | DictionaryColumn) -> DictionaryColumn:
        label_format = self.source.label_format
        if isinstance(labels, DictionaryColumn):
            # An input in memory caches its labels, which may have been parsed before its format was known.
            if not label_format or not labels.values or type(labels.values[0]) is LabelSet:
                return labels
        elif not label_format:
            return read_labels(labels, not self.source.in_memory)
        return read_label_sets(labels, label_format.separator)

    def read_indicator_labels(self) -> DictionaryColumn:
        """The label sets of `source.indicator_columns`, which this batch must have."""
        names = self.source.indicator_columns
        return combine_indicators([self.parse_column(name, read_indicators) for name in names], names)

    def create_error(self, column: str, error: CellError, subject: str | None = None) -> DataError:
        """`subject` replaces 'column "NAME"' in the message."""
        location = self.source.locate_row(int(self.row_indices[error.row]))
        remedy = error.remedy(column) if callable(error.remedy) else error.remedy
        if not self.source.in_memory and 0 < len(text := error.text.strip()) <= 60 and text.isprintable():
            remedy = t"{remedy} To read such cells as blank, use {Parameter('missing', text)}."
        subject = subject or Message(t"column {quote_value(column)}")
        return DataError(t"{location}: {subject} {error.cause}.\n{remedy}")

    def create_decimal_resolver(self, column: str, peer_columns: Sequence[str] = ()) -> number.DecimalResolver:
        """The precedence is: the option, the cell, the file format, `column`, `peer_columns`, the delimiter."""

        def resolve_mark(text: str) -> str:
            if self.source.decimal:
                return self.source.decimal
            if len(candidates := number.parse_candidates(text)) == 1:
                return self._record_mark(column, next(iter(candidates)), text)
            if self.decimal:
                return self.decimal
            if (mark := self._detect_format(number.detect_decimal_marks, column, peer_columns or [column])) in (
                ".",
                ",",
            ):
                return mark
            if self.delimiter in (None, ",") or (self.delimiter != ";" and "." in text):
                return "."
            point_value, comma_value = candidates.values()
            raise CellError(
                t"holds {quote_value(text)}, which may be {point_value:.7g} or {comma_value:.7g}; "
                t"no other cell shows which",
                _DECIMAL_REMEDY,
            )

        return resolve_mark

    def _record_mark(self, column: str, mark: str, text: str) -> str:
        """Record that the cell `text` uses `mark`. A column may use both marks only if it has no ambiguous cell."""
        examples = self.source.decimal_examples.setdefault((self.file, column), {})
        examples.setdefault(mark, text)
        if len(examples) == 2:
            ambiguous_cells = self.source.detect_formats(number.find_ambiguous_number, [column], self.delimiter)
            if ambiguous_text := ambiguous_cells.get((self.file, column)):
                point_value, comma_value = number.parse_candidates(ambiguous_text).values()
                raise CellError(
                    t"holds both {quote_value(text)} and {quote_value(examples['.' if mark == ',' else ','])}, "
                    t"so its {quote_value(ambiguous_text)} may be {point_value:.7g} or {comma_value:.7g}",
                    _DECIMAL_REMEDY,
                )
        return mark

    def create_order_resolver(self, column: str) -> date.OrderResolver:
        return lambda text: (
            self._detect_format(date.detect_date_order, column, [column]) or date.get_default_order(text)
        )

    def _detect_format(self, detect: FormatDetector, column: str, columns: Sequence[str]) -> str | None:
        """The format of `column` in this file; or else the one that `columns` share in this file, or in all files."""
        formats = self.source.detect_formats(detect, columns, self.delimiter)
        if column_format := formats.get((self.file, column)):
            return column_format
        file_formats = {formats[self.file, name] for name in columns if (self.file, name) in formats}
        candidates = file_formats or set(formats.values())
        return candidates.pop() if len(candidates) == 1 else None
