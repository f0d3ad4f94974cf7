"""The length views of a text: the rate, in each class, of texts whose length is in the same coarse or fine bin.

A length is the number of UTF-8 bytes in the tokens. A training text is counted by all its tokens, and a text is scored
by its known tokens alone, so that an unknown word does not change these views.
"""

from collections.abc import Mapping
from typing import Self

import numpy as np

from pusu.counts.sparse_counts import CountEntries, CountStorage, SparseCounts
from pusu.data.batch import CsrMatrix
from pusu.features.discrete.term_cells import (
    SHALLOW_FACTOR,
    ExcludedRow,
    append_cells,
    apply_log,
    get_cell_class,
    get_cell_stride,
    is_vectorizable,
    write_dense_rates,
)
from pusu.native.intrinsics import to_unsigned
from pusu.native.jit import Bytes, Floats, Ids, Ints, OutFloats, OutFloats2, OutIds, OutInts, inline, kernel
from pusu.native.simd import LANES
from pusu.text.ngrams import TermBuffers
from pusu.text.tokenizer import Tokens

LENGTH_VIEW_COUNT = 2

_FINE_BINS_PER_NAT, _FINE_BINS_PER_COARSE_BIN, _FINE_BIN_COUNT = 12, 4, 192
_BIN_COUNT = _FINE_BIN_COUNT + _FINE_BIN_COUNT // _FINE_BINS_PER_COARSE_BIN  # the coarse bins follow the fine
_ALL_BINS = np.arange(_BIN_COUNT, dtype=np.int32)
_NO_EXCLUSION = np.zeros(0, np.uint8), np.zeros(0, np.int64), np.zeros(0), np.zeros(0)


@inline
def _get_bin(length: int, view: int) -> int:
    fine_bin = min(int(_FINE_BINS_PER_NAT * np.log(length)), _FINE_BIN_COUNT - 1)
    return fine_bin if view else _FINE_BIN_COUNT + fine_bin // _FINE_BINS_PER_COARSE_BIN


def get_token_bytes(tokens: Tokens, row_count: int) -> np.ndarray:
    """The length of each text."""
    offsets = tokens.starts[tokens.document_offsets[: row_count + 1]]
    return offsets[1:] - offsets[:-1]


def compute_rate_factors(class_counts: np.ndarray) -> np.ndarray:
    """N / N_c by class, and then LANES zeros."""
    factors = np.zeros(len(class_counts) + LANES)
    np.divide(sum(class_counts.tolist()), class_counts, out=factors[:-LANES], where=class_counts > 0)
    return factors


