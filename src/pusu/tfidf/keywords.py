"""Keywords: the words with the highest TF-IDF weight in a document or in a group of documents.

The corpus counts Chinese as characters and character bigrams, but a keyword is a dictionary word. Its document
frequency is that of its rarest bigram: exact for up to two characters, and a close upper bound for more.
"""

from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from pusu.counts.sparse_counts import SparseCounts
from pusu.data.batch import CsrMatrix, DictionaryColumn, StringColumn
from pusu.native.jit import Floats, Ids2, Ints, OutBytes, OutInts, inline, kernel
from pusu.text.function_words import is_function_word
from pusu.text.lexicon import HAN, Lexicon
from pusu.text.ngrams import TermBuffers
from pusu.text.tokenizer import IS_UNSPACED, Tokens
from pusu.text.vocabulary import UNKNOWN, Vocabulary
from pusu.tfidf.corpus import Corpus, count_terms
from pusu.tfidf.weights import Weighting

Keywords = list[tuple[str, float]]

_MIN_HAN_LEAD_BYTE = 0xE3
_MIN_LARGE_CORPUS = 100
"""With fewer documents than this, IDF alone does not keep function words from leading."""


class CandidateBuffers(NamedTuple):
    """Candidate c is text[starts[c]:starts[c + 1]]; document d has candidates bounds[d] to bounds[d + 1]."""

    text: OutBytes
    starts: OutInts
    document_frequency: OutInts  # by candidate
    bounds: OutInts
    lengths: OutInts  # word count, by document


class Candidates(NamedTuple):
    """Every occurrence of a word, or of an n-gram of up to `ngrams` words."""

    strings: StringColumn
    document_frequency: np.ndarray
    bounds: np.ndarray
    lengths: np.ndarray


def _insert_word_spaces(text: str, lexicon: Lexicon) -> str:
    """Surround each Chinese word with spaces. One jieba call for all Han sequences is faster than one for each."""
    parts = HAN.split(text)
    if han_sequences := parts[1::2]:
        parts[1::2] = " ".join(lexicon.cut_words("\n".join(han_sequences), False)).split("\n")
    return " ".join(parts)


