"""Messages keep their structure, and the Chinese catalogue covers them all."""

import ast
import pickle
import re

import pytest

from pusu.errors import DataError
from pusu.formatting import format_quantity
from pusu.messages import Message, Parameter, join_messages, render_message
from pusu.translation import get_language, translate_message
from scripts import update_catalog


def test_every_message_has_a_translation_with_the_same_placeholders():
    translations = update_catalog.read_translations()
    message_ids = {
        each for path in update_catalog.list_source_files() for each in update_catalog.list_message_ids(path)
    }
    assert sorted(each for each in message_ids if not translations.get(each)) == []
    for message_id in message_ids:
        assert set(re.findall(r"\{\d+\}", translations[message_id])) == set(re.findall(r"\{\d+\}", message_id))


def test_no_message_is_made_from_a_string_that_has_lost_its_structure():
    locations = [
        f"{path.name}:{node.lineno}"
        for path in update_catalog.list_source_files()
        if path.suffix == ".py"
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and update_catalog.get_called_name(node) in update_catalog.MESSAGE_CONSTRUCTORS
        if any(isinstance(argument, ast.JoinedStr | ast.BinOp) for argument in node.args)
    ]
    assert locations == []


def test_nested_messages_are_translated_and_users_text_is_not():
    patterns = {"{0} in {1}: use {2}": "{1}|{0}|{2}", "rows": "ROWS"}
    error = DataError(t"{join_messages(', ', [Message('rows'), 'rows', '{0}'])} in {1234:,}: use {Parameter('like')}")
    error = pickle.loads(pickle.dumps(error))
    assert str(error) == "rows, rows, {0} in 1,234: use like"
    rendered = render_message(error, lambda parameter: f"--{parameter.name}", lambda key: patterns.get(key, key))
    assert rendered == "1,234|ROWS, rows, {0}|--like"


@pytest.mark.parametrize(
    ("variables", "expected"), [({"LANG": "zh_CN.UTF-8"}, "2 行"), ({"LANG": "zh_CN", "LC_ALL": "C"}, "2 rows")]
)
def test_the_language_follows_the_locale(monkeypatch, variables, expected):
    for name in ("LANGUAGE", "LC_ALL", "LC_MESSAGES"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert translate_message(format_quantity(2, "row")) == expected
    assert (get_language() == "zh") == (expected == "2 行")
