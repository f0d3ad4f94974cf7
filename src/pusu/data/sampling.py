"""A bounded sample of an input's rows.

The sample is the rows with the smallest keys, so it is uniform and does not depend on the file format or the batch
size. A stratified sample also has each class's smallest keys up to a quota, so that a rare class can be learned.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from pusu.data.batch import DictionaryColumn, FeatureBatch
from pusu.data.cells import Cells, concatenate_cells, is_categorical
from pusu.data.labels import check_class_count, check_target, match_labels
from pusu.data.parsers.category import normalize_category
from pusu.data.parsers.count_matrix import UncheckedCsrMatrix
from pusu.data.raw_batch import RawBatch, RawBatchSource
from pusu.data.sampling_keys import MAX_KEY, compute_keys, list_candidates
from pusu.data.schema import Schema
from pusu.errors import DataError
from pusu.formatting import quote_value
from pusu.messages import Message

MAX_SAMPLE_BYTES = 64 * 2**20
_MIN_ROWS = 100  # these are kept even if they exceed MAX_SAMPLE_BYTES
_STRATA_DIVISOR = 8  # the quotas of all classes together are the sample's rows and bytes divided by this


def _accumulate_by_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The cumulative sum of `values`, restarted at each change of the sorted `groups`."""
    totals = np.cumsum(values)
    return totals - (totals - values)[np.searchsorted(groups, groups)]


@dataclass
class _SamplePart:
    raw: RawBatch
    keys: np.ndarray
    row_bytes: np.ndarray
    row_offset: int = 0  # the row count of earlier shards

    @classmethod
    def from_rows(cls, raw: RawBatch, rows: np.ndarray, keys: np.ndarray, column_count: int) -> _SamplePart:
        if len(rows) < len(raw):
            raw = raw.take(rows)
        if isinstance(raw.matrix, UncheckedCsrMatrix):
            return cls(raw, keys, 12 * np.diff(raw.matrix.offsets))
        return cls(raw, keys, raw.count_text_bytes() + 8 * column_count)

    @classmethod
    def join(cls, parts: Sequence[_SamplePart]) -> _SamplePart:
        keys, row_bytes = (
            np.concatenate([part.keys for part in parts]),
            np.concatenate([part.row_bytes for part in parts]),
        )
        return cls(RawBatch.join([part.raw for part in parts]), keys, row_bytes, parts[0].row_offset)

    def take(self, index: np.ndarray) -> _SamplePart:
        if len(index) == len(self.keys):
            return self
        return _SamplePart(self.raw.take(index), self.keys[index], self.row_bytes[index], self.row_offset)


