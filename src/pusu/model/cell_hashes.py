"""The hash of a row's cells. It is part of the model format: changing it needs a new format version.

The hash is a sum over cells, each salted with its column's name, so it does not depend on the order of columns, on
the input format or on the batch. Text is compared without surrounding whitespace and without ASCII case.
"""

import zlib
from functools import lru_cache

import numpy as np

from pusu.data.batch import FeatureBatch, StringColumn
from pusu.data.schema import Schema
from pusu.native.intrinsics import load8, mix_hash, select_value, shift_right
from pusu.native.jit import Bytes, Ids, Ints, OutInts, inline, kernel

_MULTIPLIER, _INCREMENT = 0x5851F42D4C957F2D, 0x2545F4914F6CDD1D
_LOW_BITS = 0x0101010101010101  # of each byte
_MAGNITUDE_MASK, _INFINITY_BITS = (1 << 63) - 1, 0x7FF << 52


def hash_cells(batch: FeatureBatch, schema: Schema) -> np.ndarray:
    """One int64 for each row. The label and the weight are not included."""
    hashes = np.zeros(batch.size, np.int64)
    for name, text in batch.texts.items():
        _add_string_hashes(text.data, text.offsets, zlib.crc32(name.encode(errors="replace")), True, hashes)
    for name, column in batch.categories.items():
        offsets, data, _ = StringColumn.from_texts(column.values)
        value_hashes = np.zeros(len(offsets), np.int64)  # the last is for a missing value
        _add_string_hashes(data, offsets, zlib.crc32(name.encode(errors="replace")), False, value_hashes)
        hashes += value_hashes.take(column.codes)
    if batch.numbers is not None:
        _add_dense_hashes(_get_bits(batch.numbers), _compute_salts(tuple(schema.number_columns)), hashes)
    for name, array in batch.arrays.items():
        if name not in batch.texts:  # an array computed from a text need not be reproducible bit for bit
            salts = _compute_salts((name,)) + _INCREMENT * np.arange(array[:1].size)
            _add_dense_hashes(_get_bits(array), salts, hashes)
    if batch.counts is not None:
        _add_sparse_hashes(batch.counts.offsets, batch.counts.ids, _get_bits(batch.counts.values), hashes)
    return hashes


def _get_bits(array: np.ndarray) -> np.ndarray:
    return np.asarray(array, np.float64).ravel().view(np.int64)


@lru_cache(64)
def _compute_salts(names: tuple[str, ...]) -> np.ndarray:
    return np.array([zlib.crc32(name.encode(errors="replace")) for name in names], np.int64) * _INCREMENT


@inline
def _mix_twice(value: int) -> int:
    return mix_hash(mix_hash(value, _MULTIPLIER), _INCREMENT)


@kernel
def _add_string_hashes(data: Bytes, offsets: Ints, salt: int, is_text: bool, hashes: OutInts) -> None:
    case_bits = 0x20 * _LOW_BITS * is_text
    for row in range(len(offsets) - 1):
        start, end = offsets[row], offsets[row + 1]
        while is_text and start < end and data[start] <= 0x20:
            start += 1
        while is_text and start < end and data[end - 1] <= 0x20:
            end -= 1
        total, position_salt = end - start, (salt + 1) * _INCREMENT
        while start < end:
            word = 0
            if start + 8 <= len(data):
                word = load8(data, start)
            else:
                for index in range(start, end):
                    word |= data[index] << 8 * (index - start)
            word |= shift_right(~word, 2) & case_bits  # sets the lowercase bit of ASCII bytes
            word &= select_value(end - start >= 8, -1, (1 << 8 * (end - start & 7)) - 1)
            total += mix_hash(word ^ position_salt, position_salt ^ _MULTIPLIER)
            start, position_salt = start + 8, position_salt + _INCREMENT
        hashes[row] += _mix_twice(total)


@inline
def _hash_number(bits: int, salt: int) -> int:
    """−0 equals 0, and every NaN is the same missing value. Two rounds of 32-bit products, since those vectorize."""
    magnitude = bits & _MAGNITUDE_MASK
    value = (0 if magnitude == 0 else -1 if magnitude > _INFINITY_BITS else bits) ^ salt
    value += (value & 0xFFFFFFFF) * shift_right(value, 32)
    return (value & 0xFFFFFFFF) * shift_right(value, 32) + (value << 32 | shift_right(value, 32))


@kernel
def _add_dense_hashes(bits: Ints, salts: Ints, hashes: OutInts) -> None:
    for row in range(len(hashes)):
        total = 0
        for column in range(len(salts)):
            total += _hash_number(bits[np.uint64(row * len(salts) + column)], salts[column])
        hashes[row] += _mix_twice(total)


@kernel
def _add_sparse_hashes(offsets: Ints, ids: Ids, bits: Ints, hashes: OutInts) -> None:
    """The order of a row's entries, and any explicit zeros, do not matter."""
    for row in range(len(hashes)):
        total = 0
        for index in range(offsets[row], offsets[row + 1]):
            value = bits[np.uint64(index)]
            total += _hash_number(value, (ids[np.uint64(index)] + 1) * _INCREMENT) if value << 1 else 0
        hashes[row] += _mix_twice(total)
