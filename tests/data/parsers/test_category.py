import numpy as np
import pyarrow as pa
import pytest

from pusu.data.batch import MAX_UNPACKED_VALUES
from pusu.data.parsers.category import read_categories, read_category


def decode_cells(column):
    return [[*column.values, None][code] for code in column.codes]


@pytest.mark.parametrize("value", [1, 1.0, np.int8(1), "1", " 1.0 ", "1,0", True, np.True_, "true", "TRUE"])
def test_equal_values_normalize_to_one_category(value):
    assert read_category(value) == "1"


def test_similar_values_remain_distinct():
    values = ["01", "1", "1.1", "1.10", "1,000", "NA", "None", "a", "A"]
    assert decode_cells(read_categories(values)) == values


SPECIAL_VALUES = [
    "plain",
    " a",
    "a ",
    "a\x1f",
    "?",
    "\\N",
    "#N/A",
    "",
    None,
    "TRUE",
    "-0.0",
    "2,5",
    "1.10",
    "１",
    "a\nb",
    "退款",
]
SPECIAL_VALUES += ["code 1 ", "\u3000退款", "\uf900", "man\u0303ana", "0.10000000149011612", "9.999999747378752e-06"]


@pytest.mark.parametrize("create", [list, pa.array, lambda values: pa.array(values).dictionary_encode()])
@pytest.mark.parametrize("special_value", SPECIAL_VALUES)
def test_the_vectorized_path_agrees_with_read_category(special_value, create):
    values = [special_value, *(f"code {index}" for index in range(MAX_UNPACKED_VALUES + 1)), special_value]
    column = read_categories(create(values))
    assert decode_cells(column) == list(map(read_category, values))
    assert len(set(column.values)) == len(column.values)


def test_the_vectorized_path_agrees_with_read_category_for_mixed_types():
    values = [*range(MAX_UNPACKED_VALUES + 1), "7", 7.5, float("nan"), b"8", ["a"], "a\ud800", "a?"]
    column = read_categories(values)
    assert decode_cells(column) == list(map(read_category, values))
    assert len(set(column.values)) == len(column.values)


def test_composed_and_decomposed_letters_are_one_category():
    assert read_categories(["ma\u00f1ana", "man\u0303ana"]).values == ["mañana"]


@pytest.mark.parametrize("repeat_count", [1, 20])
@pytest.mark.parametrize(
    "create",
    [
        list,
        pa.array,
        lambda values: np.array(values, float),
        lambda values: np.array(values, np.float32),
        lambda values: pa.array(values, pa.float32()),
        lambda values: pa.array(values).dictionary_encode(),
        lambda values: pa.array(["?" if value is None else f" {value}" for value in values]),
    ],
)
def test_every_container_gives_the_same_categories(create, repeat_count):
    assert (
        decode_cells(read_categories(create([2.0, None, 0.1, -3.0] * repeat_count)))
        == ["2", None, "0.1", "-3"] * repeat_count
    )


@pytest.mark.parametrize("values", [[5, -2, 9], [0, 1, 2], [2**62, 2**62 + 1, 0], [-128, 127, 0]])
def test_integers_of_any_range_remain_distinct(values):
    array = np.array(values * 100, np.int8 if values[0] == -128 else np.int64)
    assert decode_cells(read_categories(array)) == list(map(str, values)) * 100


@pytest.mark.parametrize("count", [1, MAX_UNPACKED_VALUES + 1])
def test_invalid_utf8_is_rejected(count):
    with pytest.raises(ValueError, match=r"(?i)utf-?8"):
        read_categories(pa.array([b"%d\xff" % index for index in range(count)]).view(pa.string()))


@pytest.mark.parametrize("value", [0.1, -2.7, 1e-5, 123456.7, 0.5])
def test_a_float32_is_one_category_after_a_cast_to_float64(value):
    float64 = float(np.float32(value))
    assert {read_category(item) for item in (value, np.float32(value), float64, str(float64))} == {str(value)}


@pytest.mark.parametrize("text", ["0.1000000001", "0.500000000000", "0.30000000000000004"])
def test_other_long_fractions_are_unchanged(text):
    assert read_category(text) == text
