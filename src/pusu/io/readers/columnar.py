"""The base class of formats that store Arrow columns, and the Arrow IPC format (Feather 2)."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa

from pusu.data.arrow_types import iterate_leaf_columns
from pusu.data.cells import fill_nulls, get_string_buffers, is_string_array
from pusu.data.limits import MAX_ROW_BYTES
from pusu.data.source import SourceBatch
from pusu.errors import PusuError
from pusu.io.readers.base import Reader, ReadRequest, compute_batch_bytes, create_size_error
from pusu.io.readers.storage import InputFile, create_corruption_error
from pusu.messages import Message

_MAX_CODEC_RATIO = 2**15  # zstd stores a block of 128 kB in 4 bytes at best


class ColumnarReader(Reader):
    """Columns keep their types; a struct becomes columns such as "user.age"."""

    def __init__(self, file: InputFile, request: ReadRequest) -> None:
        super().__init__(file.name, file.paths, file.size)
        self.file = file

    def _set_schema(self, schema: pa.Schema, request: ReadRequest) -> None:
        if len(set(schema.names)) < len(schema.names):
            raise create_corruption_error(self.name, ValueError(Message("two columns have the same name")))
        leaves = list(iterate_leaf_columns(schema))
        self._set_columns([leaf.name for leaf in leaves], request)
        self._leaves = dict(zip(self.columns, leaves, strict=True))
        names = schema.names
        self._root_names = {name: names[leaf.root_index] for name, leaf in self._leaves.items()}

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except PusuError, MemoryError:  # ArrowMemoryError is both a MemoryError and an ArrowException
            raise
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise create_corruption_error(self.name, error) from error

    def _list_root_names(self, columns: list[str]) -> list[str]:
        return list(dict.fromkeys(self._root_names[name] for name in columns))

    def _split_batch(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Slices of bounded size once their dictionaries are decoded: repeated text is stored only once."""
        batch.validate(full=True)
        row_bytes = np.zeros(batch.num_rows)
        for column in batch.columns:
            if isinstance(column, pa.DictionaryArray) and is_string_array(column.dictionary):
                value_bytes = np.append(np.diff(get_string_buffers(column.dictionary)[0]), 0)
                row_bytes += value_bytes[fill_nulls(column.indices.cast(pa.int32()), np.int32, -1)] + 4
            else:
                row_bytes += column.nbytes / max(1, batch.num_rows)
        max_bytes = 2 * compute_batch_bytes(row_bytes.sum() / max(1, batch.num_rows), len(self.columns))
        starts = np.flatnonzero(np.diff(row_bytes.cumsum() // max_bytes, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], batch.num_rows], strict=False):
            yield batch.slice(start, stop - start)

    def _create_batch(self, part: pa.RecordBatch, columns: list[str], row_offset: int, progress: float) -> SourceBatch:
        arrays = [self._extract_column(part, name, row_offset) for name in columns]
        table = pa.RecordBatch.from_arrays(arrays, columns) if columns else part
        return SourceBatch(table, partial(self._locate_row, row_offset), progress)

    def _locate_row(self, row_offset: int, row: int) -> str:
        return Message(t"{self.name} row {row_offset + row + 1}")

    def _extract_column(self, batch: pa.RecordBatch, name: str, row_offset: int) -> pa.Array:
        column = self._leaves[name].extract_array(batch.column(self._root_names[name]))
        if column.nbytes > MAX_ROW_BYTES and is_string_array(column):
            lengths = np.diff(get_string_buffers(column)[0])
            if lengths.max() > MAX_ROW_BYTES:
                raise create_size_error(self._locate_row(row_offset, int(lengths.argmax())))
        return column


class _IncrementalStream(io.IOBase):
    """Allocates only for the bytes that `stream` has. Arrow requests whatever length a corrupt message declares."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        if size <= MAX_ROW_BYTES:
            return self._stream.read(size)
        buffer = io.BytesIO()
        while block := self._stream.read(min(size - buffer.tell(), MAX_ROW_BYTES)):
            buffer.write(block)
        return buffer.getvalue()


class ArrowReader(ColumnarReader):
    """The IPC file or stream format. Memory is bounded by the size of the record batches that were written."""

    def __init__(self, file: InputFile, request: ReadRequest) -> None:
        super().__init__(file, request)
        self._is_stream = not file.read_head(6).startswith(b"ARROW1")
        if self._is_stream and int.from_bytes(file.read_head(8)[4:], "little") > MAX_ROW_BYTES:
            raise create_corruption_error(self.name, ValueError(Message("the length of its schema is invalid")))
        with self._open_batches() as (schema, _):
            self._set_schema(schema, request)

    @property
    def description(self) -> str:
        return Message("Arrow stream") if self._is_stream else "Arrow"

    @contextmanager
    def _reject_impossible_sizes(self) -> Iterator[None]:
        """A compressed buffer declares its size. One that no codec could reach is corruption, not a lack of memory."""
        try:
            yield
        except pa.ArrowMemoryError as error:
            size = re.search(r"size (\d+)", str(error))
            if size and not self.file.compression and int(size[1]) > _MAX_CODEC_RATIO * self.size:
                raise create_corruption_error(self.name, error) from error
            raise

    @contextmanager
    def _open_batches(self) -> Iterator[tuple[pa.Schema, Iterator[tuple[pa.RecordBatch, float]]]]:
        """The schema, and each batch with the fraction that has been read after it."""
        options = pa.ipc.IpcReadOptions(use_threads=False)
        with self.file.open() as (stream, get_progress), self._translate_errors(), self._reject_impossible_sizes():
            if self._is_stream:
                reader = pa.ipc.open_stream(pa.PythonFile(_IncrementalStream(stream), "r"), options=options)
                yield reader.schema, ((batch, get_progress()) for batch in reader)
            else:
                reader = pa.ipc.open_file(stream, options=options)
                count = reader.num_record_batches
                yield reader.schema, ((reader.get_batch(index), (index + 1) / count) for index in range(count))

    def _read_batches(self, columns: list[str]) -> Iterator[SourceBatch]:
        row_offset = 0
        with self._open_batches() as (_, batches):
            for batch, progress in batches:
                for part in self._split_batch(batch.select(self._list_root_names(columns or self.columns[:1]))):
                    yield self._create_batch(part, columns, row_offset, progress)
                    row_offset += part.num_rows
