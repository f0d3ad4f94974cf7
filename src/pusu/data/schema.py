"""The kind of each column: inferred once, stored in the model, and applied to every later row."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.binding import Binding, ColumnBinder
from pusu.data.cells import CellError
from pusu.data.column_index import ColumnIndex, generate_column_names
from pusu.data.embedding import TextEncoder
from pusu.data.encoders.base import ColumnSpec, Encoder, Settings
from pusu.data.encoders.registry import IGNORE_KIND, KINDS, MATRIX_KIND, get_encoder
from pusu.data.label_sets import LabelFormat
from pusu.data.limits import MAX_WEIGHT
from pusu.data.memory import MemorySource
from pusu.data.raw_batch import RawBatch, RawBatchSource
from pusu.errors import DataError, ModelError
from pusu.formatting import quote_value
from pusu.messages import Message

_OPTIONAL_SETTINGS = ("vector_width", "text_encoder")  # each is a key of the JSON only if some column has it


@dataclass
class Schema:
    kinds: dict[str, str]
    """The kind of every column except the target and the weight, in input order."""
    settings: dict[str, Settings] = field(default_factory=dict)
    """The settings of the columns that have any. Each encoder documents its own."""
    target: str | None = None
    weight_scale: float = 1.0
    """The factor on every given row weight. It makes the mean training weight 1 if weights are relative."""
    label_format: LabelFormat | None = None
    """How label sets are written, with a separator that no label contains. None if each row has one label."""

    def __post_init__(self) -> None:
        self.specs: dict[str, ColumnSpec] = {}
        specs_by_kind: dict[str, list[ColumnSpec]] = {kind: [] for kind in KINDS}
        for name, kind in self.kinds.items():
            settings = self.settings.get(name, {})
            keys = get_encoder(kind).create_category_keys(name, settings, self.kinds)
            self.specs[name] = ColumnSpec(name, kind, settings, keys)
            if kind != IGNORE_KIND:
                specs_by_kind[kind].append(self.specs[name])
        self._encoder_specs = [(get_encoder(kind), specs) for kind, specs in specs_by_kind.items() if specs]
        self._source_columns = {key: spec.name for spec in self.specs.values() for key in spec.category_keys}
        # Preallocated keys keep `FeatureBatch.categories` in column order, although several encoders fill it.
        self._empty_categories: dict[str, Any] = dict.fromkeys(self._source_columns)

        self.used_columns = [name for name, kind in self.kinds.items() if kind != IGNORE_KIND]
        self.text_columns, self.number_columns = self.get_columns("text"), self.get_columns("number")
        self.text_column = self.text_columns[0] if len(self.text_columns) == 1 else None
        """The column that receives a row given as a string."""
        self.category_columns = list(self._source_columns)
        """The keys of `FeatureBatch.categories`: the category columns, and the parts of the date columns."""
        self.ignore_reasons: dict[str, str] = self._collect_setting("reason")
        self.has_plain_text = bool(self._collect_setting("is_plain"))
        self.has_whole_files = bool(self._collect_setting("whole_files"))
        """Whether each training text was a file or a mail message."""
        self.vector_widths: dict[str, int] = self._collect_setting("vector_width")
        """The length of each vector in `FeatureBatch.arrays`: of vector columns, and of the embeddings of text."""
        self.matrix_width: int | None = self.settings.get(MATRIX_KIND, {}).get("width")
        self.matrix_columns: list[str] = self.settings.get(MATRIX_KIND, {}).get("names", [])
        """The names of the count matrix's columns, if they had any."""
        self._binder = ColumnBinder(
            list(self.kinds),
            self.used_columns,
            self.text_columns,
            self.number_columns,
            self.matrix_columns,
            self.matrix_width,
            self.target,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self.kinds, self.settings, self.target, self.weight_scale, self.label_format)

    @classmethod
    def for_count_matrix(cls, width: int, names: list[str] | None = None, target: str | None = None) -> Schema:
        settings: dict[str, Any] = {"width": width, "names": names} if names else {"width": width}
        return cls({MATRIX_KIND: MATRIX_KIND}, {MATRIX_KIND: settings}, target)

    @property
    def is_multilabel(self) -> bool:
        return self.label_format is not None

    @property
    def allow_negative(self) -> bool:
        """Whether a negative cell of the count matrix is read as 0 instead of raising an error."""
        return self.settings.get(MATRIX_KIND, {}).get("allow_negative", False)

    @allow_negative.setter
    def allow_negative(self, value: bool) -> None:
        if value != self.allow_negative:
            self.settings = {MATRIX_KIND: {**self.settings[MATRIX_KIND], "allow_negative": value}}
            self.__post_init__()

    @cached_property
    def input_columns(self) -> list[str]:
        """The columns that an input must have: `used_columns`, or the columns of the count matrix."""
        if self.matrix_width is None:
            return self.used_columns
        return self.matrix_columns or list(generate_column_names(self.matrix_width))

    def get_columns(self, kind: str) -> list[str]:
        return [name for name, column_kind in self.kinds.items() if column_kind == kind]

    def is_boolean(self, name: str) -> bool:
        return "is_boolean" in self.specs[name].settings

    def embed_texts(self, encoder: TextEncoder, width: int) -> Schema:
        """A copy in which every text column also has embeddings of length `width`."""
        added = {"text_encoder": encoder.to_json(), "vector_width": width}
        return replace(
            self, settings=self.settings | {name: {**self.specs[name].settings, **added} for name in self.text_columns}
        )

    def ignore_columns(self, reasons: Mapping[str, str]) -> Schema:
        """A copy in which each column of `reasons` is ignored."""
        settings = self.settings | {name: {"reason": reason} for name, reason in reasons.items()}
        return replace(self, kinds=self.kinds | dict.fromkeys(reasons, IGNORE_KIND), settings=settings)

    def get_encoder(self, name: str) -> Encoder:
        """The encoder of a column in `kinds` or `input_columns`."""
        return get_encoder(self.kinds[name] if self.matrix_width is None else MATRIX_KIND)

    def get_source_column(self, key: str) -> str:
        """The date column that a part such as 'created (month)' comes from. Any other `key` is returned unchanged."""
        return self._source_columns.get(key, key)

    def _collect_setting(self, setting: str) -> dict[str, Any]:
        return {name: spec.settings[setting] for name, spec in self.specs.items() if setting in spec.settings}

    def find_conflict(self, other: Schema) -> str | None:
        """The reason that counts under the two schemas cannot be added, or None if they can."""
        if self.is_multilabel != other.is_multilabel:
            return Message("one has several labels a row, and the other has one")
        for name in dict.fromkeys([*self.used_columns, *other.used_columns]):
            first, second = self._describe_column(name), other._describe_column(name)
            if first != second:
                return Message(t"column {quote_value(name)} is {first} in one and {second} in the other")
            if conflict := get_encoder(self.kinds[name]).find_conflict(self.specs[name], other.specs[name]):
                return Message(t"column {quote_value(name)} {conflict}")
        if self.matrix_width != other.matrix_width:
            return Message(t"one has {self.matrix_width:,} columns of counts and the other {other.matrix_width:,}")
        if self.matrix_columns and other.matrix_columns and self.matrix_columns != other.matrix_columns:
            return Message("their columns of counts differ in name or order")
        return None

    def _describe_column(self, name: str) -> str:
        spec = self.specs.get(name)
        return Message("missing") if spec is None else get_encoder(spec.kind).describe_column(spec)

    def find_kind_mismatch(self, kinds: Mapping[str, str]) -> tuple[str, str] | None:
        """The name and actual kind of the first column that does not have the kind that `kinds` requests."""
        index = ColumnIndex(self.kinds, "named")
        for name, requested_kind in kinds.items():
            column = index.find_column(str(name))
            spec = ColumnSpec(name, IGNORE_KIND, {}, {}) if column is None else self.specs[column]
            if requested_kind not in (spec.kind, f"{spec.kind}:{get_encoder(spec.kind).get_variant(spec)}"):
                return name, spec.kind
        return None

    def to_json(self) -> dict[str, Any]:
        """The settings are grouped by name instead of by column."""
        optional = {"labels": self.label_format.to_json()} if self.label_format else {}
        document = {
            "kinds": [list(pair) for pair in self.kinds.items()],  # pairs keep their order when keys are sorted
            "reasons": self._collect_setting("reason"),
            "target": self.target,
            "width": self.matrix_width,
            "orders": self._collect_setting("order"),
            "timed": list(self._collect_setting("has_time")),
            "counted": list(self.matrix_columns),
            "truths": list(self._collect_setting("is_boolean")),
            "signed": self.allow_negative,
            "plain": list(self._collect_setting("is_plain")),
            "files": list(self._collect_setting("whole_files")),
            **optional,
        }
        document |= {key: values for key in _OPTIONAL_SETTINGS if (values := self._collect_setting(key))}
        return document if self.weight_scale == 1 else document | {"weight_scale": self.weight_scale}

    @classmethod
    def from_json(cls, document: Any) -> Schema:
        _validate_document(document)
        settings: dict[str, Any] = defaultdict(dict)
        for setting, values in {
            "reason": document["reasons"],
            "order": document["orders"],
            "has_time": dict.fromkeys(document["timed"], True),
            "is_boolean": dict.fromkeys(document["truths"], True),
            "is_plain": dict.fromkeys(document["plain"], True),
            "whole_files": dict.fromkeys(document["files"], True),
            "width": {} if document["width"] is None else {MATRIX_KIND: document["width"]},
            "names": {MATRIX_KIND: document["counted"]} if document["counted"] else {},
            "allow_negative": {MATRIX_KIND: True} if document["signed"] else {},
            **{key: document.get(key, {}) for key in _OPTIONAL_SETTINGS},
        }.items():
            for name, value in values.items():
                settings[name][setting] = value
        schema = cls(dict(document["kinds"]), dict(settings), document["target"], document.get("weight_scale", 1.0))
        schema.label_format = LabelFormat.from_json(document["labels"]) if "labels" in document else None
        _require(
            type(schema.weight_scale) is float and 0 < schema.weight_scale < np.inf,
            Message("the weight scale is invalid"),
        )
        _require(settings.keys() <= schema.kinds.keys(), Message("an unknown column has settings"))
        for name, spec in schema.specs.items():
            is_valid = get_encoder(spec.kind).accepts_settings(spec.settings)
            _require(is_valid, Message(t"the settings of column {quote_value(name)} are invalid for its kind"))
        _require(
            schema.matrix_width is None or len(schema.used_columns) == 1, Message("a count matrix has other columns")
        )
        return schema

    def bind_source(self, source: RawBatchSource) -> Binding:
        return self._binder.bind(
            source.column_index, source.name, (source.target, source.weight, *source.indicator_columns)
        )

    def encode_batch(self, raw: RawBatch, binding: Binding) -> FeatureBatch:
        """Encode every column by its kind. `raw.read_targets` must have been called if there are labels or weights."""
        indices = raw.row_indices
        indices = np.arange(indices.start, indices.stop) if type(indices) is range else indices
        batch = FeatureBatch(
            len(raw), {}, self._empty_categories.copy(), None, None, raw.labels, raw.weights, {}, indices
        )
        if batch.weights is not None and self.weight_scale != 1:
            batch.weights = batch.weights * self.weight_scale
            if batch.weights.max(initial=0) > MAX_WEIGHT:
                cause = Message(t"is over {MAX_WEIGHT:g} times the mean weight in training")
                remedy = Message("Give weights in the same unit as in training.")
                raise raw.create_error("", CellError(cause, remedy, int(batch.weights.argmax())), Message("the weight"))
        for encoder, specs in self._encoder_specs:
            encoder.encode_columns(raw, binding, specs, batch)
        return batch

    def create_text_row(self, text: str) -> dict[str, Any]:
        """A row with `text` in `text_column`, which must not be None, and None in the other used columns."""
        assert self.text_column is not None
        return dict.fromkeys(self.used_columns) | {self.text_column: text}

    def encode_row(self, row: Any) -> FeatureBatch:
        """Encode a string, a mapping or a sequence to the same values that it would have in a batch."""
        if type(row) is str and self.text_column is not None:
            row = {self.text_column: row} if len(self.used_columns) == 1 else self.create_text_row(row)
        elif type(row) in (list, tuple, np.ndarray) and not self.text_columns and self.matrix_width is None:
            has_all_columns = getattr(row, "ndim", 1) == 1 and len(row) == len(self.kinds)
            row = dict(zip(self.kinds, row, strict=True)) if has_all_columns else row
        if type(row) is dict and ("0" not in row or "0" in self.kinds):
            batch = FeatureBatch(1, {}, self._empty_categories.copy(), None, None, None, None, {})
            try:
                for encoder, specs in self._encoder_specs:
                    encoder.encode_row(row, specs, batch)
                return batch
            except KeyError, CellError:
                pass  # the batch path normalizes column names, resolves ambiguous cells and locates errors
        source = MemorySource.from_row(row)
        if source.size != 1:
            raise DataError(t"One row was expected, but there are {source.size:,}.\nUse predict for several.")
        binding, raw = self._binder.bind(source.column_index, Message("The row")), source.create_batch()
        return self.encode_batch(raw.unpack_lists() if binding.needs_unpacking else raw, binding)


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ModelError(t"The model's description of its columns is damaged: {problem}.")


