import re

import pytest

import pusu
from pusu.translation import translate_message

ROWS = {"visits": [1, -2], "label": ["a", "b"]}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"kinds": {"visits": "poisson"}}, '第 2 行（索引 1）.*列 "visits" 应为计数，但此单元格是 "-2"'),
        ({"time": "visit"}, '没有用于提供时间的列 "visit"。\n你是指 "visits" 吗？现有的列为'),
        ({"kinds": {"visits": "ignore"}}, "以下列已被忽略：.*按要求"),
    ],
)
def test_the_fragments_of_an_error_are_translated(monkeypatch, arguments, expected):
    monkeypatch.setenv("LANGUAGE", "zh")
    with pytest.raises(pusu.PusuError) as error_info:
        pusu.train(ROWS, **arguments)
    assert str(error_info.value).isascii()
    assert re.search(expected, translate_message(error_info.value))
