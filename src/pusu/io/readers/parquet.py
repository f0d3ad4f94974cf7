"""Parquet files, streamed by row group."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from pusu.data.cells import get_string_buffers
from pusu.data.source import Source, SourceBatch
from pusu.io.readers.base import BATCH_BYTES, ReadRequest, compute_batch_bytes
from pusu.io.readers.columnar import ColumnarReader
from pusu.io.readers.storage import InputFile, create_corruption_error
from pusu.messages import Message

SHARD_BYTES = 2**26
_MAX_DECODED_BYTES = 2**25


class ParquetReader(ColumnarReader):
    def __init__(self, file: InputFile, request: ReadRequest) -> None:
        super().__init__(file, request)
        with self._open_file() as parquet:
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            self._group_sizes = [(group.num_rows, group.total_byte_size) for group in groups]
            self._set_schema(schema := parquet.schema_arrow, request)
            self._string_columns = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
        self._group_indices = range(len(self._group_sizes))
        self._dictionary_bytes: dict[int, int] = {}  # by row group

    @property
    def description(self) -> str:
        return "Parquet"

    @contextmanager
    def _open_file(self, dictionary_columns: list[str] | None = None) -> Iterator[pyarrow.parquet.ParquetFile]:
        with self.file.open() as (stream, _), self._translate_errors():
            # Without a buffer size Arrow would load a whole row group's column at once.
            yield pyarrow.parquet.ParquetFile(
                stream,
                read_dictionary=dictionary_columns,
                buffer_size=BATCH_BYTES // 16,
                pre_buffer=False,
                page_checksum_verification=True,
            )

    def list_shards(self) -> list[Source]:
        shards: list[Source] = []
        first, size = self._group_indices.start, 0
        for group in self._group_indices:
            size += self._group_sizes[group][1]
            if size >= SHARD_BYTES or group == self._group_indices[-1]:
                shard = copy.copy(self)
                shard._group_indices = range(first, group + 1)
                shards.append(shard)
                first, size = group + 1, 0
        return shards or [self]

    def _read_batches(self, columns: list[str]) -> Iterator[SourceBatch]:
        row_offset = sum(rows for rows, _ in self._group_sizes[: self._group_indices.start])
        row_count = sum(self._group_sizes[group][0] for group in self._group_indices)
        if row_count <= 0:
            return
        total_bytes = sum(self._group_sizes[group][1] for group in self._group_indices)
        row_bytes = max(total_bytes / row_count, 8 * len(self.columns), 32)
        batch_size = compute_batch_bytes(row_bytes, len(self.columns)) / row_bytes
        batch_size = max(1, int(min(batch_size, _MAX_DECODED_BYTES / self._measure_dictionary_values())))
        root_names, read_count = self._list_root_names(columns), 0
        with self._open_file() as parquet:
            for batch in parquet.iter_batches(batch_size, list(self._group_indices), root_names, use_threads=False):
                for part in self._split_batch(batch):
                    progress = (read_count + part.num_rows) / row_count
                    yield self._create_batch(part, columns, row_offset + read_count, progress)
                    read_count += part.num_rows
        if read_count != row_count:
            raise create_corruption_error(
                self.name, ValueError(Message(t"it lists {row_count:,} rows and holds {read_count:,}"))
            )

    def _measure_dictionary_values(self) -> int:
        """The most bytes that one row can take from the dictionaries, which the size of a row group does not bound.

        Reading one row loads them. Arrow aborts the process if it is asked for a damaged column chunk's metadata.
        """
        if missing := [group for group in self._group_indices if group not in self._dictionary_bytes]:
            with self._open_file(self._string_columns) as parquet:
                for group in missing:
                    batches = islice(parquet.iter_batches(1, [group], self._string_columns, use_threads=False), 1)
                    dictionaries = (column.dictionary for batch in batches for column in batch.columns)
                    lengths = (np.diff(get_string_buffers(values)[0]) for values in dictionaries)
                    self._dictionary_bytes[group] = sum(int(each.max(initial=0)) for each in lengths)
        return max(1, *map(self._dictionary_bytes.__getitem__, self._group_indices))
