"""A collision-free mapping from terms to ids. A term is a word, or a join of an earlier term and a word."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from pusu.data.batch import StringColumn
from pusu.errors import DataError
from pusu.messages import Parameter
from pusu.native.arrays import adopt_array, downcast_array, grow_array, iterate_chunks, require_valid, validate_array
from pusu.text.hash_table import (
    ID_MASK,
    JOIN,
    LONG_FLAG,
    PAYLOAD_MASK,
    TERM_TYPE_COUNT,
    UNKNOWN,
    HashTable,
    compute_word_keys,
    delete_slots,
    find_ids,
    find_references,
    insert_slots,
    is_valid_table,
)

# The prefix terms join a document's first word to itself (FIRST_WORD), or to one of the next few words (PREFIX_PAIR).
# SUFFIX_WORD joins one of the last few words to itself.
PAIR, TRIPLE, FIRST_WORD, PREFIX_PAIR, SUFFIX_WORD = range(1, 6)

MIN_MAPPED_TERMS = 1 << 20
"""From this size up, a model file stores the hash table itself. That is larger, but loads without being rebuilt."""

_NO_TEXT = np.zeros(0, np.uint8), np.zeros(0, np.int64)


class Vocabulary:
    def __init__(self) -> None:
        self.table = HashTable(*(np.zeros(size, np.int64) for size in (64, 16, 16, 2)))

    def __len__(self) -> int:
        return self.table.sizes_used.item(0)

    def reserve(self, term_count: int, size: int = 0) -> None:
        """Reserve capacity for `term_count` new terms whose words total `size` bytes."""
        slots, keys, long_words, sizes_used = self.table
        term_count += sizes_used.item(0)
        size = sizes_used.item(1) + 3 * size // 8 + 2  # a long word has at least eight bytes
        if term_count <= len(keys) and size <= len(long_words) and 3 * term_count <= len(slots):
            return
        if term_count > ID_MASK:
            raise DataError(
                t"The vocabulary exceeds its limit of {ID_MASK:,} terms.\nTrain with {Parameter('ngrams', 1)}."
            )
        if 3 * term_count > len(slots):
            slots = np.zeros(_get_slot_count(term_count), np.int64)
            if sizes_used[0]:
                insert_slots(self.table.slots, slots)
        keys = keys if term_count <= len(keys) else grow_array(keys, term_count)
        self.table = HashTable(
            slots, keys, long_words if size <= len(long_words) else grow_array(long_words, size), sizes_used
        )

    def get_term_types(self, ids: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.table.keys[: len(self)].view(np.int8)[7::8][ids] >> 4 & TERM_TYPE_COUNT - 1

    def get_parts(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The left and right ids of each join in `ids`."""
        keys = self.table.keys[ids]
        return keys >> 30 & ID_MASK, keys & ID_MASK

    def include_parts(self, selected: np.ndarray) -> np.ndarray:
        """A copy of the mask `selected` that also selects, recursively, the parts of each selected join."""
        selected = selected.copy()
        joins = np.flatnonzero(selected & (self.get_term_types() > 0))
        while len(joins):
            left, right = self.get_parts(joins)
            selected[left] = selected[right] = True
            joins = left[self.get_term_types(left) > 0]
        return selected

    def get_words(self, ids: np.ndarray) -> StringColumn:
        """The text of `ids`, which must all be words."""
        keys, long_words = self.table.keys[ids], self.table.long_words
        is_long = keys & LONG_FLAG > 0
        starts, sizes = np.arange(len(ids)), keys >> 56
        long_indices = keys[is_long] & PAYLOAD_MASK
        starts[is_long], sizes[is_long] = long_indices + 1, long_words[long_indices]
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        index = np.repeat(8 * starts - offsets[:-1], sizes) + np.arange(offsets[-1])
        data, is_long_byte = keys.view(np.uint8).take(index, mode="clip"), is_long.repeat(sizes)
        data[is_long_byte] = long_words.view(np.uint8)[index[is_long_byte]]
        return StringColumn(offsets, data)

    def is_ascii(self) -> bool:
        return bool(self.get_words(np.flatnonzero(self.get_term_types() == 0)).data.max(initial=0) < 0x80)

    def get_tokens(self, term: int) -> tuple[str, ...]:
        """The words of one term."""
        key = self.table.keys.item(term)
        if key < 0:
            return self.get_tokens(key >> 30 & ID_MASK) + self.get_tokens(key & ID_MASK)
        if key & LONG_FLAG:
            long_words = self.table.long_words[key & PAYLOAD_MASK :]
            utf8 = long_words[1:].view(np.uint8)[: long_words[0]].tobytes()
        else:
            utf8 = key.to_bytes(8, "little")[: key >> 56]
        return (utf8.decode(errors="replace"),)

    def encode_words(self, words: StringColumn, add_unknown: bool) -> np.ndarray:
        """The id of each word. A new word gets a new id if `add_unknown`, and UNKNOWN otherwise."""
        text, keys = _hash_words(words)
        return self._encode_keys(keys, text, words.offsets, add_unknown)

    def encode_joins(self, term_type: int, left: np.ndarray, right: np.ndarray, add_unknown: bool) -> np.ndarray:
        keys = JOIN | term_type << 60 | left.astype(np.int64, copy=False) << 30 | right
        return self.encode_keys(keys, add_unknown)

    def find_words(self, keys: np.ndarray, text: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """The id, or UNKNOWN, of each word whose key is in `keys`. Word i starts at text[starts[i]]."""
        return self._encode_keys(keys, text, starts, False)

    def encode_keys(self, keys: np.ndarray, add_unknown: bool) -> np.ndarray:
        """For keys that hold all of their term: those of joins and of short words."""
        return self._encode_keys(keys, *_NO_TEXT, add_unknown)

    def _encode_keys(self, keys: np.ndarray, text: np.ndarray, starts: np.ndarray, add_unknown: bool) -> np.ndarray:
        if add_unknown:
            self.reserve(len(keys), len(text))
        ids = np.empty(len(keys), np.int32)
        if len(keys):
            find_ids(self.table, keys, len(keys), text, starts, add_unknown, ids)
        return ids

    def merge_terms(self, other: Vocabulary, selected: np.ndarray, add_unknown: bool = True) -> np.ndarray:
        """Add the terms of `other` that the mask `selected` selects. Returns the map from its ids to this one's."""
        selected, term_types = other.include_parts(selected), other.get_term_types()
        ids = np.full(len(other), UNKNOWN, np.int32)
        words = np.flatnonzero(selected & (term_types == 0))
        ids[words] = self.encode_words(other.get_words(words), add_unknown)
        for term_type in range(1, term_types.max(initial=0) + 1):  # a join's parts have lower term types
            joins = np.flatnonzero(selected & (term_types == term_type))
            left, right = other.get_parts(joins)
            ids[joins] = self.encode_joins(term_type, ids[left], ids[right], add_unknown)
        return ids

    def remove_terms(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Delete the distinct `ids`, except any that is a part of a remaining join. Leaves no trace of their text.

        Ids stay contiguous: the highest remaining ones move into the gaps. Returns their old ids and their new ids.
        """
        slots, keys, long_words, sizes_used = self.table
        while len(joins := np.setdiff1d(self._find_references(ids), ids, assume_unique=True)):
            ids = np.setdiff1d(ids, self.get_parts(joins))
        size = len(self) - len(ids)
        targets, sources = ids[ids < size], np.setdiff1d(np.arange(size, len(self)), ids, assume_unique=True)
        # A join's key contains the ids of its parts.
        changed = np.union1d(sources, np.setdiff1d(self._find_references(sources), ids, assume_unique=True))
        pairs = self._detach_terms(np.concatenate([changed, ids]).astype(np.int32))[: len(changed)]
        for offset in (keys[ids][keys[ids] >> 59 == 1] & PAYLOAD_MASK).tolist():
            long_words[offset : offset + 1 + (long_words[offset] + 7) // 8] = 0
        new_ids = np.zeros(len(ids) + 1, np.int64)
        new_ids[sources - size] = targets

        def map_ids(old_ids: np.ndarray) -> np.ndarray:
            return np.where(old_ids < size, old_ids, new_ids.take(old_ids - size, mode="clip"))

        joins = changed[is_join := keys[changed] < 0]
        left, right = map(map_ids, self.get_parts(joins))
        pairs[is_join, 0] = keys[joins] = keys[joins] >> 60 << 60 | left << 30 | right
        pairs[:, 1] = pairs[:, 1] & ~ID_MASK | map_ids(changed)
        insert_slots(pairs.ravel(), slots)
        keys[targets], sizes_used[0] = keys[sources], size
        return sources, targets

    def _find_references(self, ids: np.ndarray) -> np.ndarray:
        """The joins that have one of `ids` as a part. It scans every key, at about a nanosecond each."""
        is_marked, references = np.zeros(len(self), np.uint8), np.empty(len(self), np.int32)
        is_marked[ids] = 1
        return references[: find_references(self.table.keys[: len(self)], is_marked, references) if len(ids) else 0]

    def _detach_terms(self, ids: np.ndarray) -> np.ndarray:
        """Delete `ids` from the slots, and return the (key, entry) pair of each."""
        keys, pairs = self.table.keys[ids], np.empty((len(ids), 2), np.int64)
        words = self.get_words(ids[is_long := keys >> 59 == 1])
        keys[is_long] = _hash_words(words)[1]
        delete_slots(self.table.slots, keys, ids, pairs.ravel())
        return pairs

    def to_arrays(self, min_mapped_terms: int | None = None) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The arrays of a model file, and the ids in their order: grouped by term type, unless the table is stored."""
        if len(self) >= (min_mapped_terms or MIN_MAPPED_TERMS):
            slots, keys, long_words, sizes_used = self.table
            if len(slots) > (slot_count := _get_slot_count(len(self))):
                insert_slots(slots, slots := np.zeros(slot_count, np.int64))
            table_arrays = {"slots": slots, "keys": keys[: len(self)], "long_words": long_words[: sizes_used[1]]}
            return table_arrays, np.arange(len(self), dtype=np.int32)
        term_types = self.get_term_types()
        groups = [
            np.flatnonzero(term_types == term_type).astype(np.int32)
            for term_type in range(term_types.max(initial=0) + 1)
        ]
        sizes, words, order = np.array(list(map(len, groups))), self.get_words(groups[0]), np.concatenate(groups)
        del groups
        file_indices = np.empty(len(order), np.int32)
        file_indices[order] = np.arange(len(order), dtype=np.int32)
        joins = [
            [downcast_array(file_indices[ids]) for ids in self.get_parts(order[chunk])]
            for chunk in iterate_chunks(len(order), sizes[0])
        ]
        left, right = map(np.concatenate, zip(*joins, strict=True))
        arrays = {
            "shapes": downcast_array(sizes),
            "lengths": downcast_array(np.diff(words.offsets)),
            "letters": words.data,
        }
        return arrays | {"left": left, "right": right}, order

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        vocabulary, offset = cls(), 0
        if "slots" in arrays:
            slots, keys, long_words = (adopt_array(arrays[name], "terms", np.int64) for name in HashTable._fields[:3])
            require_valid(0 < 3 * len(keys) <= len(slots) and len(slots).bit_count() == 1, "terms")
            require_valid(is_valid_table(slots, keys, long_words), "terms")
            vocabulary.table = HashTable(slots, keys, long_words, np.array([len(keys), len(long_words)]))
            return vocabulary
        sizes = validate_array(arrays["shapes"], "terms", np.int64, (None,), 0, ID_MASK).tolist()
        require_valid(0 < len(sizes) <= TERM_TYPE_COUNT, "terms")
        lengths = validate_array(arrays["lengths"], "words", np.int64, (sizes[0],), 1, 2**31)
        data = validate_array(arrays["letters"], "words", np.uint8, (int(lengths.sum()),), 0, 256)
        require_valid(arrays["left"].size == arrays["right"].size == sum(sizes[1:]), "terms")
        vocabulary.reserve(sum(sizes))
        vocabulary.encode_words(StringColumn(np.concatenate([[0], np.cumsum(lengths)]), data), True)
        for term_type, size in enumerate(sizes[1:], 1):
            id_limit = len(vocabulary)
            for chunk in iterate_chunks(offset + size, offset):
                left = validate_array(arrays["left"][chunk], "terms", np.int64, (None,), 0, id_limit)
                right = validate_array(arrays["right"][chunk], "terms", np.int64, left.shape, 0, sizes[0])
                vocabulary.encode_joins(term_type, left, right, True)
            offset += size
        require_valid(len(vocabulary) == sum(sizes), "terms")
        return vocabulary


def _get_slot_count(term_count: int) -> int:
    """The length of `slots`: a power of two, at most two thirds of whose pairs are occupied."""
    return 1 << (3 * term_count).bit_length()


def _hash_words(words: StringColumn) -> tuple[np.ndarray, np.ndarray]:
    """The text of `words`, padded as kernels require, and each word's key."""
    text, keys = np.concatenate([words.data, np.zeros(8, np.uint8)]), np.empty(len(words.offsets) - 1, np.int64)
    compute_word_keys(text, words.offsets, len(keys), keys)
    return text, keys
