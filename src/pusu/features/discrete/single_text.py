"""Prediction for one short text in a single kernel call, because call overhead exceeds the computation."""

import threading
from typing import Any, NamedTuple

import numpy as np

from pusu.counts.score_cache import METADATA_SIZE, SCALAR_IS_SCORE, SCALAR_IS_STRENGTH, ScoreCache, add_row_scores
from pusu.counts.sparse_counts import START_SHIFT, CountStorage
from pusu.features.base import SingleTextFunction
from pusu.features.discrete.event_models import derive_likelihoods
from pusu.features.discrete.subword_counts import SubwordTable
from pusu.features.discrete.subword_view import SUBWORD_VIEW_COUNT, SubwordBuffers, WordScoreCache, add_subword_scores
from pusu.features.discrete.term_cells import CorpusStatistics
from pusu.features.discrete.term_views import TERM_VIEW_COUNT, derive_term_scores, get_scratch_size
from pusu.features.discrete.text_lengths import add_length_scores
from pusu.native.intrinsics import prefetch
from pusu.native.jit import Bytes, OutFloats, OutFloats2, OutIds, OutInts, inline, kernel
from pusu.native.simd import LANES, allocate_aligned
from pusu.native.softmax import apply_softmax
from pusu.text.characters import CHARACTER_TABLE
from pusu.text.ngrams import EMPHASIS, OCCURRENCES, TERM_COUNTS, TermBuffers, TermEncoder, find_ngrams, gather_terms
from pusu.text.tokenizer import PADDING_BYTES, Tokens, split_tokens
from pusu.text.vocabulary import HashTable, compute_word_keys, find_ids

MAX_TEXT_BYTES = 1 << 14  # above this, call overhead is negligible

_BYTE, _PADDING = np.dtype(np.uint8), bytes(PADDING_BYTES)


class TextWorkspace(NamedTuple):
    tokens: Tokens
    terms: TermBuffers
    offsets: OutInts
    character_table: OutInts


class _ThreadState(threading.local):
    def __init__(self) -> None:
        tokens, terms = Tokens.allocate(MAX_TEXT_BYTES), TermBuffers.allocate(MAX_TEXT_BYTES)
        self._workspace = TextWorkspace(tokens, terms, np.zeros(2, np.int64), CHARACTER_TABLE)
        self.resize_buffers(0)

    def resize_buffers(self, class_count: int) -> tuple[TextWorkspace, np.ndarray, np.ndarray, np.ndarray]:
        """Set `buffers`: the workspace, the scores (1 × classes), the scratch array, and the one row of the scores."""
        scores = np.empty((1, class_count))
        self.buffers = self._workspace, scores, allocate_aligned(get_scratch_size(class_count)), scores[0]
        return self.buffers


_thread_state = _ThreadState()


def bind_kernel(
    predict: Any, encoder: TermEncoder, base_scores: np.ndarray, *arguments: Any
) -> SingleTextFunction | None:
    """A function of one text that calls `predict`, a kernel of this module, with `arguments` after `ngrams`.

    The function returns None if the text is too long, or needs Unicode normalization in Python.
    """
    if encoder.tokenizer.name == "jieba" or encoder.tokenizer.lexicon.stop_words:
        return None
    arguments = (encoder.vocabulary.table, encoder.tokenizer.rules, encoder.ngrams, *arguments)
    run_kernel, class_count = predict.unchecked, len(base_scores)

    def predict_text(text: str) -> list[float] | None:
        data = np.frombuffer(text.encode("utf-8", "replace") + _PADDING, _BYTE)
        workspace, scores, scratch, probabilities = _thread_state.buffers
        if len(probabilities) != class_count:
            workspace, scores, scratch, probabilities = _thread_state.resize_buffers(class_count)
        if len(data) <= MAX_TEXT_BYTES and run_kernel(data, workspace, base_scores, scores, scratch, *arguments):
            return probabilities.tolist()
        return None

    return predict_text


@inline
def _split_words(text: Bytes, workspace: TextWorkspace, rules: int) -> bool:
    """False if the text needs normalization."""
    tokens, offsets = workspace.tokens, workspace.offsets
    offsets[0], offsets[1] = 0, len(text) - PADDING_BYTES
    if split_tokens(text, offsets, workspace.character_table, rules, False, tokens):
        return False
    compute_word_keys(tokens.text, tokens.starts, tokens.document_offsets[1], workspace.terms.keys)
    return True


