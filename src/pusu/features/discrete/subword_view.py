"""The subword views of a text, through which typos, inflections and unknown words give evidence: see docs/auto.md."""

from typing import NamedTuple, Self

import numpy as np

from pusu.counts.score_cache import compute_damping
from pusu.counts.sparse_counts import START_SHIFT, CountStorage
from pusu.features.discrete.subword_counts import SubwordTable
from pusu.features.discrete.term_cells import (
    COUNT_SCALE,
    CURRENT_EPOCH,
    LONG_DOCUMENT_TERMS,
    MAX_PENDING_CELLS,
    SHALLOW_FACTOR,
    CorpusStatistics,
    ExcludedRow,
    append_cells,
    apply_log,
    compute_increment,
    compute_strength,
    get_cell_class,
    get_cell_stride,
    is_vectorizable,
    write_dense_rates,
)
from pusu.native.intrinsics import fence, prefetch, shift_right, to_unsigned
from pusu.native.jit import Floats, Ints, OutFloats, OutFloats2, OutIds, OutInts, OutViews, inline, kernel
from pusu.native.simd import LANES, load_lanes, log, multiply_add, store_lanes
from pusu.text.hash_table import find_ids
from pusu.text.ngrams import TermBuffers, compute_emphasis
from pusu.text.subwords import write_subword_keys
from pusu.text.tokenizer import IS_UNSPACED, Tokens
from pusu.text.vocabulary import Vocabulary

SUBWORD_VIEW_COUNT = 2  # strength × shallow and rarity × shallow

_MAX_CACHE_VALUES = 1 << 20
_HASH_MULTIPLIER = 0x5851F42D4C957F2D

# The scratch array has the two columns of `append_cells`, a column of coefficients for each view, a vector of scores
# for each view, and a vector for the row. A vector is as long as a column.
_COEFFICIENTS, _SCORES, _ROW_SCORES = 2, 2 + SUBWORD_VIEW_COUNT, 2 + 2 * SUBWORD_VIEW_COUNT


