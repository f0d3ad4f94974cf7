"""Seeded synthetic text with the statistics that determine a text classifier's speed."""

import importlib.util
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

_WORDS_PER_CHUNK = 500_000
_ENGLISH_LETTERS = "etaoinshrdlcumwfgypbvkjxqz"
_THAI_LETTERS = "านรอกเง่มยว้ัลดีทตสิบะปหคแจพขชใุ็ไโืูำ์ึถผซศณธญษภฟฉฝฐ"
# The separator after a word: within a clause, at the end of a clause, at the end of a sentence.
_SEPARATORS = {"english": [" ", ", ", ". "], "chinese": ["", "，", "。"], "thai": ["", " ", " "]}
_SEPARATOR_PROBABILITIES = np.array([0.87, 0.07, 0.06])
_COLLOCATION_PROBABILITY = 0.6
_TOPIC_WORD_PROBABILITY = 0.12
_OFF_TOPIC_PROBABILITY = 0.1


@dataclass(frozen=True)
class Corpus:
    """Labelled documents: `megabytes` of UTF-8 text, or exactly `row_count` documents if that is given."""

    language: str = "english"
    megabytes: float = 100
    mean_length: int = 60
    """The mean number of words in a document."""
    class_count: int = 20
    vocabulary_size: int = 200_000
    row_count: int = 0
    seed: int = 0

    @property
    def name(self) -> str:
        return "-".join(f"{value:g}" if isinstance(value, float) else str(value) for value in astuple(self))

    def iterate_chunks(self) -> Iterator[pa.Table]:
        """Tables of `text` and `label`, a few megabytes each."""
        rng = np.random.default_rng(self.seed)
        if self.row_count:
            yield self._generate_documents(rng, self.row_count)
            return
        remaining_bytes = int(self.megabytes * 1e6)
        while remaining_bytes > 0:
            chunk = self._generate_documents(
                rng, max(1, min(_WORDS_PER_CHUNK, remaining_bytes // 3) // self.mean_length)
            )
            ends = _get_offsets(chunk["text"].chunk(0))[1:]
            yield chunk.slice(0, np.searchsorted(ends, remaining_bytes) + 1)
            remaining_bytes -= int(ends[-1])

    def _generate_documents(self, rng: np.random.Generator, row_count: int) -> pa.Table:
        labels = _sample_zipf(rng.random(row_count), self.class_count, offset=self.class_count / 2)
        topics = np.where(rng.random(row_count) < _OFF_TOPIC_PROBABILITY, rng.permutation(labels), labels)
        lengths = np.ceil(rng.gamma(3, self.mean_length / 3, row_count)).astype(np.int64)
        bounds = np.concatenate([[0], lengths.cumsum()])
        ranks = self._sample_word_ranks(rng, np.repeat(topics, lengths))

        separators = np.searchsorted(_SEPARATOR_PROBABILITIES.cumsum()[:-1], rng.random(len(ranks)))
        separators[bounds[1:] - 1] = 2
        strings = _create_word_table(self.language, self.vocabulary_size)
        tokens = strings.take(np.column_stack([ranks, self.vocabulary_size + separators]).ravel())
        starts = _get_offsets(tokens)[::2]
        data = np.frombuffer(tokens.buffers()[2], np.uint8).copy()
        if self.language == "english":
            data[starts[:-1][np.roll(separators, 1) == 2]] -= ord("a") - ord("A")
        names = pa.array([f"topic{c}" for c in range(self.class_count)])
        return pa.table({"text": _create_string_array(starts[bounds], data), "label": names.take(labels)})

    def _sample_word_ranks(self, rng: np.random.Generator, topics: np.ndarray) -> np.ndarray:
        """Each word's rank in the vocabulary, given the topic of its document."""
        size = len(topics)
        ranks = _sample_zipf(rng.random(size), self.vocabulary_size)

        draws = rng.random(size)
        topic_indices = np.flatnonzero(draws < _TOPIC_WORD_PROBABILITY)
        choice = _sample_zipf(rng.random(len(topic_indices)), 300)
        ranks[topic_indices] = _sample_zipf(
            _hash_to_unit_interval(-1 - topics[topic_indices], choice), self.vocabulary_size, offset=200
        )

        # A collocation is drawn from 30 successors of the previous word, which may be a collocation itself.
        is_collocation = np.append(draws > 1 - _COLLOCATION_PROBABILITY, False)
        resolved = np.flatnonzero(~is_collocation[:-1])
        while len(resolved := resolved[is_collocation[resolved + 1]] + 1):
            choice = _sample_zipf(rng.random(len(resolved)), 30, offset=0.3)
            ranks[resolved] = _sample_zipf(_hash_to_unit_interval(ranks[resolved - 1], choice), self.vocabulary_size)
        return ranks


def _sample_zipf(uniform: np.ndarray, size: int, offset: float = 1.5) -> np.ndarray:
    """Ranks below `size` with P(rank) ∝ 1 / (rank + offset), by inverse transform sampling."""
    ranks = offset * np.expm1(uniform * np.log1p(size / offset))
    return np.minimum(ranks.astype(np.int64), size - 1)


def _hash_to_unit_interval(key: np.ndarray, choice: np.ndarray) -> np.ndarray:
    """A deterministic pseudorandom number in [0, 1) for each pair of `key` and `choice`."""
    bits = (key * 1009 + choice + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return (bits >> np.uint64(11)) / 2.0**53


@lru_cache(maxsize=1)
def _create_word_table(language: str, vocabulary_size: int) -> pa.Array:
    """The words in descending order of frequency, followed by the separators."""
    words = _load_jieba_words(vocabulary_size) if language == "chinese" else _generate_words(language, vocabulary_size)
    return pa.concat_arrays([words, pa.array(_SEPARATORS[language])])


def _generate_words(language: str, vocabulary_size: int) -> pa.Array:
    rng = np.random.default_rng(0)
    alphabet = _ENGLISH_LETTERS if language == "english" else _THAI_LETTERS
    letters = np.frombuffer(alphabet.encode(), np.uint8).reshape(len(alphabet), -1)
    # Rarer words are longer, as in any language.
    lengths = 2 + rng.poisson(0.43 * np.log(np.arange(1, vocabulary_size + 1)))
    letter_table = letters[_sample_zipf(np.arange(256) / 256, len(alphabet), offset=5)]
    data = letter_table[rng.integers(256, size=lengths.sum(), dtype=np.uint8)]
    return _create_string_array(np.concatenate([[0], lengths.cumsum()]) * letters.shape[1], data.ravel())


def _load_jieba_words(vocabulary_size: int) -> pa.Array:
    # Real words, because a segmenter takes a much slower path through synthetic ones.
    dictionary = Path(importlib.util.find_spec("jieba").origin).with_name("dict.txt")
    entries = [line.split() for line in dictionary.read_text(encoding="utf-8").splitlines()]
    entries.sort(key=lambda entry: -int(entry[1]))
    return pa.array([entry[0] for entry in entries[:vocabulary_size]])


def _get_offsets(strings: pa.Array) -> np.ndarray:
    return np.frombuffer(strings.buffers()[1], np.int32, len(strings) + 1)


def _create_string_array(offsets: np.ndarray, data: np.ndarray) -> pa.Array:
    buffers = pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)
    return pa.StringArray.from_buffers(len(offsets) - 1, *buffers)
