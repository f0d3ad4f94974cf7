"""The arrays behind sparse counts, and the packed form of them that a large model file stores."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pusu.native.arrays import adopt_array, require_valid
from pusu.native.intrinsics import prefetch, to_unsigned
from pusu.native.jit import Ints, OutFloats, OutIds, OutInts, kernel
from pusu.native.simd import LANES

# A header is start << START_SHIFT | size << 1 | is_dense, or 0 for an id with no cells.
START_SHIFT = 24
SIZE_MASK = (1 << START_SHIFT - 1) - 1
EMPTY = -1  # the class of an unused cell
PREFETCH_DISTANCE = 16  # in ids

_SOURCE_MASK = (1 << 32) - 1


class CountStorage(NamedTuple):
    headers: OutInts
    classes: OutIds
    counts: OutFloats


def sum_segments(
    storage: CountStorage, targets: np.ndarray, sources: np.ndarray, id_count: int, class_count: int
) -> tuple[CountStorage, np.ndarray]:
    """Packed storage in which id t has the summed counts of every sources[i] whose targets[i] is t; and its totals.

    A segment that is not dense has exactly its non-zero counts. Such segments come first, by descending id, and then
    the dense ones by ascending id, so scoring never touches the pages of `classes` that belong to the dense ones.
    """
    limits = np.bincount(targets, storage.headers[sources] >> 1 & SIZE_MASK)
    boundary = 1 + int(np.minimum(limits, class_count // 2 + 1).sum())
    capacity = boundary + class_count * int(np.count_nonzero(2 * limits >= class_count)) + LANES
    packed = CountStorage(np.zeros(id_count, np.int64), np.zeros(capacity, np.int32), np.zeros(capacity))
    pairs = targets.astype(np.int64) << 32 | sources
    pairs.sort()
    sums, totals, used_classes = np.zeros(class_count), np.zeros(class_count), np.empty(class_count + 1, np.int32)
    start, end = _sum_segments(storage, pairs, boundary, sums, used_classes, packed, totals)
    cells = slice(start - 1, end + LANES)  # SIMD loads extend past the last cell
    np.subtract(packed.headers, cells.start << START_SHIFT, out=packed.headers, where=packed.headers != 0)
    packed.classes[cells.start] = EMPTY
    return CountStorage(packed.headers, packed.classes[cells], packed.counts[cells]), totals


def adopt_storage(arrays: Mapping[str, np.ndarray], class_count: int) -> tuple[CountStorage, np.ndarray]:
    """Validate the storage of sum_segments without copying it. Also returns each class's total count."""
    dtypes = {"headers": np.int64, "classes": np.int32, "counts": np.float64}
    storage = CountStorage(*(adopt_array(arrays[name], "counts", dtype) for name, dtype in dtypes.items()))
    require_valid(len(storage.classes) == len(storage.counts) > LANES and storage.classes[0] == EMPTY, "counts")
    totals = np.zeros(class_count)
    require_valid(_validate_segments(storage, totals) and not storage.counts[-LANES:].any(), "counts")
    return storage, totals


@kernel
def _sum_segments(
    source: CountStorage,
    pairs: Ints,
    boundary: int,
    sums: OutFloats,
    used_classes: OutIds,
    packed: CountStorage,
    totals: OutFloats,
) -> tuple[int, int]:
    """`pairs` is sorted, and has target << 32 | source id. Returns the range of cells written around `boundary`."""
    headers, classes, counts = source
    start, end, index, class_count = boundary, boundary, 0, len(sums)
    while index < len(pairs):
        target, size, has_dense_source = pairs[index] >> 32, 0, False
        while index < len(pairs) and pairs[index] >> 32 == target:
            if index + 2 * PREFETCH_DISTANCE < len(pairs):
                prefetch(headers, pairs[index + 2 * PREFETCH_DISTANCE] & _SOURCE_MASK)
                ahead = headers[pairs[index + PREFETCH_DISTANCE] & _SOURCE_MASK] >> START_SHIFT
                prefetch(classes, ahead)
                for line in range(3):
                    prefetch(counts, ahead + line * LANES)
            header, index = headers[pairs[index] & _SOURCE_MASK], index + 1
            first, cell_count = header >> START_SHIFT, header >> 1 & SIZE_MASK
            if header & 1 and cell_count >= class_count:
                has_dense_source = True
                for offset in range(class_count):
                    count = counts[to_unsigned(first + offset)]
                    sums[offset] += count if count > 0 else 0.0
            else:
                for cell in range(first, first + cell_count):
                    if counts[cell] > 0:
                        used_classes[size], size = classes[cell], size + (sums[classes[cell]] == 0)
                        sums[classes[cell]] += counts[cell]
        if has_dense_source:
            size = 0
            for offset in range(class_count):
                used_classes[to_unsigned(size)], size = offset, size + (sums[offset] > 0)
        is_dense = size > 1 and 2 * size >= class_count
        size = class_count if is_dense else size
        first, start, end = (end, start, end + size) if is_dense else (start - size, start - size, end)
        packed.headers[target] = first << START_SHIFT | size << 1 | is_dense if size else 0
        for offset in range(size):
            class_index = offset if is_dense else used_classes[offset] + 0
            count, sums[to_unsigned(class_index)] = sums[to_unsigned(class_index)], 0.0
            packed.classes[to_unsigned(first + offset)], packed.counts[to_unsigned(first + offset)] = class_index, count
            totals[to_unsigned(class_index)] += count
    return start, end


@kernel
def _validate_segments(storage: CountStorage, totals: OutFloats) -> bool:
    """Whether the segments have the layout of sum_segments, and hold valid cells. Adds each count to `totals`."""
    headers, classes, counts = storage
    low = high = 0  # the cells of the segments so far
    for id in range(len(headers)):
        header = headers[id]
        if header == 0:
            continue
        start, size = header >> START_SHIFT, header >> 1 & SIZE_MASK
        if high == 0:
            low = high = start if header & 1 else start + size
        if start != (high if header & 1 else low - size):
            return False
        low, high = (low, high + size) if header & 1 else (start, high)
        if low < 1 or not 0 < size <= len(totals) or high + LANES > len(counts):
            return False
        for offset in range(size):
            class_index, count = classes[to_unsigned(start + offset)], counts[to_unsigned(start + offset)]
            if not (0 <= class_index < len(totals) and 0 <= count < 1e300) or (header & 1 and class_index != offset):
                return False
            totals[to_unsigned(class_index)] += count
    return max(low, 1) == 1 and max(high, 1) + LANES == len(counts)
