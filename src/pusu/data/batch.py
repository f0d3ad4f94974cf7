"""Encoded rows: the flat arrays that kernels read, which do not depend on the input's format."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, field
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

TOKEN_SEPARATOR = "\x1f"
MAX_UNPACKED_VALUES = 256
"""A category column with more distinct values than this stores them as `PackedStrings`."""


def _compute_offsets(cells: Sequence[Sized]) -> np.ndarray:
    offsets = np.zeros(len(cells) + 1, np.int64)
    np.fromiter(map(len, cells), np.int64, len(cells)).cumsum(out=offsets[1:])
    return offsets


class StringColumn(NamedTuple):
    """Cell i is the UTF-8 in data[offsets[i]:offsets[i + 1]]; a missing cell is empty.

    `is_tokenized` means that the cells are token lists, joined by TOKEN_SEPARATOR.
    """

    offsets: np.ndarray  # int64
    data: np.ndarray  # uint8
    is_tokenized: bool = False

    @classmethod
    def from_texts(cls, texts: Iterable[str], is_tokenized: bool = False) -> StringColumn:
        """Raises TypeError for a cell that is not a str."""
        if type(texts) is PackedStrings:
            return texts.strings
        texts = texts if isinstance(texts, list) else list(texts)
        # ASCII has one byte per character, so the offsets are known without encoding each cell.
        if all(map(str.isascii, texts[:32])) and (joined := "".join(texts)).isascii():
            return cls(_compute_offsets(texts), np.frombuffer(joined.encode(), np.uint8), is_tokenized)
        return cls.from_bytes(list(map(str.encode, texts, repeat("utf-8"), repeat("replace"))), is_tokenized)

    @classmethod
    def from_bytes(cls, cells: Sequence[bytes | memoryview], is_tokenized: bool = False) -> StringColumn:
        return cls(_compute_offsets(cells), np.frombuffer(b"".join(cells), np.uint8), is_tokenized)

    @classmethod
    def join(cls, parts: Sequence[StringColumn]) -> StringColumn:
        sizes = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        data = np.concatenate([part.data[part.offsets[0] : part.offsets[-1]] for part in parts])
        return cls(np.cumsum(sizes), data, any(part.is_tokenized for part in parts))

    def take(self, index: np.ndarray | slice) -> StringColumn:
        if isinstance(index, slice):
            return self._replace(offsets=self.offsets[index.start : index.stop + 1])
        data = self.data.data
        spans = zip(self.offsets[index].tolist(), self.offsets[index + 1].tolist(), strict=True)
        return StringColumn.from_bytes([data[start:end] for start, end in spans], self.is_tokenized)

    def get_text(self, row: int) -> str:
        return self.data[self.offsets[row] : self.offsets[row + 1]].tobytes().decode(errors="replace")

    def list_texts(self) -> list[str]:
        data = self.data[self.offsets[0] : self.offsets[-1]].tobytes()
        bounds = (self.offsets - self.offsets[0]).tolist()
        return [data[start:end].decode(errors="replace") for start, end in pairwise(bounds)]


class PackedStrings(Sequence[str]):
    """Strings stored as bytes, because creating a Python object for each would cost more than counting it."""

    def __init__(self, strings: StringColumn) -> None:
        self.strings = strings

    def __len__(self) -> int:
        return len(self.strings.offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        selected, get_text = range(len(self))[index], self.strings.get_text
        return list(map(get_text, selected)) if isinstance(selected, range) else get_text(selected)

    def __iter__(self) -> Iterator[str]:
        return iter(self.strings.list_texts())


class DictionaryColumn(NamedTuple):
    """Cell i is values[codes[i]], or missing where the code is -1. `values` are distinct, and some may be unused."""

    codes: np.ndarray  # int32
    values: Any  # a list or `PackedStrings`

    @classmethod
    def join(cls, parts: Sequence[DictionaryColumn]) -> DictionaryColumn:
        index: dict[Any, int] = {}
        codes = [part.recode([index.setdefault(value, len(index)) for value in part.values]) for part in parts]
        return cls(np.concatenate(codes), list(index))

    def recode(self, codes: list[int] | np.ndarray) -> np.ndarray:
        """Map each cell through `codes`, which has one entry for each of `values`. Missing cells stay -1."""
        table = np.empty(len(codes) + 1, np.int32)
        table[:-1], table[-1] = codes, -1
        return table.take(self.codes)

    def take(self, index: np.ndarray | slice) -> DictionaryColumn:
        codes = self.codes[index]
        used_codes = np.flatnonzero(np.bincount(codes + 1, minlength=len(self.values) + 1)[1:])
        if len(used_codes) == len(self.values):
            return DictionaryColumn(codes, self.values)
        new_codes = np.full(len(self.values) + 1, -1, np.int32)
        new_codes[used_codes] = np.arange(len(used_codes))
        if type(self.values) is PackedStrings:
            return DictionaryColumn(new_codes[codes], PackedStrings(self.values.strings.take(used_codes)))
        return DictionaryColumn(new_codes[codes], [self.values[i] for i in used_codes.tolist()])


class CsrMatrix(NamedTuple):
    """Rows of a count matrix: row i holds ids[offsets[i]:offsets[i + 1]], each once and below `width`.

    `values` are finite and non-negative. `offsets` start at 0.
    """

    offsets: np.ndarray  # int64
    ids: np.ndarray  # int32
    values: np.ndarray  # float64
    width: int

    @classmethod
    def join(cls, parts: Sequence[CsrMatrix]) -> CsrMatrix:
        sizes = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        ids = np.concatenate([part.ids for part in parts])
        return cls(np.cumsum(sizes), ids, np.concatenate([part.values for part in parts]), parts[0].width)

    def take(self, index: np.ndarray | slice) -> CsrMatrix:
        starts = self.offsets[:-1][index]
        sizes = self.offsets[1:][index] - starts
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        entries = np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])
        return CsrMatrix(offsets, self.ids[entries], self.values[entries], self.width)


@dataclass(slots=True)
class FeatureBatch:
    """Rows with each column encoded by its kind. All arrays are C-contiguous.

    In a batch for training, no label is missing and every weight is positive.
    """

    size: int
    texts: dict[str, StringColumn] = field(default_factory=dict)
    categories: dict[str, DictionaryColumn] = field(default_factory=dict)  # str values, by `Schema.category_columns`
    numbers: np.ndarray | None = None  # float64, rows × number columns; NaN is missing
    counts: CsrMatrix | None = None
    labels: DictionaryColumn | None = None
    weights: np.ndarray | None = None  # float64; None means all 1
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # the other kinds, by column; the first axis is rows
    row_indices: np.ndarray | None = None  # int64: each row's index in its input or shard; None if there is no input

    @classmethod
    def join(cls, parts: Sequence[FeatureBatch]) -> FeatureBatch:
        first = parts[0]
        if len(parts) == 1:
            return first

        def join_field(name: str, join: Callable[[list[Any]], Any]) -> Any:
            values = [getattr(part, name) for part in parts]
            return None if any(value is None for value in values) else join(values)

        return cls(
            sum(part.size for part in parts),
            {name: StringColumn.join([part.texts[name] for part in parts]) for name in first.texts},
            {name: DictionaryColumn.join([part.categories[name] for part in parts]) for name in first.categories},
            join_field("numbers", np.concatenate),
            join_field("counts", CsrMatrix.join),
            join_field("labels", DictionaryColumn.join),
            np.concatenate([part.get_weights() for part in parts]),
            {name: np.concatenate([part.arrays[name] for part in parts]) for name in first.arrays},
            join_field("row_indices", np.concatenate),
        )

    def take(self, index: np.ndarray | slice) -> FeatureBatch:
        """A slice must have both `start` and `stop`, within range(size + 1)."""
        return FeatureBatch(
            index.stop - index.start if isinstance(index, slice) else len(index),
            {name: cells.take(index) for name, cells in self.texts.items()},
            {name: cells.take(index) for name, cells in self.categories.items()},
            None if self.numbers is None else self.numbers[index],
            None if self.counts is None else self.counts.take(index),
            None if self.labels is None else self.labels.take(index),
            None if self.weights is None else self.weights[index],
            {name: array[index] for name, array in self.arrays.items()},
            None if self.row_indices is None else self.row_indices[index],
        )

    def get_weights(self) -> np.ndarray:
        return np.ones(self.size) if self.weights is None else self.weights
