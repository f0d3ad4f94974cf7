"""Any input as a sample to plan a model from, and as a stream of tasks to count or score."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from pusu.data.arrow import create_string_array
from pusu.data.batch import FeatureBatch
from pusu.data.batch_cache import BatchCache
from pusu.data.binding import Binding
from pusu.data.cells import ARROW_TYPES, MAX_LOOP_CELLS, Cells, estimate_cell_bytes, normalize_cells
from pusu.data.column_index import ColumnIndex
from pusu.data.label_sets import LabelFormat
from pusu.data.memory import MemorySource
from pusu.data.parsers.category import convert_to_text
from pusu.data.parsers.count_matrix import UncheckedCsrMatrix
from pusu.data.raw_batch import DetectedFormats, FormatDetector, RawBatch, RawBatchSource
from pusu.data.sampling import Sample
from pusu.data.schema import Schema
from pusu.data.source import Source
from pusu.errors import DataError
from pusu.messages import Message

TASK_TEXT_BYTES = 2**19
TASK_NUMBER_BYTES = 4 * 2**20


class StreamSource(RawBatchSource):
    """An input that is read again on each pass. `is_documents` means that its only column is unnamed text."""

    missing: Sequence[str] = ()  # the `missing` option
    batch_cache: BatchCache | None = None

    def __init__(self, reader: Source, decimal: str | None, is_documents: bool = False) -> None:
        self.reader, self.name, self.decimal = reader, reader.name, decimal
        self.has_whole_files = getattr(reader, "has_whole_files", False)
        if indices := getattr(reader, "matrix_indices", None):
            self.column_index = ColumnIndex(len(indices) if indices.start == 1 else map(str, indices), "sparse")
        else:
            form: Any = "texts" if is_documents else "headerless" if reader.headerless else "named"
            self.column_index = ColumnIndex(reader.columns, form)

    def notify(self, notice: str) -> None:
        if notice not in self.reader.notices:
            self.reader.notices.append(notice)

    def iterate_batches(self, columns: Sequence[str], labelled: bool) -> Iterator[RawBatch]:
        targets = [self.target, self.weight] if labelled else [None, None]
        indicator_columns = self.indicator_columns if labelled else ()
        requested = list(dict.fromkeys([*columns, *indicator_columns, *(name for name in targets if name is not None)]))
        requested = requested or self.reader.columns[:1]  # one column is needed to count the rows
        start = 0
        for batch in (self.batch_cache or self.reader).iterate_batches(requested):
            cells = dict(zip(requested, batch.table.columns, strict=True))
            if self.missing:
                cells = {name: _mask_texts(array, self.missing) for name, array in cells.items()}
            rows = range(start, start + batch.table.num_rows)
            labels, weights = (None if name is None else cells[name] for name in targets)
            features = {name: cells[name] for name in columns}
            decimal = self.decimal or batch.decimal
            if indicator_columns:
                labels = RawBatch(self, rows, cells).read_indicator_labels()
            yield RawBatch(
                self,
                rows,
                features,
                batch.matrix,
                labels,
                weights,
                batch.progress,
                decimal,
                batch.delimiter,
                batch.file,
            )
            start = rows.stop

    def locate_row(self, row_index: int) -> str:
        """Reads the input again, so that samples and tasks need no reference to the reader's batches."""
        remaining = row_index
        for batch in self.reader.iterate_batches(self.reader.columns[:1]):
            if remaining < batch.table.num_rows:
                return batch.locate_row(remaining)
            remaining -= batch.table.num_rows
        return Message(t"{self.name} row {row_index + 1:,}")


def _mask_texts(array: pa.Array, texts: Sequence[str]) -> pa.Array:
    """`array` with a null for each cell that is one of `texts`, ignoring surrounding white space."""
    strings = array.field(0) if isinstance(array, pa.UnionArray) else array
    if pa.types.is_nested(strings.type) or pa.types.is_binary(strings.type):
        return array
    trimmed = pc.utf8_trim_whitespace(strings.cast(pa.string()))
    is_kept = pc.invert(pc.is_in(trimmed, create_string_array([text.strip() for text in texts])))
    return array.filter(pc.or_kleene(is_kept, pa.nulls(len(array), pa.bool_())), null_selection_behavior="emit_null")


class AmbiguousFormat(Exception):
    """A shard needs a format that only the whole input determines. `args` are those of `detect_formats`."""


class ShardSource(StreamSource):
    """Part of a stream. It never detects formats itself, since it must parse 1,234 as the whole input would."""

    def __init__(self, reader: Source, parent: StreamSource, shard_index: int) -> None:
        super().__init__(reader, parent.decimal, parent.column_index.form == "texts")
        self.missing, self.label_format = parent.missing, parent.label_format
        self.target, self.weight, self.sampling_offset = parent.target, parent.weight, shard_index << 40
        self.resolved_formats: dict[tuple[Any, ...], DetectedFormats] = {}

    def detect_formats(self, detect: FormatDetector, columns: Sequence[str], delimiter: str | None) -> DetectedFormats:
        if (key := (detect, tuple(columns), delimiter)) not in self.resolved_formats:
            raise AmbiguousFormat(*key)
        return self.resolved_formats[key]


