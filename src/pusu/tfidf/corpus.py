"""Corpus statistics: the document count, and each term's document frequency."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from pusu.data.batch import CsrMatrix, FeatureBatch, StringColumn
from pusu.data.cells import convert_to_list, get_string_buffers, take_cells, view_values, wrap_string_buffers
from pusu.data.column_index import ColumnIndex
from pusu.data.dataset import BatchTask, Dataset
from pusu.data.schema import Schema
from pusu.errors import DataError
from pusu.formatting import format_names
from pusu.messages import Message, Parameter
from pusu.native.arrays import grow_array
from pusu.native.jit import Bytes, Ids, Ints, OutIds, OutIds2, OutInts, kernel
from pusu.native.threads import OrderedLock
from pusu.text.lexicon import NO_LEXICON, Lexicon
from pusu.text.ngrams import ADMIT_ALL, TERM_COUNTS, TermBuffers, TermEncoder, find_ngrams, gather_terms
from pusu.text.segmentation import is_unspaced
from pusu.text.tokenizer import Tokenizer, Tokens
from pusu.text.vocabulary import PAIR, TRIPLE, UNKNOWN, Vocabulary, compute_word_keys, find_ids
from pusu.tfidf.weights import Weighting

_SAMPLE_ROWS = 200
_WORD_PATTERN = re.compile(r"(?<![a-z\d-])[a-z]+(?![a-z\d-])|[^\W\d\x00-\x7f]+", re.IGNORECASE)


class DocumentColumn(NamedTuple):
    """One column of a dataset, read as text."""

    dataset: Dataset
    column: str

    @classmethod
    def from_input(cls, X: Any, groups: Any = None) -> DocumentColumn:
        if isinstance(X, cls):
            return X
        if isinstance(X, str | bytes):
            raise DataError("X is one string.\nGive a list of strings, one for each document.")
        dataset = Dataset.from_memory(X, groups)
        if len(columns := dataset.columns) != 1:
            raise DataError(
                t"X has the columns {format_names(columns)}, but TF-IDF reads one.\nGive the column of text."
            )
        return cls(dataset, columns[0])

    @classmethod
    def from_dataset(cls, dataset: Dataset, column: str | None) -> DocumentColumn:
        """The column named `column`; by default the only one, or "text", or the one with the most letters."""
        index = ColumnIndex(dataset.columns, "named")
        source_name = dataset.source.name if dataset.source else Message("The table")
        if not index.width:
            raise DataError(t"{source_name} has no column but the one to group by.\nOmit {Parameter('by')}.")
        if column is not None:
            return cls(dataset, index.require_column(column, source_name, Message("to take keywords from")))
        if default_column := index.names[0] if index.width == 1 else index.find_column("text"):
            return cls(dataset, default_column)
        sample = dataset.draw_sample(_SAMPLE_ROWS, validate_target=False)
        letter_counts = {name: _count_letter_bytes(convert_to_list(sample.get_cells(name))) for name in index.names}
        if not any(letter_counts.values()):
            raise DataError(
                t"{source_name} has no column of text.\n"
                t"Name one with {Parameter('column')}. {index.suggest_columns('text')}"
            )
        return cls(dataset, max(letter_counts, key=letter_counts.__getitem__))

    def iterate_tasks(self) -> Iterator[BatchTask]:
        """HTML and mail are decoded in files. Texts in memory are used as given, as scikit-learn does."""
        settings = {} if self.dataset.source else {self.column: {"is_plain": True}}
        return self.dataset.iterate_tasks(Schema({self.column: "text"}, dict(settings)))

    def get_texts(self, batch: FeatureBatch) -> StringColumn:
        return batch.texts[self.column]


def _count_letter_bytes(cells: list[Any]) -> int:
    """Counts only distinct cells, so that a category scores low, and skips words that contain digits, as IDs do."""
    texts = {str(cell)[:1000] for cell in cells if isinstance(cell, str | list)}
    return sum(len(word.encode()) for text in texts for word in _WORD_PATTERN.findall(text))


class TermCounts(NamedTuple):
    """The term counts of a batch of documents."""

    terms: CsrMatrix  # documents × terms
    lengths: np.ndarray  # in tokens, including unknown ones


class _WholeDocumentEncoder(TermEncoder):
    excerpts_long_documents = False


class Corpus:
    def __init__(self, tokenizer: str, ngrams: int, lexicon: Lexicon = NO_LEXICON) -> None:
        self.encoder = _WholeDocumentEncoder(Tokenizer(tokenizer, lexicon=lexicon), ngrams)
        self.document_count = 0
        self.document_frequency = np.zeros(0, np.int64)  # by term id; longer than the vocabulary
        self.has_character_tokens = tokenizer == "unicode"  # unspaced scripts are split into characters
        self._idf_cache: dict[str, np.ndarray] = {}

    @property
    def term_count(self) -> int:
        return len(self.encoder.vocabulary)

    def add_documents(self, texts: StringColumn, lock: OrderedLock) -> TermCounts:
        """Add `texts` to the statistics. The result is valid until this thread next encodes text."""
        tokens, buffers, layer_count = self.encoder.locate_terms(texts, lock)
        counts = _create_term_counts(
            tokens.document_offsets[: len(texts.offsets)], layer_count, buffers, self.term_count
        )
        with lock:
            self._register_documents(len(counts.lengths))
            _increment_frequencies(counts.terms.ids, self.document_frequency)
            self.has_character_tokens &= not texts.is_tokenized
        return counts

    def add_corpus(self, other: Corpus) -> None:
        ids = self.encoder.vocabulary.merge_terms(other.encoder.vocabulary, np.ones(other.term_count, bool))
        self._register_documents(other.document_count)
        self.document_frequency[ids] += other.document_frequency[: other.term_count]
        self.has_character_tokens &= other.has_character_tokens

    def _register_documents(self, document_count: int) -> None:
        if len(self.document_frequency) < self.term_count:
            self.document_frequency = grow_array(self.document_frequency, self.term_count)
        self.document_count += document_count
        self.__dict__.pop("column_indices", None)
        self._idf_cache = {}

    def compute_idf(self, weighting: Weighting) -> np.ndarray:
        """The IDF of each term, by id."""
        if weighting.idf not in self._idf_cache:
            frequencies = self.document_frequency[: self.term_count]
            self._idf_cache[weighting.idf] = weighting.compute_idf(self.document_count, frequencies)
        return self._idf_cache[weighting.idf]

    def locate_terms(self, texts: StringColumn, capacity_factor: int = 1) -> tuple[Tokens, TermBuffers, int]:
        """Like TermEncoder.locate_terms, but unknown tokens keep their positions, so no n-gram spans one.

        The buffers hold `capacity_factor` times the token count.
        """
        tokens, document_count = self.encoder.tokenizer(texts), len(texts.offsets) - 1
        count, table = tokens.document_offsets.item(document_count), self.encoder.vocabulary.table
        buffers, words = TermBuffers.allocate(capacity_factor * count), np.empty(count, np.int32)
        compute_word_keys(tokens.text, tokens.starts, count, buffers.keys)
        find_ids(table, buffers.keys, count, tokens.text, tokens.starts, False, words)
        flags, bounds = tokens.flags[:count].copy(), tokens.document_offsets[: document_count + 1].copy()
        known_tokens = tokens._replace(flags=flags, document_offsets=bounds)
        layer_count = find_ngrams(
            table, known_tokens, document_count, self.encoder.ngrams, 0, False, ADMIT_ALL, buffers
        )
        if (known_count := known_tokens.document_offsets.item(document_count)) < count:
            _restore_positions(words, known_count, layer_count, buffers.ngram_ids)
        return tokens, buffers, layer_count

    def count_known_terms(self, texts: StringColumn) -> TermCounts:
        """The counts of the known terms in `texts`. The statistics do not change."""
        tokens, buffers, layer_count = self.locate_terms(texts)
        return _create_term_counts(tokens.document_offsets[: len(texts.offsets)], layer_count, buffers, self.term_count)

    @cached_property
    def column_indices(self) -> np.ndarray:
        """The matrix column of each term id: its rank in lexicographic order."""
        columns = np.empty(self.term_count, np.int32)
        columns[_argsort_strings(self.format_terms())] = np.arange(self.term_count)
        return columns

    def format_terms(self) -> pa.Array:
        """The text of each term, by id. Tokens are joined by spaces, except characters of an unspaced script."""
        vocabulary = self.encoder.vocabulary
        term_types = vocabulary.get_term_types()
        ids = np.flatnonzero(term_types == 0)
        words = vocabulary.get_words(ids)
        names = wrap_string_buffers(words.offsets, words.data)
        if len(ids) == self.term_count:
            return names
        name_indices = np.empty(self.term_count, np.int64)
        unspaced = np.zeros(self.term_count, bool)  # whether a term's last token is in an unspaced script
        name_indices[ids] = np.arange(len(ids))
        if self.has_character_tokens:
            multibyte = np.flatnonzero(words.data[words.offsets[:-1]] >= 0xE0)
            unspaced[ids[multibyte]] = [is_unspaced(word[0]) for word in words.take(multibyte).list_texts()]
        separators = wrap_string_buffers(*StringColumn.from_texts([" ", ""])[:2])
        for term_type in (PAIR, TRIPLE):
            ids = np.flatnonzero(term_types == term_type)
            left, right = vocabulary.get_parts(ids)
            parts = (
                take_cells(names, name_indices[left]),
                take_cells(names, name_indices[right]),
                take_cells(separators, unspaced[left] & unspaced[right]),
            )
            name_indices[ids], unspaced[ids] = np.arange(len(ids)) + len(names), unspaced[right]
            names = pa.concat_arrays([names, pc.binary_join_element_wise(*parts)])
        return take_cells(names, name_indices)

    def __getstate__(self) -> dict[str, Any]:
        arrays, order = self.encoder.vocabulary.to_arrays()
        settings = self.encoder.tokenizer.name, self.encoder.ngrams, self.document_count, self.has_character_tokens
        return {
            "settings": settings,
            "terms": arrays,
            "holding": self.document_frequency[order],
            "lexicon": self.encoder.tokenizer.lexicon,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        tokenizer, ngrams, self.document_count, self.has_character_tokens = state["settings"]
        self.encoder = _WholeDocumentEncoder(
            Tokenizer(tokenizer, lexicon=state.get("lexicon", NO_LEXICON)),
            ngrams,
            vocabulary=Vocabulary.from_arrays(state["terms"]),
        )
        self.document_frequency, self._idf_cache = state["holding"].copy(), {}


def count_terms(bounds: np.ndarray, layer_count: int, buffers: TermBuffers, term_count: int) -> CsrMatrix:
    """Each document's distinct terms and their counts, in order of first occurrence, from `buffers.ngram_ids`."""
    offsets = np.empty(len(bounds), np.int64)
    size = gather_terms(bounds, layer_count, 0, TERM_COUNTS, buffers, offsets)
    return CsrMatrix(offsets, buffers.ids[:size], buffers.amounts[:size], term_count)


