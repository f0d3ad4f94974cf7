"""Maps category values to ids, with the same hash table as words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pusu.data.batch import MAX_UNPACKED_VALUES, PackedStrings, StringColumn
from pusu.text.vocabulary import Vocabulary


class CategoryEncoder:
    def __init__(self) -> None:
        self._vocabulary = Vocabulary()
        self._id_cache: dict[str, int] = {}  # lets a small batch skip the kernel call

    def __len__(self) -> int:
        return len(self._vocabulary)

    def encode_values(self, values: Sequence[str], add_unknown: bool = False) -> Any:
        """A list or array of ids. A new value gets a new id if `add_unknown`, else −1. No value may be empty."""
        is_small = len(values) <= MAX_UNPACKED_VALUES
        if is_small and None not in (cached_ids := list(map(self._id_cache.get, values))):
            return cached_ids
        ids = self._vocabulary.encode_words(StringColumn.from_texts(values), add_unknown)
        if is_small:
            self._id_cache.update((value, id) for value, id in zip(values, ids.tolist(), strict=True) if id >= 0)
        return ids

    def get_value(self, id: int) -> str:
        return self._vocabulary.get_tokens(id)[0]

    def get_values(self, ids: np.ndarray | None = None) -> PackedStrings:
        return PackedStrings(self._vocabulary.get_words(np.arange(len(self)) if ids is None else ids))
