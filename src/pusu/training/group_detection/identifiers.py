"""Groups that a column, or an array beside the rows, identifies."""

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pusu.data.batch import FeatureBatch
from pusu.data.cells import Cells
from pusu.data.dataset import BatchTask
from pusu.data.kind_rules import IDENTIFIER, is_id_name
from pusu.data.parsers.category import read_categories
from pusu.data.profile import split_name
from pusu.data.sampling import Sample
from pusu.data.schema import Schema
from pusu.training.group_detection.distances import RowDistances
from pusu.training.group_detection.linking import MIN_GROUPS, MIN_GROUPS_PER_CLASS, estimate_grouped_fraction
from pusu.training.groups import Signature
from pusu.training.row_hashes import hash_rows

# These patterns match the result of `split_name`.
_ENTITY = (
    r"(cust(omer)?|client|user|patient|acc(oun)?t|member|subscriber|employee|student|person|subject|participant"
    r"|respondent|household|applicant|borrower|visitor|author|speaker|session|thread|conversation|case"
    r"|客户|用户|会员|患者|病人|学生|员工|账户|帐户)"
)
_ENTITY_NAME = re.compile(rf"(.* )?{_ENTITY}( name|名称?|姓名)?")
_ENTITY_ID_NAME = re.compile(rf"id|(.* )?{_ENTITY} ?(id|uuid|guid|no|nr|num|number|key|code|编号|编码|号|id号)")
_CATALOG_NAME = re.compile(
    r"\b(zip|post|sku|product|item|store|shop|branch|brand|model|categor|type|class|region|area|city|country|state"
    r"|status|error|reason|diagnos|icd|dep|plan)|商品|产品|门店|邮编|类|地区|代码"
)
"""New rows have the same values of such a code as the training rows, so it is a feature."""

_MAX_MEAN_SIZE = 20  # unless the name says that it identifies an entity
_MIN_GROUPED_FRACTION = 0.1

# A column with any other name is a key if all of these hold.
_MAX_KEY_MEAN_SIZE, _MIN_KEY_GROUPED_FRACTION = 50, 0.5
_MIN_LABEL_KAPPA = 0.3  # Cohen's, between rows with the same value
_MAX_DISTANCE_RATIO = 0.6  # in the other columns: of rows with the same value, to rows with adjacent values
_MIN_REGULAR_GROUPS, _MAX_REGULAR_SIZE = 100, 12  # instead of the distances, a code may have regular group sizes
_MAX_NUMBER_KEYS = 32

GROUP = "group"
"""The reason to ignore a group column, as stored in the model."""


def hash_identifiers(cells: Cells) -> np.ndarray:
    """An int64 for each cell; 0 for a missing one."""
    column = read_categories(cells)
    hashes = hash_rows(FeatureBatch(len(column.codes), categories={"": column}), np.zeros(len(column.codes)))
    return np.where(column.codes < 0, 0, hashes | 1)


def combine_keys(identifier_hashes: np.ndarray, batch: FeatureBatch) -> np.ndarray:
    """A row with no identifier is related only to its duplicates."""
    if identifier_hashes.all():
        return identifier_hashes
    return np.where(identifier_hashes != 0, identifier_hashes, hash_rows(batch, np.zeros(batch.size)))


@dataclass
class ColumnSignature(Signature):
    name: str

    @property
    def raw_columns(self) -> Sequence[str]:
        return (self.name,)

    def compute_keys(self, batch: FeatureBatch, task: BatchTask | None) -> np.ndarray:
        assert task is not None
        return combine_keys(hash_identifiers(task.get_cells(self.name)), batch)[None]


@dataclass
class ArraySignature(Signature):
    identifier_hashes: np.ndarray  # for each row of the input

    def compute_keys(self, batch: FeatureBatch, task: BatchTask | None) -> np.ndarray:
        return combine_keys(self.identifier_hashes[batch.row_indices], batch)[None]


def detect_group_column(sample: Sample, batch: FeatureBatch, excluded_columns: Container[str]) -> str | None:
    """The first column with the name of an ID whose values repeat in rows that are otherwise different."""
    sampling_rate = len(sample) / sample.usable_row_count
    for name in sample.columns if sample.source.column_index.form == "named" else ():
        words = split_name(name)
        is_entity_id = _ENTITY_ID_NAME.fullmatch(words)
        is_candidate = (
            is_entity_id or _ENTITY_NAME.fullmatch(words) or (is_id_name(name) and not _CATALOG_NAME.search(words))
        )
        if not is_candidate or name in excluded_columns:
            continue
        keys = hash_identifiers(sample.get_cells(name))
        sorted_keys = np.sort(keys[keys != 0])
        if (sorted_keys[1:] != sorted_keys[:-1]).all():
            continue
        max_mean_size = np.inf if is_entity_id else _MAX_MEAN_SIZE
        if _measure_grouped_fraction(keys, batch, sampling_rate, max_mean_size) >= _MIN_GROUPED_FRACTION:
            return name
    return None