def _create_term_counts(bounds: np.ndarray, layer_count: int, buffers: TermBuffers, term_count: int) -> TermCounts:
    return TermCounts(count_terms(bounds, layer_count, buffers, term_count), bounds[1:] - bounds[:-1])


def _argsort_strings(names: pa.Array) -> np.ndarray:
    """Sort by the first eight UTF-8 bytes as integers, which is faster, and compare strings only to break ties."""
    offsets, data = get_string_buffers(names)
    prefixes = np.empty(len(names), np.int64)
    _read_prefixes(offsets, data, prefixes)
    order = prefixes.view(np.uint64).argsort()
    is_tie = np.diff(prefixes[order]) == 0
    tied = np.flatnonzero(np.append(is_tie, False) | np.append(False, is_tie)) if is_tie.any() else order[:0]
    order[tied] = order[tied][view_values(pc.sort_indices(take_cells(names, order[tied])), np.int64)]
    return order


@kernel
def _read_prefixes(offsets: Ints, data: Bytes, prefixes: OutInts) -> None:
    for name in range(len(prefixes)):
        prefix = 0
        for index in range(offsets[name], offsets[name] + 8):
            prefix = prefix << 8 | (data[index] if index < offsets[name + 1] else 0)
        prefixes[name] = prefix


@kernel
def _increment_frequencies(ids: Ids, document_frequency: OutInts) -> None:
    for index in range(len(ids)):
        document_frequency[np.uint64(ids[index])] += 1


@kernel
def map_ids(ids: Ids, columns: Ids, out: OutIds) -> None:
    """out = columns[ids], without the int64 copy of `ids` that numpy.take makes."""
    for index in range(len(ids)):
        out[index] = columns[np.uint64(ids[index])]


@kernel
def _restore_positions(words: Ids, known_count: int, layer_count: int, ngram_ids: OutIds2) -> None:
    """Move the n-grams of the `known_count` known tokens back to their positions among all the `words`."""
    for index in range(len(words) - 1, -1, -1):
        is_known = words[index] != UNKNOWN
        known_count -= is_known
        for layer in range(layer_count):
            is_known = is_known and index >= layer and words[index - layer] != UNKNOWN
            ngram_ids[layer, index] = ngram_ids[layer, known_count] if is_known else UNKNOWN
