"""Subword counts by class.

A subword's count is the sum of the counts of the words that contain it, so it is derived from the word counts and
costs nothing for each training row.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from pusu.counts.sparse_counts import CountEntries, CountStorage, SparseCounts
from pusu.data.batch import CsrMatrix
from pusu.native.arrays import iterate_chunks
from pusu.text.hash_table import HashTable
from pusu.text.subwords import split_subwords
from pusu.text.vocabulary import Vocabulary

_CHUNK_ENTRIES = 1 << 13  # the vocabulary reserves capacity for all the subwords of a chunk


class SubwordTable(NamedTuple):
    table: HashTable
    storage: CountStorage


class SubwordCounts:
    def __init__(self) -> None:
        self.vocabulary, self.counts = Vocabulary(), SparseCounts()
        self.has_removals = False  # if so, some subwords may remain with counts of zero

    @classmethod
    def from_words(cls, words: Vocabulary, counts: SparseCounts, class_count: int) -> Self:
        subwords = cls()
        counts.reserve(len(words), class_count)
        word_ids, pairs = np.flatnonzero(words.get_term_types() == 0).astype(np.int32), []
        word_ids = word_ids[counts.compute_id_totals(word_ids) > 0]
        for chunk in np.array_split(word_ids, len(word_ids) // _CHUNK_ENTRIES + 1):
            offsets, keys = split_subwords(words, chunk)
            pairs.append(np.stack([subwords.vocabulary.encode_keys(keys, True), chunk.repeat(np.diff(offsets))]))
        targets, sources = np.hstack(pairs)
        subwords.counts = counts.sum_ids(targets, sources, len(subwords.vocabulary))
        return subwords

    def add_words(
        self, words: Vocabulary, counts: SparseCounts, class_map: np.ndarray, class_count: int, sign: float
    ) -> None:
        """Add or subtract the subwords of all `words`. Class c of `counts` is class_map[c] here, or −1 to skip it."""
        counts.reserve(len(words), 0)
        word_ids = np.flatnonzero(words.get_term_types() == 0).astype(np.int32)
        self.has_removals |= sign < 0
        for chunk in iterate_chunks(len(word_ids)):
            indices, classes, amounts = counts.list_entries(word_ids[chunk])
            kept = class_map[classes] >= 0
            entries = word_ids[chunk][indices[kept]], class_map[classes[kept]].astype(np.int32), sign * amounts[kept]
            self.add_entries(words, CountEntries(*entries), class_count)

    def add_entries(self, words: Vocabulary, entries: CountEntries, class_count: int) -> None:
        """Add each entry's count to the subwords of its term, if that is a word."""
        for start in range(0, len(entries.ids), _CHUNK_ENTRIES):
            chunk = slice(start, start + _CHUNK_ENTRIES)
            offsets, keys = split_subwords(words, entries.ids[chunk])
            ids = self.vocabulary.encode_keys(keys, True)
            matrix = CsrMatrix(offsets, ids, np.ones(len(ids)), len(self.vocabulary))
            self.counts.count_rows(matrix, entries.classes[chunk], entries.counts[chunk], class_count)

    def get_table(self) -> SubwordTable:
        return SubwordTable(self.vocabulary.table, self.counts.storage)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays, order = self.vocabulary.to_arrays(min_mapped_terms=1)
        return arrays | self.counts.to_arrays(order)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], class_count: int) -> Self:
        subwords = cls()
        subwords.vocabulary = Vocabulary.from_arrays(arrays)
        order = np.arange(len(subwords.vocabulary), dtype=np.int32)
        subwords.counts = SparseCounts.from_arrays(arrays, order, class_count)
        return subwords
