"""Scores stored parallel to sparse counts, and computed for each id on first use.

An id's score for a class is its cell's value (0 if it has no cell) plus terms that many cells share, so memory is
proportional to the non-zero counts. Starting a new epoch invalidates every id in constant time.
"""

from itertools import count
from typing import NamedTuple

import numpy as np

from pusu.counts.sparse_counts import PREFETCH_DISTANCE, SIZE_MASK, START_SHIFT, CountStorage
from pusu.native.intrinsics import BLOCK_SIZE, count_trailing_zeros, prefetch, select_value, to_unsigned
from pusu.native.jit import Floats, Floats2, Ids, Ints, OutFloats, OutFloats2, inline, kernel
from pusu.native.simd import LANES, load_lanes, multiply_add, store_lanes

# Metadata columns: the epoch of the id's scores, and one more number.
EPOCH, SCALAR, METADATA_SIZE = range(3)

# How add_row_scores uses that number: not at all; as a score of every class; as a strength that damps the row's sum.
SCALAR_UNUSED, SCALAR_IS_SCORE, SCALAR_IS_STRENGTH = range(3)

_epochs = count(1)


class ScoreCache(NamedTuple):
    values: OutFloats  # parallel to CountStorage.counts
    metadata: OutFloats2

    @classmethod
    def allocate(cls, storage: CountStorage, previous: ScoreCache | None) -> ScoreCache:
        """Returns `previous` if its shapes still match `storage`."""
        if (
            previous is not None
            and len(previous.values) == len(storage.counts)
            and len(previous.metadata) == len(storage.headers)
        ):
            return previous
        return cls(np.zeros(len(storage.counts)), np.zeros((len(storage.headers), METADATA_SIZE)))


def create_epoch() -> float:
    return float(next(_epochs))


def get_buffer_size(class_count: int) -> int:
    """The length of the buffer in which add_row_scores sums a row. Its SIMD stores extend past the last class."""
    return class_count + LANES


@inline
def find_stale_ids(storage: CountStorage, cache: ScoreCache, ids: Ids, block: int, epoch: float) -> int:
    """A mask of the ids in ids[block : block + BLOCK_SIZE] that are not cached for `epoch`. Prefetches their cells."""
    headers, classes, counts = storage
    values, metadata = cache
    stale_mask = 0
    for index in range(block, block + BLOCK_SIZE if block + BLOCK_SIZE < len(ids) else len(ids)):
        if index + BLOCK_SIZE < len(ids):
            prefetch(metadata, METADATA_SIZE * ids[to_unsigned(index + BLOCK_SIZE)])
            prefetch(headers, ids[to_unsigned(index + BLOCK_SIZE)])
        term = to_unsigned(ids[to_unsigned(index)])
        if term < len(metadata):
            stale_mask |= (metadata[term, EPOCH] != epoch) << index - block
    pending = stale_mask
    while pending:
        header, pending = headers[ids[block + count_trailing_zeros(pending)]], pending & pending - 1
        for line in range(3 if header & 1 else 1):
            prefetch(counts, (header >> START_SHIFT) + line * LANES)
            prefetch(values, (header >> START_SHIFT) + line * LANES)
        prefetch(classes, header >> START_SHIFT)
    return stale_mask


@inline
def compute_damping(strength: float) -> float:
    """The terms of a text are correlated, so their sum is scaled down as `strength` = Σ (amount × strength)² grows."""
    return (0.3 + strength) ** -0.6


@kernel
def add_row_scores(
    storage: CountStorage,
    cache: ScoreCache,
    offsets: Ints,
    ids: Ids,
    amounts: Floats,
    vectors: Floats2,
    scalar_mode: int,
    buffer: OutFloats,
    scores: OutFloats2,
) -> None:
    """scores[row] += Σ amount × (value + vectors[0]) + vectors[1], for each row that has an id.

    `scalar_mode` may add to each value or damp the sum. No id may be stale. `buffer` has get_buffer_size elements.
    """
    headers, classes, _ = storage
    values, metadata = cache
    class_count, entry_count = scores.shape[1], offsets[len(scores)]
    for row in range(len(scores)):
        shared = strength = total = 0.0
        for class_index in range(len(buffer)):
            buffer[class_index] = 0
        for block in range(offsets[row], offsets[row + 1], BLOCK_SIZE):
            dense_mask = sparse_mask = 0
            for index in range(
                block, block + BLOCK_SIZE if block + BLOCK_SIZE < offsets[row + 1] else offsets[row + 1]
            ):
                if index + 2 * PREFETCH_DISTANCE < entry_count:
                    prefetch(headers, ids[to_unsigned(index + 2 * PREFETCH_DISTANCE)])
                    prefetch(metadata, METADATA_SIZE * ids[to_unsigned(index + 2 * PREFETCH_DISTANCE)])
                term, amount = to_unsigned(ids[to_unsigned(index)]), amounts[to_unsigned(index)]
                if term >= len(metadata):  # added after the cache was allocated
                    continue
                start, size = headers[term] >> START_SHIFT, headers[term] >> 1 & SIZE_MASK
                is_dense = headers[term] & 1 & (size >= class_count)
                prefetch(values, start)
                for line in range(1, 4):
                    prefetch(values, start + select_value(line * LANES < size + LANES * is_dense, line * LANES, 0))
                prefetch(classes, select_value(is_dense, 0, start))
                dense_mask |= is_dense << index - block
                sparse_mask |= 1 - is_dense << index - block
                shared += amount * metadata[term, SCALAR]
                strength += (amount * metadata[term, SCALAR]) ** 2
                total += amount
            for class_index in range(0, class_count if dense_mask else 0, LANES):
                sums, pending = load_lanes(buffer, class_index), dense_mask
                while pending:
                    index, pending = block + count_trailing_zeros(pending), pending & pending - 1
                    start = headers[to_unsigned(ids[to_unsigned(index)])] >> START_SHIFT
                    sums = multiply_add(load_lanes(values, start + class_index), amounts[to_unsigned(index)], sums)
                store_lanes(buffer, class_index, sums)
            while sparse_mask:
                index, sparse_mask = block + count_trailing_zeros(sparse_mask), sparse_mask & sparse_mask - 1
                header, amount = headers[to_unsigned(ids[to_unsigned(index)])], amounts[to_unsigned(index)]
                for cell in range(header >> START_SHIFT, (header >> START_SHIFT) + (header >> 1 & SIZE_MASK)):
                    class_index = classes[to_unsigned(cell)]
                    class_index = select_value(
                        (class_index >= 0) & (class_index < class_count), class_index, class_count
                    )
                    buffer[to_unsigned(class_index)] += amount * values[to_unsigned(cell)]
        if total != 0:
            scale = compute_damping(strength) if scalar_mode == SCALAR_IS_STRENGTH else 1.0
            shared = shared if scalar_mode == SCALAR_IS_SCORE else 0.0
            for class_index in range(class_count):
                scores[row, class_index] += (
                    scale * (buffer[class_index] + shared + total * vectors[0, class_index]) + vectors[1, class_index]
                )