@dataclass(slots=True)
class BatchTask:
    """A batch that one thread encodes."""

    progress: float | None
    _raw: RawBatch
    _schema: Schema
    _binding: Binding
    _keep: Sequence[str]
    _missing_label_counts: dict[int, int]

    def select_usable_rows(self) -> RawBatch:
        """The rows that `encode_batch` encodes, with the `keep` columns."""
        raw = self._raw
        if raw.labels is None and raw.weights is None:
            return raw
        is_usable, missing_count = raw.read_targets()
        if is_usable is None:
            return raw
        self._missing_label_counts[raw.row_indices[0]] = missing_count
        return raw.take(np.flatnonzero(is_usable))

    def encode_batch(self) -> FeatureBatch:
        """Rows with a missing label or a weight of 0 are dropped."""
        return self._schema.encode_batch(self.select_usable_rows(), self._binding)

    def get_cells(self, name: str) -> Cells:
        """The unparsed cells of a `keep` column, for the same rows as `encode_batch`."""
        return self.select_usable_rows().get_cells(name)

    @property
    def kept_columns(self) -> pa.RecordBatch | None:
        """The unparsed `keep` columns, for the same rows as `encode_batch`."""
        if not self._keep:
            return None
        raw = self.select_usable_rows()
        arrays = [_convert_to_arrow(raw.get_cells(name)) for name in self._keep]
        return pa.RecordBatch.from_arrays(arrays, list(self._keep))


def _convert_to_arrow(cells: Cells) -> pa.Array:
    if isinstance(cells, ARROW_TYPES) and pa.types.is_duration(cells.type):
        return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if isinstance(cells, ARROW_TYPES):
        return normalize_cells(cells)
    try:
        return pa.array(cells, from_pandas=True)
    except pa.ArrowException, TypeError, ValueError, OverflowError:  # mixed types
        return pa.array([convert_to_text(cell).encode(errors="replace") or None for cell in cells], pa.string())


