"""64-bit hashes of encoded rows."""

import numpy as np

from pusu.data.batch import FeatureBatch, StringColumn
from pusu.native.intrinsics import load8, mix_hash
from pusu.native.jit import Bytes, Ints, OutInts, kernel

PREFILTER_MASK = (1 << 20) - 1

_MULTIPLIER, _INCREMENT = 0x5851F42D4C957F2D, 0x2545F4914F6CDD1D


def hash_rows(batch: FeatureBatch, seeds: np.ndarray) -> np.ndarray:
    """One int64 for each row, from its cells and its entry in `seeds`."""
    hashes = seeds.astype(np.int64)
    for text in batch.texts.values():
        hash_spans(text.data, text.offsets, 1, hashes)
    for column in batch.categories.values():
        offsets, data, _ = StringColumn.from_texts(column.values)
        value_hashes = np.zeros(len(column.values) + 1, np.int64)  # the last is for a missing value
        hash_spans(data, np.concatenate([offsets, offsets[-1:]]), 1, value_hashes)
        hashes *= _MULTIPLIER
        hashes += value_hashes[column.codes]
    for matrix in (batch.numbers, *(array for name, array in batch.arrays.items() if name not in batch.texts)):
        if matrix is not None:
            mix_matrix_rows(matrix, hashes)
    if batch.counts is not None:
        for array in (batch.counts.ids, batch.counts.values):
            hash_spans(array.view(np.uint8), batch.counts.offsets, array.itemsize, hashes)
    return hashes if (prefilter := compute_prefilter_keys(batch)) is None else hashes & ~PREFILTER_MASK | prefilter


def mix_matrix_rows(matrix: np.ndarray, hashes: np.ndarray) -> None:
    hash_spans(matrix.ravel().view(np.uint8), np.arange(len(matrix) + 1), matrix[:1].nbytes, hashes)


def compute_prefilter_keys(batch: FeatureBatch) -> np.ndarray | None:
    """The low bits of the hash of a wide row. They depend on a few cells, so most rows need no full hash."""
    if batch.numbers is not None and batch.numbers.shape[1] > 8 and not batch.texts:
        keys = batch.numbers[:, 0].view(np.int64) * _INCREMENT + batch.numbers[:, 1].view(np.int64)
    elif batch.counts is not None:
        keys = np.diff(batch.counts.offsets)
        is_nonempty = keys > 0
        keys[is_nonempty] += batch.counts.ids[batch.counts.offsets[1:][is_nonempty] - 1].astype(np.int64) << 32
    else:
        return None
    return (keys ^ keys >> 32) * _MULTIPLIER >> 44 & PREFILTER_MASK


@kernel
def hash_spans(data: Bytes, offsets: Ints, item_size: int, hashes: OutInts) -> None:
    """Mix items offsets[i] to offsets[i + 1] of `data` into hashes[i]."""
    for i in range(len(hashes)):
        position, end = offsets[i] * item_size, offsets[i + 1] * item_size
        total, salt, tail = mix_hash(hashes[i] ^ _INCREMENT, _MULTIPLIER) + end - position, _INCREMENT, 0
        while position + 8 <= end:
            total += mix_hash(load8(data, position) ^ salt, _MULTIPLIER)
            salt += _INCREMENT
            position += 8
        while position < end:
            tail = tail << 8 | data[position]
            position += 1
        hashes[i] = mix_hash(total ^ mix_hash(tail ^ salt, _MULTIPLIER), _INCREMENT)