def find_candidates(corpus: Corpus, texts: StringColumn) -> tuple[Candidates, TermBuffers]:
    """The candidates of `texts`, and buffers large enough to count them."""
    document_count, ngrams = len(texts.offsets) - 1, corpus.encoder.ngrams
    splits_characters = corpus.encoder.tokenizer.name == "unicode" and not texts.is_tokenized
    if splits_characters and texts.data.max(initial=0) >= _MIN_HAN_LEAD_BYTE:
        texts = StringColumn.from_texts(
            map(_insert_word_spaces, texts.list_texts(), repeat(corpus.encoder.tokenizer.lexicon))
        )
    tokens, buffers, layer_count = corpus.locate_terms(texts, ngrams)
    count = tokens.document_offsets.item(document_count)
    out = CandidateBuffers(
        np.empty((tokens.starts.item(count) + count) * ngrams * (ngrams + 1) // 2, np.uint8),
        np.empty(count * ngrams + 1, np.int64),
        np.empty(count * ngrams, np.int64),
        np.empty(document_count + 1, np.int64),
        np.empty(document_count, np.int64),
    )
    count = _write_candidates(tokens, buffers.ngram_ids, layer_count, ngrams, corpus.document_frequency, out)
    strings = StringColumn(out.starts[: count + 1], out.text[: out.starts[count]])
    return Candidates(strings, out.document_frequency[:count], out.bounds, out.lengths), buffers


def extract_keywords(corpus: Corpus, weighting: Weighting, texts: StringColumn, top: int) -> list[Keywords]:
    candidates, buffers = find_candidates(corpus, texts)
    ids = Vocabulary().encode_words(candidates.strings, True)
    # From here on, a word's id is the index of one of its occurrences.
    occurrences = np.empty(len(ids), np.int32)
    occurrences[ids] = np.arange(len(ids))
    buffers.ngram_ids[0, : len(ids)] = occurrences[ids]
    words = count_terms(candidates.bounds, 1, buffers, len(ids))
    idf = weighting.compute_idf(corpus.document_count, candidates.document_frequency)
    return _rank_keywords(words, candidates.lengths, idf, weighting, candidates.strings, top, corpus.document_count)


class GroupCounts:
    """Word counts per group of documents."""

    def __init__(self) -> None:
        self.group_indices: dict[Any, int] = {}
        self.vocabulary, self.counts, self.lengths = Vocabulary(), SparseCounts(), np.zeros(0, np.int64)

    def add_candidates(self, candidates: Candidates, groups: DictionaryColumn) -> None:
        groups = groups.take(slice(None))
        group_indices = groups.recode(
            [self.group_indices.setdefault(value, len(self.group_indices)) for value in groups.values]
        )
        ids = self.vocabulary.encode_words(candidates.strings, True)
        words = CsrMatrix(candidates.bounds, ids, np.ones(len(ids)), len(self.vocabulary))
        self.counts.count_rows(words, group_indices, np.ones(len(group_indices)), len(self.group_indices))
        self.lengths = np.pad(self.lengths, (0, len(self.group_indices) - len(self.lengths)))
        np.add.at(self.lengths, group_indices, candidates.lengths)

    def rank_keywords(self, weighting: Weighting, top: int) -> dict[Any, Keywords]:
        """Each group is one document, and the groups are the corpus."""
        if not self.group_indices:
            return {}
        entries, term_count, group_count = self.counts.list_entries(), len(self.vocabulary), len(self.group_indices)
        order = np.argsort(entries.classes, kind="stable")
        offsets = np.searchsorted(entries.classes[order], np.arange(group_count + 1))
        words = CsrMatrix(offsets, entries.ids[order], entries.counts[order], term_count)
        idf = weighting.compute_idf(group_count, np.bincount(entries.ids, minlength=term_count))
        ranked = _rank_keywords(
            words, self.lengths, idf, weighting, self.vocabulary.get_words(np.arange(term_count)), top, group_count
        )
        return dict(zip(self.group_indices, ranked, strict=True))


def _rank_keywords(
    words: CsrMatrix,
    lengths: np.ndarray,
    idf: np.ndarray,
    weighting: Weighting,
    strings: StringColumn,
    top: int,
    corpus_size: int,
) -> list[Keywords]:
    """The `top` words of each row: by weight, then by count, then in input order."""
    offsets, ids, weights, _ = words
    term_counts, sizes = weights.copy(), offsets[1:] - offsets[:-1]
    weighting.convert_counts(words, lengths, idf)
    bounds = np.concatenate([[0], np.minimum(sizes, top).cumsum()])
    top_entries = np.empty(bounds[-1], np.int64)
    text, ranks = strings.data.tobytes(), weights
    if corpus_size < _MIN_LARGE_CORPUS:
        ranks = weights - _find_function_words(text, strings.offsets, ids) * (2 * np.abs(weights).max(initial=0) + 1)
    _select_top(offsets, ranks, term_counts, bounds, top_entries)
    top_ids = ids[top_entries]
    spans = zip(strings.offsets[top_ids].tolist(), strings.offsets[1:][top_ids].tolist(), strict=True)
    top_words = [text[start:end].decode(errors="replace") for start, end in spans]
    keywords = list(zip(top_words, weights[top_entries].tolist(), strict=True))
    return [keywords[start:end] for start, end in pairwise(bounds.tolist())]


def _find_function_words(text: bytes, offsets: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """True for each of `ids` that is a function word, or an n-gram that starts or ends with one."""
    distinct_ids, indices = np.unique(ids, return_inverse=True)
    spans = zip(offsets[distinct_ids].tolist(), offsets[1:][distinct_ids].tolist(), strict=True)
    ngrams = (text[start:end].decode(errors="replace").split(" ") for start, end in spans)
    return np.array([is_function_word(words[0]) or is_function_word(words[-1]) for words in ngrams], bool)[indices]


@inline
def _ranks_lower(weights: Floats, term_counts: Floats, a: int, b: int) -> bool:
    if weights[a] != weights[b]:
        return weights[a] < weights[b]
    return term_counts[a] < term_counts[b] if term_counts[a] != term_counts[b] else a > b


@inline
def _sift_down(weights: Floats, term_counts: Floats, heap: OutInts, size: int, index: int, entry: int) -> None:
    """Insert `entry` into a min-heap, at `index` or below."""
    while 2 * index + 1 < size:
        child = 2 * index + 1
        child += child + 1 < size and _ranks_lower(weights, term_counts, heap[child + 1], heap[child])
        if _ranks_lower(weights, term_counts, entry, heap[child]):
            break
        heap[index], index = heap[child], child
    heap[index] = entry


@kernel
def _select_top(offsets: Ints, weights: Floats, term_counts: Floats, bounds: Ints, top_entries: OutInts) -> None:
    """Write the highest-ranked entries of document d, in descending order, to top_entries[bounds[d]:bounds[d + 1]]."""
    for document in range(len(bounds) - 1):
        heap, first = top_entries[bounds[document] : bounds[document + 1]], offsets[document]
        size = len(heap)
        for index in range(size - 1, -1, -1):
            _sift_down(weights, term_counts, heap, size, index, first + index)
        for entry in range(first + size, offsets[document + 1]):
            if _ranks_lower(weights, term_counts, heap[0], entry):
                _sift_down(weights, term_counts, heap, size, 0, entry)
        for last in range(size - 1, 0, -1):
            entry, heap[last] = heap[last], heap[0]
            _sift_down(weights, term_counts, heap, last, 0, entry)


@inline
def _continues_word(flags: OutBytes, index: int) -> bool:
    """Whether token `index` continues the previous word. A document's first token has AFTER_GAP, so it never does."""
    return flags[index] == IS_UNSPACED and flags[index - 1] & IS_UNSPACED != 0


@inline
def _is_ascii_symbol(tokens: Tokens, index: int) -> bool:
    """A single ASCII symbol, such as the > of a quoted reply, is never a keyword."""
    byte = tokens.text[tokens.starts[index]]
    return tokens.starts[index + 1] - tokens.starts[index] == 1 and not (0x30 <= byte <= 0x39 or 0x61 <= byte <= 0x7A)


@kernel
def _write_candidates(
    tokens: Tokens, ngram_ids: Ids2, layer_count: int, ngrams: int, document_frequency: Ints, out: CandidateBuffers
) -> int:
    """Write every candidate to `out`, and return their number."""
    text, starts, flags, bounds, _ = tokens
    count = size = 0
    for document in range(len(out.lengths)):
        out.bounds[document], out.lengths[document], last = count, 0, bounds[document + 1]
        for first in range(bounds[document], last):
            if _continues_word(flags, first):
                continue
            out.lengths[document] += 1
            end = first
            for _words in range(ngrams):
                if end == last or _is_ascii_symbol(tokens, end):
                    break
                end += 1
                while end < last and _continues_word(flags, end):
                    end += 1
                out.starts[count], min_frequency = size, 1 << 62
                layer = (layer_count if layer_count < end - first else end - first) - 1
                for index in range(first, end):
                    if index > first and not _continues_word(flags, index):
                        out.text[size] = 0x20
                        size += 1
                    for byte in range(starts[index], starts[index + 1]):
                        out.text[size] = text[byte]
                        size += 1
                    if index >= first + layer:
                        term = ngram_ids[layer, index]
                        frequency = 0 if term == UNKNOWN else document_frequency[term]
                        min_frequency = frequency if frequency < min_frequency else min_frequency
                out.document_frequency[count] = min_frequency
                count += 1
    out.bounds[len(out.lengths)], out.starts[count] = count, size
    return count