class Dataset:
    """Rows that can be read any number of times, with or without labels. `source` is the reader, if there is one."""

    __slots__ = ("_missing_label_counts", "_previous_missing_count", "_raw_source", "size", "source")

    def __init__(self, raw_source: RawBatchSource, source: Source | None = None) -> None:
        self._raw_source = raw_source
        self.source, self.size = source, raw_source.size
        self._previous_missing_count = 0  # missing labels in an earlier pass
        self._missing_label_counts: dict[int, int] = {}  # in the latest pass, by the first row index of each task

    @classmethod
    def from_memory(cls, X: Any, y: Any = None, sample_weight: Any = None) -> Dataset:
        memory = MemorySource(X)
        if y is not None:
            memory.set_labels(y)
        if sample_weight is not None:
            if isinstance(sample_weight, int | float | np.number):
                sample_weight = np.full(memory.size, sample_weight)
            memory.weights = memory.validate_column(sample_weight, "sample_weight")
        return cls(memory)

    @property
    def columns(self) -> list[str]:
        """Every column except the target and the weight."""
        source = self._raw_source
        reserved = {source.target, source.weight, *source.indicator_columns}
        return [name for name in source.column_index.names if name not in reserved]

    @property
    def label_format(self) -> LabelFormat | None:
        """None if each row has one label. Otherwise, every label value that is read is a `LabelSet`."""
        return self._raw_source.label_format

    @label_format.setter
    def label_format(self, label_format: LabelFormat | None) -> None:
        self._raw_source.label_format = label_format

    def notify(self, notice: str) -> None:
        self._raw_source.notify(notice)

    def adopt_label_format(self, schema: Schema) -> None:
        """Read the labels as those of an existing model. Raises DataError if they are a matrix that it cannot use."""
        source, expected = self._raw_source, schema.label_format
        actual = source.label_format
        if actual and actual.form == "matrix" and (not expected or expected.names != actual.names):
            assert isinstance(source, MemorySource)
            source.reinterpret_matrix_labels(expected)
        elif actual and not expected:
            raise DataError(t"{source.name} has several targets, but the model has one label a row.\nGive one target.")
        if expected and not source.label_format:
            source.label_format = LabelFormat(separator=expected.separator)

    @property
    def matrix_width(self) -> int | None:
        """The column count of a numeric array, whose kinds are known without a sample. None for other inputs."""
        source = self._raw_source
        is_numeric = isinstance(source, MemorySource) and source.matrix is not None
        return source.column_index.width if is_numeric and source.column_index.form == "array" else None

    @property
    def target(self) -> str | None:
        return self._raw_source.target

    @property
    def missing_label_count(self) -> int:
        """The rows that were dropped for having no label. It is exact after a complete pass."""
        return max(self._previous_missing_count, sum(self._missing_label_counts.values()))

    @property
    def notices(self) -> list[str]:
        return list(self.source.notices) if self.source else []

    def draw_sample(self, size: int, *, validate_target: bool = True, stratified: bool = False) -> Sample:
        """At most `size` rows, and with `stratified` up to `size` / 8 more of rare classes.

        `validate_target` rejects a target that resembles an ID or a continuous quantity.
        """
        source = self._raw_source
        sample = Sample.draw(source, [] if source.column_index.form == "sparse" else self.columns, size, stratified)
        self._previous_missing_count, self.size = sample.missing_label_count, sample.input_row_count
        if not isinstance(source, ShardSource):  # `attach_sample` validates the samples of all shards together
            sample.validate(validate_target)
        return sample

    @contextmanager
    def cache_batches(self) -> Iterator[None]:
        """Within the block, a stream that fits in a `BatchCache` is parsed only once."""
        source = self._raw_source
        if not isinstance(source, StreamSource):
            yield
            return
        source.batch_cache = BatchCache(source.reader)
        try:
            yield
        finally:
            source.batch_cache = None
            pa.default_memory_pool().release_unused()

    def list_bound_columns(self, schema: Schema) -> set[str]:
        """The columns of `schema` that the input provides. Bare texts provide only one."""
        return set(schema.bind_source(self._raw_source).columns)

    def resolve_kept_columns(self, names: Sequence[str]) -> list[str]:
        """The input's exact names for `names`, without repeats."""
        source = self._raw_source
        return list(
            dict.fromkeys(source.column_index.require_column(name, source.name, Message("to keep")) for name in names)
        )

    def iterate_tasks(self, schema: Schema, *, keep: Sequence[str] = (), max_rows: int = 2**31) -> Iterator[BatchTask]:
        source = self._raw_source
        if source.size == 0 and source.column_index.form == "texts":
            return iter(())
        binding = schema.bind_source(source)
        if schema.label_format or source.label_format:
            self.adopt_label_format(schema)
        keep = keep and self.resolve_kept_columns(keep)
        if self._missing_label_counts:
            self._previous_missing_count, self._missing_label_counts = self.missing_label_count, {}
        if source.size == 1 and isinstance(source, MemorySource) and not binding.needs_unpacking:
            return iter((BatchTask(1.0, source.create_batch(), schema, binding, keep, self._missing_label_counts),))
        return self._generate_tasks(schema, binding, keep, self._missing_label_counts, max_rows)

    def _generate_tasks(
        self, schema: Schema, binding: Binding, keep: Sequence[str], missing_label_counts: dict[int, int], max_rows: int
    ) -> Iterator[BatchTask]:
        columns = list(dict.fromkeys([*binding.columns.values(), *keep]))
        long_columns = [
            binding.columns[name] for name in {*schema.text_columns, *schema.vector_widths} if name in binding.columns
        ]
        start_progress = 0.0
        for raw in self._raw_source.iterate_batches(columns, True):
            size, end_progress = len(raw), raw.progress
            task_count = max(_compute_task_count(raw, schema, long_columns), -(-size // max_rows))
            for task_index in range(task_count):
                start, stop = size * task_index // task_count, size * (task_index + 1) // task_count
                progress = end_progress and end_progress - (end_progress - start_progress) * (size - stop) / size
                part = raw if task_count == 1 else raw.take(slice(start, stop))
                yield BatchTask(progress, part, schema, binding, keep, missing_label_counts)
            start_progress = end_progress or start_progress

    def list_shards(self) -> list[ShardSource]:
        """Picklable parts that together hold the same rows. An input in memory has none."""
        source = self._raw_source
        if not isinstance(source, StreamSource):
            return []
        return [ShardSource(reader, source, index) for index, reader in enumerate(source.reader.list_shards())]

    def attach_sample(self, sample: Sample, validate_target: bool = True) -> Sample:
        """Make the joined `sample` of the shards a sample of this input, and validate it."""
        sample.source = self._raw_source
        self._previous_missing_count, self.size = sample.missing_label_count, sample.input_row_count
        sample.validate(validate_target)
        return sample


def _compute_task_count(raw: RawBatch, schema: Schema, long_columns: list[str]) -> int:
    size = len(raw)
    if size <= 1:
        return size
    if isinstance(raw.matrix, UncheckedCsrMatrix) and schema.matrix_width is not None:
        task_count = (12 * len(raw.matrix.ids) + 8 * size) / TASK_NUMBER_BYTES
    else:
        width = raw.source.column_index.width if raw.matrix is not None else len(raw.columns)
        task_count = 8 * size * max(width, 4) / TASK_NUMBER_BYTES
    if raw.matrix is None:
        task_count = min(task_count, size / 2048)  # each column of each task has a fixed cost
        task_count += sum(_estimate_column_bytes(raw.columns[name]) for name in long_columns) / TASK_TEXT_BYTES
    return max(1, min(size, round(task_count)))


def _estimate_column_bytes(cells: Cells) -> float:
    if isinstance(cells, ARROW_TYPES):
        return cells.nbytes
    step = len(cells) // MAX_LOOP_CELLS + 1
    sizes = estimate_cell_bytes(cells[::step])
    return 0 if sizes is None else float(sizes.sum()) * step