class WordScoreCache(NamedTuple):
    """The summed subword scores of the first words of a vocabulary, each derived when it is first needed.

    A word's record is its epoch, its sum of squared strengths, and a score for each class. A new epoch makes all
    records stale, so any one-to-one map from ids to records stays valid when the counts change.
    """

    offsets: OutIds  # of each term's record; 0 if it has none
    records: OutFloats

    @classmethod
    def allocate(cls, vocabulary: Vocabulary, class_count: int) -> Self:
        size = class_count + 2
        word_ids = np.flatnonzero(vocabulary.get_term_types() == 0)[: _MAX_CACHE_VALUES // size]
        offsets = np.zeros(word_ids.max(initial=-1) + 1, np.int32)
        offsets[word_ids] = 1 + size * np.arange(len(word_ids))
        return cls(offsets, np.zeros(1 + size * len(word_ids) + LANES))


NO_CACHE = WordScoreCache(np.zeros(0, np.int32), np.zeros(0))


class SubwordBuffers(NamedTuple):
    """For the subwords of one row, which has fewer of them than bytes."""

    keys: OutInts
    ids: OutIds

    @classmethod
    def allocate(cls, byte_count: int) -> Self:
        return cls(np.empty(byte_count + 1, np.int64), np.empty(byte_count + 1, np.int32))


@inline
def _select_distinct_words(tokens: Tokens, row: int, terms: TermBuffers) -> int:
    """For each distinct spaced word, write its first token to `terms.ids` and its repeats to `terms.amounts`.

    `terms.ngram_ids[0]` has the word ids. The number of known tokens before each word goes to `terms.ngram_ids[1]`.
    """
    word_keys, ngram_ids, slots, indices, repeats, _ = terms
    first, last = tokens.document_offsets[row], tokens.document_offsets[row + 1]
    bits, word_count, position = 2, 0, 0
    while 1 << bits < 4 * (last - first):
        bits += 1
    for slot in range(1 << bits):
        slots[slot] = -1
    for index in range(first, last):
        if not tokens.flags[index] & IS_UNSPACED and tokens.starts[index + 1] - tokens.starts[index] > 1:
            slot = shift_right(word_keys[index] * _HASH_MULTIPLIER, 64 - bits)
            while slots[slot] >= 0 and word_keys[indices[slots[slot]]] != word_keys[index]:
                slot = slot + 1 & (1 << bits) - 1
            if slots[slot] < 0:
                slots[slot], indices[word_count], repeats[word_count] = word_count, index, 0
                ngram_ids[1, word_count], word_count = position, word_count + 1
            repeats[slots[slot]] += 1
        position += ngram_ids[0, index] >= 0
    return word_count


@inline
def _find_subwords(subwords: SubwordTable, tokens: Tokens, key_count: int, buffers: SubwordBuffers) -> None:
    """Write the ids of `buffers.keys` to `buffers.ids`, and replace each key with its header, which is 0 if unknown.

    Each stage prefetches for the next, so that the cache misses overlap.
    """
    (table, (headers, classes, counts)), (keys, ids) = subwords, buffers
    find_ids(table, keys, key_count, tokens.text, tokens.starts, False, ids)
    for index in range(key_count):
        prefetch(headers, ids[index])
    for index in range(key_count):
        header = headers[ids[index]] if 0 <= ids[index] < len(headers) else 0
        keys[index] = header
        prefetch(counts, header >> START_SHIFT)
        for line in range(1, 4):
            prefetch(counts, (header >> START_SHIFT) + line * LANES * (header & 1))
        prefetch(classes, header >> START_SHIFT & (header & 1) - 1)


@inline
def _flush_cells(scratch: OutFloats, stride: int, cell_count: int, view_count: int) -> None:
    apply_log(scratch, 0, 0, cell_count, SHALLOW_FACTOR)
    for view in range(view_count):
        for cell in range(cell_count):
            target = to_unsigned((_SCORES + view) * stride + get_cell_class(scratch, stride, cell))
            scratch[target] += scratch[to_unsigned((_COEFFICIENTS + view) * stride + cell)] * scratch[to_unsigned(cell)]


@inline
def _add_subword(
    storage: CountStorage,
    statistics: CorpusStatistics,
    header: int,
    excluded: ExcludedRow,
    strength_weight: float,
    rarity_weight: float,
    view_count: int,
    scratch: OutFloats,
    cell: int,
) -> tuple[int, float]:
    """Add a subword's two weighted views to the score vectors, or their sum to the first if `view_count` is 1.

    A sparse segment is added only by `_flush_cells`. Returns the number of pending cells, and the strength.
    """
    factors, class_count = statistics.rate_factors, len(statistics.shares)
    stride, first, is_dense = get_cell_stride(class_count), cell, is_vectorizable(header, class_count)
    if is_dense:
        total, rate_sum, square_sum = write_dense_rates(storage, header, excluded, factors, class_count, scratch, cell)
    else:
        cell, total, rate_sum, square_sum = append_cells(storage, header, excluded, factors, class_count, scratch, cell)
    total, strength = total * statistics.settings[COUNT_SCALE], compute_strength(rate_sum, square_sum, class_count)
    coefficient, rarity_coefficient = strength_weight * strength, rarity_weight * 2 / (total + 2)
    coefficient += rarity_coefficient if view_count == 1 else 0.0
    if is_dense:
        for index in range(0, class_count, LANES):
            logs = log(multiply_add(load_lanes(scratch, cell + index), SHALLOW_FACTOR, 1.0))
            for view in range(view_count):
                target = (_SCORES + view) * stride + index
                store_lanes(
                    scratch,
                    target,
                    multiply_add(logs, rarity_coefficient if view else coefficient, load_lanes(scratch, target)),
                )
        return cell, strength
    for index in range(first, cell, LANES):
        for view in range(view_count):
            lanes = load_lanes(factors, class_count) + (rarity_coefficient if view else coefficient)
            store_lanes(scratch, (_COEFFICIENTS + view) * stride + index, lanes)
    if cell >= MAX_PENDING_CELLS:
        _flush_cells(scratch, stride, cell, view_count)
        return 0, strength
    return cell, strength


@inline
def _clear_vector(scratch: OutFloats, start: int, statistics: CorpusStatistics) -> None:
    for index in range(0, len(statistics.shares), LANES):
        store_lanes(scratch, start + index, load_lanes(statistics.rate_factors, len(statistics.shares)))


@kernel
def add_subword_scores(
    subwords: SubwordTable,
    statistics: CorpusStatistics,
    cache: WordScoreCache,
    tokens: Tokens,
    terms: TermBuffers,
    weights: Floats,
    class_pairs: Ints,
    buffers: SubwordBuffers,
    scratch: OutFloats,
    log_odds: OutFloats,
    scores: OutFloats2,
) -> None:
    """Add the views × `weights` to `scores` (rows × classes). `terms` has the word keys and word ids of `tokens`.

    `class_pairs` is empty, or has two classes for each row. Each word's log odds for the first against the second then
    go to its first token in `log_odds`. Threads may share `cache`, as they write identical values.
    """
    (row_count, class_count), records, epoch = scores.shape, cache.records, statistics.settings[CURRENT_EPOCH]
    stride, key_ends = get_cell_stride(class_count), terms.positions
    word_scores, row_scores = _SCORES * stride, _ROW_SCORES * stride
    for row in range(row_count):
        word_count, key_count, square_sum = _select_distinct_words(tokens, row, terms), 0, 0.0
        for word in range(word_count):
            term = terms.ngram_ids[0, terms.ids[word]]
            terms.ngram_ids[2, word] = record = cache.offsets[term] if 0 <= term < len(cache.offsets) else 0
            for line in range(0, min(class_count + LANES, 4 * LANES), LANES):
                prefetch(records, record + line)
        for word in range(word_count):
            token, record = terms.ids[word], terms.ngram_ids[2, word]
            if record and records[record] == epoch:
                key_ends[word] = -1
            else:
                start, end = tokens.starts[token], tokens.starts[token + 1]
                key_ends[word] = key_count = write_subword_keys(tokens.text, start, end, buffers.keys, key_count)
        fence("acquire")
        if key_count:
            _find_subwords(subwords, tokens, key_count, buffers)
        _clear_vector(scratch, row_scores, statistics)
        key_start = 0
        for word in range(word_count):
            record = terms.ngram_ids[2, word]
            if key_ends[word] < 0:
                source, start, squares = records, record + 2, records[record + 1]
            else:
                source, start, squares, cell = scratch, word_scores, 0.0, 0
                _clear_vector(scratch, word_scores, statistics)
                for index in range(key_start, key_ends[word]):
                    if buffers.keys[index]:
                        cell, strength = _add_subword(
                            subwords.storage, statistics, buffers.keys[index], ExcludedRow(-1, 0.0, 1.0),
                            weights[0], weights[1], 1, scratch, cell,
                        )  # fmt: skip
                        squares += strength * strength
                _flush_cells(scratch, stride, cell, 1)
                key_start = key_ends[word]
                if record:
                    for index in range(class_count):
                        records[to_unsigned(record + 2 + index)] = scratch[to_unsigned(word_scores + index)]
                    records[record + 1] = squares
                    fence("release")
                    records[record] = epoch
            emphasis = compute_emphasis(terms.amounts[word], terms.ngram_ids[1, word])
            square_sum += emphasis * emphasis * squares
            for index in range(0, class_count, LANES):
                total = multiply_add(
                    load_lanes(source, start + index), emphasis, load_lanes(scratch, row_scores + index)
                )
                store_lanes(scratch, row_scores + index, total)
            if len(class_pairs):
                difference = source[start + class_pairs[2 * row]] - source[start + class_pairs[2 * row + 1]]
                log_odds[terms.ids[word]] = emphasis * difference
        if word_count:
            damping = compute_damping(square_sum)
            for index in range(class_count):
                scores[row, index] += damping * scratch[to_unsigned(row_scores + index)]
            for word in range(word_count if len(class_pairs) else 0):
                log_odds[terms.ids[word]] *= damping


@kernel
def compute_subword_views(
    subwords: SubwordTable,
    statistics: CorpusStatistics,
    tokens: Tokens,
    terms: TermBuffers,
    class_indices: Ints,
    excluded_weights: Floats,
    sizes: Ints,
    class_scales: Floats,
    increments: OutInts,
    buffers: SubwordBuffers,
    scratch: OutFloats,
    views: OutViews,
) -> None:
    """Fill `views` (views × rows × classes), with each row's `excluded_weights` subtracted from its subwords.

    `increments` has a zero for each subword. It is used for row << 32 | the sum of the increments of that row's words.
    """
    class_count, key_ends, long_document_terms = (
        views.shape[2],
        terms.positions,
        statistics.settings[LONG_DOCUMENT_TERMS],
    )
    stride = get_cell_stride(class_count)
    for row in range(len(class_indices)):
        word_count, key_count, square_sum, cell = _select_distinct_words(tokens, row, terms), 0, 0.0, 0
        for word in range(word_count):
            start, end = tokens.starts[terms.ids[word]], tokens.starts[terms.ids[word] + 1]
            key_ends[word] = key_count = write_subword_keys(tokens.text, start, end, buffers.keys, key_count)
        _find_subwords(subwords, tokens, key_count, buffers)
        for word in range(word_count):
            increment = int(compute_increment(terms.amounts[word], sizes[row], long_document_terms))
            for index in range(key_ends[word - 1] if word else 0, key_ends[word]):
                if buffers.keys[index]:
                    increments[buffers.ids[index]] = max(increments[buffers.ids[index]], row << 32) + increment
        for view in range(SUBWORD_VIEW_COUNT):
            _clear_vector(scratch, (_SCORES + view) * stride, statistics)
        for word in range(word_count):
            emphasis = compute_emphasis(terms.amounts[word], terms.ngram_ids[1, word])
            for index in range(key_ends[word - 1] if word else 0, key_ends[word]):
                if buffers.keys[index]:
                    count = excluded_weights[row] * (increments[buffers.ids[index]] & 0xFFFFFFFF)
                    cell, strength = _add_subword(
                        subwords.storage, statistics, buffers.keys[index],
                        ExcludedRow(class_indices[row], count, class_scales[row]), emphasis, emphasis,
                        SUBWORD_VIEW_COUNT, scratch, cell,
                    )  # fmt: skip
                    square_sum += (emphasis * strength) ** 2
        _flush_cells(scratch, stride, cell, SUBWORD_VIEW_COUNT)
        damping = compute_damping(square_sum)
        for view in range(SUBWORD_VIEW_COUNT):
            for index in range(class_count):
                views[view, row, index] = damping * scratch[to_unsigned((_SCORES + view) * stride + index)]
