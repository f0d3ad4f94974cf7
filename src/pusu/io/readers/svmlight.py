"""The svmlight (libsvm) format: a label, then `index:value` for each entry that is not 0."""

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from pusu.data.cells import take_cells, wrap_string_buffers
from pusu.data.limits import MAX_COLUMNS, MAX_SPARSE_COLUMNS
from pusu.data.parsers.count_matrix import UncheckedCsrMatrix
from pusu.data.source import Source, SourceBatch
from pusu.errors import DataError
from pusu.io.readers.base import BATCH_BYTES, Reader, ReadRequest, create_empty_error
from pusu.io.readers.text_stream import TextChunk, TextStream, count_lines
from pusu.messages import Message
from pusu.native.jit import Bytes, Floats, OutFloats, OutIds, OutInts, kernel

_POWERS_OF_TEN = np.array([float(f"1e{exponent}") for exponent in range(310)])
_MIN_DENSITY = 0.5


class _Rows(NamedTuple):
    """Row r has the entries offsets[r] to offsets[r + 1], and its label is at bytes bounds[2r] to bounds[2r + 1]."""

    offsets: OutInts
    bounds: OutInts
    ids: OutIds
    values: OutFloats


class SvmlightReader(Reader):
    """A count matrix; or number columns if a value is negative, or if the matrix is dense and has fractions.

    If there is a model, its columns decide the form. Several files are one source, since they share one width.
    """

    def __init__(self, name: str, streams: Sequence[TextStream], request: ReadRequest) -> None:
        files = [stream.file for stream in streams]
        super().__init__(name, [path for file in files for path in file.paths], sum(file.size for file in files))
        self._streams = streams
        self._indices, is_matrix = self._detect_columns()
        if request.expected:
            # A file that has no index 0 may still be zero-based, if the model's training file was.
            start = 0 if "0" in request.expected else self._indices.start
            is_matrix = request.matrix_width is not None
            width = request.matrix_width or sum(name.isdecimal() for name in request.expected)
            if self._indices.stop > start + width:
                self.notify(t"{name}: indices above {start + width - 1:,}, which training never saw, were left out.")
            self._indices = range(start, start + width)
        self.columns = ["label", *(() if is_matrix else map(str, self._indices))]
        self.matrix_indices = self._indices if is_matrix else None

    @property
    def description(self) -> str:
        return Message(t"svmlight, {len(self._indices):,} features")

    def list_shards(self) -> list[Source]:
        shards = [copy.copy(self) for _ in self._streams]
        for shard, stream in zip(shards, self._streams, strict=True):
            shard._streams, shard.name = [stream], stream.file.name
            shard.paths, shard.size = stream.file.paths, stream.file.size
        return list(shards)

    def _detect_columns(self) -> tuple[range, bool]:
        """The range of the indices, and whether the values are counts. It reads one pass."""
        start, stop, row_count, entry_count, has_negatives, has_fractions = 1, 0, 0, 0, False, False
        for _, _, (offsets, _, ids, values), _ in self._iterate_chunks(BATCH_BYTES):
            start, stop = min(start, int(ids.min(initial=1))), max(stop, int(ids.max(initial=-1)) + 1)
            row_count, entry_count = row_count + len(offsets) - 1, entry_count + len(ids)
            has_negatives = has_negatives or bool(values.min(initial=0) < 0)
            has_fractions = has_fractions or bool((values != np.floor(values)).any())
        if stop <= start:
            raise create_empty_error(self.name)
        is_dense = has_fractions and entry_count >= _MIN_DENSITY * row_count * (stop - start)
        return range(start, stop), stop - start >= MAX_COLUMNS or not (has_negatives or is_dense)

    def _iterate_chunks(self, chunk_bytes: int) -> Iterator[tuple[str, TextChunk, _Rows, float]]:
        """Each chunk with the name of its file, its rows, and the fraction of the source that has been read."""
        read_bytes = 0
        for stream in self._streams:
            for chunk in stream.iterate_chunks(chunk_bytes):
                progress = (read_bytes + chunk.progress * stream.file.size) / max(1, self.size)
                yield stream.file.name, chunk, _parse_chunk(stream.file.name, chunk), progress
            read_bytes += stream.file.size

    def _read_batches(self, columns: list[str]) -> Iterator[SourceBatch]:
        start, width = self._indices.start, len(self._indices)
        # A short line becomes a dense row of 8 bytes for each column.
        chunk_bytes = BATCH_BYTES if self.matrix_indices else min(BATCH_BYTES, max(4096, 32 * BATCH_BYTES // width))
        for name, chunk, (offsets, bounds, ids, values), progress in self._iterate_chunks(chunk_bytes):
            if len(offsets) == 1:
                continue
            if len(ids) and (ids.min() < start or ids.max() >= start + width):
                kept = np.flatnonzero((ids >= start) & (ids < start + width))
                offsets, ids, values = np.searchsorted(kept, offsets), ids[kept], values[kept]
            matrix = UncheckedCsrMatrix(offsets, ids - start, values, width)
            locate_row = partial(_locate_row, name, chunk, bounds)
            arrays = {"label": _extract_labels(chunk, bounds)} if "label" in columns else {}
            if not self.matrix_indices:
                dense = np.ascontiguousarray(matrix.to_dense().T)
                arrays |= {
                    column: pa.Array.from_buffers(pa.float64(), len(offsets) - 1, [None, pa.py_buffer(cells)])
                    for column, cells in zip(self.columns[1:], dense, strict=True)
                }
            table = pa.RecordBatch.from_arrays([arrays[column] for column in columns], columns)
            yield SourceBatch(table, locate_row, progress, matrix=matrix if self.matrix_indices else None)


def _locate_byte(name: str, chunk: TextChunk, position: int) -> str:
    return Message(t"{name} line {chunk.line + count_lines(chunk.data[:position])}")


def _locate_row(name: str, chunk: TextChunk, bounds: np.ndarray, row: int) -> str:
    return _locate_byte(name, chunk, int(bounds[2 * row]))


def _extract_labels(chunk: TextChunk, bounds: np.ndarray) -> pa.Array:
    """The labels as text without a plus sign, so that +1 and 1 are one class."""
    data = np.frombuffer(chunk.data, np.uint8)
    bounds = bounds.copy()
    bounds[::2] += (data[bounds[::2]] == ord("+")) & (bounds[1::2] > bounds[::2])
    labels = take_cells(wrap_string_buffers(bounds, chunk.data), np.arange(0, len(bounds), 2))
    if b"," not in chunk.data or not any("," in text for text in labels.to_pylist()):
        return labels
    return pc.split_pattern(labels, ",")


def _parse_chunk(name: str, chunk: TextChunk) -> _Rows:
    data = np.frombuffer(chunk.data + b"\n", np.uint8)
    max_rows, max_entries = count_lines(chunk.data) + 1, len(data) // 4 + 1
    rows = _Rows(
        np.zeros(max_rows + 1, np.int64),
        np.empty(2 * max_rows, np.int64),
        np.empty(max_entries, np.int32),
        np.empty(max_entries),
    )
    row_count = _parse_rows(data, _POWERS_OF_TEN, MAX_SPARSE_COLUMNS, rows)
    if row_count < 0:
        raise DataError(
            t"{_locate_byte(name, chunk, ~row_count)} has an entry that is not INDEX:VALUE.\n"
            t"Write a label, then pairs such as 3:0.5, with indices up to {MAX_SPARSE_COLUMNS:,}."
        )
    entry_count = rows.offsets[row_count]
    return _Rows(
        rows.offsets[: row_count + 1], rows.bounds[: 2 * row_count], rows.ids[:entry_count], rows.values[:entry_count]
    )


@kernel
def _parse_rows(data: Bytes, powers_of_ten: Floats, max_index: int, rows: _Rows) -> int:
    """Parse lines, of which the last ends in a line feed. Returns the row count, or ~position of an invalid entry."""
    offsets, bounds, ids, values = rows
    position = row_count = entry_count = 0
    has_row = False
    while position < len(data):
        byte, start = data[position], position
        if byte == 35:  # "#" starts a comment
            while data[position] != 10 and data[position] != 13:
                position += 1
        elif byte <= 32:
            if has_row and (byte == 10 or byte == 13):
                row_count, has_row = row_count + 1, False
                offsets[row_count] = entry_count
            position += 1
        elif not has_row:
            while data[position] > 32 and data[position] != 58 and data[position] != 35:
                position += 1
            if data[position] == 58:  # the line has no label
                position = start
            bounds[2 * row_count], bounds[2 * row_count + 1], has_row = start, position, True
        elif byte == 113 and data[position + 1] == 105:  # "qid:", the query of a ranking problem
            while data[position] > 32:
                position += 1
        else:
            index = 0
            while 48 <= data[position] <= 57 and index <= max_index:
                index, position = 10 * index + data[position] - 48, position + 1
            if position == start or data[position] != 58 or index > max_index:
                return ~start
            sign = -1.0 if data[position + 1] == 45 else 1.0
            position += 2 if data[position + 1] == 45 or data[position + 1] == 43 else 1
            mantissa = exponent = digit_count = 0
            has_point = False
            while 48 <= data[position] <= 57 or (data[position] == 46 and not has_point):
                if data[position] == 46:
                    has_point = True
                elif mantissa < 10**17:
                    mantissa, exponent = 10 * mantissa + data[position] - 48, exponent - has_point
                    digit_count += 1
                else:
                    exponent += not has_point
                position += 1
            if data[position] | 32 == 101:  # "e" or "E"
                exponent_sign = -1 if data[position + 1] == 45 else 1
                position += 2 if data[position + 1] == 45 or data[position + 1] == 43 else 1
                written_exponent = 0
                digit_count *= 48 <= data[position] <= 57
                while 48 <= data[position] <= 57 and written_exponent < 10_000:
                    written_exponent, position = 10 * written_exponent + data[position] - 48, position + 1
                exponent += exponent_sign * written_exponent
            if digit_count == 0 or (data[position] > 32 and data[position] != 35):
                return ~start
            scale = powers_of_ten[min(abs(exponent), len(powers_of_ten) - 1)]
            ids[entry_count] = index
            values[entry_count] = sign * (mantissa * scale if exponent > 0 and mantissa else mantissa / scale)
            entry_count += 1
    return row_count
