"""Parquet output."""

from typing import BinaryIO

import pyarrow as pa
lazy import pyarrow.parquet as pq

from pusu.errors import DataError
from pusu.io.writers.cells import Batches


def write_parquet(batches: Batches, stream: BinaryIO) -> None:
    remaining = iter(batches)
    first = next(remaining, None)
    # A column with no value yet has no type yet; text can hold whatever comes.
    fields = [] if first is None else first.schema
    schema = pa.schema(field.with_type(pa.string()) if field.type == pa.null() else field for field in fields)
    with pq.ParquetWriter(stream, schema) as writer:
        batch = first
        while batch is not None:
            try:
                batch = batch.cast(schema)
            except pa.ArrowException as error:
                raise DataError(
                    t"a column changes type between the inputs, which Parquet cannot hold ({error}).\n"
                    t"Write CSV or JSON Lines instead."
                ) from error
            writer.write_batch(batch)
            batch = next(remaining, None)
