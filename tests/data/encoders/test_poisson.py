import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pusu.data.dataset import Dataset
from pusu.data.inference import infer_schema
from pusu.data.schema import Schema
from pusu.errors import DataError
from pusu.io.datasets import open_dataset

SCHEMA = Schema({"visits": "poisson"})


def encode_visits(dataset, schema=SCHEMA):
    (task,) = dataset.iterate_tasks(schema)
    return task.encode_batch().arrays["visits"]


@pytest.mark.parametrize("repeat_count", [1, 20])
@pytest.mark.parametrize(
    "cells",
    [
        [0, 3, None, 1200],
        [-0.0, 3.0, np.nan, 1200.0],
        ["0", "3.0", "N/A", "1,200"],
    ],
)
@pytest.mark.parametrize("create", [list, np.array, pd.Series, pa.array])
def test_counts_are_float64_with_nan_for_missing(create, cells, repeat_count):
    expected = np.array([0, 3, np.nan, 1200] * repeat_count)
    actual = encode_visits(Dataset.from_memory({"visits": create(cells * repeat_count)}))
    by_row = np.concatenate([SCHEMA.encode_row({"visits": cell}).arrays["visits"] for cell in cells * repeat_count])
    for counts in (actual, by_row):
        np.testing.assert_array_equal(counts, expected, strict=True)
        assert not np.signbit(counts[0])


def test_a_column_of_a_matrix_is_separated_from_the_numbers():
    X = np.arange(12, dtype=np.int8).reshape(4, 3)
    sample = Dataset.from_memory(X, [0, 1, 0, 1]).draw_sample(10)
    batch = sample.encode_batch(infer_schema(sample, {"2": "poisson"}))
    assert (batch.arrays["2"].tolist(), batch.numbers.tolist()) == (X[:, 1].tolist(), X[:, ::2].tolist())
    assert batch.arrays["2"].flags.c_contiguous


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("cell", ["-2", "2.5", "-0.5", "inf", "1e300"])
def test_an_invalid_count_is_located_in_training_and_prediction(tmp_path, cell, labelled):
    (path := tmp_path / "a.csv").write_text(f"visits,label\n1,a\n2,b\n{cell},a\n")
    with pytest.raises(DataError, match=rf'a.csv line 4: column "visits" holds counts, but this cell is "{cell}"'):
        encode_visits(open_dataset(path, labelled=labelled))


@pytest.mark.parametrize("cell", [-2, 2.5, float("inf"), 10**400, "many"])
def test_an_invalid_count_in_one_row_is_rejected(cell):
    with pytest.raises(DataError, match=r'row 1 .*: column "visits" holds .*, but this cell is'):
        SCHEMA.encode_row({"visits": cell})


def test_number_columns_determine_the_decimal_mark_of_counts(tmp_path):
    (path := tmp_path / "a.csv").write_text("visits;amount\n1.200;2,5\n")
    schema = Schema({"visits": "poisson", "amount": "number"})
    assert encode_visits(open_dataset(path, labelled=False, schema=schema), schema).tolist() == [1200]


def test_a_string_row_has_a_missing_count():
    schema = Schema({"note": "text", "visits": "poisson"})
    assert np.isnan(encode_visits(Dataset.from_memory(["hello", "bye"]), schema)).all()
    assert np.isnan(schema.encode_row("hello").arrays["visits"]).all()


def test_counts_cannot_be_added_to_a_number_column():
    assert "a Poisson count in one and a number" in SCHEMA.find_conflict(Schema({"visits": "number"}))