class LengthCounts:
    """The weight of the texts in each length bin, by class. A text with no token is in no bin."""

    def __init__(self) -> None:
        self.counts = SparseCounts()
        self.counts.reserve(_BIN_COUNT, 0)

    def count_rows(self, lengths: np.ndarray, class_indices: np.ndarray, weights: np.ndarray, class_count: int) -> None:
        offsets, ids = np.empty(len(lengths) + 1, np.int64), np.empty(LENGTH_VIEW_COUNT * len(lengths), np.int32)
        size = _write_bins(lengths, offsets, ids)
        self.counts.count_rows(
            CsrMatrix(offsets, ids[:size], np.ones(size), _BIN_COUNT), class_indices, weights, class_count
        )

    def add_counts(self, other: Self, class_map: np.ndarray, class_count: int, sign: float) -> None:
        """Subtraction stops at 0, since a compacted model may lack the counts. The words reject rows never learned."""
        ids, classes, counts = other.counts.list_entries()
        is_kept = class_map[classes] >= 0
        entries = CountEntries(ids[is_kept], class_map[classes[is_kept]].astype(np.int32), abs(sign) * counts[is_kept])
        if sign > 0:
            self.counts.add_entries(entries, _BIN_COUNT, class_count)
        else:
            decrements = np.minimum(entries.counts, self.counts.get_counts(entries.ids, entries.classes)[0])
            self.counts.subtract_entries(entries._replace(counts=decrements), _BIN_COUNT, class_count)

    def compute_scores(
        self,
        class_counts: np.ndarray,
        tokens: Tokens,
        buffers: TermBuffers,
        row_count: int,
        weights: np.ndarray,
        exclusion: tuple[np.ndarray, ...] = _NO_EXCLUSION,
    ) -> np.ndarray:
        """Rows × classes. `buffers` has the word ids, and `exclusion` four arguments of `add_length_scores`."""
        is_unknown, class_indices, excluded_weights, class_scales = exclusion
        scores = np.zeros((row_count, len(class_counts)))
        scratch = np.empty(2 * get_cell_stride.py_func(len(class_counts)))  # type: ignore[attr-defined]
        add_length_scores(
            self.counts.storage, compute_rate_factors(class_counts), tokens, buffers.ngram_ids[0], is_unknown, weights,
            class_indices, excluded_weights, class_scales, scratch, scores,
        )  # fmt: skip
        return scores

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.counts.to_arrays(_ALL_BINS)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], class_count: int) -> Self:
        lengths = cls()
        lengths.counts = SparseCounts.from_arrays(arrays, _ALL_BINS, class_count)
        lengths.counts.reserve(_BIN_COUNT, class_count)
        return lengths


@kernel
def _write_bins(lengths: Ints, offsets: OutInts, ids: OutIds) -> int:
    offsets[0] = size = 0
    for row in range(len(lengths)):
        for view in range(LENGTH_VIEW_COUNT if lengths[row] else 0):
            ids[size], size = _get_bin(lengths[row], view), size + 1
        offsets[row + 1] = size
    return size


@kernel
def add_length_scores(
    storage: CountStorage,
    rate_factors: OutFloats,
    tokens: Tokens,
    word_ids: Ids,
    is_unknown: Bytes,
    weights: Floats,
    class_indices: Ints,
    excluded_weights: Floats,
    class_scales: Floats,
    scratch: OutFloats,
    scores: OutFloats2,
) -> None:
    """Add the views × `weights` to `scores` (rows × classes). `rate_factors` is from `compute_rate_factors`.

    `word_ids` is by token. The mask `is_unknown` is by id, and it and the rows' exclusions may be empty.
    """
    row_count, class_count = scores.shape
    stride = get_cell_stride(class_count)
    for row in range(row_count):
        first, last, length = tokens.document_offsets[row], tokens.document_offsets[row + 1], 0
        for token in range(first, last):
            is_known = word_ids[token] >= 0 and not (len(is_unknown) and is_unknown[word_ids[token]])
            length += is_known * (tokens.starts[token + 1] - tokens.starts[token])
        for view in range(LENGTH_VIEW_COUNT if length else 0):
            length_bin, excluded = _get_bin(length, view), ExcludedRow(-1, 0.0, 1.0)
            if weights[view] == 0:
                continue
            if len(class_indices):
                is_counted = length_bin == _get_bin(tokens.starts[last] - tokens.starts[first], view)
                excluded = ExcludedRow(class_indices[row], excluded_weights[row] * is_counted, class_scales[row])
            header, weight = storage.headers[length_bin], weights[view]
            if is_vectorizable(header, class_count):
                write_dense_rates(storage, header, excluded, rate_factors, class_count, scratch, 0)
                apply_log(scratch, 0, 0, class_count, SHALLOW_FACTOR)
                for class_index in range(class_count):
                    scores[row, class_index] += weight * scratch[class_index]
            else:
                cell_count = append_cells(storage, header, excluded, rate_factors, class_count, scratch, 0)[0]
                apply_log(scratch, 0, 0, cell_count, SHALLOW_FACTOR)
                for cell in range(cell_count):
                    scores[row, to_unsigned(get_cell_class(scratch, stride, cell))] += weight * scratch[cell]