def _measure_grouped_fraction(
    keys: np.ndarray, batch: FeatureBatch, sampling_rate: float, max_mean_size: float
) -> float:
    """The fraction of distinct rows that share their key; 0 if the groups are too few or too large."""
    group_count = len(np.unique(present_keys := keys[keys != 0]))
    # In a sparse sample, each further row of a group stands for 1 / sampling_rate of them.
    if group_count < MIN_GROUPS or 1 + (len(present_keys) / group_count - 1) / sampling_rate > max_mean_size:
        return 0.0
    distinct_rows = np.unique(hash_rows(batch, keys), return_index=True)[1]
    group_indices = np.unique(combine_keys(keys, batch)[distinct_rows], return_inverse=True)[1]
    return estimate_grouped_fraction(group_indices, sampling_rate)


def iterate_code_keys(sample: Sample, batch: FeatureBatch, schema: Schema) -> Iterator[tuple[str, np.ndarray]]:
    """The categories and ignored IDs that have many values, each with a key for every row: 0 if it is missing."""
    min_values = max(MIN_GROUPS, batch.size / _MAX_KEY_MEAN_SIZE)
    for name, column in batch.categories.items():
        if len(column.values) >= min_values:
            yield name, column.codes.astype(np.int64) + 1
    for name, reason in schema.ignore_reasons.items():
        if reason in (IDENTIFIER, GROUP) and name in sample.columns and not is_id_name(name):
            yield name, hash_identifiers(sample.get_cells(name))


def iterate_number_keys(batch: FeatureBatch, schema: Schema) -> Iterator[tuple[str, np.ndarray]]:
    """The same for columns of integers. Their keys are in the order of the values."""
    if batch.numbers is None:
        return
    head = np.sort(batch.numbers[:: batch.size // 128 + 1], axis=0)
    value_counts = (head[1:] > head[:-1]).sum(axis=0)
    is_candidate = ~(head > np.floor(head)).any(axis=0) & (value_counts > min(64, batch.size / _MAX_KEY_MEAN_SIZE / 2))
    for index in np.flatnonzero(is_candidate)[:_MAX_NUMBER_KEYS].tolist():
        values = batch.numbers[:, index]
        keys = np.fmax(np.clip(values, -(2.0**60), 2.0**60), -(2.0**61)).astype(np.int64) + 2**61
        yield schema.number_columns[index], keys


def detect_key_column(
    candidates: Iterator[tuple[str, np.ndarray]],
    sample: Sample,
    batch: FeatureBatch,
    schema: Schema,
    excluded_columns: Container[str],
) -> str | None:
    """The first candidate whose repeated values join rows that are alike in their label and in the other columns."""
    assert batch.labels is not None
    labels, sampling_rate = batch.labels.codes, len(sample) / sample.usable_row_count
    for name, keys in candidates:
        if name in excluded_columns or name not in sample.columns or _CATALOG_NAME.search(split_name(name)):
            continue
        order = np.argsort(keys)
        order = order[keys[order] != 0]
        pairs = np.stack([order[:-1], order[1:]])
        is_same = keys[pairs[0]] == keys[pairs[1]]
        min_groups = max(MIN_GROUPS, MIN_GROUPS_PER_CLASS * len(batch.labels.values))
        if np.count_nonzero(is_same) < MIN_GROUPS or np.count_nonzero(~is_same) + 1 < min_groups:
            continue
        chance_agreement = np.square(np.bincount(labels) / len(labels)).sum()
        agreement = np.equal(*labels[pairs[:, is_same]]).mean()
        if agreement <= chance_agreement + _MIN_LABEL_KAPPA * (1 - chance_agreement):
            continue
        if _measure_grouped_fraction(keys, batch, sampling_rate, _MAX_KEY_MEAN_SIZE) < _MIN_KEY_GROUPED_FRACTION:
            continue
        if name not in schema.number_columns and _has_regular_sizes(keys):
            return name
        if metric := RowDistances.from_batch(batch, schema, name):
            distances = metric.compute_distances(*pairs)
            if distances[is_same].mean() < _MAX_DISTANCE_RATIO * distances[~is_same].mean():
                return name
    return None


def _has_regular_sizes(keys: np.ndarray) -> bool:
    """Values that are drawn at random, as new rows' would be, have counts of at least a Poisson variance."""
    sizes = np.unique(keys[keys != 0], return_counts=True)[1]
    is_small = len(sizes) >= _MIN_REGULAR_GROUPS and sizes.mean() <= _MAX_REGULAR_SIZE
    return bool(is_small and sizes.var() < 0.3 * (sizes.mean() - 1))
