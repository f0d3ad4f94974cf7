"""The parsed batches of an input of limited size, kept so that later passes need not parse it again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pusu.data.source import Source, SourceBatch

MAX_CACHED_BYTES = 1 << 28


class BatchCache:
    def __init__(self, reader: Source) -> None:
        self._reader, self._is_too_large = reader, reader.size > MAX_CACHED_BYTES
        self._column_indices: dict[str, int] = {}
        self._batches: list[SourceBatch] = []  # of the last complete pass

    def iterate_batches(self, columns: Sequence[str]) -> Iterator[SourceBatch]:
        """The same batches as the reader gives."""
        if self._batches and all(name in self._column_indices for name in columns):
            indices = [self._column_indices[name] for name in columns]
            yield from (replace(batch, table=batch.table.select(indices)) for batch in self._batches)
            return
        self._batches, batches, byte_count = [], list[SourceBatch](), 0
        for batch in self._reader.iterate_batches(columns):
            byte_count += batch.table.get_total_buffer_size() + 12 * len(batch.matrix.ids if batch.matrix else ())
            self._is_too_large |= byte_count > MAX_CACHED_BYTES  # a compressed file expands
            if self._is_too_large:
                batches.clear()
            else:
                batches.append(batch)
            yield batch
        self._batches, self._column_indices = batches, {name: index for index, name in enumerate(columns)}
