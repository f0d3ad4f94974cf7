import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pusu.data.dataset import Dataset
from pusu.data.labels import create_label_array, match_labels, read_labels
from pusu.data.memory import convert_to_column
from pusu.errors import DataError


@pytest.mark.parametrize(
    ("values", "classes", "expected"),
    [
        (["1", "1.0", "0", "2"], [0, 1], [1, 1, 0, -1]),
        (["true", "FALSE", "1"], [False, True], [1, 0, 1]),
        ([1, 1.0, True, 0], ["0.0", "1.0"], [1, 1, 1, 0]),
        (["01", "1", "NA", "001"], ["01", "1", "NA"], [0, 1, 2, -1]),
        ([1], ["01", "1"], [1]),
        (["1.0", "1"], ["1", "1.0"], [1, 0]),
        (["Spam", "spam "], ["spam"], [-1, 0]),
    ],
)
def test_labels_match_exactly_or_else_after_normalization(values, classes, expected):
    assert match_labels(values, classes) == expected


@pytest.mark.parametrize("classes", [["01", "1"], [1, 2], [0.5, 1.0], [False, True], [1, "a"], [2**70, 1]])
def test_classes_keep_their_type(classes):
    returned = create_label_array(classes).tolist()
    assert returned == classes
    assert list(map(type, returned)) == list(map(type, classes))


@pytest.mark.parametrize("repeat_count", [1, 30])
@pytest.mark.parametrize("values", [["b", "a"], [7, 3], [2.0, 1.0], [0.5, 1.5], [True, False]])
@pytest.mark.parametrize(
    "create", [list, np.array, pd.Series, pd.Categorical, pl.Series, pa.array, lambda values: list(np.array(values))]
)
def test_labels_have_builtin_types(create, values, repeat_count):
    column = read_labels(convert_to_column(create(values * repeat_count), "y"), trim=False)
    assert [column.values[code] for code in column.codes] == values * repeat_count
    assert {type(value) for value in column.values} == {type(values[0])}


def test_only_empty_and_null_labels_are_missing():
    column = read_labels(["NA", "", " ", None, float("nan"), pd.NA, "?", "null"], trim=True)
    assert column.values == ["NA", "?", "null"]
    assert column.codes.tolist() == [0, -1, -1, -1, -1, -1, 1, 2]


@pytest.mark.parametrize("trim", [False, True])
def test_a_spreadsheet_error_value_is_a_missing_label(trim):
    column = read_labels(["#N/A", "#DIV/0!", " #REF!", "#1", "N/A"], trim)
    assert (column.values, column.codes.tolist()) == (["#1", "N/A"], [-1, -1, -1, 0, 1])


@pytest.mark.parametrize(
    ("y", "names"), [([0, 1, "0"], 'label 0 and the string "0"'), (["true", True, "a"], "label True")]
)
def test_a_label_given_as_both_a_number_and_a_string_is_rejected(y, names):
    with pytest.raises(DataError, match=f"y has both the {names}"):
        Dataset.from_memory(["text"] * 3, y).draw_sample(10)


def test_other_labels_of_mixed_types_are_accepted():
    assert Dataset.from_memory(["text"] * 3, [0, 1, "other"]).draw_sample(10).classes == {0, 1, "other"}
