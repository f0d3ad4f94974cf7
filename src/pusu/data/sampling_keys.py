"""Pseudo-random keys of row indices. A sample is the rows with the smallest keys.

A key's top byte is the row's rank within its block of 256 rows, and the other bytes are a hash. The rank is
invertible, so the rows with small keys are found without computing the keys of the others.
"""

import numpy as np

_STRIDE = 159  # odd, and near 256 / the golden ratio, so consecutive ranks are far apart
_INVERSE_STRIDE = pow(_STRIDE, -1, 256)
MAX_KEY = 2**64 - 1


def _hash_integers(values: np.ndarray) -> np.ndarray:
    """SplitMix64."""
    x = (values.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def _compute_block_shifts(block_indices: np.ndarray) -> np.ndarray:
    return (_hash_integers(~block_indices) >> np.uint64(56)).astype(np.int64)


def compute_keys(row_indices: np.ndarray) -> np.ndarray:
    ranks = ((row_indices - _compute_block_shifts(row_indices >> 8)) * _INVERSE_STRIDE) & 255
    return (ranks.astype(np.uint64) << np.uint64(56)) | (_hash_integers(row_indices) >> np.uint64(8))


def list_candidates(span: range, is_usable: np.ndarray | None, size: int, max_key: int) -> np.ndarray:
    """Sorted offsets in `span`, which include those of its `size` smallest keys up to `max_key`."""
    blocks = np.arange(span.start >> 8, (span.stop + 255) >> 8)[:, None]
    max_rank_count = (max_key >> 56) + 1
    rank_count = min(max_rank_count, size * 256 // len(span) + 2)
    while True:
        block_offsets = (_compute_block_shifts(blocks) + np.arange(rank_count) * _STRIDE) & 255
        rows = (blocks * 256 + block_offsets).ravel() - span.start
        rows = rows[(rows >= 0) & (rows < len(span))]
        if is_usable is not None:
            rows = rows[is_usable[rows]]
        if len(rows) >= size or rank_count == max_rank_count:
            return np.sort(rows)
        rank_count = min(max_rank_count, 2 * rank_count)
