import subprocess
import sys

import pytest

from pusu.data.dataset import Dataset
from pusu.data.encoders.registry import KIND_CHOICES
from pusu.data.inference import infer_schema
from pusu.data.parsers.date import DATE_ORDERS
from pusu.data.schema import Schema


def test_listing_the_kinds_imports_neither_numpy_nor_arrow():
    script = (
        "import sys; from pusu.data.encoders.registry import KIND_CHOICES\n"
        "print(KIND_CHOICES[0], {'numpy', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "text set()"


def test_every_date_order_is_a_choice():
    assert [choice for choice in KIND_CHOICES if choice.startswith("date:")] == [f"date:{key}" for key in DATE_ORDERS]


@pytest.mark.parametrize("choice", KIND_CHOICES)
def test_every_choice_is_stored_and_accepts_its_example_cell(choice):
    sample = Dataset.from_memory({"x": [20240325, 20240326], "other": ["a", "b"]}, [0, 1]).draw_sample(10)
    schema = Schema.from_json(infer_schema(sample, {"x": choice}).to_json())
    assert schema.find_kind_mismatch({"x": choice}) is None
    assert sample.encode_batch(schema).size == 2
    assert schema.encode_row({"x": schema.get_encoder("x").example_cell, "other": "a"}).size == 1
