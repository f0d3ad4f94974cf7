import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reader_support import list_locations, read_rows

from pusu.errors import DataError
from pusu.io.readers import parquet
from pusu.io.readers.detection import open_files


def test_parquet_keeps_types_and_splits_into_shards(monkeypatch):
    monkeypatch.setattr(parquet, "SHARD_BYTES", 1)
    table = pa.table({" n ": [1, 2, 3], "user": [{"age": 4.5}, None, {"age": 6}], "label": [["a"], [], ["b"]]})
    pq.write_table(table, "data", row_group_size=2)
    source = open_files("data")
    assert read_rows(source) == [
        {"n": 1, "user.age": 4.5, "label": ["a"]},
        {"n": 2, "user.age": None, "label": []},
        {"n": 3, "user.age": 6, "label": ["b"]},
    ]
    shards = pickle.loads(pickle.dumps(source.list_shards()))
    assert [list_locations(shard) for shard in shards] == [["data row 1", "data row 2"], ["data row 3"]]


def test_truncated_parquet_is_rejected(write_file, tmp_path):
    pq.write_table(pa.table({"tags": [["a"], ["a", "b"]]}), "a.parquet")
    with pytest.raises(DataError, match="cut short"):
        open_files(write_file("b.parquet", (tmp_path / "a.parquet").read_bytes()[:-20]))


@pytest.mark.parametrize("is_categorical", [False, True])
def test_repeated_text_is_decoded_in_bounded_batches(is_categorical):
    """The 4,000 rows are 400 MB once decoded."""
    column = pa.DictionaryArray.from_arrays(np.arange(4000) % 2, ["a" * 100_000, "b" * 100_000])
    pq.write_table(pa.table({"text": column}), "a.parquet", store_schema=is_categorical)
    baseline_bytes, row_count = pa.total_allocated_bytes(), 0
    for batch in open_files("a.parquet").iterate_batches():
        assert batch.table.num_rows < 50
        assert pa.total_allocated_bytes() - baseline_bytes < 100e6
        assert pa.types.is_dictionary(batch.table["text"].type) == is_categorical
        row_count += batch.table.num_rows
    assert row_count == 4000


def test_running_out_of_memory_is_not_reported_as_damage(monkeypatch):
    def fail_allocation(*arguments, **options):
        raise pa.ArrowMemoryError("malloc failed")

    pq.write_table(pa.table({"x": [1]}), "a.parquet")
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", fail_allocation)
    with pytest.raises(MemoryError):
        read_rows(open_files("a.parquet"))


@pytest.mark.parametrize("create_writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_files_and_streams_are_read(write_file, tmp_path, create_writer):
    table = pa.table({"text": pa.array(["a", "b", None], pa.string_view()), "user": [{"age": 1}, {"age": 2}, None]})
    with create_writer("data", table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table, max_chunksize=2)
    source = open_files("data")
    assert read_rows(source, ["user.age", "text"]) == [
        {"user.age": 1, "text": "a"},
        {"user.age": 2, "text": "b"},
        {"user.age": None, "text": None},
    ]
    assert list_locations(source)[-1] == "data row 3"
    with pytest.raises(DataError, match="cut short"):
        read_rows(open_files(write_file("truncated", (tmp_path / "data").read_bytes()[:-40])))


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_an_arrow_stream_that_declares_a_huge_size_is_reported_as_damaged(write_file, compression):
    table, sink = pa.table({"x": range(1000)}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)
    content = sink.getvalue().to_pybytes().replace((8000).to_bytes(8, "little"), (2**50).to_bytes(8, "little"), 1)
    with pytest.raises(DataError, match="damaged"):
        read_rows(open_files(write_file("a.arrow", content)))