def _holds_strings(value: Any, container_type: Any) -> bool:
    if not isinstance(value, container_type):
        return False
    return all(isinstance(item, str) for item in (value.values() if container_type is dict else value))


def _validate_document(document: Any) -> None:
    """Check the keys and types of a schema in format 1."""
    has_keys = (
        isinstance(document, dict)
        and document.keys() - {"weight_scale", "labels", *_OPTIONAL_SETTINGS} == Schema({}).to_json().keys()
    )
    _require(has_keys and type(document["signed"]) is bool, Message("its fields are not the expected ones"))
    _require(
        all(isinstance(document.get(key, {}), dict) for key in _OPTIONAL_SETTINGS),
        Message("a setting is not by column"),
    )
    pairs = document["kinds"]
    has_pairs = isinstance(pairs, list) and all(_holds_strings(pair, list) and len(pair) == 2 for pair in pairs)
    _require(has_pairs, Message("the kinds are not pairs of a name and a kind"))
    _require(len(dict(pairs)) == len(pairs), Message("a column is repeated"))
    _require(all(kind in KINDS for _, kind in pairs), Message("a column has an unknown kind"))
    _require(isinstance(document["target"], str | None), Message("the target is not a name"))
    for key, container_type in {
        "reasons": dict,
        "orders": dict,
        "timed": list,
        "counted": list,
        "truths": list,
        "plain": list,
        "files": list,
    }.items():
        _require(_holds_strings(document[key], container_type), Message(t'"{key}" does not hold strings'))
