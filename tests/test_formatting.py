import datetime
import json
import math

import pytest

from pusu import formatting


def test_json_has_string_keys_and_only_finite_numbers():
    value = {1: (math.nan, -math.inf, 0.5, True, None), "day": datetime.date(2020, 1, 2)}
    assert json.loads(formatting.dump_strict_json(value)) == {"1": [None, None, 0.5, True, None], "day": "2020-01-02"}


@pytest.mark.parametrize(("weight", "expected"), [(0.0, "0"), (3.0, "3"), (0.1 * 3 * 10, "3"), (2.5, "2.5")])
def test_integral_weights_become_integers(weight, expected):
    assert repr(formatting.normalize_count(weight)) == expected


@pytest.mark.parametrize(("fraction", "expected"), [(0, "0%"), (1e-9, "0.1%"), (0.99999, "99.9%"), (1, "100%")])
def test_percentages_are_never_rounded_to_0_or_100(fraction, expected):
    assert formatting.format_percent(fraction) == expected


@pytest.mark.parametrize(("count", "expected"), [(1, "1 class"), (2.5, "2.5 classes"), (1234.4, "1,234 classes")])
def test_quantities_are_pluralized(count, expected):
    assert formatting.format_quantity(count, "class") == expected


def test_names_are_escaped_and_limited():
    assert formatting.format_names(["a\x1b", 2, "c", "d"], 2) == r'"a\x1b", "2" and 2 more'


def test_duplicate_names_never_displace_an_existing_name():
    names = formatting.deduplicate_names(["a", "a", "a (2)", "b", "a"], reserved=["b"])
    assert names == ["a", "a (3)", "a (2)", "b (2)", "a (4)"]
