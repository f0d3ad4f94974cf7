"""Counts by id and class, in memory proportional to the non-zero counts.

Each id owns a segment of cells in one shared storage. A short segment is a hash table keyed by class. Once it would
cover half the classes it becomes dense, with class c in cell c. A full segment is reallocated, and a short
one then joins the free list of its size, which is linked through each segment's first count.
A segment from a model file may instead be a full list of any length.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from pusu.counts.storage import (
    EMPTY,
    PREFETCH_DISTANCE,
    SIZE_MASK,
    START_SHIFT,
    CountStorage,
    adopt_storage,
    sum_segments,
)
from pusu.data.batch import CsrMatrix
from pusu.native.arrays import downcast_array, grow_array, iterate_chunks, require_valid, validate_array
from pusu.native.intrinsics import count_trailing_zeros, prefetch, select_value, to_unsigned
from pusu.native.jit import Floats, Ids, Ints, OutFloats, OutFloats2, OutIds, OutInts, inline, kernel
from pusu.native.simd import LANES

ROUNDING_TOLERANCE = 1e-9
"""A count that subtraction reduces to less than this fraction of its previous value becomes zero."""

MIN_MAPPED_ENTRIES = 1 << 21
"""From this many non-zero counts up, a model file stores the storage itself, which loads without being rebuilt."""

_BATCH_SIZE, _MAX_BATCH_CELLS = 256, 1 << 16  # limits on a batch's entries, and on entries × classes
_MAX_DENSE_CELLS = 1 << 22
_MAX_PROBES = 32
_CELLS_PER_ENTRY = 3  # typical, including empty cells and abandoned segments


class CountEntries(NamedTuple):
    """Non-zero counts, sorted by id and then by class."""

    ids: np.ndarray
    classes: np.ndarray
    counts: np.ndarray


class SparseCounts:
    def __init__(self) -> None:
        self.storage = CountStorage(np.zeros(0, np.int64), np.full(LANES, EMPTY, np.int32), np.zeros(LANES))
        self.totals = np.zeros(0)  # per class
        self.entry_count = 0  # cumulative
        # The number of cells in use, and then the head of each free list. Cell 0 belongs to no id, and absorbs writes
        # for entries without a cell.
        self._allocator = np.array([1] + [0] * START_SHIFT, np.int64)

    def reserve(self, id_count: int, class_count: int) -> None:
        if id_count > len(self.storage.headers):
            self.storage = self.storage._replace(headers=grow_array(self.storage.headers, id_count))
        if class_count > len(self.totals):
            self.totals = np.concatenate([self.totals, np.zeros(class_count - len(self.totals))])

    def count_rows(self, rows: CsrMatrix, class_indices: np.ndarray, weights: np.ndarray, class_count: int) -> None:
        """Add value × weights[row] to the count of (id, class_indices[row]), for each entry of each row."""
        self.reserve(rows.width, class_count)
        offset, end = 0, rows.offsets[-1]
        self.entry_count += end
        # Once counting has cost as much as a dense table, and that table is small, reallocated segments are dense.
        force_dense = bool(rows.width * class_count <= min(2 * self.entry_count, _MAX_DENSE_CELLS))
        scratch = np.empty((min(end, _BATCH_SIZE, max(1, _MAX_BATCH_CELLS // class_count)), 2), np.int64).ravel()
        while (
            offset := count_entries(
                self.storage,
                self._allocator,
                self.totals,
                *rows[:3],
                class_indices,
                weights,
                force_dense,
                offset,
                scratch,
            )
        ) < end:
            self._reserve_cells(len(self.storage.counts) + max(len(self.totals) * len(scratch), end - offset))

    def _reserve_cells(self, size: int) -> None:
        headers, classes, counts = self.storage
        if size > len(counts):
            # A scorer on another thread may hold the old storage, whose headers must never point past its cells.
            self.storage = CountStorage(headers.copy(), grow_array(classes, size), grow_array(counts, size))

    def add_entries(self, entries: CountEntries, id_count: int, class_count: int) -> None:
        self._reserve_cells(_CELLS_PER_ENTRY * len(entries.ids))
        for chunk in iterate_chunks(len(entries.ids)):
            ids, class_indices, counts = (array[chunk] for array in entries)
            self.count_rows(
                CsrMatrix(np.arange(len(ids) + 1), ids, counts, id_count), class_indices, np.ones(len(ids)), class_count
            )

    def subtract_entries(self, entries: CountEntries, id_count: int, class_count: int) -> int | None:
        """If a count would become negative, change nothing and return its id."""
        self.reserve(id_count, class_count)
        stored = self.get_counts(entries.ids, entries.classes)[0]
        remaining = stored - entries.counts
        if (underflows := np.flatnonzero(remaining < -ROUNDING_TOLERANCE * stored)).size:
            return int(entries.ids[underflows[0]])
        decrements = np.where(remaining <= ROUNDING_TOLERANCE * stored, stored, entries.counts)
        self.add_entries(entries._replace(counts=-decrements), id_count, class_count)
        return None

    def move_ids(self, sources: np.ndarray, targets: np.ndarray) -> None:
        """Renumber `sources` as `targets`, which have no counts."""
        headers = self.storage.headers
        headers[targets], headers[sources] = headers[sources], 0

    def sum_ids(self, targets: np.ndarray, sources: np.ndarray, id_count: int) -> Self:
        """New counts of `id_count` ids, in which id t has the sum of every sources[i] whose targets[i] is t."""
        result = type(self)()
        result.storage, result.totals = sum_segments(self.storage, targets, sources, id_count, len(self.totals))
        result._allocator[0] = len(result.storage.counts) - LANES
        return result

    def compute_id_totals(self, ids: np.ndarray) -> np.ndarray:
        """The sum over the classes of the counts of each of `ids`."""
        return self.get_counts(ids.astype(np.int32, copy=False), np.zeros(len(ids), np.int32))[1]

    def list_entries(self, order: np.ndarray | None = None) -> CountEntries:
        """All entries or, given `order`, those of the ids in it, with each id replaced by its index in `order`."""
        headers = self.storage.headers if order is None else self.storage.headers[order]
        capacity = self._allocator.item(0) if order is None else (headers >> 1 & SIZE_MASK).sum()
        entries = CountEntries(np.empty(capacity, np.int32), np.empty(capacity, np.int32), np.empty(capacity))
        size = list_nonzero_cells(self.storage._replace(headers=headers), *entries)
        return CountEntries(*(array[:size] for array in entries))

    def get_counts(self, ids: np.ndarray, class_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each i: the count of (ids[i], class_indices[i]), and the total count of ids[i]."""
        counts, totals = np.empty(len(ids)), np.empty(len(ids))
        _gather_counts(self.storage, ids, class_indices, counts, totals)
        return counts, totals

    def to_dense(self, ids: np.ndarray, class_count: int) -> np.ndarray:
        """A len(ids) × class_count matrix. An id that is negative or was never counted gives a row of zeros."""
        dense = np.zeros((len(ids), class_count))
        _fill_dense(self.storage, np.ascontiguousarray(ids, np.int32), dense)
        return dense

    def to_arrays(self, order: np.ndarray) -> dict[str, np.ndarray]:
        """The arrays of a model file for the ids in `order`: each id's entry count, then the classes and counts."""
        self.reserve(order.max(initial=-1) + 1, 0)
        if np.count_nonzero(self.storage.counts[1 : self._allocator.item(0)].view(np.int64)) >= MIN_MAPPED_ENTRIES:
            packed = self.sum_ids(np.arange(len(order)), order, len(order)).storage
            if np.count_nonzero(packed.counts.view(np.int64)) >= MIN_MAPPED_ENTRIES:  # without the abandoned segments
                return packed._asdict()
        parts = []
        for chunk in iterate_chunks(len(order)):
            ids, classes, counts = self.list_entries(order[chunk])
            parts.append([*map(downcast_array, (np.bincount(ids, minlength=len(order[chunk])), classes, counts))])
        return dict(zip(("sizes", "classes", "counts"), map(np.concatenate, zip(*parts, strict=True)), strict=True))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], order: np.ndarray, class_count: int) -> Self:
        result, id_count, offset = cls(), int(order.max(initial=-1)) + 1, 0
        if "headers" in arrays:
            result.storage, result.totals = adopt_storage(arrays, class_count)
            result._allocator[0], headers = len(result.storage.counts) - LANES, result.storage.headers
            require_valid(len(headers) == len(order), "counts")
            if id_count != len(order) or (order[1:] < order[:-1]).any():
                result.storage = result.storage._replace(headers=np.zeros(id_count, np.int64))
                result.storage.headers[order] = headers
            return result
        result._reserve_cells(_CELLS_PER_ENTRY * arrays["counts"].size)
        for chunk in iterate_chunks(len(order)):
            sizes = validate_array(arrays["sizes"][chunk], "counts", np.int64, order[chunk].shape, 0, class_count + 1)
            entry_slice = slice(offset, offset := offset + int(sizes.sum()))
            class_indices = validate_array(
                arrays["classes"][entry_slice], "counts", np.int32, (offset - entry_slice.start,), 0, class_count
            )
            counts = validate_array(arrays["counts"][entry_slice], "counts", np.float64, class_indices.shape, 0, 1e300)
            require_valid(counts.all(), "counts")
            result.add_entries(CountEntries(order[chunk].repeat(sizes), class_indices, counts), id_count, class_count)
        require_valid(
            arrays["sizes"].size == len(order) and arrays["classes"].size == arrays["counts"].size == offset, "counts"
        )
        return result


