"""`predict --rank`: the rows with the highest probability of one class, in memory proportional to their number."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from pusu.data.arrow import create_number_array
from pusu.data.cells import view_values


def select_top_rows(
    batches: Iterable[pa.RecordBatch], class_index: int, class_count: int, limit: int, keep_other_classes: bool
) -> Iterator[pa.RecordBatch]:
    """One batch, by descending probability and then input order. The last `class_count` columns are probabilities."""
    top: pa.RecordBatch | None = None
    for batch in batches:
        column_index = batch.num_columns - class_count + class_index
        batch = _take_top(batch, column_index, limit)
        top = batch if top is None else _take_top(_concatenate(top, batch), column_index, limit)
    if top is not None:
        yield top if keep_other_classes else top.select([*range(top.num_columns - class_count), column_index])


def _take_top(batch: pa.RecordBatch, column_index: int, limit: int) -> pa.RecordBatch:
    order = np.argsort(-view_values(batch.column(column_index), np.float64), kind="stable")[:limit]
    return batch.take(create_number_array(order))


def _concatenate(first: pa.RecordBatch, second: pa.RecordBatch) -> pa.RecordBatch:
    """A kept column's type may differ between batches. Types that have no common type become strings."""
    columns = []
    for pair in zip(first.columns, second.columns, strict=True):
        try:
            schemas = [pa.schema([("cells", column.type)]) for column in pair]
            common_type = pa.unify_schemas(schemas, promote_options="permissive").types[0]
            columns.append(pa.concat_arrays([column.cast(common_type) for column in pair]))
        except pa.ArrowTypeError, pa.ArrowInvalid:
            columns.append(pa.concat_arrays([column.cast(pa.large_string()) for column in pair]))
    return pa.RecordBatch.from_arrays(columns, first.schema.names)