@dataclass
class Sample:
    """A sample of the usable rows, in input order. A row is usable if it has a label and a positive weight."""

    source: RawBatchSource
    columns: list[str]
    """The feature columns. It is empty for a sparse matrix."""
    stratified: bool = False
    # These three counts are of the whole input.
    usable_row_count: int = 0
    missing_label_count: int = 0
    input_row_count: int = 0
    categorical_columns: set[str] = field(default_factory=set)
    """The columns that have a categorical type."""
    total_weight: float = 0.0
    """Of the usable rows of the whole input."""
    has_fractional_weights: bool = False
    has_oversampled_classes: bool = False
    """Whether stratification added any row."""
    _parts: list[_SamplePart] = field(default_factory=list)
    _max_key: int = MAX_KEY  # of the uniform part
    _max_label_keys: dict[Any, int] = field(default_factory=dict)  # of each label whose quota is full
    _label_files: dict[Any, Any] = field(default_factory=dict)  # every label in input order -> its first file

    def __len__(self) -> int:
        return sum(len(part.keys) for part in self._parts)

    @property
    def batches(self) -> list[RawBatch]:
        return [part.raw for part in self._parts]

    @property
    def row_indices(self) -> np.ndarray:
        """The index of each row in the whole input."""
        return np.concatenate([np.asarray(part.raw.row_indices) + part.row_offset for part in self._parts])

    @property
    def classes(self) -> set[Any]:
        """Every label in the whole input, except those that normalize to a label of an earlier file."""
        if self.source.label_format and self.source.label_format.names:
            return set(self.source.label_format.names)
        if len(set(self._label_files.values())) == 1:
            return set(self._label_files)
        first_files: dict[str, Any] = {}
        pairs = self._label_files.items()
        return {label for label, file in pairs if first_files.setdefault(normalize_category(label), file) == file}

    @property
    def is_multilabel(self) -> bool:
        return self.source.label_format is not None

    @cached_property
    def class_indices(self) -> np.ndarray:
        """The class of each row, numbered in order of first appearance; -1 if the input has no labels.

        With several labels a row, it is the row's most frequent label, and one more class for a row that has none.
        """
        parts = [raw.labels for raw in self.batches if raw.labels is not None]
        if not parts:
            return np.full(len(self), -1, np.int32)
        labels, classes = DictionaryColumn.join(parts), self.classes
        if self.is_multilabel:
            frequencies = Counter(label for label_set in labels.values for label in label_set)
            ranks = {label: rank for rank, (label, _) in enumerate(frequencies.most_common())}
            return labels.recode([min(map(ranks.__getitem__, each), default=len(ranks)) for each in labels.values])
        return labels.recode(match_labels(labels.values, [label for label in self._label_files if label in classes]))

    @classmethod
    def draw(cls, source: RawBatchSource, columns: list[str], size: int, stratified: bool = False) -> Sample:
        sample = cls(source, columns, stratified and source.label_format is None)
        added_rows = added_bytes = 0  # since the last call of `_trim`
        trimmed_part_count = 0  # after that call
        for raw in filter(len, source.iterate_batches(columns, True)):
            rows, keys = sample._select_rows(raw, sample._count_rows(raw), size)
            if not len(rows):
                continue
            sample._parts.append(part := _SamplePart.from_rows(raw, rows, keys, len(columns)))
            added_rows, added_bytes = added_rows + len(rows), added_bytes + int(part.row_bytes.sum())
            has_many_parts = len(sample._parts) > 256 + 2 * trimmed_part_count
            if added_rows > size or added_bytes > MAX_SAMPLE_BYTES // 2 or has_many_parts:
                sample._trim(size)
                added_rows, added_bytes, trimmed_part_count = 0, 0, len(sample._parts)
        sample._trim(size)
        return sample

    def _get_quota(self, total: int) -> int:
        """Each label's part of `total` rows or bytes. It can only decrease as the input is read."""
        return total // (_STRATA_DIVISOR * len(self._label_files)) if self.stratified and self._label_files else 0

    def _select_rows(self, raw: RawBatch, is_usable: np.ndarray | None, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The offsets and keys of the rows of `raw` that may belong to the sample."""
        if isinstance(raw.matrix, np.ndarray):
            # Its rows have equal sizes, so those that exceed MAX_SAMPLE_BYTES are dropped before they are copied.
            size = min(size, max(_MIN_ROWS, MAX_SAMPLE_BYTES // (8 * raw.matrix.shape[1])))
        start = raw.source.sampling_offset + raw.row_indices.start
        rows = list_candidates(range(start, start + len(raw)), is_usable, size, self._max_key)
        keys = compute_keys(rows + start)
        if len(keys) > size:
            self._max_key = min(self._max_key, int(np.partition(keys, size - 1)[size - 1]))
        rows = rows[is_selected := keys <= np.uint64(self._max_key)]
        if not (quota := self._get_quota(size)) or len(rows) == len(raw):
            return rows, keys[is_selected]
        codes, labels = raw.labels  # type: ignore[misc]
        max_keys = np.array([self._max_label_keys.get(label, MAX_KEY) for label in labels], np.uint64)
        is_rare = (np.bincount(codes[rows], minlength=len(labels)) < quota) & (max_keys > self._max_key)
        if is_rare.any():
            is_candidate = np.append(is_rare, False)[codes]
            rare_rows = np.flatnonzero(is_candidate if is_usable is None else is_candidate & is_usable)
            rare_keys, rare_codes = compute_keys(rare_rows + start), codes[rare_rows]
            order = np.lexsort((rare_keys, rare_codes))
            order = order[_accumulate_by_group(np.ones(len(order), int), rare_codes[order]) <= quota]
            rows = np.union1d(rows, rare_rows[order[rare_keys[order] <= max_keys[rare_codes[order]]]])
        return rows, compute_keys(rows + start)

    def _count_rows(self, raw: RawBatch) -> np.ndarray | None:
        """Add `raw` to the counts and labels of the whole input. Returns the mask of usable rows, or None for all."""
        if not self.input_row_count:
            self.categorical_columns = {name for name, cells in raw.columns.items() if is_categorical(cells)}
        is_usable, missing_count = raw.read_targets()
        self.input_row_count += len(raw)
        self.missing_label_count += missing_count
        usable_count = len(raw) if is_usable is None else int(np.count_nonzero(is_usable))
        self.usable_row_count += usable_count
        if raw.weights is None:
            self.total_weight += usable_count
        else:
            weights = raw.weights if is_usable is None else raw.weights[is_usable]
            self.total_weight += float(weights.sum())
            self.has_fractional_weights |= bool((weights != np.rint(weights)).any())
        if raw.labels is not None:
            labels = (raw.labels if is_usable is None else raw.labels.take(np.flatnonzero(is_usable))).values
            labels = [label for label_set in labels for label in label_set] if self.is_multilabel else labels
            # A column of JSON Lines may change its type within a file, which is treated as the start of another file.
            file = raw.file, any(isinstance(label, str) for label in labels)
            self._label_files.update({label: file for label in labels if label not in self._label_files})
            check_class_count(self._label_files, self.target_description)
        return is_usable

    @classmethod
    def join(cls, samples: Sequence[Sample], size: int) -> Sample:
        """Merge the samples of consecutive shards. `Dataset.attach_sample` validates the final result."""
        joined = cls(samples[0].source, samples[0].columns, samples[0].stratified)
        for sample in samples:
            if set(sample.columns) != set(joined.columns):
                raise DataError(t"{sample.source.name} and {joined.source.name} have different columns.")
            offset = joined.input_row_count
            joined._parts += [replace(part, row_offset=part.row_offset + offset) for part in sample._parts]
            joined.usable_row_count += sample.usable_row_count
            joined.missing_label_count += sample.missing_label_count
            joined.input_row_count += sample.input_row_count
            joined.total_weight += sample.total_weight
            joined.has_fractional_weights |= sample.has_fractional_weights
            joined._max_key = min(joined._max_key, sample._max_key)
            for label, file in sample._label_files.items():
                joined._label_files.setdefault(label, file)
            joined.categorical_columns |= sample.categorical_columns
        joined._trim(size)
        return joined

    def _trim(self, size: int) -> None:
        """Keep the smallest keys within `size` rows and MAX_SAMPLE_BYTES, and within each label's quota."""
        if not self._parts:
            return
        keys = np.concatenate([part.keys for part in self._parts])
        row_bytes = np.concatenate([part.row_bytes for part in self._parts])
        if len(keys) > size or row_bytes.sum() > MAX_SAMPLE_BYTES:
            order = np.argsort(keys, kind="stable")
            max_rows = int(np.searchsorted(np.cumsum(row_bytes[order]), MAX_SAMPLE_BYTES, "right"))
            if (row_count := min(size, max(max_rows, _MIN_ROWS))) < len(keys):
                self._max_key = min(self._max_key, int(keys[order[row_count]]) - 1)
        is_kept = keys <= np.uint64(self._max_key)
        if self._max_key < MAX_KEY and self._get_quota(size):
            is_in_quota = self._fill_quotas(keys, row_bytes, size)
            self.has_oversampled_classes = bool((is_in_quota & ~is_kept).any())
            is_kept |= is_in_quota
        if not is_kept.all():
            masks = np.split(is_kept, np.cumsum([len(part.keys) for part in self._parts])[:-1])
            pairs = zip(self._parts, masks, strict=True)
            self._parts = [part.take(np.flatnonzero(mask)) for part, mask in pairs if mask.any()]
        groups = groupby(self._parts, lambda part: (part.raw.source, part.row_offset, part.raw.file))
        self._parts = [_SamplePart.join(list(parts)) for _, parts in groups]

    def _fill_quotas(self, keys: np.ndarray, row_bytes: np.ndarray, size: int) -> np.ndarray:
        """The mask of each label's smallest keys within its quotas of rows and bytes."""
        labels = DictionaryColumn.join([raw.labels for raw in self.batches if raw.labels is not None])
        order = np.lexsort((keys, labels.codes))
        codes, quota = labels.codes[order], self._get_quota(size)
        ranks, label_bytes = (_accumulate_by_group(each, codes) for each in (np.ones_like(order), row_bytes[order]))
        is_in_quota = np.zeros(len(keys), bool)
        is_in_quota[order] = (ranks <= quota) & (label_bytes <= self._get_quota(MAX_SAMPLE_BYTES))
        excluded = order[~is_in_quota[order]]
        for row in excluded[np.unique(labels.codes[excluded], return_index=True)[1]].tolist():
            self._max_label_keys[labels.values[labels.codes[row]]] = int(keys[row]) - 1
        for row in order[(ranks == quota) & is_in_quota[order]].tolist():
            self._max_label_keys[labels.values[labels.codes[row]]] = int(keys[row])
        return is_in_quota

    @property
    def target_description(self) -> str:
        source = self.source
        return Message(t"{source.name}: the target {quote_value(source.target)}") if source.target else "y"

    def validate(self, validate_target: bool = True) -> None:
        """Raise DataError if the input has no usable row."""
        if not self.input_row_count:
            raise DataError(t"{self.source.name} has no rows.\nGive at least one labelled row.")
        if self.missing_label_count == self.input_row_count:
            raise DataError(
                t"{self.target_description} is blank (or NaN) in every row.\nGive at least one labelled row."
            )
        if not self.usable_row_count:
            raise DataError("Every labelled row has a weight of zero.\nGive at least one a weight above zero.")
        if self.is_multilabel and not self.classes and validate_target:
            raise DataError(t"{self.target_description} is an empty list in every row.\nGive at least one label.")
        if validate_target and not self.is_multilabel:
            check_target(self.classes, self.usable_row_count, self.target_description)

    def get_cells(self, name: str) -> Cells:
        return concatenate_cells([raw.get_cells(name) for raw in self.batches])

    def unpack_lists(self) -> Sample:
        """Interpret lists of strings as table rows instead of token lists."""
        parts = [replace(part, raw=part.raw.unpack_lists()) for part in self._parts]
        return replace(self, columns=list(parts[0].raw.columns), _parts=parts)

    def encode_batch(self, schema: Schema) -> FeatureBatch:
        batches = []
        for raw in self.batches:
            binding = schema.bind_source(raw.source)
            # `raw` is copied because encoding may replace its sparse matrix with a dense one.
            batches.append(
                schema.encode_batch(raw.unpack_lists() if binding.needs_unpacking else replace(raw), binding)
            )
        return replace(FeatureBatch.join(batches), row_indices=self.row_indices)