@inline
def _probe_segment(classes: OutIds, header: int, class_index: int, max_probes: int) -> int:
    """The cell of `class_index` in a segment, claiming an empty cell if needed; −1 if none is available."""
    start, size = header >> START_SHIFT, header >> 1 & SIZE_MASK
    if header & 1:
        return start + class_index if class_index < size else -1
    for step in range(size if size < max_probes else max_probes):
        cell = start + (class_index + step & size - 1)
        if classes[cell] == class_index or classes[cell] == EMPTY:
            classes[cell] = class_index
            return cell
    return -1


@inline
def get_count(storage: CountStorage, header: int, class_index: int) -> float:
    """The count of `class_index` in the segment that `header` describes."""
    start, size = header >> START_SHIFT, header >> 1 & SIZE_MASK
    if header & 1:
        return storage.counts[start + class_index] if class_index < size else 0.0
    for step in range(size):
        cell = start + (step if size & size - 1 else class_index + step & size - 1)
        if storage.classes[cell] == class_index or storage.classes[cell] == EMPTY:
            return storage.counts[cell]
    return 0.0


@kernel
def count_entries(
    storage: CountStorage,
    allocator: OutInts,
    totals: OutFloats,
    offsets: Ints,
    ids: Ids,
    amounts: Floats,
    class_indices: Ids,
    weights: Floats,
    force_dense: bool,
    offset: int,
    scratch: OutInts,
) -> int:
    """Count the entries from `offset` on. Returns the offset reached, which is early if `storage` could overflow.

    The first half of `scratch` holds a batch's cells. The second half lists the entries that are not in a dense
    segment, each packed as row × _BATCH_SIZE + its index in the batch.
    """
    headers, classes, counts = storage
    last, row, batch_size = offsets[len(class_indices)], 0, len(scratch) // 2
    while offset < last:
        stop = offset + batch_size if offset + batch_size < last else last
        if allocator[0] + (stop - offset) * 2 * len(totals) + LANES > len(counts):
            break
        while offsets[row + 1] <= offset:
            row += 1
        # Compute and prefetch the most likely cell of each entry.
        first, first_row, sparse_end = offset, row, batch_size
        while offset < stop:
            class_index, end = class_indices[row], offsets[row + 1] if offsets[row + 1] < stop else stop
            for index in range(offset, end):
                prefetch(
                    headers, ids[to_unsigned(index + PREFETCH_DISTANCE if index + PREFETCH_DISTANCE < last else index)]
                )
                header = headers[to_unsigned(ids[to_unsigned(index)])]
                is_dense = header & 1 & (class_index < header >> 1 & SIZE_MASK)
                scratch[to_unsigned(index - first)] = cell = (header >> START_SHIFT) + (class_index & -is_dense)
                prefetch(counts, cell)
                scratch[to_unsigned(sparse_end)] = row * _BATCH_SIZE + index - first
                sparse_end += 1 - is_dense
            offset, row = end, row + (end < stop)
        for slot in range(batch_size, sparse_end):
            packed = scratch[to_unsigned(slot)]
            header = headers[to_unsigned(ids[to_unsigned(first + packed % _BATCH_SIZE)])]
            class_index = class_indices[to_unsigned(packed // _BATCH_SIZE)]
            cell = select_value(
                (header > 0) & (header & 1 == 0),
                (header >> START_SHIFT) + (class_index & (header >> 1 & SIZE_MASK) - 1),
                0,
            )
            scratch[to_unsigned(packed % _BATCH_SIZE)] = cell
            prefetch(classes, cell)
            prefetch(counts, cell)
        missed_end = batch_size
        for slot in range(batch_size, sparse_end):
            packed = scratch[to_unsigned(missed_end)] = scratch[to_unsigned(slot)]
            cell = scratch[to_unsigned(packed % _BATCH_SIZE)]
            is_hit = classes[to_unsigned(cell)] == class_indices[to_unsigned(packed // _BATCH_SIZE)]
            scratch[to_unsigned(packed % _BATCH_SIZE)], missed_end = cell * is_hit, missed_end + 1 - is_hit
        for entry_row in range(first_row, row + 1):
            weight, total = weights[entry_row], 0.0
            for index in range(
                offsets[entry_row] if entry_row > first_row else first,
                offsets[entry_row + 1] if entry_row < row else stop,
            ):
                counts[to_unsigned(scratch[to_unsigned(index - first)])] += amounts[to_unsigned(index)] * weight
                total += amounts[to_unsigned(index)]
            totals[class_indices[entry_row]] += total * weight
        # Segments may be reallocated only now that `scratch` no longer points into them.
        for slot in range(batch_size, missed_end):
            index, entry_row = first + scratch[slot] % _BATCH_SIZE, scratch[slot] // _BATCH_SIZE
            counts[
                _get_or_create_cell(storage, allocator, ids[index], class_indices[entry_row], len(totals), force_dense)
            ] += amounts[index] * weights[entry_row]
    return offset


@inline
def _get_or_create_cell(
    storage: CountStorage, allocator: OutInts, id: int, class_index: int, class_count: int, force_dense: bool
) -> int:
    """The cell of (id, class_index). Reallocates the id's segment if it has no capacity."""
    headers, classes, counts = storage
    header = headers[id]
    while True:
        cell = _probe_segment(classes, header, class_index, _MAX_PROBES)
        if cell >= 0:
            return cell
        old_start, old_size = header >> START_SHIFT, header >> 1 & SIZE_MASK
        size, required_size = 1, 1 if header & 1 else 4 if old_size == 1 else 2 * old_size
        for cell in range(old_start, old_start + old_size * (header & 1)):
            required_size += counts[cell] != 0
        while size < required_size:
            size *= 2
        is_dense = 2 * size >= class_count or force_dense
        if is_dense:
            size = 2 * old_size if header & 1 and 2 * old_size > class_count else class_count
        free_list = 1 + count_trailing_zeros(size)
        if is_dense or allocator[free_list] == 0:
            start = allocator[0]
            allocator[0] += size
        else:
            start = allocator[free_list]
            allocator[free_list], counts[start] = counts[start], 0
        header = headers[id] = start << START_SHIFT | size << 1 | is_dense
        for cell in range(size):
            classes[to_unsigned(start + cell)] = cell if is_dense else EMPTY
        for cell in range(old_start, old_start + old_size):
            if counts[cell] != 0:
                counts[_probe_segment(classes, header, classes[cell], size)] = counts[cell]
                counts[cell] = 0
        if old_size > 0 and old_size & old_size - 1 == 0:
            free_list = 1 + count_trailing_zeros(old_size)
            counts[old_start], allocator[free_list] = allocator[free_list], old_start


@kernel
def list_nonzero_cells(storage: CountStorage, ids: OutIds, class_indices: OutIds, values: OutFloats) -> int:
    """Write the non-zero cells to `ids`, `class_indices` and `values`, and return their number."""
    headers, classes, counts = storage
    size = 0
    for id in range(len(headers)):
        header, first = headers[id], size
        for cell in range(header >> START_SHIFT, (header >> START_SHIFT) + (header >> 1 & SIZE_MASK)):
            if size == len(ids):  # another thread added counts after the outputs were allocated
                return size
            ids[size], class_indices[size], values[size] = id, classes[cell], counts[cell]
            size += counts[cell] > 0
        gap = 0 if header & 1 else size - first >> 1
        while gap:  # Shellsort
            for index in range(first + gap, size):
                while index - gap >= first and class_indices[index - gap] > class_indices[index]:
                    class_indices[index], class_indices[index - gap] = class_indices[index - gap], class_indices[index]
                    values[index], values[index - gap] = values[index - gap], values[index]
                    index -= gap
            gap = (gap + 1) // 3 if gap > 1 else 0
    return size


@kernel
def _gather_counts(
    storage: CountStorage, ids: Ids, class_indices: Ids, class_counts: OutFloats, totals: OutFloats
) -> None:
    headers, classes, counts = storage
    for i in range(len(ids)):
        if i + 2 * PREFETCH_DISTANCE < len(ids):
            prefetch(headers, ids[i + 2 * PREFETCH_DISTANCE])
            for line in range(3):
                prefetch(counts, (headers[ids[i + PREFETCH_DISTANCE]] >> START_SHIFT) + line * LANES)
            prefetch(classes, headers[ids[i + PREFETCH_DISTANCE]] >> START_SHIFT)
        header = headers[ids[i]]
        total = 0.0
        for cell in range(header >> START_SHIFT, (header >> START_SHIFT) + (header >> 1 & SIZE_MASK)):
            total += counts[to_unsigned(cell)]
        class_counts[i], totals[i] = get_count(storage, header, class_indices[i]), total


@kernel
def _fill_dense(storage: CountStorage, ids: Ids, out: OutFloats2) -> None:
    headers, classes, counts = storage
    for i in range(len(ids)):
        header = headers[ids[i]] if 0 <= ids[i] < len(headers) else 0
        for cell in range(header >> START_SHIFT, (header >> START_SHIFT) + (header >> 1 & SIZE_MASK)):
            if counts[cell] != 0 and classes[cell] < out.shape[1]:
                out[i, classes[cell]] += counts[cell]
