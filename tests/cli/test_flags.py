import pytest

from pusu.cli.flags import format_flag, render_flags
from pusu.errors import DataError
from pusu.messages import Parameter


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        (Parameter("encoding"), "--encoding"),
        (Parameter("min_confidence", 0.8), "--min-confidence 0.8"),
        (Parameter("ngrams", 1), "--ngrams 1"),
        (Parameter("ddof", 0), "--ddof 0"),
        (Parameter("header", True), "--header"),
        (Parameter("header", False), "--no-header"),
        (Parameter("n_jobs"), "--jobs"),
        (Parameter("like"), "--like MODEL"),
        (Parameter("decimal", ","), '--decimal ","'),
        (Parameter("kinds", {"金额": "category"}), "--kind 金额=category"),
        (Parameter("kinds", {"day": "date:dmy", "id": "ignore"}), "--kind day=date:dmy --ignore id"),
        (Parameter("kinds", {"unit price": "category"}), '--kind "unit price=category"'),
        (Parameter("kinds", {"$price": "category"}), "--kind '$price=category'"),
    ],
)
def test_a_parameter_is_formatted_as_its_flag(parameter, expected):
    assert format_flag(parameter) == expected


def test_user_data_that_resembles_a_parameter_is_unchanged():
    cell = "header=False"
    error = DataError(t"the cell is {cell}. Use {Parameter('header', False)}.")
    assert render_flags(error) == "the cell is header=False. Use --no-header."