@inline
def _encode_terms(workspace: TextWorkspace, table: HashTable, ngrams: int, positional_layers: int, mode: int) -> int:
    """The number of ids written to `workspace.terms`."""
    tokens, terms = workspace.tokens, workspace.terms
    layer_count = find_ngrams(table, tokens, 1, ngrams, positional_layers, False, tokens.flags[:0], terms)
    return gather_terms(tokens.document_offsets, layer_count, positional_layers, mode, terms, workspace.offsets)


@inline
def _prefetch_terms(storage: CountStorage, cache: ScoreCache, keys: OutInts, ids: OutIds) -> None:
    """A batch prefetches for later rows. One text has none, so its cache misses must overlap each other."""
    for term in ids:
        prefetch(cache.metadata, METADATA_SIZE * term)
        prefetch(storage.headers, term)
        prefetch(keys, term)
    for term in ids:
        start = storage.headers[term] >> START_SHIFT if 0 <= term < len(storage.headers) else 0
        for line in range(3):
            prefetch(cache.values, start + line * LANES)


@kernel
def predict_textbook(
    text: Bytes,
    workspace: TextWorkspace,
    base_scores: OutFloats,
    scores: OutFloats2,
    scratch: OutFloats,
    table: HashTable,
    rules: int,
    ngrams: int,
    scores_repeats: bool,
    storage: CountStorage,
    cache: ScoreCache,
    vectors: OutFloats2,
    settings: OutFloats,
    alphas: OutFloats,
    class_counts: OutFloats,
) -> bool:
    if not _split_words(text, workspace, rules):
        return False
    id_count = _encode_terms(workspace, table, ngrams, 0, OCCURRENCES if scores_repeats else TERM_COUNTS)
    ids, amounts, buffer = workspace.terms.ids, workspace.terms.amounts, scratch[: len(base_scores) + LANES]
    for index in range(id_count):
        amounts[index] = 1
    derive_likelihoods(storage, cache, ids[:id_count], settings, alphas, class_counts)
    for class_index in range(len(base_scores)):
        scores[0, class_index] = base_scores[class_index]
    add_row_scores(storage, cache, workspace.offsets, ids, amounts, vectors, SCALAR_IS_SCORE, buffer, scores)
    apply_softmax(scores, False)
    return True


@kernel
def predict_stacked(
    text: Bytes,
    workspace: TextWorkspace,
    base_scores: OutFloats,
    scores: OutFloats2,
    scratch: OutFloats,
    table: HashTable,
    rules: int,
    ngrams: int,
    positional_layers: int,
    storage: CountStorage,
    cache: ScoreCache,
    vectors: OutFloats2,
    statistics: CorpusStatistics,
    view_weights: OutFloats,
    subwords: SubwordTable,
    word_cache: WordScoreCache,
    length_storage: CountStorage,
    length_rate_factors: OutFloats,
) -> bool:
    if not _split_words(text, workspace, rules):
        return False
    for class_index in range(len(base_scores)):
        scores[0, class_index] = base_scores[class_index]
    tokens, terms, no_indices, no_floats = workspace.tokens, workspace.terms, workspace.offsets[:0], scratch[:0]
    word_ids, token_count = terms.ngram_ids[0], tokens.document_offsets[1]
    find_ids(table, terms.keys, token_count, tokens.text, tokens.starts, False, word_ids)
    _prefetch_terms(storage, cache, statistics.keys, word_ids[:token_count])
    # The workspace has room for MAX_TEXT_BYTES documents, so there are unused elements for the subword keys.
    buffers = SubwordBuffers(tokens.document_offsets[2:], terms.ngram_ids[3])
    add_subword_scores(
        subwords, statistics, word_cache, tokens, terms, view_weights[TERM_VIEW_COUNT:], no_indices, buffers, scratch,
        no_floats, scores,
    )  # fmt: skip
    add_length_scores(
        length_storage, length_rate_factors, tokens, word_ids, tokens.flags[:0],
        view_weights[TERM_VIEW_COUNT + SUBWORD_VIEW_COUNT :], no_indices, no_floats, no_floats, scratch, scores,
    )  # fmt: skip
    id_count = _encode_terms(workspace, table, ngrams, positional_layers, EMPHASIS)
    ids, amounts, buffer = workspace.terms.ids, workspace.terms.amounts, scratch[: len(base_scores) + LANES]
    _prefetch_terms(storage, cache, statistics.keys, ids[:id_count])
    derive_term_scores(storage, statistics, cache, ids[:id_count], view_weights, scratch)
    add_row_scores(storage, cache, workspace.offsets, ids, amounts, vectors, SCALAR_IS_STRENGTH, buffer, scores)
    apply_softmax(scores, False)
    return True
